"""The ways in which a host can be broken, and how bad each is."""

from __future__ import annotations

import enum
from typing import FrozenSet, Hashable, NamedTuple

from neutron_ovs_fix.commands.audit.model.snapshot import Interface

RESTART = "restart the agent"
#: Either agent wires a port anew when the server tells it of a change.
REWIRE_ENABLED = f"disable and enable the port, or {RESTART}"
#: Enabling would open a guest that has been cut off on purpose.
REWIRE = f"unless its port is disabled: {REWIRE_ENABLED}"
#: For a disabled port that a restart of stock does not close.
CLOSE = "run our agent, which closes the port, or detach it"

Evidence = FrozenSet[Hashable]


class Severity(enum.IntEnum):
    #: Packets may pass that should not.
    CRITICAL = 0
    #: A live port lacks traffic that it should have.
    HIGH = 1
    #: It does no harm yet, but may to the next port.
    MEDIUM = 2
    #: It only takes up room.
    LOW = 3

    def __str__(self) -> str:
        return self.name.lower()


class Problem(NamedTuple):
    kind: str
    severity: Severity
    #: The name of an interface or a bridge, or the ID of a port that has no row.
    subject: str
    detail: str
    cure: str
    interface: Interface | None = None
    #: What tells it from the subject's other problems of this kind.
    about: Hashable = None
    #: What it rests on. Two snapshots must have some of that in common.
    evidence: Evidence = frozenset([None])

    @property
    def identity(self) -> Hashable:
        return (
            self.kind,
            self.subject,
            self.interface and (self.interface.uuid, self.interface.ofport),
            self.about,
        )


def of_row(
    row: Interface, kind: str, severity: Severity, detail: str, cure: str = REWIRE
) -> Problem:
    return Problem(kind, severity, row.name, f"{row.name} {detail}", cure, row)


class NotChecked(NamedTuple):
    """The input cannot settle a check."""

    #: What was not checked and why, in words that are the same for every port.
    reason: str
