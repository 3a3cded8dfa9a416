"""Clear up what no ledger knows of: an earlier run's leftovers, and late reports."""

from __future__ import annotations

import math
import time
from typing import Any, Iterable

from oslo_log import log as logging

from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.ledger import Reading

LOG = logging.getLogger(__name__)


class SweepingAgent(Agent):
    """Deletes flows with an old cookie one interval after a complete sync.

    By then l2population has sent its entries. A port whose wiring fails still runs
    on its old flows, so the sweep waits for it.
    """

    _sweep_at: float | None = None  # None until a sync is complete; inf once done.
    _synced = False
    _strangers: frozenset[str] = frozenset()  # Pushed, but not in the ledger.

    def cleanup_stale_flows(self) -> None:
        self._sweep_at = None

    def _sweep_is_due(self) -> bool:
        at = self._sweep_at
        return at is not None and at <= time.monotonic() and self._ledger.complete()

    def _has_work(self, reading: Reading) -> bool:
        return super()._has_work(reading) or self._sweep_is_due()

    def process_port_info(self, *args: Any) -> tuple[Any, ...]:
        # First: Neutron prunes updated_ports_copy, and the iteration may fail after.
        self._strangers |= args[-5] - self._ledger.entries.keys()
        return super().process_port_info(*args)

    def _succeeded(self) -> None:
        # An "up" that timed out can be carried out after the "down" that followed it.
        self._report_down(self._strangers)
        self._strangers = frozenset()
        if self._sweep_is_due():
            self._sweep()
        elif self._sweep_at is None and self._ledger.complete():
            self._sweep_at = time.monotonic() + self._interval
        self._synced = True
        super()._succeeded()

    def _sweep(self) -> None:
        super().cleanup_stale_flows()
        if not self.int_br.swept:
            self.int_br.swept = True
            try:
                self._report_absent_ports()
            except Exception:
                LOG.exception("Could not look for ports that left before the start")
        self._sweep_at = math.inf

    def _report_absent_ports(self) -> set[str]:
        return self._report_down(compat.active_ports(self) - self._ledger.wired())

    def _report_down(self, port_ids: Iterable[str]) -> set[str]:
        """Only guests' ports that are ACTIVE here, and on no bridge."""
        absent = set(filter(self._active_here, port_ids))
        if absent:
            reading = self._read()
            absent -= {*reading.live, *reading.elsewhere}
        if absent:
            self._expect_push(absent, "DOWN")
            self.treat_devices_skipped(absent)
        return absent

    def port_bound(self, port: Any, *args: Any) -> Any:
        self._expect_push([port.vif_id], "ACTIVE")
        return super().port_bound(port, *args)

    def treat_devices_removed(self, devices: set[str]) -> Any:
        self._expect_push(devices, "DOWN")
        return super().treat_devices_removed(devices)

    def _expect_push(self, port_ids: Iterable[str], status: str) -> None:
        """Neutron ignores a push that equals its cached copy, so alter the copy.

        If a late report undoes ours, a slow server pushes only the old status again.
        """
        for port in map(self._server_port, port_ids):
            if port and port.status != status:
                port.description = "outdated in the agent's cache"

    def _active_here(self, port_id: str) -> bool:
        port = self._server_port(port_id)
        return (
            bool(port)
            and port.status == "ACTIVE"
            and (port.device_owner or "").startswith("compute:")
            and any(
                (b.host, b.status, b.vnic_type) == (self.conf.host, "ACTIVE", "normal")
                and b.vif_type in ("ovs", "vhostuser")
                for b in port.bindings
            )
        )

    def loop_count_and_wait(self, start_time: float, port_stats: Any) -> None:
        super().loop_count_and_wait(start_time, port_stats)
        if not self._synced:
            self.iter_num = 0  # Only then does Neutron ask l2population for everything.
