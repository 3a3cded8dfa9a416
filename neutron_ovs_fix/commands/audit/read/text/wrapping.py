"""A flow or a column that a terminal or a mail has broken over several lines.

A terminal breaks anywhere and a mail at spaces. Spaces mean next to nothing in either
kind of record, so the parts are joined without one. The grammar, not the width of the
lines, tells a part from the prose that follows a record.
"""

from __future__ import annotations

import re

from neutron_ovs_fix.commands.audit.read.text import cells

#: No terminal is narrower, so a shorter part of a flow's actions is the last.
_NARROWEST = 20
#: How many lines at the end may turn out to be no part of a flow.
_SECOND_THOUGHTS = 3

_MATCH_PART = re.compile(r'[\w=,:./+|()\[\]>" -]+', re.ASCII)
_ACTIONS_PART = re.compile(r'[\w=,:./+|()\[\]>"-]+', re.ASCII)
_FLAG = re.compile(r"(send_flow_rem|check_overlap|_counts)(?=[a-z])")
#: A line that begins with the > of an arrow has been taken for a mail's quotation.
_HALF_AN_ARROW = re.compile(r"((?:load|set_field|move):[^,>-]{1,80})-(?!>)")
_BRACKET = re.compile(r"([()])")
_WORDS = "drop|NORMAL|LOCAL|IN_PORT|ALL|FLOOD|(?:strip|pop)_vlan|ct_clear|dec_ttl"
_ACTION = re.compile(
    rf"{_WORDS}|\w+\(\)|(?:load|move):[^>]+>\w+\[[\d.]*\]|set_field:[^>]+>[a-z_0-9]+"
    r'|output:(?:"[^"]+"|[A-Za-z]\w*(?:\[[\d.]*\])?)'
    rf"|(?!{_WORDS}|load|move|set_field)\w+:(?:0x[0-9a-f]+|[\d.]+|[0-9a-f:]{{17}})"
)
_CLOSERS = {"{": "}", "[": "]", '"': '"'}


class WrappedFlow:
    __slots__ = ("_head", "_tails", "_whole_head")

    def __init__(self, line: str) -> None:
        #: The lines up to the one on which the actions begin, and the later ones.
        self._head = [line]
        self._tails: list[str] = []
        self._whole_head = "actions=" in line

    def takes(self, line: str) -> bool:
        if not line:
            return True  # Some tickets double every line end.
        if self._whole_head:
            ended = self._tails and len(self._tails[-1]) < _NARROWEST
            if ended or " " in line or not _ACTIONS_PART.fullmatch(line):
                return False
            self._tails.append(line)
            return True
        if line.startswith("cookie=") or not _MATCH_PART.fullmatch(line):
            return False
        self._whole_head = "actions=" in self._head[-1][-8:] + line
        self._head.append(line)
        return True

    def join(self) -> tuple[str, list[str]]:
        """The flow, and the lines at the end that are no part of it after all."""
        head, tails = self._head[0], self._tails
        if len(self._head) > 1:
            head = _mend(_FLAG.sub(r"\1 ", "".join(self._head)))
        for count in range(len(tails), max(0, len(tails) - _SECOND_THOUGHTS), -1):
            text = _mend(head + "".join(tails[:count]))
            if _are_actions(text.partition("actions=")[2]):
                return text, tails[count:]
        return head, tails


def _mend(text: str) -> str:
    return _HALF_AN_ARROW.sub(r"\1->", text)


def _are_actions(text: str) -> bool:
    depth, outside = 0, []
    for part in _BRACKET.split(text):
        depth -= part == ")"
        if depth == 0:
            outside.append(part)
        depth += part == "("
    return depth == 0 and all(map(_ACTION.fullmatch, "".join(outside).split(",")))


class WrappedCell:
    def __init__(self, column: str, value: str) -> None:
        self.column, self.parts = column, [value] if value else []

    def takes(self, line: str) -> bool:
        """The caller has seen that the line begins no other record."""
        parts = self.parts
        if parts and parts[0][0] in _CLOSERS:
            goes_on = parts == ['"'] or not parts[-1].endswith(_CLOSERS[parts[0][0]])
        else:
            is_a_uuid = len(parts) < 2 and cells.UUID.fullmatch("".join([*parts, line]))
            goes_on = bool(is_a_uuid) or (not parts and line[:1] in _CLOSERS)
        if goes_on and line:
            parts.append(line)
        return goes_on or not line
