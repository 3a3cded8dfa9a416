"""Split saved text into flows and OVSDB rows, and name each line that is neither."""

from __future__ import annotations

import codecs
import io
import json
import re
from typing import IO, Any, Iterable, Iterator, NamedTuple

from neutron_ovs_fix.audit.snapshot import COLUMNS, Placement, Row, Tables
from neutron_ovs_fix.core.reading import DEAD_VLAN
from neutron_ovs_fix.flows import parser
from neutron_ovs_fix.reporting.status import Failure

#: Of all input together: about two million flows with their statistics.
MAX_BYTES, MAX_LINES = 512 << 20, 5_000_000
MAX_LINE = 1 << 20
#: A file with more unreadable lines is something else than a dump.
MAX_UNREAD = 100

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07]*\x07")
_HEADER = re.compile(r"(NXST|OFPST)_FLOW reply[^:]*:?( flags=\S+)?")
_COMMAND = re.compile(r"\bovs-(?:ofctl|vsctl|appctl)\s")
_BRIDGE_ARGUMENT = re.compile(
    r"dump-flows(?:\s+(?:-[OFt]|--protocols|--timeout)\s+\S+|\s+-\S+)*"
    r"\s+['\"]?(\w[\w.-]*)(?![\w.:-])"
)
_PROMPT = re.compile(r"(?:\(\S*\)\s*)?(?:\[[^\]]*\]\s?|[^\s=]*)[$#%](?:\s|$)")
_MARKUP = re.compile(r"(`{3}|~{3})\w*|\{(code|noformat)[^}]*\}|[-=_*]{3,}")
_PROSE = re.compile(r"\w\w[,.:]? +\w|\w:$")
_ERROR = re.compile(r"ovs-\w+:|\d+-\d+-\d+T\S+\|")
_CELL = re.compile(r"([a-z_][a-z0-9_]*)\s*:(?:\s+(.*))?")
_ATOM = r'"(?:[^"\\]|\\.)*"|[^\s",=\[\]{}]+'
_ATOMS = re.compile(_ATOM)
_SHAPES = {
    "[": re.compile(rf"\[(?:(?:{_ATOM})(?:,\s+(?:{_ATOM}))*)?\]"),
    "{": re.compile(rf"\{{(?:(?:{_ATOM})=(?:{_ATOM})(?:,\s+|(?=\}})))*\}}"),
}
_SHOWN = re.compile(rf"(Bridge|Port|Interface|Manager|Controller)\s+({_ATOM})")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAPS = {"external_ids", "other_config", "queues"}
_WANTED = {column for columns in COLUMNS.values() for column in columns}
_REQUIRED = {
    "Interface": {"name", "external_ids"},
    "Port": {"_uuid"},
    "Bridge": {"name"},
    "QoS": {"_uuid", "external_ids"},
    "Queue": {"_uuid", "external_ids"},
}


class Section(NamedTuple):
    """The output of one `ovs-ofctl dump-flows`."""

    source: str
    line: int
    #: The bridge, if a command above the flows named it.
    bridge: str | None
    flows: list[parser.Flow]


def too_large() -> Failure:
    return Failure(
        f"The dumps are larger than {MAX_BYTES >> 20} MiB or {MAX_LINES:,} lines, the"
        " most that is audited. Dump with --no-stats to make them smaller."
    )


class Dumps:
    """Everything read so far. A text may hold the output of several commands."""

    def __init__(self) -> None:
        self.sections: list[Section] = []
        self.tables: Tables = {table: [] for table in COLUMNS}
        #: What `ovs-vsctl show` says, by interface name.
        self.shown: dict[str, Placement] = {}
        #: Lines that look like part of a dump, and cannot be read.
        self.damage: list[str] = []
        #: Lines of prose, as a ticket has them around a dump.
        self.remarks: list[str] = []
        self._size = self._length = 0

    def read(self, source: str, stream: IO[bytes]) -> None:
        _Reader(self, source).read(self._lines(source, stream))

    def _lines(self, source: str, stream: Any) -> Iterator[str]:
        # PowerShell's `>` writes UTF-16.
        wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        text = io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", "replace")
        for line in iter(lambda: text.readline(MAX_LINE), ""):
            self._size += len(line)
            self._length += 1
            if self._size > MAX_BYTES or self._length > MAX_LINES:
                raise too_large()
            if len(line) == MAX_LINE or "\0" in line:
                raise Failure(f"{source} is not a text dump. Unpack an archive first.")
            yield line


