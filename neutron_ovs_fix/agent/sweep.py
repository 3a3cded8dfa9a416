"""Clearing up after an earlier run of an agent, stock's or ours."""

from __future__ import annotations

from typing import Any, Callable

from oslo_log import log as logging

from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.ledger import Reading

LOG = logging.getLogger(__name__)


class Sweep:
    """Says when to delete the flows that still bear an earlier run's cookie.

    That is one interval after a complete sync, with or without ports: l2population's
    entries come in messages of their own, and must replace the old flows first.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._wanted = True
        self._at: float | None = None
        self.count = 0

    def request(self) -> None:
        self._wanted, self._at = True, None

    def due(self, now: float) -> bool:
        return self._at is not None and self._at <= now

    def synced(self, now: float) -> None:
        if self._wanted and self._at is None:
            self._at = now + self._interval

    def done(self) -> None:
        self._wanted, self._at = False, None
        self.count += 1


def report_absent_ports(agent: Any, read: Callable[[], Reading | None]) -> set[str]:
    """Report DOWN, and return, the guests' ports that are ACTIVE here but on no bridge.

    No ledger knows of them: they left while no agent ran, or stock forgot them.
    """
    try:
        active = {
            port["id"]
            for port in compat.ports_bound_to(agent)
            if port["status"] == "ACTIVE"
            and port["device_owner"].startswith("compute:")
            and port["binding:host_id"] == agent.conf.host
            and port["binding:vif_type"] in ("ovs", "vhostuser")
        }
        reading = read()
        if reading is None:
            return set()
        absent = active - reading.live.keys() - reading.elsewhere.keys()
        if absent:
            agent.treat_devices_skipped(absent)
        return absent
    except Exception:
        LOG.exception("Could not look for ports that left before the agent started")
        return set()
