"""Log, count and notify the changes that stock would have missed."""

from __future__ import annotations

import collections
from typing import Any, Callable

from neutron_lib import context, rpc
from oslo_log import log as logging

from neutron_ovs_fix.agent.flows.owners import Owner
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.telemetry.suspects import REASONS

LOG = logging.getLogger(__name__)

EVENT_TYPE = "ovs_fix.port.repair"
#: This many notifications wait while the broker is down. Later ones are dropped.
OUTBOX_SIZE = 1000


class Repairs:
    def __init__(self, host: str, jobs: Jobs) -> None:
        self._host, self._jobs = host, jobs
        self.counts = dict.fromkeys(REASONS, 0)
        #: Each is called with a repair's port id, reason and subject.
        self.listeners: list[Callable[[str, str, str], None]] = []
        # A broker that is down blocks the sender, so the loop must not be the sender.
        self._outbox: collections.deque[dict[str, str]] = collections.deque()

    def record(self, port_id: str, reason: str) -> None:
        self.record_subject(reason, f"port {port_id}", port_id)

    def record_flows(self, owner: Owner, reason: str) -> None:
        if owner.port_id:
            self.record(owner.port_id, reason)
        else:
            self.record_subject(reason, str(owner))

    def record_subject(self, reason: str, subject: str, port_id: str = "") -> None:
        """What is no port of this host's is notified with an empty port id."""
        # An iface-id is free text, and must not be able to forge a line of the log.
        subject = subject.encode("unicode_escape").decode()
        LOG.info("Repaired %s: %s (%s)", subject, reason, REASONS[reason])
        self.counts[reason] += 1
        for listener in self.listeners.copy():
            listener(port_id, reason, subject)
        if len(self._outbox) >= OUTBOX_SIZE:
            LOG.warning("Dropped the notification for %s", subject)
            return
        self._outbox.append({"host": self._host, "port_id": port_id, "reason": reason})
        self._jobs.add("send notifications", self._send)

    def _send(self) -> None:
        while self._outbox:
            payload = self._outbox.popleft()
            try:
                # Without a configured driver the notifier does nothing.
                rpc.get_notifier("network", self._host).info(
                    context.get_admin_context_without_session(), EVENT_TYPE, payload
                )
            except Exception:
                LOG.exception("Could not send a repair notification")


class StockView:
    """What Neutron's own logic makes of ovsdb-client's events. Nothing acts on it."""

    def __init__(self, agent: NeutronAgent) -> None:
        self._agent = agent
        self._not_ready: set[str] = set()

    def read(self, polling_manager: Any, known: set[str]) -> tuple[set[str], set[str]]:
        """Of the `known` ports, those that stock has seen arrive, and seen leave."""
        if not hasattr(polling_manager, "get_events"):
            return known, known  # With minimize_polling off, it scans every row.
        # Neutron waits for ever for a row that was deleted without an ofport.
        waiting = set(filter(self._agent.ovs.port_exists, self._not_ready))
        no_failures: Any = [{"added": set(), "removed": set()} for _kind in range(2)]
        info, _ancillary, self._not_ready = self._agent.process_ports_events(
            polling_manager.get_events(), set(known), set(), waiting, *no_failures
        )
        return info["added"], info["removed"]
