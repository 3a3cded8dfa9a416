"""When the flows are compared with the switch, and when that is spared."""

from unittest import mock

from neutron.plugins.ml2.drivers.openvswitch.agent.ovs_agent_extension_api import (
    OVSCookieBridge,
)

from neutron_ovs_fix.agent.flows.drift import Comparison
from tests.unit.agent.recovery.test_healing import MINUTE, SOON, ofctl
from tests.unit.agent.steps import (
    all_flows,
    group_of_its_own,
    id_of,
    running,
    unplug,
)


def test_the_regular_comparison_finds_what_the_monitor_has_missed(host):
    running(host, 5)
    before, heard = all_flows(host), host.table.changes
    ofctl(host, "del-flows", "reg5=5")
    host.table.changes = heard
    host.settle(MINUTE)
    assert all_flows(host) == before


def test_a_flow_that_was_pending_during_a_comparison_is_compared_soon_after(host):
    running(host, 5)
    before, writer = all_flows(host), host.agent._parts.writer
    ofctl(host, "del-flows", "reg5=5")
    with writer.batch():
        for claim in list(writer.integration.table):
            writer.integration.table.add(*claim)  # This leaves nothing to be written.
        host.agent._loop.healer.run_if_due()
        host.tasks.run_pending()
    assert all_flows(host) != before
    host.settle(MINUTE + 4)
    assert all_flows(host) == before


def test_a_repair_that_has_failed_is_made_by_the_next_comparison(host):
    running(host, 5)
    host.settle(MINUTE)
    before, run = all_flows(host), host.table.run_ofctl
    cookie = host.agent.int_br.default_cookie
    # The table cannot hold this field, so the loop does not take the delete over.
    ofctl(host, "add-flows", f"cookie={cookie},table=82,ip,nw_ttl=5,actions=normal")
    host.table.run_ofctl = lambda *args: None if args[0] == "add-flows" else run(*args)
    host.settle(SOON)
    assert all_flows(host) != before
    host.table.run_ofctl = run
    host.settle(MINUTE)
    assert all_flows(host) == before


def test_the_agents_own_writes_cause_no_comparison(host, caplog):
    caplog.set_level("DEBUG", "neutron_ovs_fix.agent.recovery.healer")
    group = group_of_its_own(host)
    row = running(host, 5, groups=(group,))
    host.server.delete_rule(host.server.add_rule(group, 22))
    unplug(host, row)
    host.settle(10)
    assert "Compared" not in caplog.text


def test_flows_that_nobody_touches_are_seldom_dumped(host):
    running(host, 5)
    host.settle(2 * MINUTE)
    dumps, run = [], host.table.run_ofctl
    host.table.run_ofctl = lambda *args: (dumps.append(args[1]), run(*args))[1]
    host.settle(10 * MINUTE)
    assert dumps == []
    # As if the monitor hung.
    before = all_flows(host)
    del host.table.flows[next(key for key in before["br-int"] if ("reg5", "5") in key)]
    host.settle(6 * MINUTE)
    assert all_flows(host) == before


def test_a_dump_that_is_as_before_is_not_gone_through_again(host):
    running(host, 5)
    host.settle(2 * MINUTE)
    bridge = host.agent._parts.writer.integration
    dumping = mock.patch.object(bridge, "dump", wraps=bridge.dump)
    with dumping as dump, mock.patch.object(Comparison, "read") as read:
        host.settle(16 * MINUTE)
    assert (dump.call_count, read.call_count) == (1, 0)


def test_drift_is_healed_although_its_cookie_was_not_reserved_at_first(host):
    running(host, 5)
    before, healer = all_flows(host), host.agent._loop.healer
    ofctl(host, "del-flows", "table=4,priority=1", "br-tun")
    with mock.patch.object(healer, "_reserved_cookies", return_value=set()):
        host.settle(MINUTE)
    assert all_flows(host) != before
    host.settle(MINUTE)
    assert all_flows(host) == before


def test_a_write_that_somebody_undoes_leaves_the_dump_as_before_and_is_healed(host):
    group = host.server.create_group()
    running(host, 5, groups=(group,))
    host.settle(2 * MINUTE)
    before = dict(host.table.flows)
    host.server.add_rule(group, 22)
    while not host.table.has(tcp_dst="0x0016"):
        host.iterate()
    ofctl(host, "del-flows", "tcp_dst=0x0016")
    assert host.table.flows == before
    host.settle(MINUTE)
    assert host.table.has(tcp_dst="0x0016")


def test_a_flow_that_an_extension_has_altered_is_put_back_by_a_rewiring(host):
    row = running(host, 5)
    before = all_flows(host)
    OVSCookieBridge(host.agent.int_br).mod_flow(table=60, in_port=5, actions="normal")
    host.settle(2 * MINUTE)
    assert all_flows(host) != before
    with host.agent._parts.writer.batch():
        host.agent.sg_agent.prepare_devices_filter([id_of(row)])
    assert all_flows(host) == before


def test_drift_that_a_comparison_has_passed_over_is_healed_by_the_next(host):
    row = running(host, 5)
    host.settle(MINUTE)
    writer = host.agent._parts.writer
    dump = writer.integration.dump

    def rewrite_the_filter_meanwhile(*match):
        if not match:
            writer.integration.dump = dump
            with writer.batch():
                host.agent.sg_agent.prepare_devices_filter([id_of(row)])
        return dump(*match)

    writer.integration.dump = rewrite_the_filter_meanwhile
    ofctl(host, "del-flows", "reg5=5")
    host.settle(SOON)
    assert not host.table.has(reg5=5)
    host.settle(MINUTE)
    assert host.table.has(reg5=5)
