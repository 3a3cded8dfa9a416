"""A model of OVSDB, seen as Neutron sees it: through ovsdb-client and the replica."""

from __future__ import annotations

import threading
from types import SimpleNamespace
from typing import Any

from neutron_ovs_fix.commands.check.simulation.rows import (
    BridgeRow,
    PortRow,
    Row,
    as_in_replica,
    empty,
    monitor_line,
)


class _Idl(SimpleNamespace):
    new_bridges: list[str]

    @property
    def bridges_added(self) -> list[str]:
        """Like Neutron's monitor, names each new bridge only once."""
        added, self.new_bridges = self.new_bridges, []
        return added


class Ovsdb:
    """Each change of an interface returns the line that ovsdb-client would print."""

    def __init__(self) -> None:
        #: Every interface by its UUID, patch and tunnel ports included.
        self.rows: dict[str, Row] = {}
        self.bridges: dict[str, BridgeRow] = {}
        #: Of the root row, in the table Open_vSwitch.
        self.external_ids: dict[str, str] = {}
        self.connected = True
        self.lock = threading.RLock()
        self._ports: dict[str, PortRow] = {}
        self._watchers: list[Any] = []
        # Of python-ovs's private fields this has only those that say whether the
        # replica is current. The functional tests hold them to the real library.
        self.idl = _Idl(
            tables={
                "Bridge": SimpleNamespace(rows=self.bridges),
                "Port": SimpleNamespace(rows=self._ports),
                "Interface": SimpleNamespace(rows=self.rows),
            },
            notify_handler=SimpleNamespace(watch_event=self._watchers.append),
            new_bridges=[],
            state=0,
            _last_seqno=1,
            _monitor_request_id=None,
            _session=SimpleNamespace(
                is_connected=lambda: self.connected, get_seqno=lambda: 1
            ),
        )

    def add_bridge(self, name: str, **columns: Any) -> BridgeRow:
        if name not in self.bridges:
            datapath_id = f"{len(self.bridges) + 1:016x}"
            self.bridges[name] = BridgeRow(name, datapath_id, **columns)
            self._notify("create", self.bridges[name])
        return self.bridges[name]

    def insert(self, row: Row) -> str:
        """A bridge that does not exist yet is made, as os-vif makes a trunk's."""
        bridge, port = self.add_bridge(row.bridge), PortRow(row)
        before = SimpleNamespace(ports=list(bridge.ports))
        self.rows[row.uuid], self._ports[port.uuid] = row, port
        bridge.ports.append(port)
        self._notify("create", row)
        self._notify("create", port)
        self._notify("update", bridge, before)
        return monitor_line([row.uuid, "insert", *row.cells()])

    def update(self, row: Row, **columns: Any) -> str:
        old = SimpleNamespace(**{name: getattr(row, name) for name in columns})
        before = row.cells()
        vars(row).update(columns)
        self._notify("update", row, old)
        changed = [a if a != b else None for a, b in zip(before, row.cells())]
        return monitor_line([row.uuid, "old", *changed], ["", "new", *row.cells()])

    def update_port(self, row: Row, **columns: Any) -> None:
        """Neutron's ovsdb-client does not watch the Port table, so there is no line."""
        old = {
            name: as_in_replica(name, row.column(name))
            for name, value in columns.items()
            if value != row.column(name)
        }
        merged = {**row.port, **columns}
        row.port = {name: v for name, v in merged.items() if v != empty(name)}
        if old:
            self._notify("update", self._port_of(row), SimpleNamespace(**old))

    def delete(self, row: Row) -> str:
        bridge, port = self.bridges[row.bridge], self._port_of(row)
        before = SimpleNamespace(ports=list(bridge.ports))
        del self.rows[row.uuid], self._ports[port.uuid]
        bridge.ports.remove(port)
        self._notify("delete", row)
        self._notify("delete", port)
        self._notify("update", bridge, before)
        return monitor_line([row.uuid, "delete", *row.cells()])

    def initial(self) -> str:
        return monitor_line(
            *([row.uuid, "initial", *row.cells()] for row in self.rows.values())
        )

    def named(self) -> dict[str, Row]:
        return {row.name: row for row in self.rows.values()}

    def plugged(self) -> list[Row]:
        """Every row but the patch and tunnel ports that the agent has made."""
        return [row for row in self.rows.values() if row.type not in ("patch", "vxlan")]

    def forget_watchers(self) -> None:
        self._watchers.clear()

    def _port_of(self, row: Row) -> PortRow:
        return self._ports[PortRow(row).uuid]

    def _notify(self, event: str, row: Any, old: Any = None) -> None:
        for watcher in self._watchers:
            if watcher.matches(event, row, old):
                watcher.run(event, row, old)
