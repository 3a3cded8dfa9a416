"""The record of each port as it was before the command touched it.

A stored format, described in docs/leaked-ports-reference.md: one JSON object a line.
Keys may be added. Any other change needs a new VERSION.
"""

from __future__ import annotations

import fcntl
import json
import os
from datetime import datetime, timezone
from pathlib import Path

from neutron_ovs_fix.leaks.records import Json
from neutron_ovs_fix.reporting.status import Failure

VERSION = 1
_START = b'{"version":'


def default_path() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "neutron-ovs-fix", "leaked-ports.jsonl")


def append(path: Path, action: str, verdict: str, evidence: str, port: Json) -> None:
    """Return only once the entry is on disk."""
    entry = {
        "version": VERSION,
        "time": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "action": action,
        "verdict": verdict,
        "evidence": evidence,
        "port": port,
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
            start = file.readline(len(_START)).rstrip(b"\n")
            if not (start and _START.startswith(start)):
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
