"""Rows, as ovs-vsctl and ovsdb-client print them in each --format but `list`.

Each reader is given the lines from a table's first up to the start of some other
output. So it must stop by itself where the table ends and prose begins.
"""

from __future__ import annotations

import csv
import functools
import html
import itertools
import json
import re
from typing import Any, Callable, Dict, Iterator, List, Sequence, Tuple

from neutron_ovs_fix.commands.audit.model.snapshot import COLUMNS
from neutron_ovs_fix.commands.audit.read.text import cells
from neutron_ovs_fix.commands.audit.read.text.commands import Command

#: Column to cell, as cells.read() takes it.
Cells = Dict[str, Any]
#: Each row after the index of its line. Raises ValueError at one that is damaged.
Found = Iterator[Tuple[int, Cells]]
Reader = Callable[[List[str]], Found]

_KNOWN = {column for columns in COLUMNS.values() for column in columns}
#: Open vSwitch's widest table has about 35. Even a short line is searched for each.
_MOST_COLUMNS = 100
_NAME = r"[a-z_][a-z0-9_]*"
_SPACED = re.compile(rf"{_NAME}(?: +{_NAME})+")
_SEPARATED = re.compile(rf'"?{_NAME}"?([,;\t])[\w",;\t]+')
_RULE = re.compile(r"-[- ]*")
_JSON = re.compile(r'\{\s*(?:"(?:data|caption|headings)"|$)')
_OUR_JSON = re.compile(r'"headings"|^\{\s*"(?:data"\s*:\s*\[\s*\[|caption")')
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"?|[\[\]{}]|\s+|[^\s"\[\]{}]+')
_UUID_FIRST = re.compile(rf'[\["uid,]{{0,14}}{cells.UUID.pattern}')
#: In prose, a space follows each comma.
_VALUE_FIRST = re.compile(r'"|[^\s,;]*[,;\t](?! )')
_LINK = re.compile(r'<a (?:name|href)="#?([^"<>]*)">[^<]*</a>')
_HTML_CELL = re.compile(r"<t[dh]>([^<]*)</t[dh]>")


def reader_for(line: str) -> Reader | None:
    """If a table may begin with this line."""
    if _JSON.match(line):
        return _json
    if line.startswith("<table"):
        return _html
    separated = _SEPARATED.fullmatch(line)
    if separated or _SPACED.fullmatch(line):
        names = re.findall(_NAME, line)
        if names[0] == "_uuid" or len(_KNOWN.intersection(names)) > 1:
            return functools.partial(_csv, separated[1]) if separated else _aligned
    return None


def without_headings(command: Command, lines: list[str]) -> Found:
    names = command.columns
    if command.form == "csv":
        yield from ((n - 1, row) for n, row in _csv(",", [",".join(names), *lines]))
    elif command.form == "table":
        yield from _by_words(names, lines, 0)
    else:
        # An empty line follows each row, and an empty value is a line too.
        for start in range(0, len(lines), len(names) + 1):
            values = [line.strip() for line in lines[start : start + len(names) + 1]]
            if not any(values) or any(values[len(names) :]):
                return
            yield start, dict(zip(names, values + [""] * len(names)))


def _json(lines: list[str]) -> Found:
    text = "".join(line.strip() for line in lines)
    try:
        if _OUR_JSON.search(text):
            table, _end = json.JSONDecoder().raw_decode(text)
            for row in table["data"]:
                yield 0, _row(table["headings"], [[cell] for cell in row])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"this JSON is no whole table ({error})") from None


def _html(lines: list[str]) -> Found:
    text, end, _ = "".join(line.strip() for line in lines).partition("</table>")
    rows = map(_HTML_CELL.findall, _LINK.sub(r"\1", text).split("<tr>")[1:])
    names = next(rows, [])
    if len(_KNOWN.intersection(names)) > 1:
        yield from ((0, _row(names, [*map(html.unescape, row)])) for row in rows)
        if not end:
            raise ValueError("this table is cut short")


