"""Compare a bridge's dump with its table."""

from __future__ import annotations

import functools
import re
from typing import Container, Iterable, Mapping, NamedTuple

from neutron_ovs_fix.flows.commands import Entry, read_entry
from neutron_ovs_fix.flows.table import Claim, Table

_HEX = re.compile(r"\b0x[0-9a-f]+\b")


class Drift(NamedTuple):
    #: Desired flows that the switch lacks, or has with other actions or another cookie.
    missing: list[Claim]
    #: Flows with one of our cookies that nobody has asked for.
    stray: list[Entry]
    #: Desired flows whose actions the switch prints in words that are new to us. Only
    #: writing one again, and seeing whether its line changes, tells if it was altered.
    unsure: list[Claim]


class Comparison:
    """Remembers the lines that were right, so that only new ones need be parsed."""

    def __init__(self) -> None:
        #: The hash of a line, to the desired flow that it was seen to stand for.
        self._right: dict[int, Entry] = {}

    def read(self, lines: Iterable[str]) -> Dump:
        return Dump(lines, self._right)

    def compare(
        self, dump: Dump, table: Table, ours: Container[int], skip: Container[str]
    ) -> Drift:
        """`ours` are cookies. `skip` has the keys written since the dump began."""
        drift, right = Drift([], [], []), {}
        verified = {entry.key: entry for entry in self._right.values()}
        for claim in table:
            desired = claim.entry
            if desired.key in skip or table.is_pending(desired.key):
                continue
            if desired.cookie not in ours:
                continue
            line, found = dump.flows.get(desired.key, (0, None))
            if found is None or found.cookie != desired.cookie:
                drift.missing.append(claim)
            elif _plain(found.actions) == _plain(desired.actions):
                right[line] = desired
            elif desired.same_effect(verified.get(desired.key)):
                drift.missing.append(claim)
            else:
                drift.unsure.append(claim)
        # A flow that expires is a learnt one, though it bears our cookie.
        for key, (_line, found) in dump.flows.items():
            is_stray = found.cookie in ours and not found.expires and not table.get(key)
            if is_stray and key not in skip and not table.is_pending(key):
                drift.stray.append(found)
        self._right = right
        return drift

    def accept(self, dump: Dump, entry: Entry) -> None:
        """The dump's line for this flow is the switch's way of printing it."""
        if entry.key in dump.flows:
            self._right[dump.flows[entry.key][0]] = entry


class Dump:
    def __init__(self, lines: Iterable[str], known: Mapping[int, Entry]) -> None:
        #: By key: the hash of the line, and the flow. For a known line, that is the
        #: flow as it was asked for.
        self.flows: dict[str, tuple[int, Entry]] = {}
        for line in lines:
            number = hash(line)
            entry = known.get(number) or read_entry(line)
            self.flows[entry.key] = number, entry

    def line_of(self, key: str) -> int | None:
        return self.flows[key][0] if key in self.flows else None


@functools.lru_cache(maxsize=1 << 10)
def _plain(actions: str) -> str:
    """Undo the commonest ways in which the switch respells actions."""
    text = _HEX.sub(lambda number: str(int(number[0], 16)), actions.lower())
    return text.replace("strip_vlan", "pop_vlan")
