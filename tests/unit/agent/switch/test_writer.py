"""Recording, writing and owners, on the simulated host."""

import pytest
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_agent_extension_api

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.check.simulation.host import Host
from tests.unit.agent.steps import (
    assert_sound,
    conjunction_flows,
    id_of,
    plug,
    running,
    statuses,
    unplug,
    update,
    without_cookies,
)


def grown_host(agent_class):
    with Host(agent_class) as host:
        host.server.network("blue", "vlan")
        group = host.server.create_group()
        host.server.add_rule(group, 22)
        host.server.add_rule(group, 80, remote=group)
        running(host, 5, "red", groups=(group,))
        running(host, 6, "red", groups=(group,), address_pairs=("198.18.9.0/24",))
        running(host, 7, "blue", groups=(group,))
        running(host, 8, "blue", port_security=False)
        running(host, 9, "red", device_owner="network:dhcp")
        return without_cookies(host)


def test_a_host_that_only_gained_ports_has_what_stock_writes():
    assert grown_host(Agent) == grown_host(StockAgent)


@pytest.fixture
def group(host):
    group = host.server.create_group()
    host.server.add_rule(group, 22)
    return group


def test_a_new_rule_is_one_bundle_with_nothing_but_its_own_flows(host, group):
    for ofport in range(5, 10):
        running(host, ofport, groups=(group,))
    host.table.runs.clear()
    host.server.add_rule(group, 443)
    host.settle(4)
    (bundle,) = host.table.runs
    assert {verb for verb, _flow in bundle} == {"add"}
    assert all("tcp_dst=0x01bb" in flow for _verb, flow in bundle)
    assert all(host.table.has(reg5=n, tcp_dst="0x01bb") for n in range(5, 10))


def test_many_plugs_take_as_many_runs_of_ovs_ofctl_as_a_few(host, group):
    def runs_for(ofports):
        host.table.runs.clear()
        port_ids = [host.new_port(groups=(group,)) for _ in ofports]
        host.settle(4)
        for ofport, port_id in zip(ofports, port_ids):
            plug(host, ofport, port_id)
        host.settle(6)
        return len(host.table.runs)

    running(host, 4, groups=(group,))
    assert runs_for([5, 6, 7]) == runs_for(range(10, 25)) > 0


def test_the_echo_of_a_report_wires_nothing_again(host, monkeypatch):
    wired = []
    bind = host.agent.port_bound
    monkeypatch.setattr(
        host.agent, "port_bound", lambda *a: wired.append(a) or bind(*a)
    )
    host.agent.l2_pop = False
    row = running(host, 5)
    assert (len(wired), statuses(host, row)) == (1, ["ACTIVE"])


def test_l2population_gets_a_second_report_once_the_port_is_active(host):
    assert statuses(host, running(host, 5)) == ["ACTIVE", "ACTIVE"]


def test_a_rejected_flow_costs_only_its_owner_and_names_it(host, caplog):
    host.table.rejected.add("reg5=6")
    rows = [plug(host, ofport) for ofport in (5, 6, 7)]
    host.settle(6)
    assert host.dark() == {id_of(rows[1])}
    assert host.open_rows() == set()
    assert f"rejected the flows of the filter of port {id_of(rows[1])}" in caplog.text
    host.table.rejected.clear()
    assert_sound(host)


def test_a_filter_that_raises_halfway_stays_as_it_was(host, group, monkeypatch):
    running(host, 5, groups=(group,))
    before = without_cookies(host)
    driver = host.agent.sg_agent.firewall
    monkeypatch.setattr(driver, "add_flows_from_rules", lambda port: 1 / 0)
    host.server.add_rule(group, 443)
    host.settle(4)
    assert without_cookies(host) == before


def test_an_address_pair_takes_its_flows_along(host):
    row = running(host, 5, address_pairs=("198.18.9.9",))
    update(host, row, address_pairs=())
    host.settle(4)
    assert not any("198.18.9.9" in value for value in host.table.values("nw_src"))


@pytest.mark.parametrize("what_goes", ["rule", "port"])
def test_a_remote_groups_flows_go_with_the_last_need_for_them(host, group, what_goes):
    remote = host.server.create_group()
    running(host, 5, groups=(remote,))
    rule = host.server.add_rule(group, 80, remote=remote)
    row = running(host, 6, groups=(group,))
    assert conjunction_flows(host)
    host.server.delete_rule(rule) if what_goes == "rule" else unplug(host, row)
    host.settle(6)
    assert conjunction_flows(host) == {}


def test_an_empty_remote_group_keeps_its_conjunction_from_other_groups(host, group):
    empty, other = host.server.create_group(), host.server.create_group()
    host.server.add_rule(group, 80, remote=empty)
    running(host, 5, groups=(group,))
    host.server.add_rule(other, 80, remote=other)
    running(host, 6, groups=(other,))
    ids = [
        {
            dict(key)["conj_id"]
            for key in host.table.flows
            if {("reg5", n), ("table", "82")} <= key and "conj_id" in dict(key)
        }
        for n in "56"
    ]
    assert all(ids) and ids[0].isdisjoint(ids[1])


def test_a_flow_that_cannot_be_understood_still_reaches_the_switch(host):
    bridge = ovs_agent_extension_api.OVSCookieBridge(host.agent.int_br)
    bridge.add_flow(table=9, nsh_spi=7, actions="drop")
    bridge.add_flow(table=9, in_port=1, hard_timeout=5, actions="drop")
    host.settle(130)
    assert len(host.table.find(table=9)) == 2
    bridge.delete_flows(table=9)
    host.settle(130)
    assert not host.table.has(table=9)


def test_a_bridge_that_is_away_does_not_hold_up_the_others(host, group):
    host.server.network("blue", "vlan")
    rule = host.server.add_rule(group, 443)
    running(host, 5, groups=(group,))
    leaving = running(host, 6, "blue")
    host.tables["br-phys"].run_ofctl = lambda *_args: None
    unplug(host, leaving)
    host.settle(6)
    host.server.delete_rule(rule)
    host.settle(6)
    assert not host.table.has(tcp_dst="0x01bb")
    before = dict(host.table.flows)
    host.table.run_ofctl("del-flows", ["reg5=5"])
    host.settle(70)
    assert host.table.flows == before
