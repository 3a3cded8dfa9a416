"""Only a change that stock would have missed is logged, counted and notified."""

import logging
import time
from types import SimpleNamespace

import pytest
from neutron_lib import rpc

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.telemetry.repairs import OUTBOX_SIZE, Repairs
from tests.unit.agent.steps import (
    assert_sound,
    id_of,
    plug,
    repairs,
    running,
    set_ofport,
    unplug,
)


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
    row = running(host, 5)
    with caplog.at_level(logging.INFO, "neutron_ovs_fix"):
        change(host, row)
        host.settle()
    (record,) = [r for r in caplog.records if r.getMessage().startswith("Repaired")]
    assert record.levelname == "INFO"
    assert f"{id_of(row)}: {reason}" in record.getMessage()
    assert repairs(host) == {reason: 1}


def test_a_plug_without_an_event_is_a_repair(host):
    host.ovsdb.insert(host.new_row(host.new_port(), 5))
    assert_sound(host)
    assert repairs(host) == {"add_missed": 1}


def test_an_event_that_comes_a_moment_later_makes_it_no_repair(host):
    row = host.new_row(host.new_port(), 5)
    for change in (host.ovsdb.insert, host.ovsdb.delete):
        line = change(row)
        host.iterate()
        host.deliver(line)
        assert_sound(host)
    assert repairs(host) == {}


@pytest.mark.parametrize("pause", [0, 0.1, 3])
def test_an_ordinary_life_in_os_vifs_order_counts_no_repair(host, pause):
    """os-vif adds the row before libvirt makes the device, and then deletes it."""
    port_id = host.new_port()
    for _boot in range(2):
        row = plug(host, -1, port_id)
        host.settle(pause)
        set_ofport(host, row, 5)
        assert_sound(host)
        unplug(host, row)
        assert_sound(host)
    assert repairs(host) == {}


def notify_with(monkeypatch, info):
    monkeypatch.setattr(rpc, "get_notifier", lambda *_: SimpleNamespace(info=info))


def test_a_blocked_broker_blocks_nothing_and_fills_no_memory(bare_host, monkeypatch):
    sent, log = [], Repairs("host", Jobs(2, time.monotonic))
    notify_with(monkeypatch, lambda *message: sent.append(message))
    for number in range(OUTBOX_SIZE + 100):
        log.record(str(number), "device_lost")
    assert (log.counts["device_lost"], sent) == (OUTBOX_SIZE + 100, [])
    bare_host.tasks.run_pending()
    assert len(sent) == OUTBOX_SIZE


def test_a_failed_notification_does_not_stop_the_next(bare_host, monkeypatch):
    sent, log = [], Repairs("host", Jobs(2, time.monotonic))

    def info(_context, event_type, payload):
        if payload["port_id"] == "first":
            raise OSError("broker is gone")
        sent.append((event_type, payload))

    notify_with(monkeypatch, info)
    log.record("first", "device_lost")
    log.record("second", "replugged")
    bare_host.tasks.run_pending()
    payload = {"host": "host", "port_id": "second", "reason": "replugged"}
    assert sent == [("ovs_fix.port.repair", payload)]


def test_an_iface_id_cannot_forge_a_log_line(bare_host, caplog):
    with caplog.at_level(logging.INFO):
        Repairs("host", Jobs(2, time.monotonic)).record(
            "a\nERROR \x1b[2J", "add_missed"
        )
    assert caplog.records[0].getMessage().isprintable()