def _csv(separator: str, lines: list[str]) -> Found:
    def split(text: str) -> list[str]:
        # A bridge's list of ports can be longer than the module's limit.
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        return next(csv.reader([text], delimiter=separator))

    lines = [line.strip() if line.strip(f" {separator}") else "" for line in lines]
    by_uuid = lines[0].lstrip('"').startswith("_uuid")
    begins_a_row = (_UUID_FIRST if by_uuid else _VALUE_FIRST).match
    starts = (n for n, line in enumerate(lines) if begins_a_row(line))
    first = next(starts, len(lines)) if by_uuid else 1
    names = split("".join(lines[:first]))
    parts: list[str] = []
    separators, quoted = 0, False
    for index, line in enumerate(lines[first:], first):
        if not parts and not begins_a_row(line):
            continue
        parts.append(line)
        pieces = line.split('"')
        separators += sum(piece.count(separator) for piece in pieces[quoted::2])
        quoted ^= len(pieces) % 2 == 0
        if not quoted and separators >= len(names) - 1:
            yield index + 1 - len(parts), _row(names, split("".join(parts)))
            parts, separators = [], 0
    if parts:
        raise ValueError("this table's last row is cut short")


def _aligned(lines: list[str]) -> Found:
    ruled = [bool(_RULE.fullmatch(line.strip())) for line in lines]
    if True not in ruled:
        return
    first = ruled.index(True)
    last = [*ruled, False].index(False, first)
    if last > first + 1:
        rows = _wrapped(lines[:first], lines[first:last], lines[last:])
        yield from ((last, row) for row in rows)
        return
    names = lines[0].split()
    starts = [found.start() for found in re.finditer("-+", lines[first])]
    if len(starts) != len(names) or len(names) > _MOST_COLUMNS:
        return
    if starts != [found.start() for found in re.finditer(r"\S+", lines[0])]:
        yield from _by_words(names, lines, last)  # A web page has run spaces together.
        return
    begins_a_row = (_UUID_FIRST if names[0] == "_uuid" else _TOKEN).match
    step = 1 if lines[1].strip() else 2  # Some tickets double every line end.
    for index in range(first + step, len(lines), step):
        line = lines[index]
        gaps = [line[: starts[0]], *(line[start - 1 : start] for start in starts[1:])]
        if "".join(gaps).strip() or not begins_a_row(line.lstrip()):
            if cells.UUID.search(line) or "=" in line:
                raise ValueError("a row does not fit this table's columns")
            return
        spans = itertools.zip_longest(starts, starts[1:])
        yield index, _row(names, [line[start:end].strip() for start, end in spans])


def _wrapped(head: list[str], rule: list[str], body: list[str]) -> list[Cells]:
    """A terminal's full lines run on without a space. A mail's lines never do."""
    for width in (max(map(len, rule)), -1):

        def join(lines: list[str], width: int = width) -> str:
            return "".join(line if len(line) == width else f"{line} " for line in lines)

        names, words = join(head).split(), _words(join(body))
        rows = [words[n : n + len(names)] for n in range(0, len(words), len(names))]
        rows = list(itertools.takewhile(lambda row: cells.UUID.match(row[0]), rows))
        rest = " ".join(words[len(rows) * len(names) :][: len(names)])
        fits = names[0] == "_uuid" and len(join(rule).split()) == len(names)
        if fits and not re.search(r"\[\]|\{\}", rest):
            return [_row(names, row) for row in rows]
    raise ValueError("this table's lines are wrapped, and do not fit together again")


def _by_words(names: Sequence[str], lines: list[str], first: int) -> Found:
    for index, line in enumerate(lines[first:], first):
        words = _words(line)
        if len(words) == len(names) or re.search(r"[{\[=]", line):
            yield index, _row(names, words)
        elif words:
            return


def _words(text: str) -> list[str]:
    """Split at the spaces that are outside quotes and brackets."""
    words: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in "[{") - (token in "]}")
        if depth > 0 or not token.isspace():
            words[-1].append(token)
        else:
            words.append([])
    return ["".join(word) for word in words if word]


def _row(names: Sequence[str], values: Sequence[Any]) -> Cells:
    if len(values) != len(names):
        raise ValueError(f"a row has {len(values)} columns, and not {len(names)}")
    return dict(zip(names, values))
