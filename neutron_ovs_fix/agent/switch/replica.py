"""Read the rows from the copy of OVSDB that Neutron already keeps in memory."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Iterable, Mapping, Sequence

from ovsdbapp import event
from ovsdbapp.backend.ovs_idl import idlutils

from neutron_ovs_fix.agent.ports.snapshot import Row, Snapshot, TrunkBridge
from neutron_ovs_fix.agent.switch import loose_ends

_TRUNK_BRIDGE = "tbr-"
#: On a trunk's bridge, Neutron's own rows have names that begin like this.
_TRUNK_SERVICE = (_TRUNK_BRIDGE, "tp", "sp")


def is_current(idl: Any) -> bool:
    """Is the replica connected, and loaded since? python-ovs has no public way to ask.

    After a reconnect it asks for schemas and then for all rows, and until the answers
    are in, its tables are out of date or half empty.
    """
    requests = ("_server_schema", "_server_monitor", "_monitor")
    return bool(
        idl._session.is_connected()
        and idl._session.get_seqno() == idl._last_seqno
        and all(getattr(idl, f"{name}_request_id", None) is None for name in requests)
        and idl.state == getattr(idl, "IDL_S_MONITORING", idl.state)  # from 2.16 on
    )


def _ofport(row: Any) -> int:
    """0 for [], before OVS has tried the device, and for [-1], if that failed."""
    return int(max([0, *row.ofport]))


def _port_id(row: Any) -> str:
    return str(row.external_ids.get("iface-id", ""))


class Replica(event.RowEvent):
    def __init__(
        self,
        ovsdb: Any,
        bridge: str,
        wake: Callable[[str], None],
        retagged: Callable[[], None] = lambda: None,
    ) -> None:
        """`wake` is called, in another thread, with the id of a port that changed.

        `retagged` is called there when a row's tag has changed.
        """
        super().__init__((), "Interface", None)
        self._idl, self._lock = ovsdb.idl_monitor, ovsdb.ovsdb_connection.lock
        self._bridge, self._wake = bridge, wake
        self._on_retagged = retagged
        self._retagged: set[str] = set()
        self._clock = itertools.count(1)
        # Columns are slow to read, so a row is parsed again only when it has changed.
        self._parsed: dict[Any, tuple[Row, Mapping[str, str]]] = {}
        self._outdated: set[Any] = set()
        #: The uuids of the Interface rows of each other bridge, by its own uuid.
        self._members: dict[Any, list[Any]] = {}
        self._cached: Snapshot | None = None
        #: The last good snapshot. It outlives a disconnect.
        self.last = Snapshot({}, {}, {})
        with self._lock:
            self._stamps = dict.fromkeys(self._idl.tables["Interface"].rows, 0)
            ports = self._idl.tables["Port"].rows
            self._port_named = {port.name: key for key, port in ports.items()}
            self._idl.notify_handler.watch_event(self)

    def matches(self, event: str, row: Any, old: Any = None) -> bool:
        """Note a change. Only this method is called while the replica is locked.

        `old` has just the columns that changed. After a reconnect, every row is
        announced as created, which is no change.
        """
        table = row._table.name
        if table == "Bridge":
            self._cached = None
            self._members.pop(row.uuid, None)
        elif table == "Port":
            self._port_changed(event, row, old)
        elif table == "Interface" and event == self.ROW_UPDATE:
            self._updated(row, old)
        elif table == "Interface":
            self._outdate(row)
            if event == self.ROW_CREATE:
                self._stamps.setdefault(row.uuid, next(self._clock))
            if _port_id(row) and (event == self.ROW_DELETE or _ofport(row)):
                self._wake(_port_id(row))
        return False

    def _port_changed(self, event: str, row: Any, old: Any) -> None:
        if event == self.ROW_CREATE:
            self._port_named[row.name] = row.uuid
            self._retagged.add(row.name)
        elif event == self.ROW_DELETE and self._port_named.get(row.name) == row.uuid:
            del self._port_named[row.name]
        elif any(hasattr(old, column) for column in ("tag", "vlan_mode", "trunks")):
            self._retagged.add(row.name)
            self._on_retagged()
        if hasattr(old, "interfaces"):  # A bond has gained or lost a member.
            self._cached, self._members = None, {}

    def _updated(self, row: Any, old: Any) -> None:
        ids_changed = hasattr(old, "external_ids")
        old_id = _port_id(old if ids_changed else row)
        moved = hasattr(old, "ofport") and _ofport(old) != _ofport(row)
        if moved or ids_changed:
            self._outdate(row)
        if moved or old_id != _port_id(row):
            self._stamps[row.uuid] = next(self._clock)
            if old_id or _port_id(row):
                self._wake(old_id or _port_id(row))

    def _outdate(self, row: Any) -> None:
        self._cached = None
        self._outdated.add(row.uuid)

    def run(self, *_args: Any) -> None:
        """ovsdbapp would call this for an event that matches, and none does."""

    def take_retagged(self) -> set[str]:
        """The names of the rows whose tags may have changed since the last call."""
        with self._lock:
            names, self._retagged = self._retagged, set()
        return names

    def read_ports(
        self, names: Iterable[str], columns: Sequence[str]
    ) -> list[dict[str, Any]]:
        """Those of these Port rows that exist, as ovsdbapp would list them.

        ovsdbapp goes through all of the table's rows to find even one.
        """
        with self._lock:
            keys = map(self._port_named.get, dict.fromkeys(names))
            rows = filter(None, map(self._idl.tables["Port"].rows.get, keys))
            return [
                {column: idlutils.get_column_value(row, column) for column in columns}
                for row in rows
            ]

    def read(self) -> Snapshot | None:
        """None unless the replica is connected, fully loaded and has the bridge."""
        with self._lock:
            bridges = self._idl.tables["Bridge"].rows.values()
            found = any(bridge.name == self._bridge for bridge in bridges)
            if not found or not is_current(self._idl):
                self._cached, self._parsed, self._members = None, {}, {}
            elif self._cached is None:
                self._cached = self.last = self._scan(bridges)
            return self._cached

    def _scan(self, bridges: Any) -> Snapshot:
        """To list a large bridge's ports would take python-ovs longer than all of this.

        OVSDB deletes a row that is on no bridge, so ours has all that no other has.
        """
        self._parse_outdated_rows()
        rows = {row.uuid: row for row, _ids in self._parsed.values()}
        elsewhere, trunks, others = {}, {}, set()
        for bridge in bridges:
            if bridge.name == self._bridge:
                continue
            found = [self._parsed[key] for key in self._members_of(bridge)]
            for row, _ids in found:
                rows.pop(row.uuid, None)
                others.add(row.name)
            plugs = [(row, ids) for row, ids in found if row.port_id and row.mac]
            elsewhere[bridge.name] = frozenset(r.port_id for r, _ in plugs if r.ofport)
            if bridge.name.startswith(_TRUNK_BRIDGE):
                parents = (p for p in plugs if not p[0].name.startswith(_TRUNK_SERVICE))
                parent, ids = next(parents, (None, {}))
                trunks[bridge.name] = TrunkBridge(str(bridge.uuid), parent, ids)
        loose = loose_ends.find((row.name for row in rows.values()), others)
        return Snapshot(rows, elsewhere, trunks, loose)

    def _members_of(self, bridge: Any) -> list[Any]:
        if bridge.uuid not in self._members:
            rows = (row for port in bridge.ports for row in port.interfaces)
            self._members[bridge.uuid] = [row.uuid for row in rows]
        return self._members[bridge.uuid]

    def _parse_outdated_rows(self) -> None:
        present = self._idl.tables["Interface"].rows
        self._refresh(self._outdated, present)
        self._outdated = set()
        if not len(self._parsed) == len(self._stamps) == len(present):
            # No event tells of a row that was deleted while OVSDB was disconnected.
            self._refresh({*self._stamps, *self._parsed, *present}, present)

    def _refresh(self, keys: set[Any], present: Mapping[Any, Any]) -> None:
        for key in keys:
            if key in present:
                self._parsed[key] = self._parse(present[key])
            else:
                self._parsed.pop(key, None)
                self._stamps.pop(key, None)

    def _parse(self, row: Any) -> tuple[Row, Mapping[str, str]]:
        ids = dict(row.external_ids)
        parsed = Row(
            uuid=str(row.uuid),
            name=row.name,
            port_id=ids.get("iface-id", ""),
            mac=ids.get("attached-mac", ""),
            ofport=_ofport(row),
            stamp=self._stamps.setdefault(row.uuid, 0),
        )
        return parsed, ids
