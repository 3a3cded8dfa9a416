"""What a command line says about the output below it."""

from __future__ import annotations

import re
from typing import NamedTuple

_PROGRAM = re.compile(r"\b(?:ovs-(?:ofctl|vsctl|appctl)|ovsdb-client)\s")
_PROMPT = re.compile(
    r"(?:\(\S{0,80}\) ?)?(?:\[[^\]]{0,200}\] ?|[^\s=]{0,200})[$#%](?:\s|$)"
)
_DUMP_FLOWS = re.compile(
    r"dump-flows(?:\s+(?:-[OFt]|--protocols|--timeout|--flow-format)\s+\S+|\s+-\S*)*"
    r"(?:\s+['\"]?(\w[\w.-]*)(?![\w.:-])['\"]?)?(.*)"
)
_PICKS_FLOWS = re.compile(r"\| ?(?:[ef]?grep|head|tail|awk|sed -n)\b|(?<![\w-])\w+=")
_PORTS = re.compile(r"\b(?:show|list [Ii]nterface|dump)\b")
#: A plain grep picks columns, and leaves every row in the list.
_PICKS_PORTS = re.compile(r"\| ?(?:head|tail|sed -n|[ef]?grep(?: -\w+)? -\w?[ABC])")
_COLUMNS = re.compile(r"--columns?[= ]['\"]?([\w,]+)")
_FORMAT = re.compile(r"(?:--format[= ]|-f ?)(csv|table)\b")


class Command(NamedTuple):
    #: The bridge whose flows it dumps.
    bridge: str | None = None
    #: It prints only some of the flows or the ports.
    filters: bool = False
    #: Nothing follows the bridge's name, so that no output means no flows.
    is_plain: bool = False
    lists_ports: bool = False
    #: The columns and the --format of rows that it prints without headings.
    columns: tuple[str, ...] = ()
    form: str = "list"


def parse(line: str) -> Command | None:
    """None if the line is neither a prompt nor names a program of Open vSwitch's."""
    if not _PROGRAM.search(line):
        return Command() if _PROMPT.match(line) else None
    dump = _DUMP_FLOWS.search(line)
    if dump:
        bridge, rest = dump[1], dump[2].strip("'\" ")
        return Command(
            bridge, bool(_PICKS_FLOWS.search(rest)), bool(bridge and not rest)
        )
    has_headings = "--bare" not in line and "--no-heading" not in line
    columns, form = (
        None if has_headings else _COLUMNS.search(line),
        _FORMAT.search(line),
    )
    return Command(
        filters=bool(_PICKS_PORTS.search(line)),
        lists_ports=bool(_PORTS.search(line)),
        columns=tuple(columns[1].split(",")) if columns else (),
        form=form[1] if form else "list",
    )
