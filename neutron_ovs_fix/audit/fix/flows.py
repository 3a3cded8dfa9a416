"""A bridge's flows as the switch has them just now, with their cookies and ages."""

from __future__ import annotations

import re
from typing import Hashable, Iterable, NamedTuple

from neutron_ovs_fix.audit.judge import StaleFlow
from neutron_ovs_fix.flows import parser

_START = re.compile(r"cookie=(\w+), duration=([\d.]+)s")
#: Each run of the agent begins by writing the one flow of this table of br-int's.
_CANARY = 23


class Installed(NamedTuple):
    #: As `ovs-ofctl dump-flows` prints it, and `add-flows` reads it.
    line: str
    flow: parser.Flow
    cookie: str
    #: Seconds since it was last written.
    age: float

    @property
    def exact_match(self) -> str:
        return f"cookie={self.cookie}/-1,table={self.flow.table},{self.flow.match}"


class Flows:
    def __init__(self) -> None:
        self._flows: dict[Hashable, Installed] = {}
        #: Seconds since the agent started, or None if no flow tells.
        self.agents_age: float | None = None

    def read(self, bridge: str, lines: Iterable[str], is_integration: bool) -> None:
        for line in lines:
            start, flow = _START.match(line), parser.parse(line)
            if start:
                found = Installed(line, flow, start[1], float(start[2]))
                self._flows[bridge, flow.table, flow.match] = found
                if is_integration and flow.table == _CANARY:
                    self.agents_age = found.age

    def unchanged(self, stale: StaleFlow, seconds: float) -> Installed | None:
        """The flow, unless it has gone or has been written again in that time."""
        found = self._flows.get(stale.identity)
        is_the_same = found and found.flow == stale.flow and found.age >= seconds
        return found if is_the_same else None

    def held_vlans(self, leftovers: Iterable[StaleFlow]) -> set[int | None]:
        """The local VLANs with unneeded flows that the running agent has written.

        Stock writes a VLAN's flows once, and so too those for a remote group's members.
        If they were removed, the next port that needs them would be cut off.
        """
        return {
            stale.claim.vlan
            for stale in leftovers
            if not (stale.port_is_gone or stale.victims)
            and not (self.agents_age and self.unchanged(stale, self.agents_age))
        }
