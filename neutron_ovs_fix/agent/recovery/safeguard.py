"""Close a running guest whose filter cannot be kept in place."""

from __future__ import annotations

import collections

from oslo_log import log as logging

from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: For this many intervals a filter may admit too much while its flows are tried again.
GRACE_INTERVALS = 2


class Safeguard:
    """A guest that only lacks new flows runs on: its filter errs on the safe side."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._exposed_since: dict[str, float] = {}
        #: The healer's thread adds each port whose filter does not last, with a pause.
        self.contested: collections.deque[tuple[str, float]] = collections.deque()

    def check(self, now: float) -> None:
        since = self._exposed_since
        self._exposed_since = {
            i: since.get(i, now) for i in self._parts.flows.exposed()
        }
        for port_id, at in self._exposed_since.items():
            if at + GRACE_INTERVALS * self._parts.ledger.interval <= now:
                self.close(port_id, now, "its filter cannot be brought up to date")
        while self.contested:
            port_id, pause = self.contested.popleft()
            reason = f"its filter does not last. It stays closed for {pause:.0f} s"
            self.close(port_id, now + pause, reason)

    def close(self, port_id: str, until: float, reason: str) -> None:
        port = self._parts.ledger.ports.get(port_id)
        if port and port.is_running:
            LOG.error("Closing port %s, because %s", port_id, reason)
            self._parts.ledger.close(port_id, until)
            self._parts.reporter.down(port_id)
