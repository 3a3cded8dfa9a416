"""The agent's own start, beside guests that run on an earlier run's flows."""

from unittest import mock

import pytest
from os_ken.app.ofctl.exception import InvalidDatapath

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.extensions.qos_leftovers import Leftovers
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.ports import planner
from neutron_ovs_fix.agent.ports.port import Admission
from neutron_ovs_fix.commands.check.simulation.rows import Row
from tests.unit.agent.steps import (
    admitted,
    after_each_bundle,
    assert_sound,
    conjunction_flows,
    group_of_its_own,
    id_of,
    on_call,
    plug,
    running,
    time_out,
    unplug,
)


def test_a_new_port_goes_first_and_the_old_ones_still_admit_their_group(host):
    group = group_of_its_own(host)
    old = [plug(host, 10 + n, host.new_port(groups=(group,))) for n in range(3)]
    host.settle()
    before = admitted(host, 10)
    host.stop_agent()
    new = plug(host, 5, host.new_port(groups=(group,)))
    host.server.reports.clear()
    host.start_agent()
    seen = []
    after_each_bundle(host.table, lambda: seen.append(admitted(host, 10)))
    assert_sound(host)
    assert len(before) == len(old)
    assert host.server.reports[0] == (id_of(new), "ACTIVE")
    if releases.numbers_conjunctions_anew():
        assert all(before <= addresses for addresses in seen)
    assert all(a.count("conjunction") == 1 for a in conjunction_flows(host).values())


def test_a_plug_during_a_start_does_not_wait_for_all_the_old_ports(host, monkeypatch):
    if not releases.numbers_conjunctions_anew():
        pytest.skip("on Stein an earlier run's ports are wired together")
    monkeypatch.setattr(planner, "BATCH", 2)
    for ofport in range(10, 16):
        plug(host, ofport)
    host.settle()
    new = host.new_port()
    host.start_agent()
    order, bind = [], host.agent.port_bound

    def port_bound(vif, *args):
        if not order:
            plug(host, 5, new)
        host.tasks.run_pending()
        order.append(vif.vif_id)
        return bind(vif, *args)

    monkeypatch.setattr(host.agent, "port_bound", port_bound)
    assert_sound(host)
    assert order.index(new) < 6


def test_a_start_asks_for_its_ports_in_one_call(host):
    for ofport in range(10, 20):
        plug(host, ofport)
    host.settle()
    host.start_agent()
    pulls = []
    on_call(host, "bulk_pull", lambda: pulls.append(1), times=100)
    assert_sound(host)
    assert len(pulls) < 10


def test_a_start_asks_for_a_new_port_before_the_old_ones(host, monkeypatch):
    for ofport in range(10, 20):
        plug(host, ofport)
    host.settle()
    host.stop_agent()
    new = plug(host, 50)
    asked, call = [], host.server.call

    def note_and_call(context, method, **arguments):
        if method == "bulk_pull" and arguments["resource_type"] == "Port":
            asked.append(arguments["filter_kwargs"].get("id"))
        return call(context, method, **arguments)

    monkeypatch.setattr(host.server, "call", note_and_call)
    host.start_agent()
    assert_sound(host)
    assert asked[0] == (id_of(new),)


def test_tunnel_flows_are_not_swept_while_l2population_is_still_answering(host):
    running(host, 5)
    tunnels = host.tables["br-tun"]
    old = tunnels.cookies()
    host.agent.tun_br.install_unicast_to_tun(1, 1001, 2, "fa:16:3e:99:00:01")
    host.start_agent()
    with host.agent._tunnels.hearing():
        host.settle(30)
        assert tunnels.cookies() & old
    host.settle(6)
    assert not tunnels.cookies() & old


