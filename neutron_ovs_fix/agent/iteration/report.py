"""Step 5: tell the server each port's status, and count the repairs."""

from __future__ import annotations

import collections
from typing import Any

from neutron_ovs_fix.agent.ports.ledger import Move
from neutron_ovs_fix.agent.ports.reports import Status
from neutron_ovs_fix.agent.telemetry.repairs import Repairs, StockView
from neutron_ovs_fix.agent.telemetry.suspects import Suspects
from neutron_ovs_fix.agent.wiring.parts import Parts


class Reports:
    def __init__(self, parts: Parts, repairs: Repairs) -> None:
        self._parts, self._repairs = parts, repairs
        self._stock_view = StockView(parts.agent)
        self._suspects = Suspects(parts.ledger.interval)
        self._echoes: collections.deque[str] = collections.deque()
        #: What Neutron's loop has handed over: its monitor, and the deleted ports.
        self.polling_manager: Any = None
        self.deleted: set[str] = set()

    def takes_as_echo(self, port_id: str) -> bool:
        """Does this push only confirm our own report? It is called off the loop."""
        parts, port = self._parts, self._parts.ledger.ports.get(port_id)
        is_echo = parts.cache.take_echo(port_id) and port and port.wired
        if not is_echo or any(e.needs_echo for e in parts.extensions.loaded.values()):
            return False
        self._echoes.append(port_id)
        return True

    def compare_with_stock(self, moves: list[Move], now: float) -> None:
        ledger, suspects = self._parts.ledger, self._suspects
        suspects.suspect(moves, ledger.snapshot, now)
        known = ledger.ports.keys() | suspects.ids()
        added, removed = self._stock_view.read(self.polling_manager, known)
        # Stock also tears a port down when the server says that it is deleted.
        suspects.noticed(added, removed | self.deleted, now)
        self.deleted = set()

    def correct(self, began_at: float) -> None:
        """Call this only if the iteration has succeeded, and the rows are as it saw."""
        parts = self._parts
        # Stock wires a port again for its echo. All that matters of that is a second
        # report: l2population passes over a port that is not ACTIVE yet, as when the
        # first report comes before the DHCP agent's.
        for port_id in [self._echoes.popleft() for _ in range(len(self._echoes))]:
            port = parts.ledger.ports.get(port_id)
            if parts.agent.l2_pop and port and port.wired and not port.need:
                parts.reporter.up(port_id)
        for port_id, reason in self._suspects.confirm(began_at):
            self._repairs.record(port_id, reason)
        for port_id in parts.watch.correct(self._right_status):
            self._repairs.record(port_id, "stale_status")

    def _right_status(self, port_id: str) -> Status | None:
        """What the server should say of a port, or None if that is about to change."""
        ledger = self._parts.ledger
        port = ledger.ports.get(port_id)
        if port and port.wired:
            return None if port.need else Status.UP
        if port:
            return None if port.may_pass_traffic else Status.DOWN
        # Other kinds of port can be ACTIVE on this host without a row.
        needs_row = self._parts.cache.belongs_to_a_guest(port_id)
        is_absent = needs_row and not ledger.snapshot.is_elsewhere(port_id)
        return Status.DOWN if is_absent else None
