"""What the agent says of itself and of a port, and what a resync finds."""

import json

import pytest

from neutron_ovs_fix import VERSION
from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.control import history
from neutron_ovs_fix.agent.control.server import Refusal
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from neutron_ovs_fix.commands.fleet.command import describe
from tests.unit.agent.control.steps import control, events, listed, order, wrong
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
    unheard,
    unplug,
    update,
    update_by_api,
)


def in_the_fleet(host):
    host.agent._report_state()
    reported = json.loads(json.dumps(host.agent.agent_state["configurations"]))
    return describe({"host": HERE, "alive": True, "configurations": reported})


def test_a_healthy_host_says_so_here_and_to_the_fleet(host):
    running(host, 5)
    set_ofport(host, running(host, 6), -1)
    host.settle(70)
    assert (wrong(host), listed(host, "pending")) == ({}, {})
    assert listed(host, "ports") == {"ok": "1 wired, 1 parked, 0 waiting, 0 failing"}
    for item in "cache", "flows":
        assert listed(host, item)["ok"].endswith(" s ago")
    assert in_the_fleet(host)[1:6] == ("fix", VERSION, stock.release(), "ok", "")


def test_a_start_is_unfinished_until_the_sweep(host):
    running(host, 5)
    host.start_agent()
    assert wrong(host) == {"start": "unfinished"}
    host.settle()
    assert wrong(host) == {}


def test_a_stuck_loop_is_told_to_the_fleet(host):
    host.clock.now += 40
    assert wrong(host) == {"loop": "stuck"}
    assert in_the_fleet(host)[4:6] == ("degraded", "loop_stuck")


def test_ovsdb_away(host):
    host.ovsdb.connected = False
    host.iterate(2)
    assert wrong(host) == {"ovsdb": "away"}


def test_a_silent_server_and_the_port_that_waits_for_it(host):
    host.server.away = True
    row = plug(host, 5)
    host.settle(600)
    host.agent._report_state()
    assert wrong(host).items() >= {"server": "away", "cache": "unchecked"}.items()
    assert "has not answered" in listed(host, "pending")[id_of(row)]


def test_a_port_whose_flows_are_refused(host):
    row = running(host, 5, groups=(group := host.server.create_group(),))
    host.table.rejected.update({"4242", "0x1092"})
    rule = host.server.add_rule(group, 4242)
    host.settle(6)
    assert wrong(host) == {"flows": "pending"}
    assert "pending flow" in dict(control(host).port(id_of(row)).rows)
    assert rule not in str(events(host, row))
    host.table.rejected.clear()
    host.settle(70)
    assert wrong(host) == {}
    assert rule in str(events(host, row))


def test_a_port_that_cannot_be_looked_up(host):
    host.server.failing.add(port_id := host.new_port())
    plug(host, 5, port_id)
    host.settle(6)
    assert wrong(host) == {"ports": "failing"}
    assert "raises an error" in listed(host, "pending")[port_id]
    assert control(host).port(port_id).status == 1


def test_the_agent_runs_without_its_socket_and_says_why(host, tmp_path):
    control(host).open(str(tmp_path / "missing" / "socket"))
    running(host, 5)
    assert_sound(host)
    assert wrong(host) == {"jobs": "failing"}
    assert "No such file" in listed(host, "pending")["job"]


def test_a_port_has_its_groups_rules_and_the_flows_of_the_switch(host):
    group = host.server.create_group()
    rule = host.server.add_rule(group, 80, last=88, remote_prefix="192.0.2.0/24")
    row = running(host, 5, groups=(group,))
    running(host, 6)
    answer = control(host).port(id_of(row))
    assert answer.status == 0
    assert dict(answer.rows).items() >= {
        ("state", "wired"),
        ("group", group),
        ("rule", f"{rule} ingress IPv4 tcp 80:88 from 192.0.2.0/24"),
    }
    flows = [value for field, value in answer.rows if field == "flow"]
    assert sum("reg5=5" in flow for flow in flows) == len(host.table.find(reg5=5))
    assert not any("reg5=6" in flow for flow in flows)


def test_each_name_of_a_port(host):
    row = running(host, 5, address="198.18.7.7")
    running(host, 6, "another network", address="198.18.7.7")
    mac, port_id = row.external_ids["attached-mac"], id_of(row)
    for name in port_id, port_id[:8], row.name, mac.upper():
        assert control(host).port(name).rows[0] == ("id", port_id)
    with pytest.raises(Refusal, match="fits several ports"):
        control(host).port("198.18.7.7")
    with pytest.raises(Refusal, match="has no port"):
        control(host).port(port_id[:7])


def test_a_ports_history(host):
    group = host.server.create_group()
    old = host.server.add_rule(group, 22)
    row = running(host, 5, groups=(group,))
    new = host.server.add_rule(group, 443)
    host.settle(6)
    host.server.delete_rule(old)
    host.settle(6)
    update(host, row, address_pairs=("198.18.9.9",))
    host.settle(6)
    host.table.run_ofctl("del-flows", ["-"], "reg5=5")
    host.settle(6)
    update(host, row, admin_state_up=False)
    host.settle(6)
    unplug(host, row)
    host.settle(6)
    assert [event for event in events(host, row) if event[0] != "waiting"] == [
        ("plugged", f"{row.name} is at ofport 5"),
        ("wired", "its row is open, and its filter is in place"),
        ("rule added", f"{new} ingress IPv4 tcp 443 from anywhere"),
        ("rule revoked", f"{old} ingress IPv4 tcp 22 from anywhere"),
        ("updated", "its allowed_address_pairs changed"),
        ("repaired", "flows_missing"),
        ("parked", "it is disabled"),
        ("unplugged", f"{row.name} has left ofport 5"),
        ("gone", "no row has its id any more"),
    ]


