"""Put a row's tag right when something else has changed it."""

from __future__ import annotations

from oslo_log import log as logging

from neutron_ovs_fix.agent.ports.port import Need
from neutron_ovs_fix.agent.ports.retry import Backoff
from neutron_ovs_fix.agent.ports.snapshot import Row, Snapshot
from neutron_ovs_fix.agent.recovery.safeguard import Safeguard
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.telemetry.repairs import Repairs
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)


class Tags:
    def __init__(self, parts: Parts, repairs: Repairs, safeguard: Safeguard) -> None:
        self._parts, self._ledger = parts, parts.ledger
        self._repairs, self._safeguard = repairs, safeguard
        self._backoff = Backoff(parts.ledger.interval)
        self._to_recheck: set[str] = set()

    def check(self, changed: set[str], snapshot: Snapshot, now: float) -> None:
        """`changed` are names of rows. The next plan puts them right."""
        self._to_recheck |= changed
        names = {n for n in self._to_recheck if self._backoff.allows_at(n) <= now}
        if not names:
            return
        tags = fence.read_tags(self._parts.agent.int_br, sorted(names))
        # A tag may be that of a row which has taken the name since the snapshot.
        if not (current := self._parts.replica.read()):
            return
        self._to_recheck -= names
        rows = (
            r
            for r in snapshot.rows.values()
            if r.name in tags and r.uuid in current.rows
        )
        wrong = [row for row in rows if self._undo(row, tags[row.name])]
        for row in wrong:
            LOG.warning("Something else has changed the tag of row %r", row.name)
            self._repairs.record(row.port_id, "tag_changed")
            pause = self._backoff.repaired(row.name, now)
            if pause:
                LOG.warning(
                    "Something keeps changing the tag of row %r. It is left as it is "
                    "for %d s.",
                    row.name,
                    pause,
                )
                reason = "its row does not keep its tag"
                self._safeguard.close(row.port_id, now + pause, reason)

    def _undo(self, row: Row, tag: fence.Tag) -> bool:
        """True if the tag is wrong."""
        if self._ledger.fenced.get(row.uuid) == row:
            if not tag.is_closed:
                del self._ledger.fenced[row.uuid]
            return not tag.is_closed
        port = self._ledger.ports.get(row.port_id)
        if not (port and port.wired and port.row == row and port.need <= Need.UPDATE):
            return False
        if tag.is_open_on(self._parts.vlans.vlan_of(row.port_id)):
            return False
        # As in stock, the port goes down and comes up again.
        self._parts.reporter.down(row.port_id)
        self._ledger.want([row.port_id], Need.WIRE)
        return True