def flood_to_another_host(host, row):
    network = host.server.ports[id_of(row)].network
    entry = {
        "network_type": "vxlan",
        "segment_id": network.segmentation_id,
        "ports": {"192.0.2.9": [["00:00:00:00:00:00", "0.0.0.0"]]},
    }
    host.agent.add_fdb_entries(None, fdb_entries={network.id: entry})


def test_a_tunnel_that_lost_its_reason_while_no_agent_ran_goes(host):
    row = running(host, 5)
    before = set(host.ovsdb.named()), host.tables["br-tun"].find(table=22, priority=1)
    flood_to_another_host(host, row)
    options = {"remote_ip": "192.0.2.10"}
    host.ovsdb.insert(Row("other", "vpn", [99], {}, "br-tun", "vxlan", options=options))
    host.start_agent()
    assert_sound(host)
    assert set(host.ovsdb.named()) == before[0] | {"vpn"}
    (flood,) = host.tables["br-tun"].find(table=22, priority=1)
    assert flood.actions == before[1][0].actions


def start_on_an_empty_switch(host, timeouts=0):
    """Returns the rows, among which is a tunnel that l2population will not name."""
    row = running(host, 5)
    flood_to_another_host(host, row)
    rows = set(host.ovsdb.named())
    host.stop_agent()
    for table in host.tables.values():
        table.flows.clear()
    on_call(host, "bulk_pull", time_out, times=timeouts)
    host.start_agent()
    return rows


def test_a_start_on_an_empty_switch_keeps_its_tunnels_until_its_ports_are_wired(host):
    rows = start_on_an_empty_switch(host, timeouts=1000)
    host.settle(20)
    assert set(host.ovsdb.named()) == rows
    on_call(host, "bulk_pull", time_out, times=0)
    host.settle(40)
    assert set(host.ovsdb.named()) < rows


def test_it_keeps_them_through_one_error_in_a_wiring(host, monkeypatch):
    rows = start_on_an_empty_switch(host)
    fails_once = mock.Mock(side_effect=[RuntimeError("for now"), None])
    monkeypatch.setattr(host.extensions, "handle_port", fails_once)
    while fails_once.call_count < 2:
        host.iterate()
    assert set(host.ovsdb.named()) == rows


def strangers_admitted(host, ofports):
    """Filled whenever one of these ports, each alone in its group, admits another."""
    found = []

    def look():
        found.extend(ofport for ofport in ofports if len(admitted(host, ofport)) > 1)

    after_each_bundle(host.table, look)
    return found


def test_a_new_group_does_not_get_the_conjunction_of_an_old_one(any_host):
    if not releases.numbers_conjunctions_anew():
        pytest.skip("Stein's firewall always begins with the same ids")
    host = any_host
    running(host, 5, groups=(group_of_its_own(host),))
    host.stop_agent()
    plug(host, 6, host.new_port(groups=(group_of_its_own(host),)))
    host.start_agent()
    strangers = strangers_admitted(host, (5, 6))
    assert_sound(host)
    assert strangers == []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_nor_if_the_switch_restarts_before_the_sweep(host, order):
    port_ids = [host.new_port(groups=(group_of_its_own(host),)) for _ in order]
    for index in order:
        plug(host, 5 + index, port_ids[index])
        host.settle(6)
    host.start_agent()
    host.restart_ovs()
    strangers = strangers_admitted(host, (5, 6))
    assert_sound(host)
    assert strangers == []


def test_a_new_port_that_leaves_takes_nothing_from_an_old_one(host):
    if not releases.numbers_conjunctions_anew():
        pytest.skip("on Stein an earlier run's ports are wired together")
    group = group_of_its_own(host)
    old = id_of(running(host, 5, groups=(group,)))
    host.stop_agent()
    new = plug(host, 6, host.new_port(groups=(group,)))
    host.start_agent()
    lookups = host.agent._loop.parts.lookups
    judge = lookups.admit
    lookups.admit = lambda id_, seen: (
        (Admission.WAITING, {}) if id_ == old else judge(id_, seen)
    )
    host.settle(3)
    assert host.table.has(reg5=6)
    unplug(host, new)
    host.settle(6)
    assert admitted(host, 5)
    assert host.tables["br-tun"].has(table=4, priority=1)
    del lookups.admit
    host.agent._loop.parts.ledger.stop_waiting()
    assert_sound(host)


