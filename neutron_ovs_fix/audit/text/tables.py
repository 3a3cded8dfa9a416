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
from typing import Any, Callable, Dict, Iterator, List, Sequence

from neutron_ovs_fix.audit.snapshot import COLUMNS
from neutron_ovs_fix.audit.text import cells
from neutron_ovs_fix.audit.text.commands import Command

#: Column to cell, as cells.read() takes it.
Cells = Dict[str, Any]
#: Raises ValueError at the first row that is damaged.
Reader = Callable[[List[str]], Iterator[Cells]]

_KNOWN = {column for columns in COLUMNS.values() for column in columns}
#: Open vSwitch's widest table has about 35. Even a short line is searched for each.
_MOST_COLUMNS = 100
_NAME = r"[a-z_][a-z0-9_]*"
_SPACED = re.compile(rf"{_NAME}(?: +{_NAME})+")
_SEPARATED = re.compile(rf'"?{_NAME}"?([,;\t])[a-z0-9_",;\t]+')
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


def reader_without_headings(command: Command) -> Reader:
    names = command.columns

    def read(lines: list[str]) -> Iterator[Cells]:
        if command.form == "csv":
            yield from _csv(",", [",".join(names), *lines])
        elif command.form == "table":
            yield from _by_words(names, lines)
        else:
            # An empty line follows each row, and an empty value is a line too.
            step = len(names) + 1
            for start in range(0, len(lines), step):
                values = [line.strip() for line in lines[start : start + step]]
                if not any(values) or any(values[len(names) :]):
                    return
                yield dict(zip(names, values + [""] * len(names)))

    return read


def _json(lines: list[str]) -> Iterator[Cells]:
    text = "".join(line.strip() for line in lines)
    if not _OUR_JSON.search(text):
        return
    try:
        table, _end = json.JSONDecoder().raw_decode(text)
        headings, data = table["headings"], table["data"]
        rows = [_row(headings, [[cell] for cell in row]) for row in data]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"this JSON is no whole table ({error})") from None
    yield from rows


def _html(lines: list[str]) -> Iterator[Cells]:
    text, end, _ = "".join(line.strip() for line in lines).partition("</table>")
    rows = (
        [html.unescape(cell) for cell in _HTML_CELL.findall(_LINK.sub(r"\1", row))]
        for row in text.split("<tr>")[1:]
    )
    names = next(rows, [])
    if len(_KNOWN.intersection(names)) > 1:
        yield from (_row(names, row) for row in rows)
        if not end:
            raise ValueError("this table is cut short")


def _csv(separator: str, lines: list[str]) -> Iterator[Cells]:
    def split(text: str) -> list[str]:
        # A bridge's list of ports can be longer than the module's limit.
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        return next(csv.reader([text], delimiter=separator))

    lines = [line.strip() for line in lines if line.strip(f" {separator}")]
    by_uuid = lines[0].lstrip('"').startswith("_uuid")
    begins_a_row = (_UUID_FIRST if by_uuid else _VALUE_FIRST).match
    starts = (n for n, line in enumerate(lines) if begins_a_row(line))
    first = next(starts, len(lines)) if by_uuid else 1
    names = split("".join(lines[:first]))
    parts: list[str] = []
    separators, quoted = 0, False
    for line in lines[first:]:
        if not parts and not begins_a_row(line):
            continue
        parts.append(line)
        pieces = line.split('"')
        separators += sum(piece.count(separator) for piece in pieces[quoted::2])
        quoted ^= len(pieces) % 2 == 0
        if not quoted and separators >= len(names) - 1:
            yield _row(names, split("".join(parts)))
            parts, separators = [], 0
    if parts:
        raise ValueError("this table's last row is cut short")


def _aligned(lines: list[str]) -> Iterator[Cells]:
    ruled = [bool(_RULE.fullmatch(line.strip())) for line in lines]
    if True not in ruled:
        return
    first = ruled.index(True)
    last = [*ruled, False].index(False, first)
    head, rule, body = lines[:first], lines[first:last], lines[last:]
    if len(rule) > 1:
        yield from _wrapped(head, rule, body)
        return
    names = head[0].split()
    starts = [found.start() for found in re.finditer("-+", rule[0])]
    if len(starts) != len(names) or len(names) > _MOST_COLUMNS:
        return
    if starts != [found.start() for found in re.finditer(r"\S+", head[0])]:
        # A web page has run the spaces together.
        yield from _by_words(names, body)
        return
    ends = [*starts[1:], None]
    for line in itertools.takewhile(str.strip, _undoubled(head, body)):
        fits = not line[: starts[0]].strip() and all(
            line[start - 1 : start] in ("", " ") for start in starts[1:]
        )
        if not fits or (names[0] == "_uuid" and not _UUID_FIRST.match(line.lstrip())):
            if cells.UUID.search(line) or "=" in line:
                raise ValueError("a row does not fit this table's columns")
            return
        yield _row(names, [line[a:b].strip() for a, b in zip(starts, ends)])


def _undoubled(head: list[str], body: list[str]) -> list[str]:
    return body[1::2] if len(head) == 2 and not head[1].strip() else body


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


def _by_words(names: Sequence[str], lines: list[str]) -> Iterator[Cells]:
    for line in filter(str.strip, lines):
        words = _words(line)
        if len(words) != len(names) and not re.search(r"[{\[=]", line):
            return
        yield _row(names, words)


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
