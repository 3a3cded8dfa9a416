"""What the switch does not take stays pending, and holds up only those who need it."""

import threading

import pytest
from neutron.agent.common import ovs_lib
from neutron.agent.linux.openvswitch_firewall import rules
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_agent_extension_api

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    admitted,
    after_each_bundle,
    assert_sound,
    group_of_its_own,
    id_of,
    plug,
    running,
    statuses,
    unplug,
)

MEMBER = "198.19.0.7"


class RootHelper:
    """While it is broken, no ovs-ofctl can be run."""

    def __init__(self, monkeypatch):
        self.is_broken, run = False, ovs_lib.OVSBridge.run_ofctl
        monkeypatch.setattr(
            ovs_lib.OVSBridge,
            "run_ofctl",
            lambda *args, **kw: None if self.is_broken else run(*args, **kw),
        )


def far_member(host, group, address=MEMBER):
    return host.new_port(
        groups=(group,), address=address, bindings=[Binding(ELSEWHERE)]
    )


def group_that_admits(host, remote):
    group = host.server.create_group()
    host.server.add_rule(group, 80, remote=remote)
    return group


@pytest.mark.parametrize("failures", [1, 2, 3, 8])
def test_a_networks_flows_are_tried_again_and_no_port_is_active_without_them(
    host, failures
):
    host.server.network("blue", "vlan")
    physical, left = host.tables["br-phys"], [failures]
    run = physical.run_ofctl

    def killed(command, *args):
        left[0] -= command == "add-flows"
        return None if command == "add-flows" and left[0] >= 0 else run(command, *args)

    physical.run_ofctl = killed
    row = plug(host, 5, host.new_port("blue"))
    for _iteration in range(12):
        host.iterate()
        assert not statuses(host, row) or not host.verdict().unwired()
    running(host, 6, "blue")
    assert left[0] < 0
    assert_sound(host)


def test_a_remote_group_that_does_not_fit_keeps_only_its_own_guest_closed(host):
    huge, small = host.server.create_group(), group_of_its_own(host)
    far_member(host, huge)
    old = running(host, 4, groups=(small,))
    host.table.rejected.add(MEMBER)
    unfit = plug(host, 5, host.new_port(groups=(group_that_admits(host, huge),)))
    plug(host, 6, host.new_port(groups=(small,)))
    host.settle(10)
    assert host.dark() == {id_of(unfit)}
    assert host.verdict().is_fenced(unfit)
    assert statuses(host, unfit) == []
    assert "DOWN" not in statuses(host, old)
    assert len(admitted(host, 4)) == len(admitted(host, 6)) == 2
    host.table.rejected.clear()
    assert_sound(host)
    assert admitted(host, 5) == {f"{MEMBER}/32"}


def test_a_running_guest_that_lacks_only_a_new_members_flow_runs_on(host):
    group = group_of_its_own(host)
    row = running(host, 5, groups=(group,))
    host.table.rejected.add(MEMBER)
    far_member(host, group)
    assert_sound(host)
    assert "DOWN" not in statuses(host, row)
    host.table.rejected.clear()
    host.settle(12)
    assert f"{MEMBER}/32" in admitted(host, 5)


@pytest.mark.parametrize("what_goes", ["rule", "member"])
def test_a_guest_that_cannot_lose_what_was_revoked_is_fenced(
    host, monkeypatch, what_goes
):
    helper, remote = RootHelper(monkeypatch), host.server.create_group()
    group, member = group_that_admits(host, remote), far_member(host, remote)
    rule = host.server.add_rule(group, 22)
    row = running(host, 5, groups=(group,))
    running(host, 6, groups=(group_of_its_own(host),))
    helper.is_broken = True
    if what_goes == "rule":
        host.server.delete_rule(rule)
    else:
        host.server.delete_port(member)
    host.settle(10)
    assert host.verdict().is_fenced(row)
    assert not host.table.has(reg5=5)
    assert host.dark() == {id_of(row)}
    helper.is_broken = False
    assert_sound(host)


@pytest.mark.parametrize("from_the_start", [False, True])
def test_without_a_firewall_ports_need_no_root_helper(
    bare_host, configure, monkeypatch, from_the_start
):
    host, helper = bare_host, RootHelper(monkeypatch)
    configure("SECURITYGROUP", "firewall_driver", "noop")
    host.server.network("blue", "vlan")
    helper.is_broken = from_the_start
    host.start_agent(Agent)
    host.settle()
    helper.is_broken = True
    row = running(host, 5, "blue")
    assert statuses(host, row)[-1:] == ["ACTIVE"]
    assert host.tables["br-phys"].has(dl_vlan=row.column("tag"))
    assert host.table.has(in_port=5)
    assert not host.verdict().is_fenced(row)
    unplug(host, row)
    host.settle()
    assert not host.table.has(in_port=5)


def test_an_extensions_flow_outlives_a_root_helper_that_fails(host, monkeypatch):
    """QoS writes one when the switch has restarted, and never looks at the outcome."""
    helper = RootHelper(monkeypatch)
    bridge = ovs_agent_extension_api.OVSCookieBridge(host.agent.int_br)

    def write():
        bridge.add_flow(table=0, priority=200, reg3=0, actions="set_queue:0")

    write()
    running(host, 5)
    helper.is_broken = True
    host.restart_ovs()
    host.settle(6)
    write()
    helper.is_broken = False
    assert_sound(host)
    assert host.table.has(table=0, priority=200)


