"""The subclass's own promises: retries, the sweep, what it reports, when it wakes."""

import logging

import pytest
from neutron_lib.callbacks import events, registry
from oslo_config import cfg

from neutron_ovs_fix import options
from neutron_ovs_fix.agent.agent import StockAgent
from neutron_ovs_fix.agent.bridge import IntegrationBridge
from neutron_ovs_fix.extras.agent import FullAgent
from neutron_ovs_fix.simulation.host import Host
from tests.unit.agent.steps import (
    id_of,
    on_call,
    plug,
    repairs,
    time_out,
    update_by_api,
)


def calls_to(host, name):
    """A growing list of the times at which the agent makes one kind of call."""
    times = []
    on_call(host, name, lambda: times.append(host.clock.now), times=10**6)
    return times


def sweeps(monkeypatch, host):
    times = []
    monkeypatch.setattr(
        StockAgent, "cleanup_stale_flows", lambda _: times.append(host.clock.now)
    )
    return times


def sleep_after(host, action):
    """How long the agent sleeps if `action` happens during an idle iteration."""
    host.settle()
    action()
    before = host.clock.now
    host.agent.loop_count_and_wait(before, {})
    return host.clock.now - before


def test_a_plug_is_wired_once_although_its_event_comes_later(host):
    row = host.new_row(host.new_port(), 5)
    line = host.ovsdb.insert(row)
    host.iterate()
    host.deliver(line)
    host.settle()
    assert host.server.reports == [(id_of(row), "ACTIVE")]
    assert repairs(host) == {}


def test_a_delete_that_neutron_sees_a_moment_later_is_no_repair(host):
    row = host.boot(5)
    host.settle()
    line = host.ovsdb.delete(row)
    host.iterate()
    assert host.problems() == set()
    host.deliver(line)
    host.settle()
    assert repairs(host) == {}


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("delete_missed", lambda host, row: host.ovsdb.delete(row)),
        ("device_lost", lambda host, row: host.ovsdb.update(row, ofport=[-1])),
        ("replugged", lambda host, row: host.ovsdb.update(row, ofport=[6])),
        ("ofport_reused", lambda host, row: (host.ovsdb.delete(row), plug(host, 5))),
    ],
)
def test_a_repair_is_one_info_line_and_one_count(host, caplog, reason, change):
    row = host.boot(5)
    with caplog.at_level(logging.INFO, "neutron_ovs_fix"):
        change(host, row)
        host.settle()
    (record,) = [r for r in caplog.records if r.name.startswith("neutron_ovs_fix")]
    assert record.levelname == "INFO"
    assert f"{id_of(row)}: {reason}" in record.getMessage()
    assert repairs(host) == {reason: 1}


def test_a_row_at_minus_one_is_parked_and_costs_nothing(host, monkeypatch):
    row = host.boot(5)
    host.deliver(host.ovsdb.update(row, ofport=[-1]))
    plug(host, -1)
    host.settle()
    assert row.column("tag") == 4095
    scans = []
    monkeypatch.setattr(host.agent, "check_changed_vlans", lambda: scans.append(1))
    host.settle()
    assert not scans


def test_tries_are_an_interval_apart_however_fast_the_loop_runs(host):
    port_id = host.new_port()
    host.server.failing.add(port_id)
    tries = calls_to(host, "details")
    plug(host, 5, port_id)
    until = host.clock.now + 40
    while host.clock.now < until:
        host.agent._pacer.hurry(f"another port at {host.clock.now}")
        host.iterate()
    assert len(tries) == 6
    assert min(b - a for a, b in zip(tries, tries[1:])) >= 2


def test_a_teardown_that_raises_holds_up_no_other_port(host):
    broken, other = host.boot(5), host.boot(6, network="another")
    host.extensions.broken.add(id_of(broken))
    host.deliver(host.ovsdb.delete(broken), host.ovsdb.delete(other))
    plug(host, 7)
    host.settle(6)
    assert not host.dark()
    assert id_of(other) not in host.extensions.ofports
    host.extensions.broken.clear()
    host.settle()
    assert host.problems() == set()


def test_a_number_waits_for_its_old_holder_but_not_for_ever(host):
    broken = host.boot(5)
    host.extensions.broken.add(id_of(broken))
    host.deliver(host.ovsdb.delete(broken))
    newcomer = plug(host, 5)
    host.settle(4)
    assert host.dark() == {id_of(newcomer)}
    host.settle()
    assert not host.dark()
    host.extensions.broken.clear()
    host.settle(120)
    assert not host.dark()


def test_a_refused_status_report_is_sent_again(host):
    row = host.boot(5)
    host.server.failing.add(id_of(row))
    host.deliver(host.ovsdb.delete(row))
    host.settle(30)
    host.server.failing.clear()
    host.settle(62)
    assert host.problems() == set()


