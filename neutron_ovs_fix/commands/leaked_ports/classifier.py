"""Judge one suspect. Pure: no requests, no clock.

Invariants:
- Only Nova's own DELETED record lets a port go without being named by the operator.
- What a live server may be using has Consent.NEVER, or no finding at all.
"""

from __future__ import annotations

import dataclasses
import enum
from datetime import datetime, timedelta

from neutron_ovs_fix.commands.leaked_ports.records import (
    Json,
    PortRecord,
    Server,
    could_be_novas,
)

#: A create that Nova sent cannot commit later than this after the server's end.
LATEST_COMMIT = timedelta(hours=1)
SUBPORT = "a place in a trunk"


class Kind(enum.Enum):
    """A port that is of several kinds is reported as the first."""

    SERVER = "server"
    ROUTER = "router"
    DHCP = "dhcp"
    LOAD_BALANCER = "load-balancer"
    INACTIVE_BINDING = "inactive-binding"
    FAILED_BINDING = "failed-binding"
    PROJECT = "project"


class Verdict(enum.Enum):
    LEAKED = "leaked"
    REVIEW = "review"
    RECENT = "recent"


class Consent(enum.IntEnum):
    """What the operator must say before the port may go. Each includes the last."""

    DELETE = 1
    COMPUTE_PORTS = 2
    PORT_ID = 3
    NEVER = 4


@dataclasses.dataclass(frozen=True)
class Suspect:
    port: PortRecord
    #: None if Nova has no record of it.
    server: Server | None
    #: What hangs on the port in Neutron, in words.
    attachments: tuple[str, ...] = ()
    #: The server has another port, a compute:* one, on the same network.
    has_twin: bool = False


@dataclasses.dataclass(frozen=True)
class Context:
    now: datetime
    min_age: timedelta
    #: The credentials see the servers of every project.
    admin: bool
    cell_down: bool


@dataclasses.dataclass(frozen=True)
class Finding:
    suspect: Suspect
    verdict: Verdict
    consent: Consent
    evidence: str
    kind: Kind = Kind.SERVER
    #: Where there are any, it is these that go, and the port stays.
    bindings: tuple[Json, ...] = ()

    @property
    def port(self) -> PortRecord:
        return self.suspect.port


def classify(suspect: Suspect, context: Context) -> Finding | None:
    """Return None for a port that is in use, or is none of Nova's business."""
    port, server = suspect.port, suspect.server
    if not could_be_novas(port.device_id, port.device_owner):
        return None
    if server is None:
        consent, evidence = _without_record(suspect, context)
    elif server.in_down_cell:
        evidence = "The server is in a cell that does not answer."
        return Finding(suspect, Verdict.REVIEW, Consent.NEVER, evidence)
    elif server.deleted:
        consent, evidence = _of_deleted_server(suspect, server, server.deleted)
    elif port.device_owner or server.busy:
        return None
    else:
        consent, evidence = _of_live_server(suspect, server)
    return conclude(suspect, context, consent, evidence)


def conclude(
    suspect: Suspect,
    context: Context,
    consent: Consent,
    evidence: str,
    changed: datetime | None = None,
) -> Finding:
    """Apply the guards that hold for every kind, whatever the proof.

    changed is when something else that the proof rests on last changed.
    """
    port, server = suspect.port, suspect.server
    if SUBPORT in suspect.attachments:
        consent = Consent.NEVER
        evidence += " Another server may be using it through the trunk."
    if port.updated is None or port.revision is None:
        evidence += " Neutron gives no timestamp or revision for the port."
        return Finding(suspect, Verdict.REVIEW, Consent.NEVER, evidence)
    deleted = server.deleted if server else None
    latest = max(filter(None, [port.updated, deleted, changed]))
    if context.now - latest < context.min_age:
        evidence += f" The last change, at {_when(latest)}, is within --min-age."
        return Finding(suspect, Verdict.RECENT, Consent.NEVER, evidence)
    verdict = Verdict.LEAKED if consent is Consent.DELETE else Verdict.REVIEW
    return Finding(suspect, verdict, consent, evidence)


def _of_deleted_server(
    suspect: Suspect, server: Server, deleted: datetime
) -> tuple[Consent, str]:
    port = suspect.port
    proof = f"Nova shows the server as DELETED since {_when(deleted)}."
    doubts = _signs_of_a_user(suspect)
    if port.project_id != server.project_id:
        doubts.append("is not in the server's project")
    if port.created and port.created > deleted + LATEST_COMMIT:
        doubts.append("was made long after the deletion")

    if not port.device_owner:
        doubts += _signs_of_use(port)
        if not doubts:
            return Consent.DELETE, (
                f"{proof} The port is as Nova first creates one: no owner, no name,"
                " DOWN, never changed, and nothing hangs on it."
            )
    elif not (port.created and server.created and port.created > server.created):
        doubts.append("is not newer than the server")
    elif not doubts:
        return Consent.COMPUTE_PORTS, (
            f"{proof} The port was attached to it and made after it:"
            " by Nova, or by a user who attached it later."
        )
    return Consent.PORT_ID, f"{proof} But it may be wanted: the port {_all(doubts)}."


def _of_live_server(suspect: Suspect, server: Server) -> tuple[Consent, str]:
    start = f"The server is {server.status} and the port has no owner."
    doubts = _signs_of_use(suspect.port)
    if suspect.port.mac in server.macs:
        doubts.append("is among the server's addresses")
    if not server.macs or not suspect.has_twin:
        doubts.append("has no working twin on its network")
    if doubts:
        return Consent.NEVER, f"{start} It may be in use: it {_all(doubts)}."
    evidence = (
        f"{start} It is a duplicate: the server uses another port on this network,"
        " and not this one."
    )
    return Consent.PORT_ID, evidence + _remark(_signs_of_a_user(suspect))


def _without_record(suspect: Suspect, context: Context) -> tuple[Consent, str]:
    port = suspect.port
    start = "Nova has no record of the server"
    if context.cell_down:
        return Consent.NEVER, f"{start}, which may be in the cell that does not answer."
    if port.status == "ACTIVE":
        return Consent.NEVER, (
            f"{start}, but the port is ACTIVE: a container or another Nova's"
            " server may be using it."
        )
    if not context.admin and (port.device_owner or _signs_of_use(port)):
        return Consent.NEVER, (
            f"{start} in this project. Only an admin can tell whether it lives"
            " in another."
        )
    evidence = (
        f"{start}. It was archived, or is out of sight: a container, say, or"
        " another Nova's server."
    )
    return Consent.PORT_ID, evidence + _remark(_signs_of_a_user(suspect))


def remark_on_use(suspect: Suspect) -> str:
    """A sentence on what the operator should weigh before naming the port."""
    active = ["is ACTIVE"] if suspect.port.status == "ACTIVE" else []
    return _remark(active + _signs_of_a_user(suspect))


def _signs_of_a_user(suspect: Suspect) -> list[str]:
    things = dict.fromkeys(suspect.port.marks + suspect.attachments)
    return [f"has {thing}" for thing in things]


def _signs_of_use(port: PortRecord) -> list[str]:
    signs = {
        "is bound to a host": port.host,
        f"is {port.status}": port.status != "DOWN",
        "was changed after its creation": (port.revision or 0) > 1,
    }
    return [words for words, present in signs.items() if present]


def _all(clauses: list[str]) -> str:
    *most, last = clauses
    return f"{', '.join(most)} and {last}" if most else last


def _remark(clauses: list[str]) -> str:
    return f" The port {_all(clauses)}." if clauses else ""


def _when(time: datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC")
