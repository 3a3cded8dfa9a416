"""Put a row's tag right when something else has changed it."""

from __future__ import annotations

from typing import Any, Callable

from oslo_log import log as logging

from neutron_ovs_fix.agent.repairs import Repairs
from neutron_ovs_fix.agent.safeguard import Safeguard
from neutron_ovs_fix.agent.status import Reporter
from neutron_ovs_fix.core.backoff import Backoff
from neutron_ovs_fix.core.ledger import Ledger, Need
from neutron_ovs_fix.core.reading import Reading, Row
from neutron_ovs_fix.switch import fence

LOG = logging.getLogger(__name__)


class Tags:
    def __init__(
        self,
        bridge: Any,
        ledger: Ledger,
        vlan_of: Callable[[str], int | None],
        reporter: Reporter,
        repairs: Repairs,
        safeguard: Safeguard,
    ) -> None:
        """`vlan_of` gives the local VLAN on which a port was wired."""
        self._bridge, self._ledger, self._vlan_of = bridge, ledger, vlan_of
        self._reporter, self._repairs, self._safeguard = reporter, repairs, safeguard
        self._backoff = Backoff(ledger.interval)
        self._doubted: set[str] = set()

    def check(self, changed: set[str], reading: Reading, now: float) -> bool:
        """`changed` are names of rows. True if the next plan has one to put right."""
        self._doubted |= changed
        names = {name for name in self._doubted if self._backoff.allows(name, now)}
        if not names:
            return False
        tags = fence.read_tags(self._bridge, sorted(names))
        self._doubted -= names
        rows = (row for row in reading.rows.values() if row.name in tags)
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
        return bool(wrong)

    def _undo(self, row: Row, tag: fence.Tag) -> bool:
        """True if the tag is wrong."""
        if self._ledger.fenced.get(row.uuid) == row:
            if not tag.is_closed:
                del self._ledger.fenced[row.uuid]
            return not tag.is_closed
        port = self._ledger.ports.get(row.port_id)
        if not (port and port.wired and port.row == row and port.need <= Need.UPDATE):
            return False
        if tag.is_open_on(self._vlan_of(row.port_id)):
            return False
        # As in stock, the port goes down and comes up again.
        self._reporter.down(row.port_id)
        self._ledger.want([row.port_id], Need.WIRE)
        return True
