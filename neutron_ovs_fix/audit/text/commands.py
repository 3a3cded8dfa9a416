"""What a command line says about the output below it."""

from __future__ import annotations

import re
from typing import NamedTuple

_PROGRAM = re.compile(r"\b(?:ovs-(?:ofctl|vsctl|appctl)|ovsdb-client)\s")
_PROMPT = re.compile(
    r"(?:\(\S{0,80}\) ?)?(?:\[[^\]]{0,200}\] ?|[^\s=]{0,200})[$#%](?:\s|$)"
)
_TAKE_A_VALUE = {"-O", "-F", "-t", "--protocols", "--timeout", "--flow-format"}
_BRIDGE = re.compile(r"\w[\w.-]*")
_FILTER = re.compile(r"\| ?(?:[ef]?grep|head|tail|awk|sed -n)\b|(?<![\w-])\w+=")
_COLUMNS = re.compile(r"--columns?[= ]['\"]?([\w,]+)")
_FORMAT = re.compile(r"(?:--format[= ]|-f ?)(csv|table)\b")


class Command(NamedTuple):
    #: The bridge whose flows it dumps.
    bridge: str | None = None
    #: It prints only some of the flows.
    filters: bool = False
    #: Nothing follows the bridge's name, so that no output means no flows.
    is_plain: bool = False
    #: The columns and the --format of rows that it prints without headings.
    columns: tuple[str, ...] = ()
    form: str = "list"


def parse(line: str) -> Command | None:
    """None if the line is neither a prompt nor names a program of Open vSwitch's."""
    if not _PROGRAM.search(line):
        return Command() if _PROMPT.match(line) else None
    _, dumps_flows, arguments = line.partition("dump-flows")
    if dumps_flows:
        return _dump_flows(arguments.split())
    columns, form = _COLUMNS.search(line), _FORMAT.search(line)
    if columns and ("--bare" in line or "--no-heading" in line):
        names = tuple(columns[1].split(","))
        return Command(columns=names, form=form[1] if form else "list")
    return Command()


def _dump_flows(arguments: list[str]) -> Command:
    words = iter(arguments)
    for word in words:
        if word in _TAKE_A_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            name = _BRIDGE.match(word.lstrip("'\""))
            rest = word.partition(name[0])[2].strip("'\"") if name else word
            rest = " ".join([rest, *words]).strip()
            bridge = name[0] if name and not rest.startswith(":") else None
            return Command(bridge, bool(_FILTER.search(rest)), not rest)
    return Command()
