"""The record of each port as it was before the command touched it.

A stored format, described in docs/leaked-ports.md: one JSON object a line.
Keys may be added. Any other change needs a new version. Each line carries the oldest
version that describes it, so a reader of version 1 never takes the deletion of a
binding for that of a port, and can still read all other lines.
"""

from __future__ import annotations

import codecs
import dataclasses
import fcntl
import json
import os
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, Any, AnyStr, Callable, Iterator

import netaddr

from neutron_ovs_fix.commands.leaked_ports.records import Json, PortRecord
from neutron_ovs_fix.commands.output.status import Failure

VERSION = 1
DELETE = "delete"
DETACH = "detach"
DELETE_BINDING = "delete-binding"
#: Action -> the version that brought it.
_VERSIONS = {DELETE: VERSION, DETACH: VERSION, DELETE_BINDING: 2}
_START = b'{"version":'
#: What an editor or a power cut leaves around a line.
_PADDING = codecs.BOM_UTF8 + b" \t\r\n\0"
#: This has room for a port with a forwarding for each of 65,535 TCP ports.
_LONGEST_LINE = 64 * 2**20
#: A file that starts with so many bad lines is something else, and may have no end.
_MOST_BAD_LINES = 1000


def default_path() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "neutron-ovs-fix", "leaked-ports.jsonl")


def append(
    path: Path, action: str, verdict: str, evidence: str, port: Json, **more: Any
) -> None:
    """Return only once the entry is on disk."""
    entry = {
        "version": _VERSIONS[action],
        "time": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "action": action,
        "verdict": verdict,
        "evidence": evidence,
        "port": port,
        **more,
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _append_line(path, json.dumps(entry).encode() + b"\n")
    except OSError as error:
        raise Failure(f"Cannot write the journal {path}: {error.strerror}") from error


def _append_line(path: Path, line: bytes) -> None:
    with open(path, "a+b", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if file.seek(0, os.SEEK_END):
            file.seek(0)
            lines = (text.strip(_PADDING) for text in _lines(path, file))
            first = next(filter(None, lines), b"")
            # A tool such as jq may have put the keys in another order.
            is_entry = _read_line(first.decode(errors="replace"), 1, Reading())
            if not (is_entry or _starts_an_entry(first)):
                raise Failure(f"{path} exists and is not a journal.")
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                # A run died in mid-line. Its port was not touched.
                line = b"\n" + line
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _lines(path: Path, file: IO[AnyStr]) -> Iterator[AnyStr]:
    while line := file.readline(_LONGEST_LINE + 1):
        if len(line) > _LONGEST_LINE:
            raise Failure(
                f"{path} is not a journal: it has a line of more than"
                f" {_LONGEST_LINE // 2**20} MiB."
            )
        yield line


def _starts_an_entry(line: bytes) -> bool:
    """The line may break off anywhere."""
    return _START.startswith(line[: len(_START)])


def parse_time(text: str) -> datetime:
    """Read ISO 8601. A time without a zone is in UTC, as the journal's are."""
    time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)


@dataclasses.dataclass(frozen=True)
class Entry:
    time: datetime
    action: str
    evidence: str
    port: PortRecord
    #: The port as Neutron showed it.
    fields: Json
    #: These two are None where the line has no such key, as in the first release.
    floating_ips: list[Json] | None
    port_forwardings: list[Json] | None
    bindings: list[Json]

    @classmethod
    def parse(cls, line: Json) -> Entry:
        if line["version"] not in _VERSIONS.values():
            raise ValueError(
                f"it has version {line['version']!r}, which this release does not know"
            )
        if line["action"] not in _VERSIONS:
            raise ValueError(f"it has the unknown action {line['action']!r}")
        return cls(
            time=parse_time(line["time"]),
            action=line["action"],
            evidence=line["evidence"],
            port=PortRecord.parse(line["port"]),
            fields=line["port"],
            floating_ips=line.get("floating_ips"),
            port_forwardings=line.get("port_forwardings"),
            bindings=line["bindings"] if line["action"] == DELETE_BINDING else [],
        )


@dataclasses.dataclass
class Reading:
    #: The wanted entries, in the order in which they were written.
    entries: list[Entry] = dataclasses.field(default_factory=list)
    #: The numbers of the lines that a dying run left unfinished.
    torn: list[int] = dataclasses.field(default_factory=list)
    #: Line number -> why that line cannot be read.
    unreadable: dict[int, str] = dataclasses.field(default_factory=dict)
    readable: int = 0


def read(path: Path, wanted: Callable[[Entry], bool]) -> Reading:
    """One bad line does not keep the others from being read."""
    reading = Reading()
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(_lines(path, file), 1):
                # After a power cut, a file can end in zeros.
                text = line.strip().strip("\0")
                entry = _read_line(text, number, reading) if text else None
                if entry and wanted(entry):
                    reading.entries.append(entry)
                if len(reading.unreadable) == _MOST_BAD_LINES and not reading.readable:
                    break
    except OSError as error:
        raise Failure(f"Cannot read the journal {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise Failure(f"{path} is not a journal: it is not UTF-8 text.") from error
    if reading.unreadable and not reading.readable:
        number, reason = min(reading.unreadable.items())
        raise Failure(f"No line of {path} can be read. Line {number}: {reason}.")
    return reading


def _read_line(text: str, number: int, reading: Reading) -> Entry | None:
    try:
        entry = Entry.parse(json.loads(text))
    except json.JSONDecodeError as error:
        # A line that was spoilt later, as by an editor, is of a port that was changed.
        breaks_off = error.pos == len(text) or not text.rstrip(",").endswith("}")
        if breaks_off and _starts_an_entry(text.encode()):
            reading.torn.append(number)
        else:
            reading.unreadable[number] = (
                "a journal has one JSON object on each line, and this one goes wrong"
                f" at column {error.colno}"
            )
    except KeyError as error:
        reading.unreadable[number] = f"it lacks the key {error}"
    except (ValueError, netaddr.AddrFormatError) as error:
        reading.unreadable[number] = str(error)
    except (TypeError, AttributeError, RecursionError):
        reading.unreadable[number] = "it does not have the shape of a journal's entry"
    else:
        reading.readable += 1
        return entry
    return None
