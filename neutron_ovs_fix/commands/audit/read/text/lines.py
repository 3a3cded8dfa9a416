"""Bytes as lines, without what terminals, mails and remote shells add to them."""

from __future__ import annotations

import contextlib
import io
import json
import re
from typing import Any, Container, Iterator

from neutron_ovs_fix.commands.output.status import Failure

#: `ovs-vsctl --format=json` prints a whole table on one line.
MAX_LINE = 64 << 20

# No part may match ESC, or a line of them would be scanned once for each.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-9A-Z]|[=>])"
)
_QUOTING = re.compile(r"^ ?>[> ]{0,40}(?<=>) ?")
_DATE = r"\d{4}[-/]\d\d[-/]\d\d[T _]|(?:[A-Z][a-z]{2} ){1,2} ?\d\d? "
_TIME = r"\d\d:\d\d:\d\d(?:[.,:]\d{1,9})?(?: ?(?:Z|UTC|[+-]\d\d:?\d\d)| \d{4})?"
# A time without a date or brackets could be the end of a wrapped MAC.
_STAMP = re.compile(rf"^(?:\[(?:{_DATE})?{_TIME}\]|(?:{_DATE}){_TIME})(?::| \|)? ?")
_HOST = r"(?:[\w-]{1,32}@)?([A-Za-z0-9][\w.-]{0,252})"
_PREFIX = re.compile(
    rf"(?:\[{_HOST}\](?: out:|:)?"  # Fabric
    rf"|{_HOST}(?: [\w.@-]{{1,64}}\[\d{{1,9}}\])?:"  # pdsh, clush and syslog
    rf"|{_HOST} {{1,40}}\|)(?: |$)"  # Zuul and Docker Compose
)
#: How the outputs begin. Only in front of one of these is a word taken for a host.
_OUTPUT = re.compile(
    r"\s{0,16}(?:cookie=0x|table=\d|priority=\d|(?:NXST|OFPST|OFPT)_[A-Z]|_uuid\b"
    r"|(?:name|ofport|external_ids)(?: +:|,\w| +[a-z_]+ +[a-z_])|Bridge \S+$|\w+ table$"
    r"|\{\"(?:data|caption)\"|<table)"
)
_HEADING = re.compile(
    rf"{_HOST} \| (?:CHANGED|SUCCESS|FAILED|UNREACHABLE)"  # ansible
    rf"|(?:ok|changed|fatal): \[{_HOST}\]"  # ansible-playbook
    rf"|\[\d{{1,6}}\] \d\d:\d\d:\d\d \[(?:SUCCESS|FAILURE)\] {_HOST}"  # parallel-ssh
)
_PROMPT = re.compile(
    r"\s{0,16}(?:\(\S{0,80}\) ?)?\[?[\w.-]{1,64}@([\d.]{7,15}|[\w-]{1,64})[\w.-]{0,200}"
    r"(?::\S{0,200}| [^\s\]]{1,200}\]?|\])? ?[$#%](?:\s|$)"
)


class NotText(Failure):
    """A file is binary."""


def decode(source: str, stream: Any) -> Iterator[str]:
    # It knows the byte order marks, such as that of the UTF-16 from PowerShell's `>`.
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "replace")
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE or "\0" in line:
            why = "has a NUL byte" if "\0" in line else f"is over {MAX_LINE >> 20} MiB"
            raise NotText(f"{source} is not a text dump: line {number} {why}.")
        yield line


def clean(line: str) -> str:
    """Indentation and trailing spaces stay: a table's columns are found by them."""
    line = _ESCAPE.sub("", line)
    # Traces of a web page, and of files that were joined on Windows.
    line = line.replace("\xa0", " ").lstrip("\ufeff").rstrip("\n\x1a")
    return _STAMP.sub("", _QUOTING.sub("", line))


def heading(line: str) -> str | None:
    """The host whose output follows, if a remote shell names one on this line."""
    found = _HEADING.match(line)
    return found[found.lastindex or 0] if found else None


def prompt(line: str) -> str | None:
    """The short name of the host in the line's prompt."""
    found = _PROMPT.match(line)
    return found[1].lower() if found else None


def split_host(line: str, known: Container[str | None]) -> tuple[str | None, str]:
    """The host that a remote shell has put in front of the line, and the rest."""
    found = _PREFIX.match(line)
    host, rest = (
        (found[found.lastindex or 0], line[found.end() :]) if found else ("", "")
    )
    return (host, rest) if host in known or _OUTPUT.match(rest) else (None, line)


def unquote(line: str) -> str:
    """Ansible prints `stdout_lines` as JSON strings, each on an indented line."""
    if line.startswith('        "'):
        with contextlib.suppress(ValueError):
            return str(json.loads(line.rstrip(", ")))
    return line
