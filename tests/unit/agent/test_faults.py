"""Ways in which a port is forgotten or harmed. Each is run on stock too.

A case acts on a host, and may return problems that the host's own verdict cannot see.
"""

import pytest
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_agent_extension_api

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.check.simulation.host import Host
from tests.unit.agent.steps import id_of, on_call, plug, time_out, update_by_api

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def exception_in_the_iteration_of_a_removal(host):
    host.deliver(host.ovsdb.delete(host.boot(5)))
    plug(host, 6)
    on_call(host, "security_groups", time_out)


@case
def timeout_during_teardown(host):
    host.deliver(host.ovsdb.delete(host.boot(5)))
    on_call(host, "status", time_out)


@case
def removal_during_repeated_resyncs(host):
    victim = host.boot(5)
    plug(host, 6)
    on_call(host, "security_groups", time_out, times=7)
    host.iterate(2)
    host.deliver(host.ovsdb.delete(victim))


@case
def removal_during_an_ovs_restart(host):
    host.ovsdb.delete(host.boot(5))
    host.restart_ovs()


@case
def wired_and_gone_before_an_ovs_restart_is_noticed(host):
    row = plug(host, 5)
    on_call(host, "details", host.restart_ovs)
    host.iterate()
    host.deliver(host.ovsdb.delete(row))


@case
def exception_after_an_ovs_restart(host):
    host.boot(5)
    host.restart_ovs()
    on_call(host, "security_groups", time_out)


@case
def extensions_after_an_ovs_restart(host):
    port_id = id_of(host.boot(5))
    bridge = ovs_agent_extension_api.OVSCookieBridge(host.agent.int_br)
    bridge.install_normal(in_port=5, reg2=0)
    host.extensions.ofports[port_id] = "lost with the flows"
    host.restart_ovs()
    host.settle()
    if host.table.has(in_port=5, reg2=0):  # It need not be set up again, then.
        host.extensions.ofports[port_id] = 5


@case
def resync_while_at_minus_one(host):
    row = host.boot(5)
    host.deliver(host.ovsdb.update(row, ofport=[-1]))
    host.agent.fullsync = True
    host.settle()
    host.deliver(host.ovsdb.update(row, ofport=[6]))
    host.settle()
    host.deliver(host.ovsdb.delete(row))


@case
def delete_event_without_an_ofport(host):
    row = host.boot(5)
    host.deliver(host.ovsdb.update(row, ofport=[]), host.ovsdb.delete(row))


@case
def lost_delete_event(host):
    host.ovsdb.delete(host.boot(5))


@case
def lost_insert_event(host):
    host.ovsdb.insert(host.new_row(host.new_port(), 5))


@case
def name_reused_by_another_port(host):
    old = host.boot(5)
    host.deliver(host.ovsdb.delete(old))
    plug(host, 6, name=old.name)


@case
def port_returns_under_another_name(host):
    old = host.boot(5)
    host.deliver(host.ovsdb.delete(old))
    plug(host, 6, id_of(old), name="qvo-renamed")


@case
def row_is_given_to_another_port(host):
    row = host.boot(5)
    other = host.new_row(host.new_port(), 5)
    host.deliver(host.ovsdb.update(row, external_ids=other.external_ids))


@case
def row_gets_its_ids_later(host):
    row = host.new_row(host.new_port(), 5)
    ids, row.external_ids = row.external_ids, {}
    host.deliver(host.ovsdb.insert(row))
    host.settle()
    host.deliver(host.ovsdb.update(row, external_ids=ids))


@case
def stale_second_row_with_the_same_id(host):
    live = host.boot(5)
    stale = plug(host, -1, id_of(live), name="zzz-sorts-last")
    update_by_api(host, live)
    host.settle()
    host.deliver(host.ovsdb.delete(stale))


@case
def ofport_move(host):
    host.deliver(host.ovsdb.update(host.boot(5), ofport=[6]))


@case
def two_ports_swap_ofports(host):
    one, other = host.boot(5), host.boot(6)
    for row, ofport in ((one, -1), (other, 5), (one, 6)):
        host.deliver(host.ovsdb.update(row, ofport=[ofport]))


@case
def device_blinks_in_the_middle_of_an_iteration(host):
    row = host.boot(5)
    update_by_api(host, row)
    on_call(host, "details", lambda: host.ovsdb.update(row, ofport=[-1]))
    host.iterate()
    host.ovsdb.update(row, ofport=[5])


@case
def trusted_port_at_minus_one(host):
    row = host.boot(5, device_owner="network:dhcp")
    update_by_api(host, row)
    on_call(host, "security_groups", lambda: host.ovsdb.update(row, ofport=[-1]))
    host.settle()
    host.deliver(host.ovsdb.delete(row))


@case
def api_delete_of_a_row_without_an_ofport(host):
    row = host.boot(5)
    host.deliver(host.ovsdb.update(row, ofport=[]))
    host.server.delete_port(id_of(row))


@case
def server_fails_a_port_for_a_long_time(host):
    row = plug(host, 5)
    host.server.failing.add(id_of(row))
    host.settle(30)
    host.server.failing.clear()
    host.settle(60)


@case
def network_ports_entry(host):
    row = host.boot(5)
    host.deliver(host.ovsdb.delete(row))
    host.settle()
    if id_of(row) in repr(host.agent.network_ports):
        return {"leaves a network_ports entry"}


def run(agent_class, case, **options):
    with Host(agent_class, **options) as host:
        host.boot(1, network="the bystander's")
        host.settle()
        assert host.problems() == set()
        unseen = case(host) or set()
        host.settle(30)
        if agent_class is Agent:
            assert host.open_rows() == set()
        return host.problems() | unseen


cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


@cases
@pytest.mark.parametrize("minimize_polling", [True, False])
def test_our_agent(case, minimize_polling):
    assert run(Agent, case, minimize_polling=minimize_polling) == set()


@cases
def test_stock(case, stock_verdict):
    stock_verdict(case.__name__, run(StockAgent, case))
