"""Close a running guest whose filter cannot be kept in place."""

from __future__ import annotations

from oslo_log import log as logging

from neutron_ovs_fix.agent.flows import Flows
from neutron_ovs_fix.agent.status import Reporter
from neutron_ovs_fix.core.ledger import Ledger

LOG = logging.getLogger(__name__)

#: For this many intervals a filter may admit too much while its flows are tried again.
GRACE_INTERVALS = 2


class Safeguard:
    """A guest that only lacks new flows runs on: its filter errs on the safe side."""

    def __init__(self, ledger: Ledger, flows: Flows, reporter: Reporter) -> None:
        self._ledger, self._flows, self._reporter = ledger, flows, reporter
        self._exposed_since: dict[str, float] = {}

    def check(self, now: float) -> bool:
        """True if the next plan has a port to close."""
        since = self._exposed_since
        self._exposed_since = {i: since.get(i, now) for i in self._flows.exposed()}
        deadline = now - GRACE_INTERVALS * self._ledger.interval
        closed = [
            self.close(port_id, now, "its filter cannot be brought up to date")
            for port_id, at in self._exposed_since.items()
            if at <= deadline
        ]
        return any(closed)

    def close(self, port_id: str, until: float, reason: str) -> bool:
        """False if it was not running."""
        port = self._ledger.ports.get(port_id)
        if not port or not (port.wired or port.inherited):
            return False
        LOG.error("Closing port %s, because %s", port_id, reason)
        self._ledger.close(port_id, until)
        self._reporter.down(port_id)
        return True