@pytest.mark.parametrize(
    "flow",
    [{"in_port": -1}, {"in_port": []}, {"actions": "output:-1"}, {"dl_vlan": None}],
)
def test_an_extensions_flow_for_a_port_that_is_not_wired_is_not_tried_again(
    host, monkeypatch, flow
):
    bridge = ovs_agent_extension_api.OVSCookieBridge(host.agent.int_br)
    running(host, 5)
    run, refused = ovs_lib.OVSBridge.run_ofctl, []

    def refuse(self, command, args, text=None):
        if "table=9," in (text or ""):
            return refused.append(command)
        return run(self, command, args, text)

    monkeypatch.setattr(ovs_lib.OVSBridge, "run_ofctl", refuse)
    bridge.add_flow(table=9, **{"actions": "drop", **flow})
    host.settle(10)
    assert refused == ["add-flows"]
    assert_sound(host)


@pytest.fixture
def bad_address(monkeypatch):
    """Neutron raises when it makes the flows for MEMBER, until this is cleared."""
    name = next(name for name in dir(rules) if name.startswith("create_flows_for_ip"))
    make, is_bad = getattr(rules, name), [True]

    def make_or_raise(address, *args):
        if is_bad and MEMBER in str(address):
            raise ValueError("injected")
        return make(address, *args)

    monkeypatch.setattr(rules, name, make_or_raise)
    return is_bad


@pytest.mark.parametrize("switch_restarts", [False, True])
def test_a_remote_group_that_raises_costs_only_the_guests_that_admit_it(
    host, bad_address, switch_restarts
):
    remote, other = host.server.create_group(), group_of_its_own(host)
    rule = host.server.add_rule(other, 22)
    victim = running(host, 5, groups=(group_that_admits(host, remote),))
    running(host, 6, groups=(other,))
    far_member(host, remote)
    host.iterate()
    host.server.delete_rule(rule)
    if switch_restarts:
        host.restart_ovs()
    host.settle(10)
    assert not host.table.has(tcp_dst="0x0016")
    assert host.dark() == {id_of(victim)}
    assert len(admitted(host, 6)) == 1
    bad_address.clear()
    assert_sound(host)
    assert admitted(host, 5) == {f"{MEMBER}/32"}


def test_another_threads_flow_does_not_commit_half_of_the_loops_batch(
    host, monkeypatch
):
    group = host.server.create_group()
    running(host, 5, groups=(group,))
    driver, had_rules = host.agent.sg_agent.firewall, []
    add_rules, before = driver.add_flows_from_rules, host.table.find(table=82, reg5=5)

    def push_first(port):
        flow = {"table": 9, "priority": 1, "actions": "drop"}
        push = threading.Thread(target=host.agent.int_br.add_flow, kwargs=flow)
        push.start()
        push.join()
        had_rules.append(host.table.find(table=82, reg5=5) == before)
        add_rules(port)

    monkeypatch.setattr(driver, "add_flows_from_rules", push_first)
    host.server.add_rule(group, 22)
    assert_sound(host)
    assert had_rules == [True]
    assert host.table.has(table=9)


def test_a_rule_that_is_refused_for_every_port_costs_few_runs(host):
    group = host.server.create_group()
    for ofport in range(5, 45):
        plug(host, ofport, host.new_port(groups=(group,)))
    host.settle()
    host.table.rejected.add("tcp_dst=0x0016")
    host.server.add_rule(group, 22)
    host.settle()
    runs = []
    after_each_bundle(host.table, lambda: runs.append(1))
    host.settle(20)
    assert len(runs) < 100
    host.table.rejected.clear()
    assert_sound(host)
    assert host.table.has(reg5=44, tcp_dst="0x0016")


def test_a_vlan_is_not_free_while_its_flows_cannot_be_deleted(host):
    host.server.network("blue", "vlan")
    row, physical = running(host, 5, "blue"), host.tables["br-phys"]
    vlan, run = row.column("tag"), physical.run_ofctl
    physical.run_ofctl = lambda cmd, *a: None if cmd == "add-flows" else run(cmd, *a)
    unplug(host, row)
    host.server.delete_port(id_of(row))
    host.settle()
    assert vlan not in host.agent.available_local_vlans
    del physical.run_ofctl
    assert_sound(host)
    assert vlan in host.agent.available_local_vlans


def test_an_extensions_invalid_flow_does_not_prevent_a_replay(host, caplog):
    caplog.set_level("INFO")
    host.table.rejected.add("group:9")
    bridge = ovs_agent_extension_api.OVSCookieBridge(host.agent.int_br)
    bridge.add_flow(table=9, actions="group:9")
    running(host, 5)
    host.restart_ovs()
    assert_sound(host)
    assert "Replayed" in caplog.text


@pytest.mark.parametrize("bad", [5, 6])
def test_a_flow_that_two_ports_share_does_not_fail_with_one_of_them(host, bad):
    """It is the claim of whichever port Neutron happens to take last."""
    rows = {ofport: running(host, ofport) for ofport in (5, 6)}
    host.table.rejected.add(f"reg5={bad}")
    host.start_agent(Agent)
    host.settle(1)
    [good] = (row for ofport, row in rows.items() if ofport != bad)
    assert host.agent._parts.ledger.ports[id_of(good)].wired


@pytest.mark.parametrize("step", [20, 10])
def test_a_few_refused_ports_in_a_burst_fail_no_others(host, step):
    groups = (host.server.create_group(),)
    running(host, 5, groups=groups)
    rows = [plug(host, n, host.new_port(groups=groups)) for n in range(100, 160)]
    bad = rows[11::step]
    host.table.rejected = {f"dl_src={r.external_ids['attached-mac']}" for r in bad}
    host.settle(8)
    assert all(row.column("tag") in (4095, []) for row in bad)
    others = [statuses(host, row) for row in rows if row not in bad]
    assert [each for each in others if each != others[0]] == []