@pytest.mark.parametrize("state", ["disconnected", "reconnected", "loading", "empty"])
def test_no_reading_no_action(host, state):
    host.boot(5)
    flows, idl = dict(host.table.flows), host.ovsdb.idl_monitor
    host.ovsdb.delete(*host.ovsdb.rows.values())
    if state == "disconnected":
        host.ovsdb.connected = False
    elif state == "reconnected":
        idl._last_seqno = 0
    elif state == "loading":
        idl._monitor_request_id = 7
    else:
        idl.tables["Bridge"].rows.clear()
    host.agent.fullsync = True
    host.settle()
    assert host.table.flows == flows


@pytest.mark.parametrize("stale", ["aaa", "zzz"])
def test_a_disconnect_in_mid_iteration_does_not_hide_a_live_port(host, stale):
    port_id = host.new_port()
    plug(host, -1, port_id, name=stale)
    live = plug(host, 5, port_id)
    host.settle()
    update_by_api(host, live)
    on_call(host, "details", lambda: setattr(host.ovsdb, "connected", False))
    host.settle()
    assert not host.ovsdb.connected
    host.ovsdb.connected = True
    host.settle()
    assert host.problems() == set()
    assert (port_id, "DOWN") not in host.server.reports


def test_a_trunk_parent_replugged_on_its_own_bridge_is_reported_again(host):
    parent = host.boot(5)
    flows = dict(host.table.flows)
    host.server.reports.clear()
    plug(host, 1, id_of(parent), name="tap-on-trunk", bridge="tbr-1")
    host.settle()
    assert host.server.reports.count((id_of(parent), "ACTIVE")) == 1
    assert host.table.flows == flows
    assert host.problems() == set()


def test_the_sweep_runs_once_on_a_host_without_ports(monkeypatch):
    with Host(FullAgent) as host:
        times, start = sweeps(monkeypatch, host), host.clock.now
        host.settle()
        assert len(times) == 1
        assert times[0] >= start + 2


def test_the_sweep_waits_until_every_port_has_its_new_flows(monkeypatch):
    with Host(FullAgent) as host:
        times = sweeps(monkeypatch, host)
        host.server.failing.add(id_of(plug(host, 5)))
        host.settle(30)
        assert not times
        host.server.failing.clear()
        host.settle(70)
        assert len(times) == 1


def test_the_sweep_spares_what_a_firewall_refresh_has_written(monkeypatch):
    """A new member of a remote group gets flows under the refresh's own cookie."""
    with Host(FullAgent) as host:
        bridge, firewall = host.agent.int_br, host.agent.sg_agent.firewall

        def refresh():
            with firewall.update_cookie_context():
                return firewall._update_cookie

        spared = []
        monkeypatch.setattr(
            bridge, "cleanup_flows", lambda: spared.extend(bridge.reserved_cookies)
        )
        host.iterate()
        cookie = refresh()
        host.settle()
        assert cookie in spared
        assert refresh() not in bridge.reserved_cookies


def test_only_regular_iterations_use_up_an_ancillary_ports_tries(host):
    def tries_after(early):
        host.agent._early = early
        failed = {"added": {"qg"}, "removed": set()}
        return host.agent.update_retries_map_and_remove_devs_not_to_retry(
            {"added": set(), "removed": set()}, failed, {"qg": 1}
        )

    assert tries_after(early=True) == {"qg": 1}
    assert tries_after(early=False) == {"qg": 2}


def test_a_failed_first_sync_stays_iteration_zero():
    with Host(FullAgent) as host:
        plug(host, 5)
        on_call(host, "details", time_out)
        host.iterate()
        assert host.agent.iter_num == 0
        host.iterate()
        assert host.agent.iter_num == 1


def test_a_plug_ends_the_sleep(host):
    assert sleep_after(host, lambda: plug(host, 5)) < 0.1


def test_statistics_and_strangers_do_not(host):
    row = host.boot(5)
    row.statistics = {}
    stranger = host.new_row(host.new_port(), 6)
    stranger.external_ids = {}

    def noise():
        host.ovsdb.update(row, statistics={"rx_packets": 1})
        host.ovsdb.update(row, external_ids={**row.external_ids, "note": "x"})
        host.ovsdb.insert(stranger)

    assert sleep_after(host, noise) == pytest.approx(2)


def test_a_push_ends_the_sleep_only_if_the_port_is_here(host):
    def push(row):
        update_by_api(host, row)
        registry.publish("Port", events.AFTER_UPDATE, None)

    here, elsewhere = host.boot(5), host.new_row(host.new_port(), 6)
    assert sleep_after(host, lambda: push(here)) < 0.1
    assert sleep_after(host, lambda: push(elsewhere)) == pytest.approx(2)


def test_an_option_restores_stocks_timing():
    cfg.CONF.register_opts(options.OPTIONS, options.GROUP)
    cfg.CONF.set_override("wake_on_change", False, "ovs_fix")
    try:
        with Host(FullAgent) as host:
            assert sleep_after(host, lambda: plug(host, 5)) == pytest.approx(2)
            host.settle()
            assert host.problems() == set()
    finally:
        cfg.CONF.clear_override("wake_on_change", "ovs_fix")


def test_steins_ovs_ofctl_driver_is_refused():
    with pytest.raises(ValueError, match="of_interface = native"):
        IntegrationBridge.replacing(object)
