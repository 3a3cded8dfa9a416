"""Tell which table each row is of, and whether it is whole."""

from __future__ import annotations

from neutron_ovs_fix.commands.audit.model.snapshot import COLUMNS, Row
from neutron_ovs_fix.commands.audit.read.text import cells
from neutron_ovs_fix.commands.audit.read.text.dumps import Dumps
from neutron_ovs_fix.commands.audit.read.text.tables import Cells

_WANTED = {column for columns in COLUMNS.values() for column in columns}
_REQUIRED = {
    "Interface": {"name", "ofport"},
    "Port": set(),
    "Bridge": {"name", "ports"},
    "QoS": {"_uuid", "external_ids"},
    "Queue": {"_uuid", "external_ids"},
}


class Rows:
    def __init__(self, dumps: Dumps, source: str) -> None:
        self._dumps, self._source = dumps, source
        #: Of the format `list`: the columns so far, and the line of each.
        self._cells: Cells = {}
        self._lines: dict[str, int] = {}
        #: The columns of the Interface row just before.
        self._columns: frozenset[str] = frozenset()

    @property
    def is_within_a_row(self) -> bool:
        return "_uuid" in self._cells or "ofport" in self._cells

    def add_cell(self, number: int, column: str, value: str) -> None:
        if column == "_uuid" or column in self._cells:
            self.end_row()
        self._cells[column], self._lines[column] = value, number

    def end_row(self) -> None:
        found, self._cells = self._cells, {}
        if found:
            self.add(min(self._lines.values()), found)
            self._lines = {}

    def end_table(self) -> None:
        self.end_row()
        self._columns = frozenset()

    def add(self, number: int, found: Cells) -> None:
        table = next((name for name in COLUMNS if COLUMNS[name][0] in found), None)
        table = table or ("Port" if {"name", "tag"} <= found.keys() else None)
        earlier, self._columns = self._columns, frozenset()
        is_cut = found.keys() < earlier and (table or "_uuid" in found)
        if is_cut or (not table and "iface-id" in str(found.get("external_ids"))):
            self._dumps.lose_port(
                f"{self._source}:{number}", "this Interface row is cut short"
            )
        elif table:  # Otherwise it is of some other table, or prose.
            self._add_to(table, number, found)

    def _add_to(self, table: str, number: int, found: Cells) -> None:
        place = f"{self._source}:{number}"
        row: Row = {}
        # --data=bare prints no brackets or quotes.
        bare = not any(str(cell).startswith(("[", "{", '"')) for cell in found.values())
        for column in _WANTED.intersection(found):
            try:
                row[column] = cells.read(column, found[column], bare)
            except ValueError as error:
                line = self._lines.get(column, number)
                self._dumps.note_damage(f"{self._source}:{line}", str(error))
        lacking = _REQUIRED[table] - row.keys()
        if table == "Interface":
            self._columns = frozenset(found)
            self._dumps.port_sources.add(self._source)
            self._dumps.lacks_ports |= bool(lacking)
        if not lacking:
            self._dumps.tables[table].append(row)
        for column in sorted(lacking - found.keys()):
            self._dumps.note_damage(place, f"this {table} row lacks {column}")
