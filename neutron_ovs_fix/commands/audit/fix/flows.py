"""A bridge's flows as the switch has them just now."""

from __future__ import annotations

import re
from typing import Hashable, Iterable, NamedTuple

from neutron_ovs_fix.commands.audit.faults.judge import StaleFlow
from neutron_ovs_fix.commands.audit.model import parser

_DURATION = re.compile(r"duration=([\d.]+)s")


class Installed(NamedTuple):
    #: As `ovs-ofctl dump-flows` prints it, and `add-flows` reads it.
    line: str
    flow: parser.DumpedFlow
    #: Seconds since it was last written, or restored.
    age: float

    @property
    def exact_match(self) -> str:
        """For `ovs-ofctl --strict del-flows`, which takes no verb."""
        return self.flow.as_flow().delete_line().partition(" ")[2]


class Flows:
    def __init__(self) -> None:
        self._flows: dict[Hashable, Installed] = {}

    def read(self, bridge: str, lines: Iterable[str]) -> None:
        for line in lines:
            age, flow = _DURATION.search(line), parser.parse(line)
            if age:
                found = Installed(line, flow, float(age[1]))
                self._flows[bridge, flow.table, flow.match] = found

    def unchanged(self, stale: StaleFlow, seconds: float) -> Installed | None:
        """The flow, unless it has gone or has been written again in that time."""
        found = self._flows.get(stale.identity)
        is_the_same = found and found.flow == stale.flow and found.age >= seconds
        return found if is_the_same else None
