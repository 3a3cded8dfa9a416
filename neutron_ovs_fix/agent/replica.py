"""Read the bridge from the copy of OVSDB that Neutron already keeps in memory."""

from __future__ import annotations

from typing import Any, Callable

from ovsdbapp import event

from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.ledger import Plug, Reading


def _identity(row: Any) -> tuple[str, str]:
    ids = row.external_ids
    return ids.get("iface-id", ""), ids.get("attached-mac", "")


def _ofport(row: Any) -> int:
    """0 for [], before OVS has tried the device, and for [-1], if that failed."""
    return int(max([0, *row.ofport]))


class Replica(event.RowEvent):
    def __init__(self, ovsdb: Any, bridge: str) -> None:
        super().__init__((), "Interface", None)
        self._idl, self._lock = ovsdb.idl_monitor, ovsdb.ovsdb_connection.lock
        self._bridge = bridge
        self._epochs: dict[Any, int] = {}
        self._parsed: dict[Any, tuple[str, Plug]] = {}  # Columns are slow to read.
        self._cached: Reading | None = None
        self.last = Reading({}, set(), {})  # Outlives a disconnect.
        self.on_change: Callable[[str], None] = lambda port_id: None  # For the pacer.
        self._idl.notify_handler.watch_event(self)

    def matches(self, event: str, row: Any, old: Any = None) -> bool:
        """Called under the replica's lock. run() would come too late for the epoch."""
        if row._table.name == "Bridge":
            self._cached = None
        elif row._table.name == "Interface" and (
            event != self.ROW_UPDATE  # `old` has only the columns that changed.
            or (hasattr(old, "ofport") and _ofport(old) != _ofport(row))
            or (hasattr(old, "external_ids") and _identity(old) != _identity(row))
        ):
            self._cached = None
            self._parsed.pop(row.uuid, None)
            if event == self.ROW_UPDATE:
                self._epochs[row.uuid] = self._epochs.get(row.uuid, 0) + 1
            port_id, _mac = _identity(row)
            if port_id and (event != self.ROW_CREATE or _ofport(row)):
                self.on_change(port_id)
        return False

    def run(self, *_args: Any) -> None:
        """Never called."""

    def read(self) -> Reading | None:
        """None unless the replica is connected, fully loaded and has the bridge."""
        with self._lock:
            bridges = self._idl.tables["Bridge"].rows.values()
            found = any(bridge.name == self._bridge for bridge in bridges)
            if not found or not compat.is_current(self._idl):
                self._cached, self._parsed = None, {}
            elif self._cached is None:
                self._cached = self.last = self._scan(bridges)
            return self._cached

    def _scan(self, bridges: Any) -> Reading:
        reading = Reading({}, set(), {})
        before, self._parsed = self._parsed, {}
        for bridge in bridges:
            ours = bridge.name == self._bridge
            for row in (row for port in bridge.ports for row in port.interfaces):
                self._parsed[row.uuid] = before.get(row.uuid) or self._parse(row)
                port_id, plug = self._parsed[row.uuid]
                if not port_id or not plug.mac:
                    continue
                if ours and plug.ofport:
                    reading.live.setdefault(port_id, []).append(plug)
                elif ours:
                    reading.dead.add(plug.name)
                elif plug.ofport:
                    reading.elsewhere.setdefault(port_id, set()).add(plug.row)
        rows = self._idl.tables["Interface"].rows
        self._epochs = {key: n for key, n in self._epochs.items() if key in rows}
        return reading

    def _parse(self, row: Any) -> tuple[str, Plug]:
        port_id, mac = _identity(row)
        epoch = self._epochs.get(row.uuid, 0)
        return port_id, Plug(row.name, _ofport(row), mac, str(row.uuid), epoch)
