"""Neutron's local_ip extension on the simulated host."""

import collections
from types import SimpleNamespace

import pytest
from neutron.api.rpc.callbacks import events
from oslo_config import cfg

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import stock
from tests.unit.agent.steps import id_of, plug, running, unplug

pytestmark = pytest.mark.skipif(
    stock.major_release() < 20, reason="local_ip came in 20"
)
ADDRESS = "198.18.200.1"


class Manager:
    def __init__(self):
        from neutron.agent.l2.extensions import local_ip

        self.obj = local_ip.LocalIPAgentExtension()

    def names(self):
        return ["local_ip"]

    def __getitem__(self, _name):
        return self

    def initialize(self, _connection, _kind, api):
        self.obj.int_br = api.request_int_br()
        self.obj.local_ip_updates = {
            key: collections.defaultdict(dict) for key in ("added", "deleted")
        }

    def handle_port(self, *args):
        self.obj.handle_port(*args)

    def delete_port(self, *args):
        self.obj.delete_port(*args)

    def handle_switch_restart(self):
        pass


@pytest.fixture
def host(bare_host):
    assert not cfg.CONF.LOCAL_IP.static_nat
    bare_host.extensions = Manager()
    bare_host.start_agent(Agent)
    running(bare_host, 4)
    return bare_host


def associate(host, row, event=events.CREATED):
    association = SimpleNamespace(
        fixed_port_id=id_of(row),
        fixed_ip=host.server.ports[id_of(row)].address,
        local_ip_id="cache",
        local_ip=SimpleNamespace(local_ip_address=ADDRESS),
    )
    kind = host.extensions.obj.SUPPORTED_RESOURCE_TYPES[0]
    host.extensions.obj._handle_notification(None, kind, [association], event)
    host.settle(4)


def flows(host):
    return {k: f.actions for k, f in host.table.flows.items() if ADDRESS in str(k)}


@pytest.mark.parametrize("dissociated", [False, True])
def test_a_local_ips_flows_leave_with_its_guest_and_return_with_it(host, dissociated):
    row = running(host, 5)
    associate(host, row)
    before = flows(host)
    assert before
    unplug(host, row)
    host.settle()
    assert flows(host) == {}
    if dissociated:
        associate(host, row, events.DELETED)
    plug(host, 5, id_of(row))
    host.settle()
    assert flows(host) == ({} if dissociated else before)


def test_another_guest_goes_on_serving_the_address(host):
    stays, leaves = running(host, 5), running(host, 6)
    associate(host, stays)
    before = flows(host)
    associate(host, leaves)
    unplug(host, leaves)
    host.settle()
    assert flows(host) == before


def test_they_are_back_after_a_restart_of_the_switch(host):
    associate(host, running(host, 5))
    before = flows(host)
    host.restart_ovs()
    host.settle()
    assert flows(host) == before
