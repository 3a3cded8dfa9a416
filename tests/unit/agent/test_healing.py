"""Flows and tags that something else has changed."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from tests.unit.agent.steps import (
    after_each_bundle,
    all_flows,
    assert_sound,
    id_of,
    repairs,
    running,
    set_ofport,
)

MINUTE = 62


def ofctl(host, command, line, bridge="br-int"):
    host.tables[bridge].run_ofctl(command, ["-"], line)


def test_a_host_that_nothing_disturbs_counts_no_repair_and_writes_nothing(host):
    running(host, 5)
    host.table.runs.clear()
    host.settle(3 * MINUTE)
    assert (repairs(host), list(host.table.runs)) == ({}, [])


@pytest.mark.parametrize(
    ("command", "line", "reason"),
    [
        ("del-flows", "reg5=5", "flows_missing"),
        ("mod-flows", "table=60,in_port=5,actions=normal", "flows_missing"),
        ("add-flows", "cookie={cookie},table=82,reg5=5,actions=normal", "flows_stray"),
    ],
)
def test_drift_is_undone_within_a_minute_and_counted(host, command, line, reason):
    running(host, 5)
    before = all_flows(host)
    ofctl(host, command, line.format(cookie=host.agent.int_br.default_cookie))
    assert all_flows(host) != before
    host.settle(MINUTE)
    assert all_flows(host) == before
    assert repairs(host) == {reason: 1}


def test_another_programs_flow_stays(host):
    ofctl(host, "add-flows", "cookie=7,table=82,reg5=5,actions=normal")
    host.settle(2 * MINUTE)
    assert 7 in host.table.cookies()


def test_an_interval_of_0_turns_healing_off(bare_host, configure):
    configure("ovs_fix", "heal_interval", 0)
    bare_host.start_agent(Agent)
    running(bare_host, 5)
    ofctl(bare_host, "del-flows", "reg5=5")
    bare_host.settle(3 * MINUTE)
    assert not bare_host.table.has(reg5=5)


def test_nothing_is_healed_without_a_reading(host):
    running(host, 5)
    ofctl(host, "del-flows", "reg5=5")
    host.ovsdb.connected = False
    host.settle(3 * MINUTE)
    assert not host.table.has(reg5=5)


def test_a_repair_that_is_undone_again_and_again_warns_and_backs_off(host, caplog):
    row = running(host, 5)
    for _minute in range(12):
        ofctl(host, "del-flows", "reg5=5")
        host.settle(60)
    assert 3 < repairs(host)["flows_missing"] < 8
    assert f"keeps changing the flows of the filter of port {id_of(row)}" in caplog.text
    host.settle(9 * MINUTE)
    assert host.table.has(reg5=5)


@pytest.mark.parametrize("change", [{"tag": 4095}, {"tag": []}, {"vlan_mode": "trunk"}])
def test_a_running_ports_tag_is_put_right_on_an_idle_host(host, change):
    row = running(host, 5)
    before = dict(row.port)
    host.ovsdb.update_port(row, **change)
    host.iterate(2)
    assert row.port == before
    assert repairs(host) == {"tag_changed": 1}
    assert_sound(host)


def test_a_fence_that_is_taken_down_is_put_up_again(host):
    row = running(host, 5)
    set_ofport(host, row, -1)
    host.settle(4)
    before = dict(row.port)
    host.ovsdb.update_port(row, tag=1, vlan_mode=[], trunks=[])
    host.iterate(2)
    assert row.port == before


def test_a_tag_that_is_changed_again_and_again_warns_and_backs_off(host, caplog):
    row = running(host, 5)
    for _second in range(60):
        host.ovsdb.update_port(row, tag=9)
        host.settle(1)
    assert 3 < repairs(host)["tag_changed"] < 15
    assert "keeps changing the tag" in caplog.text
    host.settle(20)
    assert_sound(host)


def test_the_healer_waits_while_a_replay_checks_the_ports_numbers(host):
    """The switch then has a canary, and the flows may name ports that have moved."""
    running(host, 5)
    bridge, locked = host.agent.int_br.flows, []
    after_each_bundle(host.table, lambda: locked.append(bridge.lock._is_owned()))
    host.restart_ovs()
    host.iterate()
    assert locked[0]
