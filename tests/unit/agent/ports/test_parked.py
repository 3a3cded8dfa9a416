"""A port whose device has gone keeps what it needs to come back."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    HERE,
    all_flows,
    assert_sound,
    id_of,
    plug,
    running,
    set_ofport,
    statuses,
    unplug,
    update,
)

network_types = pytest.mark.parametrize("kind", ["vxlan", "vlan", "local"])


def test_it_loses_the_flows_of_its_ofport_and_is_reported_down_once(host):
    row = running(host, 5)
    host.server.reports.clear()
    set_ofport(host, row, -1)
    assert_sound(host)
    assert not host.table.has(in_port=5)
    unplug(host, row)
    assert_sound(host)
    assert statuses(host, row) == ["DOWN"]


def test_it_costs_nothing(host, monkeypatch):
    set_ofport(host, running(host, 5), -1)
    plug(host, -1)
    host.settle()
    busy = []
    monkeypatch.setattr(host.agent, "update_stale_ofport_rules", lambda: busy.append(1))
    host.server.before_call = busy.append
    host.settle()
    assert not busy
    plug(host, 6)
    host.iterate()
    assert 1 in busy


@network_types
def test_it_keeps_its_vlan_from_other_networks(host, kind):
    host.server.network("red", kind)
    row = running(host, 5, "red")
    vlan = row.column("tag")
    set_ofport(host, row, -1)
    host.settle()
    assert vlan not in host.agent.available_local_vlans
    set_ofport(host, row, 7)
    assert_sound(host)
    assert row.column("tag") == vlan


@network_types
def test_the_last_port_of_a_network_takes_all_its_flows_along(host, kind):
    running(host, 4, "the bystander's")
    before = {bridge: set(flows) for bridge, flows in all_flows(host).items()}
    host.server.network("red", kind)
    group = host.server.create_group()
    host.server.add_rule(group, 22, remote=group)
    rows = [running(host, ofport, "red", groups=(group,)) for ofport in (5, 6)]
    assert_sound(host)
    for row in rows:
        set_ofport(host, row, -1)
        host.settle(4)
        unplug(host, row)
    assert_sound(host)
    assert {bridge: set(flows) for bridge, flows in all_flows(host).items()} == before


@pytest.mark.parametrize("others_come", [False, True])
def test_a_port_that_is_enabled_after_an_absence_works(host, others_come):
    row = running(host, 5, "red")
    update(host, row, admin_state_up=False)
    host.settle()
    set_ofport(host, row, -1)
    host.settle()
    if others_come:
        running(host, 6, "blue")
    set_ofport(host, row, 5)
    assert_sound(host)
    update(host, row, admin_state_up=True)
    assert_sound(host)


@pytest.mark.parametrize(
    "bindings",
    [
        [Binding(HERE), Binding(ELSEWHERE, "INACTIVE")],
        [Binding(HERE, profile={"migrating_to": ELSEWHERE})],
    ],
    ids=["failed migration", "outbound migration"],
)
@pytest.mark.parametrize("event", ["absence", "agent restart", "switch restart"])
def test_a_binding_on_another_host_does_not_keep_it_dark(host, bindings, event):
    row = running(host, 5)
    update(host, row, bindings=bindings)
    host.settle()
    if event == "absence":
        set_ofport(host, row, -1)
        host.settle()
        set_ofport(host, row, 5)
    elif event == "agent restart":
        host.start_agent()
    else:
        host.restart_ovs()
    assert_sound(host)


def test_a_guest_that_migrates_here_is_wired_when_its_binding_is_activated(host):
    port_id = host.new_port(
        bindings=[Binding(ELSEWHERE), Binding(HERE, "INACTIVE")], status="ACTIVE"
    )
    row = plug(host, 5, port_id)
    host.settle()
    assert "DOWN" not in statuses(host, row)
    update(host, row, bindings=[Binding(ELSEWHERE, "INACTIVE"), Binding(HERE)])
    assert_sound(host)
    assert statuses(host, row)[-1] == "ACTIVE"


def test_a_member_that_moves_away_stays_in_its_group(host):
    members, servers = host.server.create_group(), host.server.create_group()
    host.server.add_rule(servers, 22, remote=members)
    running(host, 4, groups=(servers,))
    mover = running(host, 5, groups=(members,), address="198.18.9.1")
    update(host, mover, bindings=[Binding(ELSEWHERE)])
    set_ofport(host, mover, -1)
    host.settle()
    unplug(host, mover)
    host.settle()
    host.new_port(groups=(members,), address="198.18.9.2")
    assert_sound(host)
    assert {"198.18.9.1/32", "198.18.9.2/32"} <= host.table.values("nw_src")


@pytest.mark.parametrize("first_agent", [Agent, StockAgent])
@pytest.mark.parametrize("agent_sees_it_go", [True, False])
def test_a_row_that_is_away_at_the_start_keeps_its_vlan(
    bare_host, first_agent, agent_sees_it_go
):
    host = bare_host
    host.start_agent(first_agent)
    row = running(host, 5, "red")
    vlan = row.column("tag")
    set_ofport(host, row, -1)
    if agent_sees_it_go:
        host.settle()
    host.start_agent(Agent)
    host.settle()
    assert running(host, 6, "blue").column("tag") != vlan
    set_ofport(host, row, 5)
    assert host.open_rows() == set()
    assert_sound(host)
    assert row.column("tag") == vlan


@pytest.mark.parametrize("name", ["aaa", "zzz"])
@pytest.mark.parametrize("old_ofport", [-1, 5])
def test_a_guest_that_comes_up_on_a_second_row_works(host, name, old_ofport):
    old = running(host, 5)
    set_ofport(host, old, old_ofport)
    host.settle()
    new = plug(host, 6, id_of(old), name=name)
    assert_sound(host)
    assert host.verdict().is_wired(new)
    unplug(host, old)
    host.iterate()
    assert host.verdict().is_wired(new)
    assert_sound(host)


def test_when_the_second_row_goes_the_first_works_again(host):
    old = running(host, 5)
    new = plug(host, 6, id_of(old), name="second")
    host.settle()
    unplug(host, new)
    assert_sound(host)