class _Reader:
    def __init__(self, dumps: Dumps, source: str) -> None:
        self._dumps, self._source = dumps, source
        self._number = self._unread = 0
        self._bridge: str | None = None
        self._section: Section | None = None
        self._more = False
        self._row: Row = {}
        self._row_line = 0
        self._showing: Placement | None = None

    def read(self, lines: Iterable[str]) -> None:
        for self._number, line in enumerate(lines, 1):
            if "\x1b" in line:
                line = _COLOUR.sub("", line)
            # Traces of a web page, of a mail's quoting and of files joined on Windows.
            line = line.replace("\xa0", " ").strip().lstrip(">\ufeff \t").rstrip("\x1a")
            try:
                self._line(line)
            except ValueError as error:
                self._name(self._dumps.damage, self._number, f"{error}: {line[:60]}")
        self._end_row()

    def _name(self, kind: list[str], number: int, message: str) -> None:
        kind.append(f"{self._source}:{number}: {message}")
        self._unread += 1
        if self._unread > MAX_UNREAD:
            raise Failure(
                f"{self._source} has over {MAX_UNREAD} lines that are not output of"
                " `ovs-ofctl dump-flows`, `ovs-vsctl list` or `ovs-vsctl show`,"
                f" such as {kind[-1]}"
            )

    def _line(self, line: str) -> None:
        if "actions=" in line:
            try:
                return self._flow(parser.parse(line))
            except ValueError:
                if "priority=" in line:  # Otherwise it may be a grep, or a row's text.
                    raise
        cell = _CELL.fullmatch(line)
        if not line or _MARKUP.fullmatch(line):
            pass  # Some tickets double every line end, so this ends no row.
        elif cell and (cell[1] in _WANTED or _is_value(cell[2] or "")):
            self._cell(cell[1], cell[2] or "")
        elif _COMMAND.search(line) or _PROMPT.match(line):
            self._end_row()
            named = _BRIDGE_ARGUMENT.search(line)
            self._bridge = named[1] if named else None
            self._section, self._showing, self._more = None, None, False
        elif _HEADER.fullmatch(line):
            # A long dump comes in several replies.
            if not self._more:
                self._start_section()
            self._more = "[more]" in line
        elif self._show(line):
            pass
        elif "=" in line and not cell:
            parser.parse(line)
        elif "=" not in line and _PROSE.search(line) and not _ERROR.match(line):
            self._name(self._dumps.remarks, self._number, line[:60])
        else:
            raise ValueError("not a flow or a whole column")

    def _start_section(self) -> Section:
        self._end_row()
        self._section = Section(self._source, self._number, self._bridge, [])
        self._dumps.sections.append(self._section)
        self._bridge = self._showing = None
        return self._section

    def _flow(self, flow: parser.Flow) -> None:
        (self._section or self._start_section()).flows.append(flow)

    def _show(self, line: str) -> bool:
        """Follow `ovs-vsctl show`. False if the line is no part of it."""
        shown = _SHOWN.fullmatch(line)
        if _UUID.fullmatch(line) or (shown and shown[1] == "Bridge"):
            self._end_row()
            self._showing = Placement(_unquote(shown[2]) if shown else None)
            return True
        if not shown or self._showing is None:
            return False
        if shown[1] == "Port":
            self._showing = Placement(self._showing.bridge, frozenset())
        elif shown[1] == "Interface":
            self._dumps.shown[_unquote(shown[2])] = self._showing
        return True

    def _cell(self, column: str, value: str) -> None:
        if self._showing is not None and column != "_uuid":
            if column == "tag":
                # On the dead VLAN, a port does not show which VLAN it keeps in use.
                vlans = frozenset({int(value)}) - {DEAD_VLAN}
                self._showing = self._showing._replace(vlans=vlans or None)
            return
        self._section = self._showing = None
        if column == "_uuid" or column in self._row:
            self._end_row()
        if not self._row:
            self._row_line = self._number
        self._row[column] = _value(column, value) if column in _WANTED else ()

    def _end_row(self) -> None:
        row, self._row = self._row, {}
        if not row:
            return
        table = next((name for name in COLUMNS if COLUMNS[name][0] in row), None)
        if _WANTED.isdisjoint(row):
            return self._name(self._dumps.remarks, self._row_line, ", ".join(row))
        if table is None:
            problem = f"this is no whole row of {', '.join(COLUMNS)}"
        elif _REQUIRED[table] - row.keys():
            problem = f"this {table} row lacks {min(_REQUIRED[table] - row.keys())}"
        else:
            self._dumps.tables[table].append(row)
            return
        self._name(self._dumps.damage, self._row_line, problem)


def _is_value(text: str) -> bool:
    """As ovs-vsctl prints one: an atom, [a, set] or {a=map}."""
    return bool(_SHAPES.get(text[:1], _ATOMS).fullmatch(text))


def _value(column: str, text: str) -> Any:
    if not _is_value(text) or text.startswith("{") != (column in _MAPS):
        raise ValueError(f"the value of {column} is cut short, or was listed --bare")
    atoms = [_unquote(atom) for atom in _ATOMS.findall(text)]
    if column == "ofport" and not all(re.fullmatch(r"-?\d+", a) for a in atoms):
        raise ValueError("the ofport is not a number")
    return dict(zip(atoms[::2], atoms[1::2])) if column in _MAPS else atoms


def _unquote(atom: str) -> str:
    return str(json.loads(atom)) if atom.startswith('"') else atom
