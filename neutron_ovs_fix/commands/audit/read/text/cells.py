"""A column's value, as ovs-vsctl and ovsdb-client print it in each --data format."""

from __future__ import annotations

import json
import re
from typing import Any

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
ATOM = r'"(?:[^"\\]|\\.)*"|[^\s",=\[\]{}]+'

_ATOMS = re.compile(ATOM)
_SHAPES = {
    "[": re.compile(rf"\[(?:(?:{ATOM})(?:,\s*(?:{ATOM}))*)?\]"),
    "{": re.compile(rf"\{{(?:(?:{ATOM})=(?:{ATOM})(?:,\s*|(?=\}})))*\}}"),
}
_JSON = re.compile(r'\["(?:map|set|uuid)",')
_MAPS = {"external_ids", "other_config", "options", "queues"}
_SETS = {"ports", "interfaces", "trunks"}


def read(column: str, cell: Any, bare: bool = False) -> Any:
    """A dict for a map, and a list of strings for anything else. Raises ValueError.

    `cell` is the printed text, or a list of the one value that JSON has given.
    """
    try:
        value = _read(column, cell, bare)
    except (ValueError, LookupError, TypeError, RecursionError):
        value = None
    if value is None or isinstance(value, dict) != (column in _MAPS):
        raise ValueError(f"the value of {column} is cut short or malformed")
    if column in ("ofport", "tag") and not re.fullmatch(
        r"(-?\d{1,9})?", " ".join(value)
    ):
        raise ValueError(f"the {column} is not a number")
    return value


def _read(column: str, cell: Any, bare: bool) -> Any:
    if isinstance(cell, list):
        return from_json(cell[0])
    if _JSON.match(cell):
        return from_json(json.loads(cell))
    if bare and column in _MAPS:
        return dict(word.split("=", 1) for word in cell.split() if "=" in word)
    if bare:
        return cell.split() if column in _SETS or not cell else [cell]
    if not _SHAPES.get(cell[:1], _ATOMS).fullmatch(cell):
        return None
    atoms = [unquote(atom) for atom in _ATOMS.findall(cell)]
    return dict(zip(atoms[::2], atoms[1::2])) if cell.startswith("{") else atoms


def from_json(cell: Any) -> Any:
    """From the notation of RFC 7047."""
    kind, content = cell if isinstance(cell, list) else ("atom", cell)
    if kind == "map":
        return {_atom(key): _atom(value) for key, value in content}
    return [_atom(atom) for atom in (content if kind == "set" else [cell])]


def _atom(atom: Any) -> str:
    return str(atom[1] if isinstance(atom, list) and atom[0] == "uuid" else atom)


def unquote(atom: str) -> str:
    return str(json.loads(atom)) if atom.startswith('"') else atom
