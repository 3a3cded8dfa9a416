import logging
import queue
import threading
from types import SimpleNamespace

from neutron_ovs_fix.extras import repairs


def notify_with(monkeypatch, info):
    notifier = SimpleNamespace(info=info)
    monkeypatch.setattr(repairs.rpc, "get_notifier", lambda *_: notifier)
    monkeypatch.setattr(
        repairs.context, "get_admin_context_without_session", lambda: None
    )


def test_a_blocked_broker_blocks_nothing(monkeypatch):
    notify_with(monkeypatch, lambda *_: threading.Event().wait())
    log = repairs.Repairs("host")
    for number in range(1100):
        log.record(str(number), "device_lost")
    assert log.counts["device_lost"] == 1100


def test_a_failed_notification_does_not_stop_the_next(monkeypatch):
    sent = queue.Queue()

    def info(_context, event_type, payload):
        if payload["port_id"] == "first":
            raise OSError("broker is gone")
        sent.put((event_type, payload))

    notify_with(monkeypatch, info)
    log = repairs.Repairs("host")
    log.record("first", "device_lost")
    log.record("second", "replugged")
    assert sent.get(timeout=60) == (
        "ovs_fix.port.repair",
        {"host": "host", "port_id": "second", "reason": "replugged"},
    )


def test_an_iface_id_cannot_forge_a_log_line(monkeypatch, caplog):
    monkeypatch.setattr(threading.Thread, "start", lambda _: None)
    with caplog.at_level(logging.INFO):
        repairs.Repairs("host").record("a\nERROR \x1b[2J", "add_missed")
    assert caplog.records[0].getMessage().isprintable()
