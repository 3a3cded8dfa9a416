"""Step 1: take a snapshot of the rows, and enter in the ledger what has changed."""

from __future__ import annotations

import functools
import math
from typing import Any

from oslo_log import log as logging

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.ports.ledger import Move
from neutron_ovs_fix.agent.ports.port import Need, State
from neutron_ovs_fix.agent.ports.snapshot import Snapshot
from neutron_ovs_fix.agent.switch import loose_ends
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: Seconds without a snapshot before the first warning, and between later ones.
FIRST_WARNING, NEXT_WARNING = 10, 60
_DELETE = "delete the patch ports of a trunk that has gone"


class Observer:
    def __init__(self, parts: Parts) -> None:
        self.parts, self._unreadable_since, self._warnings = parts, math.inf, 0
        #: The ports that have a live row on an ancillary bridge.
        self._ancillary: set[str] = set()

    def take_snapshot(self, now: float) -> Snapshot | None:
        """Says so when the rows cannot be read. A short reconnect is no news."""
        snapshot = self.parts.replica.read()
        if snapshot:
            if self._warnings:
                LOG.info("OVSDB can be read again")
            self._unreadable_since, self._warnings = math.inf, 0
            return snapshot
        self._unreadable_since = min(self._unreadable_since, now)
        seconds = now - self._unreadable_since
        if seconds >= FIRST_WARNING + self._warnings * NEXT_WARNING:
            self._warnings += 1
            LOG.warning(
                "OVSDB has been unreadable for %d s, or lacks the integration bridge. "
                "No port is wired or removed until it is back.",
                seconds,
            )
        return None

    def observe(self, snapshot: Snapshot, now: float) -> list[Move]:
        parts, ports = self.parts, self.parts.ledger.ports
        moves = parts.ledger.observe(snapshot, now)
        for move in moves:
            if move.unplugs:
                parts.reporter.down(move.port_id)
            if move.new and (move.unplugs or not move.old):
                is_closed = ports[move.port_id].state is not State.WIRED
                parts.lookups.plugged(move.port_id, is_closed, now)
        absent = sum(not port.row for port in parts.ledger.dirty().values())
        parts.agent.int_br_device_count = len(ports) - absent
        self._observe_trunks(snapshot, now)
        self._observe_ancillary_bridges(snapshot)
        return moves

    def _observe_trunks(self, snapshot: Snapshot, now: float) -> None:
        changes = self.parts.trunks.observe(snapshot.trunks, now)
        rows: list[Any] = [("added", name, {}) for name in changes.added]
        for bridge in changes.removed:
            if bridge.parent:
                rows.append(("removed", bridge.parent.name, dict(bridge.external_ids)))
        # Neutron's driver asks the server and waits for devices, so each gets a thread.
        for kind, name, external_ids in rows:
            row = {"name": name, "external_ids": external_ids}
            events = {"added": [], "removed": [], "modified": [], kind: [row]}
            publish = releases.publish_ovsdb_events
            jobs.start(functools.partial(publish, self.parts.agent, events))
        for port_id, is_replug in changes.plugged.items():
            if is_replug:
                self.parts.reporter.down(port_id)
            self.parts.ledger.want([port_id], Need.WIRE)
        if snapshot.loose_ends and not self.parts.jobs.keys(_DELETE):
            where = self.parts.agent.int_br, snapshot.loose_ends
            self.parts.jobs.add(_DELETE, functools.partial(loose_ends.delete, *where))

    def _observe_ancillary_bridges(self, snapshot: Snapshot) -> None:
        """Neutron writes no flows for a port on such a bridge. It only reports it."""
        parts = self.parts
        names = (bridge.br_name for bridge in parts.agent.ancillary_brs)
        present = {id_ for name in names for id_ in snapshot.elsewhere.get(name, ())}
        for port_id in sorted(present - self._ancillary):
            parts.reporter.up(port_id)
        for port_id in sorted(self._ancillary - present - parts.ledger.ports.keys()):
            parts.reporter.down(port_id)
            parts.reporter.queue.forget(port_id)
        self._ancillary = present

    def resync(self) -> None:
        """The server has taken this agent for dead, and may have missed reports."""
        self.parts.ledger.want(self.parts.ledger.ports, Need.UPDATE)
        for port_id in self._ancillary:
            self.parts.reporter.up(port_id)
