"""Flows and tags that something else has changed."""

import threading
from unittest import mock

import pytest
from neutron.plugins.ml2.drivers.openvswitch.agent.ovs_agent_extension_api import (
    OVSCookieBridge,
)

from neutron_ovs_fix.agent.agent import Agent
from tests.unit.agent.steps import (
    after_each_bundle,
    all_flows,
    assert_sound,
    id_of,
    plug,
    repairs,
    running,
    set_ofport,
    statuses,
    unplug,
)

MINUTE = 62
#: Two polling intervals.
SOON = 4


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
def test_drift_is_undone_within_two_intervals_and_counted(host, command, line, reason):
    running(host, 5)
    before = all_flows(host)
    ofctl(host, command, line.format(cookie=host.agent.int_br.default_cookie))
    assert all_flows(host) != before
    host.settle(SOON)
    assert all_flows(host) == before
    assert repairs(host) == {reason: 1}


@pytest.mark.parametrize("first", ["del-flows", "mod-flows"])
@pytest.mark.parametrize("times", [1, 2, 5])
def test_a_flow_that_is_altered_just_after_its_repair_is_healed(host, first, times):
    """The altered line must not be taken for the switch's way of printing the flow."""
    running(host, 5)
    host.settle(MINUTE)
    before, run, left = all_flows(host), host.table.run_ofctl, [None] * times
    flow, altered = "table=60,in_port=5", "table=60,in_port=5,actions=normal"

    def run_and_alter(command, *arguments):
        output = run(command, *arguments)
        if command == "add-flows" and left:
            left.pop()
            run("mod-flows", ["-"], altered)
        return output

    ofctl(host, first, flow if first == "del-flows" else altered)
    host.table.run_ofctl = run_and_alter
    host.settle(2 * MINUTE)
    assert not left
    assert all_flows(host) == before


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


def test_a_guest_whose_filter_is_deleted_again_and_again_is_fenced(host):
    row, open_for = running(host, 5), 0
    running(host, 6)
    for _interval in range(60):
        ofctl(host, "del-flows", "reg5=5")
        open_for += bool(host.open_rows())
        host.iterate()
    assert open_for < 20
    assert host.verdict().is_fenced(row)
    assert statuses(host, row)[-1] == "DOWN"
    assert host.dark() == {id_of(row)}
    host.settle(80)
    assert_sound(host)


def test_a_guest_whose_deleted_filter_the_switch_refuses_is_fenced(host):
    row = running(host, 5)
    host.table.rejected.add("reg5=5")
    ofctl(host, "del-flows", "reg5=5")
    host.settle(3 * SOON)
    assert host.verdict().is_fenced(row)
    host.table.rejected.clear()
    assert_sound(host)


def test_another_bridge_is_not_fought_over_but_is_right_in_the_end(host, caplog):
    running(host, 5)
    before = all_flows(host)
    for _interval in range(60):
        ofctl(host, "del-flows", "table=4,priority=1", "br-tun")
        host.iterate()
    assert 3 < repairs(host)["flows_missing"] < 10
    assert "keeps changing the flows of network" in caplog.text
    host.settle(90)
    assert all_flows(host) == before


@pytest.mark.parametrize("how", ["modifies a flow", "adds one that expires"])
def test_a_write_that_cannot_be_recorded_costs_only_that_flows_healing(host, how):
    running(host, 5)
    bridge = OVSCookieBridge(host.agent.int_br)
    if how == "modifies a flow":
        cookie = f"{host.agent.int_br.default_cookie}/-1"
        bridge.run_ofctl("mod-flows", ["-"], f"cookie={cookie},table=93,actions=normal")
    else:
        host.agent.int_br.add_flow(table=9, priority=7, hard_timeout=5, actions="drop")
    before = all_flows(host)
    ofctl(host, "del-flows", "reg5=5")
    host.settle(MINUTE)
    assert all_flows(host) == before


def test_a_flow_that_an_extension_wrote_in_other_words_is_no_repair(host):
    """The log extension has a cookie for each port, and `controller` is normalised."""
    bridge = OVSCookieBridge(host.agent.int_br)
    cookie = bridge.request_cookie()
    bridge.add_flow(cookie=cookie, table=93, priority=53, reg5=5, actions="controller")
    (key,) = (key for key, flow in host.table.flows.items() if flow.cookie == cookie)
    host.table.flows[key] = host.table.flows[key]._replace(actions="CONTROLLER:65535")
    host.settle(3 * MINUTE)
    assert repairs(host) == {}


