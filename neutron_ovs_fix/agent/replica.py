"""Read the bridge from the copy of OVSDB that Neutron already keeps in memory."""

from __future__ import annotations

import collections
from typing import Any, Callable

from ovsdbapp import event

from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.ledger import Plug, Reading


def _identity(row: Any) -> tuple[str | None, str | None]:
    ids = row.external_ids
    return ids.get("iface-id"), ids.get("attached-mac")


def _ofport(row: Any) -> int | None:
    """The column is [] until OVS has tried the device, and [-1] if that failed."""
    ofport = row.ofport
    return int(ofport[0]) if ofport and ofport[0] > 0 else None


class Replica(event.RowEvent):
    def __init__(self, ovsdb: Any, bridge: str, changed: Callable[[str], None]) -> None:
        """`changed` is called with a port's id when it comes, goes or moves."""
        super().__init__((), "Interface", None)
        self._idl = ovsdb.idl_monitor
        self._lock = ovsdb.ovsdb_connection.lock
        self._bridge = bridge
        self._changed = changed
        self._epochs: dict[Any, int] = {}
        #: Row to its port id and plug. Reading a row's columns is slow.
        self._parsed: dict[Any, tuple[str | None, Plug]] = {}
        self._cached: Reading | None = None
        self._idl.notify_handler.watch_event(self)

    def matches(self, event: str, row: Any, old: Any = None) -> bool:
        """Note a change, here and not in run().

        This is called under the lock that updates the replica, so no reading can
        fall between a change and its epoch. run() is called later, in another thread.
        """
        table = row._table.name
        if table == "Bridge":
            self._cached = None
        elif table == "Interface" and self._matters(event, row, old):
            self._cached = None
            self._parsed.pop(row.uuid, None)
            if event == self.ROW_UPDATE:
                self._epochs[row.uuid] = self._epochs.get(row.uuid, 0) + 1
            port_id, _mac = _identity(row)
            if port_id and (event != self.ROW_CREATE or _ofport(row)):
                self._changed(port_id)
        return False

    def _matters(self, event: str, row: Any, old: Any) -> bool:
        # `old` has the changed columns only. Most updates are statistics.
        return (
            event != self.ROW_UPDATE
            or (hasattr(old, "ofport") and _ofport(old) != _ofport(row))
            or (hasattr(old, "external_ids") and _identity(old) != _identity(row))
        )

    def run(self, event: str, row: Any, old: Any) -> None:
        """Never called: nothing matches."""

    def read(self) -> Reading | None:
        """None unless the replica is connected, fully loaded and has the bridge."""
        with self._lock:
            bridges = self._idl.tables["Bridge"].rows.values()
            if not compat.is_current(self._idl) or not any(
                bridge.name == self._bridge for bridge in bridges
            ):
                self._cached, self._parsed = None, {}
            elif self._cached is None:
                self._cached = self._scan(bridges)
            return self._cached

    def _scan(self, bridges: Any) -> Reading:
        live = collections.defaultdict(list)
        dead = set()
        elsewhere: dict[str, frozenset[str]] = {}
        before, self._parsed = self._parsed, {}
        for bridge in bridges:
            ours = bridge.name == self._bridge
            for row in (row for port in bridge.ports for row in port.interfaces):
                port_id, plug = before.get(row.uuid) or self._parse(row)
                self._parsed[row.uuid] = port_id, plug
                if not port_id or not plug.mac:
                    continue
                if ours and plug.ofport:
                    live[port_id].append(plug)
                elif ours:
                    dead.add(plug.name)
                elif plug.ofport:
                    others = elsewhere.get(port_id, frozenset())
                    elsewhere[port_id] = others | {plug.row}
        rows = self._idl.tables["Interface"].rows
        self._epochs = {key: n for key, n in self._epochs.items() if key in rows}
        return Reading(dict(live), frozenset(dead), elsewhere)

    def _parse(self, row: Any) -> tuple[str | None, Plug]:
        port_id, mac = _identity(row)
        ofport, epoch = _ofport(row) or 0, self._epochs.get(row.uuid, 0)
        return port_id, Plug(row.name, ofport, mac or "", str(row.uuid), epoch)
