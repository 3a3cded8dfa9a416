"""The flows and OVSDB rows that saved text holds, and what in it is damaged."""

from __future__ import annotations

from typing import NamedTuple

from neutron_ovs_fix.commands.audit.model import parser
from neutron_ovs_fix.commands.audit.model.snapshot import COLUMNS, Interface, Tables
from neutron_ovs_fix.commands.audit.read.text import listings
from neutron_ovs_fix.commands.output.status import Failure

#: Of one host's input: about two million flows with their statistics.
MAX_BYTES, MAX_LINES = 512 << 20, 5_000_000
#: No more damaged lines are named.
MAX_UNREAD = 100


def too_large() -> Failure:
    return Failure(
        f"The dumps are larger than {MAX_BYTES >> 20} MiB or {MAX_LINES:,} lines, the"
        " most that is audited. Dump with --no-stats to make them smaller."
    )


class Section(NamedTuple):
    """The output of one `ovs-ofctl dump-flows`."""

    source: str
    line: int
    #: The bridge, if a command above the flows named it.
    bridge: str | None
    flows: list[parser.DumpedFlow]
    has_header: bool


class Dumps:
    """Everything read so far. A text may hold the output of several commands."""

    def __init__(self) -> None:
        self.sections: list[Section] = []
        #: The source and line of each section that is said to be only a part.
        self.excerpts: set[tuple[str, int]] = set()
        self.tables: Tables = {table: [] for table in COLUMNS}
        #: The tables that were dumped under their names, even if they are empty.
        self.captions: set[str] = set()
        #: What `ovs-vsctl show` says, by interface name.
        self.shown: dict[str, Interface] = {}
        #: What `ovs-ofctl show` says, by bridge and interface name.
        self.numbered: dict[str, dict[str, listings.Numbered]] = {}
        #: For the commands that listed ports: whether they picked only some.
        self.lists_are_picked: set[bool] = set()
        #: The hosts in the prompts above the output.
        self.prompts: set[str] = set()
        #: The files that had ports.
        self.port_sources: set[str] = set()
        #: Lines that look like part of a dump, and cannot be read.
        self.damage: list[str] = []
        #: The damage may have cost a flow, or a whole port.
        self.lacks_flows = self.lacks_ports = False
        #: The first lines of other text, and the number of all.
        self.remarks: list[str] = []
        self.skipped = 0
        #: The output that a remote shell or a prompt has marked with a host's name.
        self.hosts: dict[str, Dumps] = {}
        self.size = self.length = 0
        #: When the files with flows were last written.
        self.written: set[float] = set()

    @property
    def has_ports(self) -> bool:
        return bool(self.tables["Interface"] or self.shown or self.numbered)

    @property
    def is_empty(self) -> bool:
        rows = any(self.tables.values())
        return not (self.sections or self.has_ports or rows or self.damage)

    def note_damage(self, place: str, message: str) -> None:
        if len(self.damage) < MAX_UNREAD:
            self.damage.append(f"{place}: {message}")

    def lose_port(self, place: str, message: str) -> None:
        self.lacks_ports = True
        self.note_damage(place, message)

    def note_other_text(self, place: str, line: str) -> None:
        self.skipped += 1
        if len(self.remarks) < MAX_UNREAD:
            self.remarks.append(f"{place}: {line[:60]}")

    def add(self, other: Dumps) -> None:
        """Take in what was read elsewhere of the same host."""
        self.size += other.size
        self.length += other.length
        if self.size > MAX_BYTES or self.length > MAX_LINES:
            raise too_large()
        self.sections += other.sections
        self.written |= other.written
        self.excerpts |= other.excerpts
        for table, rows in other.tables.items():
            self.tables[table] += rows
        self.captions |= other.captions
        self.shown.update(other.shown)
        self.numbered.update(other.numbered)
        self.lists_are_picked |= other.lists_are_picked
        self.prompts |= other.prompts
        self.port_sources |= other.port_sources
        self.damage += other.damage[: MAX_UNREAD - len(self.damage)]
        self.lacks_flows |= other.lacks_flows
        self.lacks_ports |= other.lacks_ports
        self.remarks += other.remarks[: MAX_UNREAD - len(self.remarks)]
        self.skipped += other.skipped
        for host, dumps in other.hosts.items():
            self.hosts.setdefault(host, Dumps()).add(dumps)