@pytest.mark.parametrize("which", ["7", "all"])
def test_flows_that_went_with_their_group_stay_deleted(host, monkeypatch, which):
    bridge, run_ofctl = OVSCookieBridge(host.agent.int_br), host.table.run_ofctl
    bridge.add_flow(table=0, priority=30, in_port=9, actions="group:7")

    def knowing_groups(command, *arguments):
        if command == "del-groups":
            return run_ofctl("del-flows", ["-"], "table=0,in_port=9")
        return run_ofctl(command, *arguments)

    monkeypatch.setattr(host.table, "run_ofctl", knowing_groups)
    bridge.run_ofctl("del-groups", ["-"], f"group_id={which}")
    host.settle(2 * MINUTE)
    assert not host.table.has(in_port=9)


def test_a_rule_for_igmp_is_no_drift_where_the_switch_prints_that_word(host, caplog):
    group, as_text = host.server.create_group(), host.table._as_text

    def as_ovs_2_15(key):
        line = as_text(key)
        if "nw_proto=2," in line:
            return line.replace("dl_type=2048,", "").replace("nw_proto=2,", "igmp,")
        return line

    host.table._as_text = as_ovs_2_15
    host.server.add_rule(group, None, protocol="2")
    running(host, 5, groups=(group,))
    assert "igmp" in host.table.run_ofctl("dump-flows", [])
    host.table.runs.clear()
    host.settle(2 * MINUTE)
    assert (list(host.table.runs), repairs(host)) == ([], {})


@pytest.mark.parametrize("change", [{"tag": 4095}, {"tag": []}, {"vlan_mode": "trunk"}])
def test_a_running_ports_tag_is_put_right_on_an_idle_host(host, change):
    row = running(host, 5)
    before = dict(row.port)
    host.ovsdb.update_port(row, **change)
    host.iterate(2)
    assert row.port == before
    assert repairs(host) == {"tag_changed": 1}
    assert_sound(host)


def test_a_row_that_is_replaced_just_after_the_snapshot_is_no_changed_tag(host):
    row, replica = running(host, 5), host.agent._parts.replica
    take = replica.take_retagged

    def replace_the_row_first():
        del replica.take_retagged
        unplug(host, row)
        plug(host, 5, id_of(row))
        return take()

    replica.take_retagged = replace_the_row_first
    assert_sound(host)
    assert "tag_changed" not in repairs(host)


def test_the_canary_of_a_replay_that_is_given_up_starts_no_healing(host):
    running(host, 5)
    loop = host.agent._loop
    bridge = loop.parts.writer.bridges["br-phys"]
    healing = threading.Thread(target=loop.healer._heal, args=[bridge])

    def find_a_new_number():
        healing.start()
        healing.join(0.2)  # It has to wait for the replay.
        return "a port has a new number"

    with mock.patch.object(loop.restart.replay, "_renumbered", find_a_new_number):
        host.restart_ovs()
        with mock.patch.object(loop.restart, "_close_unfiltered", healing.join):
            host.iterate()
    assert "flows_missing" not in repairs(host)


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
    assert host.verdict().is_fenced(row)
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


def add_a_flow_that_names_a_port(host):
    run = host.table.run_ofctl

    def read_names(command, args, text=None):
        if "output:named" in (text or "") and "--no-names" in args:
            return None
        return run(command, args, text and text.replace("output:named", "output:7"))

    host.table.run_ofctl = read_names
    host.agent.int_br.add_flow(table=99, priority=1, actions="output:named")
    host.settle(3 * MINUTE)
    assert any(flow.actions == "output:7" for flow in host.table.flows.values())


def test_a_flow_that_names_a_port_comes_to_rest(host):
    running(host, 5)
    add_a_flow_that_names_a_port(host)
    host.table.runs.clear()
    host.settle(3 * MINUTE)
    assert list(host.table.runs) == []


def test_a_stray_is_deleted_beside_a_flow_that_names_a_port(host):
    running(host, 5)
    add_a_flow_that_names_a_port(host)
    before, cookie = all_flows(host), host.agent.int_br.default_cookie
    stray = f"cookie={cookie},table=82,ip,nw_ttl=5,actions=normal"
    host.table.run_ofctl("add-flows", ["-"], stray)
    host.settle(5 * MINUTE)
    assert all_flows(host) == before
