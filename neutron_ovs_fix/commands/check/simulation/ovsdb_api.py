"""The part of ovsdbapp's API that the agent uses, on the model of OVSDB."""

from __future__ import annotations

import contextlib
import itertools
from types import SimpleNamespace
from typing import Any, Callable, Iterator, Mapping

from ovsdbapp.backend.ovs_idl.idlutils import RowNotFound

from neutron_ovs_fix.commands.check.simulation.ovsdb import Ovsdb
from neutron_ovs_fix.commands.check.simulation.rows import Row, empty

#: Patch and tunnel ports get numbers from here on, clear of those that guests use.
_FIRST_OFPORT = 65000


class Command:
    def __init__(self, function: Callable[[], Any], needs: str | None = None) -> None:
        self._function = function
        #: The name of a port without which the command fails its transaction.
        self.needs = needs
        #: The name of a port that the command makes.
        self.makes: str | None = None
        self.result: Any = None

    def execute(self, check_error: bool = False, **_options: Any) -> Any:
        try:
            self.result = self._function()
        except RowNotFound:
            if check_error:
                raise
        return self.result


class Api:
    def __init__(self, ovsdb: Ovsdb, deliver: Callable[[str], None]) -> None:
        self._ovsdb, self._deliver = ovsdb, deliver
        self._ofports = itertools.count(_FIRST_OFPORT)
        self.idl = self.idl_monitor = ovsdb.idl
        self.ovsdb_connection = SimpleNamespace(lock=ovsdb.lock, timeout=10)

    def __getattr__(self, _name: str) -> Any:
        """Commands about controllers, protocols and fail modes succeed idly."""
        return lambda *_args, **_options: Command(list)

    @contextlib.contextmanager
    def transaction(self, check_error: bool = False, **_options: Any) -> Iterator[Any]:
        """The commands run at the end of the block: all of them, or none."""
        commands: list[Command] = []

        def add(command: Command) -> Command:
            commands.append(command)
            return command

        yield SimpleNamespace(add=add, extend=commands.extend)
        present = {None, *self._ovsdb.named(), *(c.makes for c in commands)}
        missing = [c.needs for c in commands if c.needs not in present]
        if missing and check_error:
            raise RowNotFound(table="Port", col="name", match=missing[0])
        for command in () if missing else commands:
            command.execute(check_error)

    def _find(self, table: str, name: str) -> Any:
        rows: Mapping[str, Any]
        rows = self._ovsdb.bridges if table == "Bridge" else self._ovsdb.named()
        if name not in rows:
            raise RowNotFound(table=table, col="name", match=name)
        return rows[name]

    # Bridges and their ports

    def list_br(self) -> Command:
        return Command(lambda: list(self._ovsdb.bridges))

    def br_exists(self, name: str) -> Command:
        return Command(lambda: name in self._ovsdb.bridges)

    def add_br(self, name: str, *_args: Any, **_options: Any) -> Command:
        return Command(lambda: self._ovsdb.add_bridge(name))

    def br_get_external_id(self, name: str, key: str) -> Command:
        return Command(lambda: self._find("Bridge", name).external_ids.get(key))

    def list_ports(self, bridge: str) -> Command:
        return Command(
            lambda: sorted(p.name for p in self._find("Bridge", bridge).ports)
        )

    list_ifaces = list_ports

    def iface_to_br(self, name: str) -> Command:
        return Command(lambda: self._find("Interface", name).bridge)

    port_to_br = iface_to_br

    def add_port(self, bridge: str, name: str, **_options: Any) -> Command:
        def add() -> None:
            if name not in self._ovsdb.named():
                ofport = next(self._ofports)
                row = Row(f"row-{ofport}", name, [ofport], {}, bridge)
                self._deliver(self._ovsdb.insert(row))

        command = Command(add)
        command.makes = name
        return command

    def del_port(self, name: str, *_args: Any, **_options: Any) -> Command:
        def delete() -> None:
            if row := self._ovsdb.named().get(name):
                self._deliver(self._ovsdb.delete(row))

        return Command(delete)

    # Reading columns

    def db_get(self, table: str, name: str, column: str) -> Command:
        return Command(lambda: self._find(table, name).column(column, table))

    def db_list(
        self,
        table: str,
        records: Any = None,
        columns: Any = ("name",),
        if_exists: bool = False,
    ) -> Command:
        def rows() -> list[dict[str, Any]]:
            if table == "Open_vSwitch":
                return [
                    {"other_config": {}, "external_ids": {**self._ovsdb.external_ids}}
                ]
            if table in ("QoS", "Queue"):
                return []
            named = self._ovsdb.named()
            return [
                _columns(named.get(name) or self._find(table, name), table, columns)
                for name in (named if records is None else records)
                if name in named or not if_exists
            ]

        return Command(rows)

    def db_find(
        self, table: str, *conditions: Any, columns: Any = (), **_options: Any
    ) -> Command:
        def holds(row: Row, column: str, operator: str, wanted: Any) -> bool:
            value = row.column(column, table)
            if not isinstance(wanted, dict):
                return bool(value == wanted) == (operator == "=")
            # In a map the key must be there, whichever the operator.
            return all(
                key in value and (value[key] == wanted[key]) == (operator == "=")
                for key in wanted
            )

        return Command(
            lambda: [
                _columns(row, table, columns)
                for row in self._ovsdb.rows.values()
                if table in ("Port", "Interface")
                and all(holds(row, *condition) for condition in conditions)
            ]
        )

    # Writing columns

    def db_set(
        self, table: str, name: str, *values: Any, if_exists: bool = False, **more: Any
    ) -> Command:
        """A map is merged into the one that is there."""

        def changes(row: Row) -> dict[str, Any]:
            return {
                column: {**row.column(column, table), **value}
                if isinstance(value, dict)
                else value
                for column, value in values or more.items()
            }

        if table == "Open_vSwitch":
            ids = dict(values).get("external_ids", {})
            return Command(lambda: self._ovsdb.external_ids.update(ids))
        return self._write(table, name, changes, if_exists)

    def db_clear(self, table: str, name: str, column: str) -> Command:
        return self._write(table, name, lambda _row: {column: empty(column)})

    def db_remove(
        self, table: str, name: str, column: str, *keys: str, if_exists: bool = False
    ) -> Command:
        def changes(row: Row) -> dict[str, Any]:
            items = row.column(column, table).items()
            return {column: {key: value for key, value in items if key not in keys}}

        if table == "Open_vSwitch" and column == "external_ids":
            return Command(lambda: [self._ovsdb.external_ids.pop(k, "") for k in keys])
        return self._write(table, name, changes, if_exists)

    def _write(
        self,
        table: str,
        name: str,
        changes: Callable[[Row], dict[str, Any]],
        if_exists: bool = False,
    ) -> Command:
        def write() -> None:
            if if_exists and name not in self._ovsdb.named():
                return
            row = self._find(table, name)
            columns = {
                # A set of one reads back as its only member.
                column: value[0]
                if isinstance(value, list) and len(value) == 1
                else value
                for column, value in changes(row).items()
            }
            if table == "Port":
                self._ovsdb.update_port(row, **columns)
            elif any(row.column(c, table) != value for c, value in columns.items()):
                line = self._ovsdb.update(row, **columns)
                if "external_ids" in columns:
                    self._deliver(line)

        if table not in ("Port", "Interface"):
            return Command(list)
        return Command(write, needs=None if if_exists else name)


def _columns(row: Row, table: str, columns: Any) -> dict[str, Any]:
    return {column: row.column(column, table) for column in columns}