@pytest.mark.parametrize("is_in_time", [True, False])
def test_a_rule_that_comes_during_a_wiring_is_noted_when_it_applies(host, is_in_time):
    row = running(host, 5, groups=(group := host.server.create_group(),))
    sg_agent, added = host.agent.sg_agent, []
    set_up = sg_agent.setup_port_filters

    def set_up_beside_a_push(*arguments):
        sg_agent.setup_port_filters = set_up
        if not is_in_time:
            set_up(*arguments)
        added.append(host.server.add_rule(group, 443))
        if is_in_time:
            set_up(*arguments)

    sg_agent.setup_port_filters = set_up_beside_a_push
    host.server.add_rule(group, 22)
    for applies in is_in_time, True:
        host.iterate()
        noted = ("rule added", f"{added[0]} ingress IPv4 tcp 443 from anywhere")
        assert host.table.has(tcp_dst="0x01bb") == applies
        assert (noted in events(host, row)) == applies


def test_a_port_that_is_deleted_during_a_wiring_has_no_rule_revoked(host):
    row = running(host, 5, groups=(group := host.server.create_group(),))
    sg_agent, set_up = host.agent.sg_agent, host.agent.sg_agent.setup_port_filters

    def set_up_before_a_push(*arguments):
        sg_agent.setup_port_filters = set_up
        set_up(*arguments)
        host.server.delete_port(id_of(row))

    host.server.add_rule(group, 22)
    host.settle(6)
    sg_agent.setup_port_filters = set_up_before_a_push
    host.server.add_rule(group, 443)
    host.iterate()
    assert host.table.has(tcp_dst="0x0016")
    assert "rule revoked" not in dict(events(host, row))


def test_the_history_is_bounded(host, monkeypatch):
    monkeypatch.setattr(history, "ENTRIES", 25)
    monkeypatch.setattr(history, "DEPARTED", 1)
    row = running(host, 5, groups=(group := host.server.create_group(),))
    for first in 100, 200:
        for port in range(first, first + 23):
            host.server.add_rule(group, port)
        host.settle(6)
    assert len(events(host, row)) == 25
    assert events(host, row)[-1] == ("rules changed", "3 more")
    for ofport in 6, 7:
        unplug(host, last := running(host, ofport))
        host.settle(6)
    assert control(host).history.entries.keys() == {id_of(row), id_of(last)}


def test_a_resync_of_a_healthy_host_changes_nothing(host):
    rows = [running(host, 5), running(host, 6, "another network")]
    before = all_flows(host)
    assert order(host, "resync")[1:] == ([], 0)
    host.settle()
    assert all_flows(host) == before
    assert all("DOWN" not in statuses(host, row) for row in rows)


def test_a_resync_says_what_differed_and_has_put_it_right(bare_host, configure):
    host = bare_host
    configure("ovs_fix", "heal_interval", 0)
    host.start_agent(Agent)
    rule = host.server.add_rule(group := host.server.create_group(), 4242)
    row, other = running(host, 5, groups=(group,)), running(host, 6)
    host.settle()
    with_rule = len(host.table.find(reg5=5))
    host.table.run_ofctl("del-flows", ["-"], "reg5=6")
    with unheard(host):
        host.server.delete_rule(rule)
    answer = order(host, "resync", row)
    assert answer.status == 1
    subjects = [subject for subject, _reason, _detail in answer.rows]
    assert subjects == [f"port {id_of(other)}", f"rule {rule}"]
    assert len(host.table.find(reg5=5)) < with_rule
    assert host.verdict().is_wired(other)


def test_a_resync_without_the_server_fails_and_can_be_tried_again(host):
    running(host, 5)
    host.server.away = True
    answer = order(host, "resync")
    assert (answer.status, answer.rows[0][:2]) == (2, ("neutron-server", "failing"))
    host.server.away = False
    assert order(host, "resync").status == 0


def test_a_resync_does_not_report_for_a_guest_that_is_migrating_away(host):
    row = running(host, 5)
    source = Binding(HERE, profile={"migrating_to": ELSEWHERE})
    update(host, row, bindings=[source, Binding(ELSEWHERE, "INACTIVE")])
    host.settle()
    host.server.reports.clear()
    update_by_api(host, row)
    host.settle()
    after_a_push = statuses(host, row)
    host.server.reports.clear()
    order(host, "resync")
    host.settle()
    assert statuses(host, row) == after_a_push


def test_a_guest_that_the_agent_has_closed_is_a_problem(host):
    port_id = id_of(running(host, 5))
    host.agent._loop.safeguard.close(port_id, host.clock.now + 600, "of a test")
    host.settle()
    assert wrong(host) == {"ports": "failing"}


def test_ports_that_come_one_by_one_share_the_text_of_their_rules(host):
    host.server.add_rule(group := host.server.create_group(), 22)
    for ofport in 5, 6:
        running(host, ofport, groups=(group,))
    first, second = control(host).history._wired.values()
    assert first.rules is second.rules
