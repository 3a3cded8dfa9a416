"""Hosts that work, in each configuration: nothing is found, with or without the API."""

import pytest

from tests.sandbox.audit import diagnose, expect_silent_audit
from tests.sandbox.bench import Bench
from tests.sandbox.processes import wait_for
from tests.scenarios.routers import DVR, plug_router

PAIR = {"ip_address": "198.18.200.1", "mac_address": "02:00:00:00:00:aa"}
UNBOUND = {"binding:host_id": "", "device_owner": ""}
HOSTS = {
    "dvr": DVR["config"],
    "iptables_hybrid": {"securitygroup": {"firewall_driver": "iptables_hybrid"}},
    "noop-egress_direct": {
        "securitygroup": {"firewall_driver": "noop"},
        "agent": {"explicitly_egress_direct": True},
    },
}


class Steps:
    """As much of a scenario's trial as plug_router() needs."""

    def __init__(self, host):
        self.host, self.cloud = host, host.cloud

    def guest(self, network, **fields):
        return self.host.guest(network, **fields)

    def update(self, guest):
        since = self.host.agent.mark()
        self.host.api.update_port(guest.id, name="changed")
        self.host.agent.wait_for_line(f"{guest.id}.*changed", since)


def plug_trunk(host, network):
    api = host.api
    parent, child = (host.guest(n, **UNBOUND) for n in (network, api.network()))
    tag = {"port_id": child.id, "segmentation_type": "vlan", "segmentation_id": 7}
    api.create("trunks", "trunk", port_id=parent.id, sub_ports=[tag])
    bound = {"device_owner": "compute:nova", "binding:host_id": host.name}
    parent.bridge = api.update_port(parent.id, **bound)["binding:vif_details"][
        "bridge_name"
    ]
    parent.add_device()
    host.switch.add_bridge(parent.bridge, *parent.row())
    child.wait_for_status("ACTIVE")
    return parent, child


@pytest.mark.parametrize("agent", ["stock", "fix"])
@pytest.mark.parametrize("name", HOSTS)
def test_nothing_is_found(new_host, name, agent):
    host = new_host(HOSTS[name]).start(agent)
    api, network = host.api, Bench(host).network
    service = {"port_security_enabled": False}
    guests = [
        host.guest(network, allowed_address_pairs=[PAIR]),
        host.guest(network, security_groups=[api.security_group(remote=True)]),
        host.guest(network, **service),
        host.guest(network, device_owner="network:dhcp", **service),
        host.guest(api.network(), device_owner="network:router_interface", **service),
        host.guest(api.network("vlan"), qos_policy_id=api.qos_policy()),
        host.guest(api.network()),
    ]
    for guest in guests:
        guest.plug()
    for guest in guests:
        guest.wait_for_status("ACTIVE")
    disabled = guests.pop()
    api.update_port(disabled.id, admin_state_up=False)
    disabled.wait_for_status("DOWN")
    if not host.hybrid:
        guests += plug_trunk(host, network)
    if name == "dvr":
        for table, guest in ((1, guests[0]), (2, guests[5])):
            plug_router(Steps(host), guest.network)
            match = f"table={table},dl_dst={guest.mac}"
            wait_for(lambda m=match: host.switch.dump("br-int", m), "the router's flow")
    host.agent.settle()

    expect_silent_audit(host)
    expect_silent_audit(host, cloud=True)
    for guest in (guests[0], *guests[-3:]):
        found = diagnose(host, guest.id, cloud=True)
        assert found.status == 0, found
