"""Compare a bridge's dump with its table."""

from __future__ import annotations

import array
import functools
import re
from typing import Container, Iterable, Mapping, NamedTuple

from neutron_ovs_fix.agent.flows.table import Claim, Table
from neutron_ovs_fix.openflow.flow import Flow, read_flow

_HEX = re.compile(r"\b0x[0-9a-f]+\b")


class Drift(NamedTuple):
    #: Desired flows that the switch lacks, or has with other actions or another cookie.
    missing: list[Claim]
    #: Flows with one of our cookies that nobody has asked for.
    stray: list[Flow]
    #: Desired flows whose actions the switch prints in words that are new to us. Only
    #: writing one again, and seeing whether its line changes, tells if it was altered.
    unsure: list[Claim]


class Comparison:
    """Remembers the lines that were right, so that only new ones need be parsed."""

    def __init__(self) -> None:
        #: The hashes of those lines, and the flows that they stand for. A dict's
        #: keys would lie scattered in a dump's memory, and keep it from being freed.
        self._lines = array.array("q")
        self._entries: list[Flow] = []
        #: How many of them the last comparison has found. The rest were accepted since.
        self._found = 0

    def read(self, lines: Iterable[str]) -> Dump:
        return Dump(lines, dict(zip(self._lines, self._entries)))

    def compare(
        self, dump: Dump, table: Table, ours: Container[int], skip: Container[str]
    ) -> Drift:
        """`ours` are cookies. `skip` has the keys written since the dump began."""
        drift, right, differing = Drift([], [], []), {}, []
        for claim in table:
            desired = claim.flow
            line, found = dump.flows.get(desired.key, (0, None))
            if found == desired:  # As nearly all are, from the second comparison on.
                right[line] = desired
                continue
            is_changing = desired.key in skip or table.is_pending(desired.key)
            if is_changing or desired.cookie not in ours:
                continue
            if found and desired.key in table.overridden:
                continue
            if found is None or found.cookie != desired.cookie or found.expires:
                drift.missing.append(claim)
            elif _plain(found.actions) == _plain(desired.actions):
                right[line] = desired
            else:
                differing.append(claim)
        verified = {flow.key: flow for flow in self._entries} if differing else {}
        for claim in differing:
            was_right = claim.flow.same_effect(verified.get(claim.flow.key))
            (drift.missing if was_right else drift.unsure).append(claim)
        for key, (line, found) in dump.flows.items():
            # A flow that expires is a learnt one, though it bears our cookie.
            if line in right or found.cookie not in ours or found.expires:
                continue
            if (found.cookie, found.table, found.priority) in table.untracked:
                continue
            if not (table.get(key) or key in skip or table.is_pending(key)):
                drift.stray.append(found)
        self._lines, self._entries = array.array("q", right), list(right.values())
        self._found = len(right)
        return drift

    def accept(self, dump: Dump, flow: Flow) -> None:
        """The dump's line for this flow is the switch's way of printing it."""
        if flow.key in dump.flows:
            self._lines.append(dump.flows[flow.key][0])
            self._entries.append(flow)

    def doubt(self) -> None:
        """The lines that were accepted last may be another program's work."""
        del self._lines[self._found :], self._entries[self._found :]


class Dump:
    def __init__(self, lines: Iterable[str], known: Mapping[int, Flow]) -> None:
        #: By key: the hash of the line, and the flow. For a known line, that is the
        #: flow as it was asked for.
        self.flows: dict[str, tuple[int, Flow]] = {}
        for line in lines:
            number = hash(line)
            flow = known.get(number) or read_flow(line)
            self.flows[flow.key] = number, flow

    def line_of(self, key: str) -> int | None:
        return self.flows[key][0] if key in self.flows else None


@functools.lru_cache(maxsize=1 << 10)
def _plain(actions: str) -> str:
    """Undo the commonest ways in which the switch respells actions."""
    text = _HEX.sub(lambda number: str(int(number[0], 16)), actions.lower())
    return text.replace("strip_vlan", "pop_vlan")