def test_guests_run_on_when_the_firewall_becomes_openvswitch(bare_host, configure):
    host = bare_host
    configure("SECURITYGROUP", "firewall_driver", "noop")
    host.start_agent(Agent)
    row = running(host, 5)
    configure("SECURITYGROUP", "firewall_driver", "openvswitch")
    host.start_agent()
    for _iteration in range(6):
        assert not host.verdict().is_fenced(row)
        host.iterate()
    assert_sound(host)


def test_a_start_outlasts_the_switch_hanging_up_when_its_protocols_change(host):
    running(host, 10)
    host.stop_agent()
    send, hang_ups = host.table.send, [InvalidDatapath(result=1)] * 2

    def hang_up_at_first(*args, **options):
        if hang_ups:
            try:
                raise hang_ups.pop()
            except InvalidDatapath:
                raise RuntimeError("ofctl request error Datapath Invalid") from None
        return send(*args, **options)

    with mock.patch.object(host.table, "send", hang_up_at_first):
        host.start_agent()
    assert not hang_ups
    assert_sound(host)


def test_a_new_guest_whose_bridge_is_away_does_not_hold_the_others_up(host):
    group = host.server.create_group()
    rule = host.server.add_rule(group, 22)
    running(host, 5, groups=(group,))
    host.server.network("blue", "vlan")
    host.stop_agent()
    host.server.delete_rule(rule)
    plug(host, 6, host.new_port("blue"))
    host.start_agent()
    host.tables["br-phys"].run_ofctl = lambda *_: None
    host.tables["br-phys"].send = mock.Mock(side_effect=RuntimeError("no bridge"))
    host.settle(70)
    assert not host.table.has(tcp_dst="0x0016")


def test_an_earlier_runs_qos_rows_are_deleted_after_a_failure(host, monkeypatch):
    running(host, 5)
    fails_once = mock.Mock(side_effect=[RuntimeError("OVSDB is away"), None])
    monkeypatch.setattr(Leftovers, "_delete_named", fails_once)
    host.start_agent()
    assert_sound(host)
    assert fails_once.call_count == 2


@pytest.mark.parametrize("when", ["before the start", "during the start"])
def test_a_new_guest_never_has_the_rules_or_traffic_of_its_ofports_last_holder(
    host, monkeypatch, when
):
    if not releases.numbers_conjunctions_anew():
        pytest.skip("on Stein an earlier run's ports are wired together")
    lax, group = host.server.create_group(), group_of_its_own(host)
    host.server.add_rule(lax, 22)
    for ofport in range(10, 16):
        plug(host, ofport, host.new_port(groups=(group,)))
    gone, port = running(host, 5, groups=(lax,)), host.new_port(groups=(group,))
    mac = gone.external_ids["attached-mac"]
    assert host.table.has(dl_dst=mac)
    monkeypatch.setattr(planner, "BATCH", 2)
    host.stop_agent()
    host.tasks.stalled = True
    if when == "during the start":
        host.start_agent()
    unplug(host, gone)
    new = plug(host, 5, port)
    if when == "before the start":
        host.start_agent()
    host.iterate(3)
    host.tasks.stalled = False
    host.tasks.run_pending()
    was_admitted = []

    def look():
        if new.column("tag") and not host.verdict().is_fenced(new):
            was_admitted.append(host.table.has(reg5=5, tcp_dst="0x0016"))
            was_admitted.append(host.table.has(dl_dst=mac))

    after_each_bundle(host.table, look)
    assert_sound(host)
    assert was_admitted
    assert not any(was_admitted)
