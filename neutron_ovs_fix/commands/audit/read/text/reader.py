"""Tell what each line of a text is a part of: a flow, a row, a command or prose."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import NamedTuple

from neutron_ovs_fix.commands.audit.model import parser
from neutron_ovs_fix.commands.audit.read.text import commands, lines, listings, tables
from neutron_ovs_fix.commands.audit.read.text.dumps import Dumps, Section
from neutron_ovs_fix.commands.audit.read.text.rows import Rows
from neutron_ovs_fix.commands.audit.read.text.wrapping import WrappedCell, WrappedFlow

_HEADER = re.compile(r"(?:NXST|OFPST)_FLOW reply")
_FLOW = re.compile(
    r"cookie=(?:0x|0?$)"
    r"|(?:table|table_id|priority|n_packets)=\d+(?:,| actions=)|duration=\d"
)
_FLOW_WITHIN = re.compile(r"cookie=0x[0-9a-f]{1,16}, (?:duration|table)=")
#: ovs-ofctl leaves out a cookie, a table and a priority that have their defaults.
_BARE_FLOW = re.compile(r"(?:[a-z][^\s=,]*[=,]\S* )?actions=\S+")
_CAPTION = re.compile(r"(\w+) table")
_MARKUP = re.compile(r"(`{3}|~{3})\w*|\{(code|noformat)[^}]*\}|[-=_*]{3,}")
_CUT = r"\. ?\. ?\.|\u2026|snip+(?:ed)?|truncated|omitted|skipped|\bcut\b"
_ELISION = re.compile(
    rf"{_CUT}|\.\.\..*|[\[(<][\w .-]{{0,60}}(?:{_CUT})[\w .-]{{0,60}}[\])>]", re.I
)
_MAC_KEY = "attached-mac"
#: Names are padded to 20 characters, so only a longer one touches its colon.
_CELL = re.compile(r"([a-z_][a-z0-9_]*)(?:\s+|(?<=\w{20})):(?:\s+(.*))?")


class _Table(NamedTuple):
    reader: tables.Reader
    lines: list[str]
    numbers: list[int]

    def ends_before(self, line: str) -> bool:
        """Does another table begin? Any line of a wrapped heading may look like it."""
        if self.lines and self.lines[0][:40].lstrip().startswith('{"'):
            # JSON's last lines name the columns, and look like a heading of CSV.
            has_ended = self.lines[-1].rstrip()[-1:] in ("}", "")
            return (has_ended or line[:2] == '{"') and bool(tables.reader_for(line))
        may_wrap = self.lines and self.lines[0][:40].lstrip().startswith("_uuid")
        if may_wrap and not line.startswith(("_uuid", "{", "<")):
            return False
        return tables.reader_for(line) is not None


class Reader:
    """One host's lines in one file. A record is read when the next line ends it."""

    def __init__(self, dumps: Dumps, source: str) -> None:
        self._dumps, self._source, self._number = dumps, source, 0
        self._open: WrappedFlow | WrappedCell | _Table | None = None
        self._command = commands.Command()
        #: Nothing has been printed since the command.
        self._silent = False
        self._section: Section | None = None
        self._more = self._interrupted = False
        self._rows = Rows(dumps, source)
        self._tree = listings.Tree(dumps.shown)
        self._numbering = listings.Numbering(dumps.numbered)

    @property
    def _place(self) -> str:
        return f"{self._source}:{self._number}"

    def begin_flow(self, number: int, line: str) -> None:
        self._close()
        self._number, self._open = number, WrappedFlow(line)

    def begin_cell(self, number: int, column: str, value: str) -> None:
        self._close()
        self._number, self._open = number, WrappedCell(column, value)
        self._silent, self._interrupted = False, True

    def read(self, number: int, line: str) -> None:
        if _ELISION.fullmatch(line.strip()):
            self._elide(number)
        elif not self.continues(number, line):
            self._close()
            self._number = number
            self._begin(lines.unquote(line))

    def end(self) -> None:
        self._close()
        self._end_rows()

    def continues(self, number: int, line: str) -> bool:
        """Add the line to the open record, if it is a part of that."""
        record, text = self._open, line.strip()
        if isinstance(record, WrappedFlow):
            return not (_HEADER.match(text) or _CELL.match(text)) and record.takes(text)
        if record is None or _begins_output(text):
            return False
        if isinstance(record, WrappedCell):
            return record.takes(text)
        if record.ends_before(text):
            return False
        record.lines.append(line)
        record.numbers.append(number)
        return True

    def _close(self) -> None:
        record, self._open = self._open, None
        if isinstance(record, WrappedFlow):
            line, others = record.join()
            self._flow(line)
            for other in others:
                self._close()
                self._begin(other)
        elif isinstance(record, WrappedCell):
            self._rows.add_cell(self._number, record.column, "".join(record.parts))
        elif record:
            ports = sum(line.count(_MAC_KEY) for line in record.lines)
            try:
                for index, row in record.reader(record.lines):
                    self._rows.add(record.numbers[index], row)
                    ports -= _MAC_KEY in str(row.get("external_ids"))
                if ports > 0:
                    raise ValueError("not all of this table's rows fit its heading")
            except ValueError as error:
                self._dumps.lose_port(self._place, str(error))
            self._rows.end_table()

    def _begin(self, raw: str) -> None:
        line = raw.strip()
        if not line or _MARKUP.fullmatch(line):
            return  # Some tickets double every line end, so this ends no row.
        cell = _CELL.fullmatch(line)
        command = None if cell else commands.parse(line)
        if command:
            self._begin_command(command)
            return
        self._silent = False
        if _FLOW.match(line) or _BARE_FLOW.fullmatch(line):
            self._open = WrappedFlow(line)
        elif cell:
            self.begin_cell(self._number, cell[1], cell[2] or "")
        elif _HEADER.match(line):
            # A long dump comes in several replies.
            if not self._more:
                self._start_section(has_header=True)
            self._more = "[more]" in line
        elif not (self._begin_table(raw) or self._listing(line)):
            self._other_text(line)

    def _begin_command(self, command: commands.Command) -> None:
        self._end_rows()
        if self._silent and self._command.is_plain:
            self._start_section()  # On a terminal, no flows print nothing at all.
        self._command, self._silent = command, True
        self._section, self._more = None, False
        if command.lists_ports:
            self._dumps.lists_are_picked.add(command.filters)
        if command.columns:
            reader = functools.partial(tables.without_headings, command)
            self._open = _Table(reader, [], [])

    def _begin_table(self, raw: str) -> bool:
        caption = _CAPTION.fullmatch(raw.strip())
        reader = tables.reader_for(raw.strip())
        if caption or reader:
            self._end_rows()
            self._interrupted = True
        if caption:
            self._dumps.captions.add(caption[1])
        elif reader:
            self._open = _Table(reader, [raw], [self._number])
        return bool(caption or reader)

    def _listing(self, line: str) -> bool:
        try:
            is_part = self._tree.read(line) or self._numbering.read(line)
        except ValueError as error:
            self._dumps.lose_port(self._place, f"{error}: {line[:60]}")
            return True
        if is_part:
            self._rows.end_row()
            self._section = None
            self._dumps.port_sources.add(self._source)
        return is_part

    def _other_text(self, line: str) -> None:
        within = _FLOW_WITHIN.search(line)
        if within:
            with contextlib.suppress(ValueError):
                parser.parse(line[within.start() :])
                self._open = WrappedFlow(line[within.start() :])
                return
        self._interrupted = True
        self._dumps.note_other_text(self._place, line)

    def _elide(self, number: int) -> None:
        """Its author has cut something out here."""
        is_listed = self._tree.bridge or self._numbering.ports is not None
        is_first = self._silent and self._command.lists_ports
        is_in_a_list = is_listed or is_first or isinstance(self._open, _Table)
        self._close()
        self._number, self._silent = number, False
        if is_in_a_list or self._rows.is_within_a_row:
            self._dumps.lose_port(self._place, "rows are left out here")
        elif self._section:
            self._dumps.excerpts.add(self._section[:2])
        elif self._command.bridge:
            self._command = self._command._replace(filters=True)

    def _start_section(self, has_header: bool = False) -> Section:
        self._end_rows()
        bridge = self._command.bridge
        self._section = Section(self._source, self._number, bridge, [], has_header)
        self._dumps.sections.append(self._section)
        if self._command.filters:
            self._dumps.excerpts.add(self._section[:2])
        self._command, self._silent = commands.Command(), False
        return self._section

    def _flow(self, line: str) -> None:
        try:
            flow = parser.parse(line)
        except ValueError as error:
            self._dumps.lacks_flows, self._silent = True, False
            self._dumps.note_damage(self._place, f"{error}: {line[:60]}")
            return
        section = self._section or self._start_section()
        if self._interrupted:
            self._interrupted = False
            self._end_rows()
            # A dump goes through the tables in order, so this is another one.
            if section.flows and flow.table < section.flows[-1].table:
                section = self._start_section()
        section.flows.append(flow)

    def _end_rows(self) -> None:
        self._rows.end_table()
        self._tree.bridge = None
        try:
            self._numbering.end()
        except ValueError as error:
            self._dumps.lose_port(self._place, str(error))


def _begins_output(line: str) -> bool:
    return bool(
        _CELL.fullmatch(line)
        or _FLOW.match(line)
        or _HEADER.match(line)
        or _CAPTION.fullmatch(line)
        or line.startswith(("Bridge ", "OFPT_FEATURES_REPLY", "OFPST_PORT_DESC"))
        or commands.parse(line)
    )
