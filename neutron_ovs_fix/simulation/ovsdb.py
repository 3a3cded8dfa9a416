"""A model of OVSDB, seen as Neutron sees it: through ovsdbapp and ovsdb-client."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import threading
from types import SimpleNamespace
from typing import Any, Callable, ClassVar, Iterator
from unittest import mock

HEADINGS = ["row", "action", "name", "ofport", "external_ids"]


@dataclasses.dataclass
class Row:
    """An Interface row and its Port row, which share a name."""

    _table: ClassVar[Any] = SimpleNamespace(name="Interface")

    uuid: str
    name: str
    #: As python-ovs has it: [], [-1] or [number].
    ofport: list[int]
    external_ids: dict[str, str]
    bridge: str = "br-int"
    port: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def interfaces(self) -> list[Row]:
        return [self]

    def column(self, name: str) -> Any:
        if name == "ofport":
            return self.ofport[0] if self.ofport else []
        if name in ("name", "external_ids"):
            return getattr(self, name)
        return self.port.get(name, {} if name == "other_config" else [])

    def cells(self) -> list[Any]:
        return [
            self.name,
            self.ofport[0] if self.ofport else ["set", []],
            ["map", sorted(self.external_ids.items())],
        ]


def monitor_line(*data: list[Any]) -> str:
    return json.dumps({"data": data, "headings": HEADINGS})


class Command:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def execute(self, check_error: bool = False, **_options: Any) -> Any:
        try:
            return self._function()
        except KeyError as error:
            if check_error:
                raise RuntimeError(f"Cannot find row {error}") from error
            return None


class Ovsdb:
    """Each change returns the line that ovsdb-client would print for it."""

    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.connected = True
        self._watchers: list[Any] = []
        self._bridges = {"br-int": SimpleNamespace(name="br-int", ports=[])}
        self.ovsdb_connection = SimpleNamespace(lock=threading.RLock())
        self.idl_monitor = SimpleNamespace(
            tables={
                "Bridge": SimpleNamespace(rows=self._bridges),
                "Interface": SimpleNamespace(rows=self.rows),
            },
            notify_handler=SimpleNamespace(watch_event=self._watchers.append),
            bridges_added=[],
            state=0,
            _last_seqno=1,
            _session=SimpleNamespace(
                is_connected=lambda: self.connected, get_seqno=lambda: 1
            ),
        )

    def insert(self, row: Row) -> str:
        self.rows[row.uuid] = row
        bridge = SimpleNamespace(name=row.bridge, ports=[])
        self._bridges.setdefault(row.bridge, bridge).ports.append(row)
        self._notify("create", row, None)
        return monitor_line([row.uuid, "insert", *row.cells()])

    def update(self, row: Row, **columns: Any) -> str:
        old = SimpleNamespace(**{name: getattr(row, name) for name in columns})
        before = row.cells()
        vars(row).update(columns)
        self._notify("update", row, old)
        changed = [a if a != b else None for a, b in zip(before, row.cells())]
        return monitor_line([row.uuid, "old", *changed], ["", "new", *row.cells()])

    def delete(self, row: Row) -> str:
        del self.rows[row.uuid]
        self._bridges[row.bridge].ports.remove(row)
        self._notify("delete", row, None)
        return monitor_line([row.uuid, "delete", *row.cells()])

    def initial(self) -> str:
        return monitor_line(
            *([row.uuid, "initial", *row.cells()] for row in self.rows.values())
        )

    def _notify(self, event: str, row: Row, old: Any) -> None:
        for watcher in self._watchers:
            if watcher.matches(event, row, old):
                watcher.run(event, row, old)

    def named(self) -> dict[str, Row]:
        return {row.name: row for row in self.rows.values()}

    # The part of ovsdbapp's API that concerns ports.

    def list_ports(self, bridge: str) -> Command:
        return Command(lambda: sorted(r.name for r in self._bridges[bridge].ports))

    def iface_to_br(self, name: str) -> Command:
        return Command(lambda: self.named()[name].bridge)

    def del_port(self, name: str, *_args: Any) -> Command:
        return Command(lambda: self.delete(self.named()[name]))

    def db_get(self, _table: str, name: str, column: str) -> Command:
        return Command(lambda: self.named()[name].column(column))

    def db_set(self, _table: str, name: str, *values: tuple[str, Any]) -> Command:
        return Command(lambda: self.named()[name].port.update(values))

    def db_clear(self, table: str, name: str, column: str) -> Command:
        return Command(lambda: table == "Port" and self.named()[name].port.pop(column))

    def db_list(
        self, _table: str, names: Any, columns: list[str], if_exists: bool = False
    ) -> Command:
        def rows() -> list[dict[str, Any]]:
            named = self.named()
            return [
                {column: named[name].column(column) for column in columns}
                for name in names
                if name in named or not if_exists
            ]

        return Command(rows)

    def db_find(self, table: str, *conditions: Any, columns: list[str]) -> Command:
        wanted = conditions[0][2].items()
        names = [r.name for r in self.rows.values() if wanted <= r.external_ids.items()]
        return self.db_list(table, names, columns)

    @contextlib.contextmanager
    def transaction(self, *_args: Any, **_options: Any) -> Iterator[Any]:
        yield SimpleNamespace(add=lambda command: command.execute())

    def __getattr__(self, _name: str) -> Any:
        """Commands on bridges and controllers succeed and do nothing."""
        return mock.Mock()
