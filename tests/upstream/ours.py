"""Have one of Neutron's tests build our agent, or our bridge and filters."""

import inspect
import time
from types import SimpleNamespace
from unittest import mock

from neutron.agent import resource_cache, rpc
from neutron.conf.agent import securitygroups_rpc
from neutron.tests.functional.agent import test_firewall
from neutron.tests.functional.agent.l2 import base

from neutron_ovs_fix.agent import options
from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import bridges
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.agent.wiring.addresses import Addresses
from neutron_ovs_fix.agent.wiring.filters import Filters
from neutron_ovs_fix.commands.check.simulation.resources import Binding, Network, Port
from tests.sandbox.processes import run


def use_in(test):
    """Call this in the test's own process. Returns a list that gets what was built."""
    built = []
    if isinstance(test, test_firewall.BaseFirewallTestCase):
        _use_our_firewall(built)
    else:
        _use_our_agent(test, built)
    return built


def _use_our_firewall(built):
    writer = Writer(2, time.monotonic)
    start, make = (
        base.OVSOFControllerHelper.start_of_controller,
        test_firewall.openvswitch_firewall.OVSFirewallDriver,
    )

    def start_with_our_bridges(helper, conf):
        start(helper, conf)
        classes = base.OVSAgentTestFramework._bridge_classes(helper)
        helper.br_int_cls = bridges.replace_classes(classes, writer)["br_int"]

    def make_with_our_filters(integration_bridge):
        driver = make(integration_bridge)
        # The tests have no agent and no cache. They give the driver the members.
        agent, jobs = mock.Mock(firewall=driver), Jobs(2, time.monotonic)
        addresses = Addresses(agent, None, jobs, are_behind=lambda: False)
        built.append(Filters(agent, writer, jobs, addresses, []))
        # The agent makes every change of a filter within a batch.
        for name in "prepare_port_filter", "update_port_filter", "remove_port_filter":
            setattr(driver, name, _in_force(writer.batch()(getattr(driver, name))))
        return driver

    base.OVSOFControllerHelper.start_of_controller = start_with_our_bridges
    test_firewall.openvswitch_firewall = SimpleNamespace(
        OVSFirewallDriver=make_with_our_filters
    )


def _in_force(change):
    """The datapath follows a moment after the flow table, and the tests send at once.

    Neutron's own way of writing takes long enough to return that they seldom notice.
    """

    def change_and_wait(*args, **kwargs):
        change(*args, **kwargs)
        for _round in range(2):  # The first may have begun before the change.
            run("ovs-appctl", "revalidator/wait")

    return change_and_wait


def _use_our_agent(test, built):
    module = base.ovs_agent

    def build(bridge_classes, extensions, conf):
        securitygroups_rpc.register_securitygroups_opts(conf)
        conf.register_opts(options.OPTIONS, options.GROUP)
        client = module.OVSPluginApi.return_value
        _add_a_cache(client, test, conf.host)
        built.append(Agent(bridge_classes, extensions, conf))
        return _WithItsMock(built[-1], client)

    module.OVSNeutronAgent = build


def _add_a_cache(client, test, host):
    """The tests mock the client with its cache, from which our agent reads ports."""

    def own_ports(ids):
        return [port for port in getattr(test, "ports", ()) if port["id"] in ids]

    def bulk_pull(_context, _kind, filter_kwargs):
        return [
            Port(
                *(port["id"], port["mac_address"]),
                Network(test.network["id"], "vlan", 1),
                *(port["fixed_ips"][0]["ip_address"], [Binding(host)]),
            ).on_the_wire()
            for port in own_ports(filter_kwargs["id"])
        ]

    def get_device_details(context, device, *identity):
        port = cache.get_resource_by_id("Port", device)
        if not port or not (found := own_ports([device])):
            return {"device": device}
        ask = client.get_devices_details_list_and_failed_devices
        (details,) = ask(context, [device], *identity)["devices"]
        return {"mac_address": found[0]["mac_address"], **details}

    cache = resource_cache.RemoteResourceCache(rpc.CacheBackedPluginApi.RESOURCE_TYPES)
    cache._puller = SimpleNamespace(bulk_pull=bulk_pull)
    client.remote_resource_cache = cache
    client.get_device_details.side_effect = get_device_details
    signature = inspect.signature(rpc.PluginApi.update_device_list)
    client.update_device_list.__signature__ = signature


class _WithItsMock:
    """Our agent keeps the mocked client behind one of its own. The tests need it."""

    def __init__(self, agent, client):
        vars(self).update(_agent=agent, plugin_rpc=client)

    def __getattr__(self, name):
        return getattr(self._agent, name)

    def __setattr__(self, name, value):
        if name == "sg_agent":  # A mock, which has no port to refilter.
            value.devices_to_refilter = set()
            value.firewall_refresh_needed.return_value = False
        setattr(self._agent, name, value)

    def port_delete(self, context, port_id):
        """Neutron's cache calls this once it has recorded the deletion."""
        cache = self.plugin_rpc.remote_resource_cache
        cache.record_resource_delete(context, "Port", port_id)
        self._agent.port_delete(context, port_id=port_id)
