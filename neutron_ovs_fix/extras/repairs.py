"""Which changes stock would have missed, and who is told."""

from __future__ import annotations

import queue
import threading
from typing import Iterable

from neutron_lib import context, rpc
from oslo_log import log as logging

from neutron_ovs_fix.agent.ledger import Plan, Reading

LOG = logging.getLogger(__name__)

EVENT_TYPE = "ovs_fix.port.repair"
REASONS = {
    "add_missed": "it was on the bridge, but no event said so",
    "delete_missed": "it left the bridge, but no usable event said so",
    "device_lost": "its ofport went to -1, and no usable delete followed",
    "ofport_reused": "it was released before another port took its ofport",
    "replugged": "it came back on another ofport or row",
    "stale_status": "it was ACTIVE, but had left before the agent started",
}


class Repairs:
    """We often act before Neutron's own event has come through its pipe.

    So a change is only a suspect at first. It counts as a repair if Neutron has not
    noticed it by its next regular iteration.
    """

    def __init__(self, host: str) -> None:
        self._host = host
        self.counts = dict.fromkeys(REASONS, 0)
        self._suspects: dict[str, tuple[str, float]] = {}
        # A broker that is down blocks the sender, so the loop must not be the sender.
        self._outbox: queue.Queue[dict[str, str]] = queue.Queue(maxsize=1000)
        self._sender: threading.Thread | None = None

    def suspects(self) -> set[str]:
        return set(self._suspects)

    def suspect(self, plan: Plan, reading: Reading, done: set[str], now: float) -> None:
        """Note the changes of the plan that were `done`."""
        taken = {plug.ofport: id_ for id_, plug in plan.wire.items()}
        for port_id in done:
            old = plan.release.get(port_id)
            if old is None:
                reason = "add_missed"
            elif taken.get(old.ofport, port_id) != port_id:
                self.record(port_id, "ofport_reused")
                continue
            elif port_id in plan.wire:
                reason = "replugged"
            else:
                reason = "device_lost" if old.name in reading.dead else "delete_missed"
            self._suspects[port_id] = reason, now

    def noticed(self, added: Iterable[str], removed: Iterable[str]) -> None:
        """Clear the suspects that Neutron saw for itself."""
        for port_ids, reasons in (
            (added, ("add_missed", "replugged")),
            (removed, ("delete_missed", "device_lost")),
        ):
            for port_id in self._suspects.keys() & port_ids:
                if self._suspects[port_id][0] in reasons:
                    del self._suspects[port_id]

    def confirm(self, before: float) -> None:
        for port_id, (reason, since) in list(self._suspects.items()):
            if since <= before:
                del self._suspects[port_id]
                self.record(port_id, reason)

    def record(self, port_id: str, reason: str) -> None:
        # An iface-id is free text: keep it to one line.
        printable = port_id.encode("unicode_escape").decode()
        LOG.info("Repaired port %s: %s (%s)", printable, reason, REASONS[reason])
        self.counts[reason] += 1
        try:
            if self._sender is None:
                self._sender = threading.Thread(target=self._send, daemon=True)
                self._sender.start()
            self._outbox.put_nowait(
                {"host": self._host, "port_id": port_id, "reason": reason}
            )
        except (queue.Full, RuntimeError) as error:
            LOG.warning("Dropped the notification for port %s: %r", printable, error)

    def _send(self) -> None:
        while True:
            payload = self._outbox.get()
            try:
                # Without a configured driver the notifier does nothing.
                rpc.get_notifier("network", self._host).info(
                    context.get_admin_context_without_session(), EVENT_TYPE, payload
                )
            except Exception:
                LOG.exception("Could not send a repair notification")
