"""What the agent holds for each port, and what it has heard about it.

A port is in one of three states:

wired   Its row has an ofport, and its filter is in place.
parked  It has a row, but passes nothing: the row has no ofport, the port is disabled,
        or its wiring is still to come. It keeps its local VLAN and its connections.
gone    No row has had its id for an interval. Until then it is parked, because a
        replug deletes the row first and adds the next one afterwards.

Two rules make an exception harmless at any point. A port gets its `seat` before
Neutron starts to wire it, and loses it only after Neutron has torn that down. And a
`need` is cleared only when it has been met.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
from typing import Collection, Iterable, Mapping

from neutron_ovs_fix.core.reading import Reading, Row

#: A lookup, teardown or report that fails is tried this often, an interval apart, as
#: in stock. Then, where stock gives up, it is tried slowly.
QUICK_TRIES = 5
SLOW_RETRY_INTERVALS = 30


class Verdict(enum.Enum):
    """What the agent's cache of the server says about a port."""

    OPEN = "it is enabled, and bound to this host"
    CLOSED = "it is disabled, deleted, unbound, or bound to another host"
    REBINDING = "the server is in the middle of binding it to this host"
    FOREIGN = "the server has no such port"
    WAITING = "the server has been asked, and has not answered yet"
    ERROR = "the server has been asked, and has answered with an error"
    FAILED = "Neutron raises an error when it is asked about this port"


class Need(enum.IntEnum):
    """A greater need includes the lesser ones."""

    NOTHING = 0
    #: The server has pushed a change.
    UPDATE = 1
    #: It has a new row or binding.
    WIRE = 2
    #: The switch has lost flows, or they are an earlier run's. So its network must be
    #: provisioned again, and l2population asked for all of that network's entries.
    REWIRE = 3


class Refilter(enum.Enum):
    """A change of rules is applied even while the port's other needs cannot be met."""

    NO = "its filter is up to date"
    DUE = "its security groups have changed"
    WAITING = "they have changed, and the server has been asked what they now hold"


# Looking an enum's member up takes longer than all the rest of Port.is_at_rest().
_UP_TO_DATE, _OPEN = Refilter.NO, Verdict.OPEN
_REFUSED = Verdict.CLOSED, Verdict.REBINDING, Verdict.FOREIGN


@dataclasses.dataclass
class Retry:
    failures: int = 0
    at: float = 0.0

    def failed(
        self, now: float, interval: float, slowest: int = SLOW_RETRY_INTERVALS
    ) -> None:
        """Tries go by the clock, so a quicker loop does not use them up sooner."""
        self.failures += 1
        intervals = 1 if self.failures <= QUICK_TRIES else slowest
        self.at = now + intervals * interval


@dataclasses.dataclass
class Port:
    #: The row with an ofport that carries the port now.
    row: Row | None = None
    #: The row for which Neutron may hold flows and extension state.
    seat: Row | None = None
    #: Wiring on `seat` has finished, and the filter is still in place.
    wired: bool = False
    #: Neutron cannot safely bring the running port up to date, so it is torn down.
    needs_new_seat: bool = False
    #: It was live when the agent started, and still runs on the earlier run's flows.
    inherited: bool = False
    #: The server knows this id, so its rows are not an operator's own.
    known: bool = False
    verdict: Verdict = Verdict.WAITING
    need: Need = Need.WIRE
    refilter: Refilter = Refilter.NO
    #: Its need cannot be met until the server answers.
    waiting: bool = False
    retry: Retry = dataclasses.field(default_factory=Retry)
    #: The agent has closed it, and not even a push opens it before this time.
    closed_until: float = 0.0
    rebinding_since: float | None = None
    gone_since: float | None = None

    def is_due(self, now: float) -> bool:
        due_at = max(self.retry.at, self.closed_until)
        return bool(self.need) and not self.waiting and due_at <= now

    def is_at_rest(self) -> bool:
        """It is wired, and nothing is to be done for it. Most ports are, mostly."""
        return (
            self.wired
            and not self.need
            and self.refilter is _UP_TO_DATE
            and self.verdict is _OPEN
            and self.seat == self.row
            and not self.needs_new_seat
        )

    @property
    def may_pass_traffic(self) -> bool:
        return self.row is not None and self.verdict not in _REFUSED

    @property
    def keeps_seat(self) -> bool:
        return bool(
            self.seat
            and self.row
            and self.seat.same_place(self.row)
            and self.may_pass_traffic
            and not self.needs_new_seat
        )


@dataclasses.dataclass
class Leftover:
    """A seat whose teardown has raised."""

    seat: Row
    retry: Retry = dataclasses.field(default_factory=Retry)


@dataclasses.dataclass(frozen=True)
class Move:
    """A port's live row has changed. None stands for no live row."""

    port_id: str
    old: Row | None
    new: Row | None
    #: The port was not in the ledger before.
    is_first: bool

    @property
    def unplugs(self) -> bool:
        """Its device has gone, or its row was replaced. A new number alone is not."""
        return bool(self.old and not (self.new and self.new.uuid == self.old.uuid))


class Ledger:
    def __init__(self, interval: float, starts_together: bool = True) -> None:
        self.interval = interval
        #: An earlier run's ports share rules which the first new filter replaces.
        self.starts_together = starts_together
        self.ports: dict[str, Port] = {}
        self.leftovers: dict[str, Leftover] = {}
        #: The uuids of rows that are or were a Neutron port's. Only these are fenced.
        self.claimed: set[str] = set()
        #: Each fenced row as it was then, by uuid. A changed row is fenced again.
        self.fenced: dict[str, Row] = {}
        self._observed: Mapping[str, Row] = {}

    def restless(self) -> dict[str, Port]:
        """The ports that are not at rest. A plan need look at no others."""
        return {id_: port for id_, port in self.ports.items() if not port.is_at_rest()}

    def is_starting(self) -> bool:
        """Does a port still run on an earlier run's flows?

        Neutron does not yet count it among its network's ports, so no other port may be
        forgotten. The network's flows would go with that one.
        """
        return any(port.inherited for port in self.ports.values())

    # What the switch says

    def adopt(
        self, reading: Reading, claimed: Collection[str], running: Collection[str]
    ) -> None:
        """Start from an earlier run's rows, of which the `running` ones are tagged."""
        self.claimed.update(claimed)
        self.observe(reading, now=0.0, preferred=running)
        for port in self.ports.values():
            port.inherited = bool(port.row and port.row.uuid in running)
            port.need = Need.REWIRE

    def observe(
        self, reading: Reading, now: float, preferred: Collection[str] = ()
    ) -> list[Move]:
        """Give each port its live row. Of two, a guest uses the newer."""
        before, self._observed = self._observed, reading.rows
        changed = {
            row.port_id
            for these, those in ((before, reading.rows), (reading.rows, before))
            for key, row in these.items()
            if those.get(key) is not row
        }
        self.claimed.intersection_update(reading.rows)
        self.fenced = {key: r for key, r in self.fenced.items() if key in reading.rows}
        rows_of = collections.defaultdict(list)
        for row in [row for row in reading.rows.values() if row.port_id in changed]:
            # Neutron wires only a row that has a MAC, but goes on if that is removed.
            port = self.ports.get(row.port_id)
            if row.port_id and (row.mac or (port and _is_row(port.row, row))):
                rows_of[row.port_id].append(row)

        moves = []
        for port_id in rows_of.keys() | (changed & self.ports.keys()):
            is_first = port_id not in self.ports
            port = self.ports.setdefault(port_id, Port())
            rows = rows_of.get(port_id, [])
            if rows:
                port.gone_since = None
            elif port.gone_since is None:
                port.gone_since = now
            old = port.row
            port.row = _newest_live_row(rows, [old.uuid] if old else preferred)
            if _stay(old) != _stay(port.row):
                port.inherited = False
                moves.append(Move(port_id, old, port.row, is_first))
                self.want([port_id], Need.WIRE)
            elif old != port.row and not port.wired:
                self.want([port_id], Need.WIRE)  # A bad MAC may have been corrected.
            elif not port.row and any(row.uuid not in before for row in rows):
                self.want([port_id], Need.WIRE)  # A migration may be waiting for it.
        return moves

    def flows_lost(self, unfiltered: Iterable[str]) -> None:
        """ovs-vswitchd has restarted, and some ports' filters went with its flows."""
        self.fenced.clear()
        self.want(self.ports, Need.REWIRE)
        for port_id in unfiltered:
            port = self.ports[port_id]
            port.wired = port.inherited = False

    # What the server says

    def want(self, port_ids: Iterable[str], need: Need) -> None:
        """Something has changed for these ports, so they need not wait any longer."""
        for port in filter(None, map(self.ports.get, port_ids)):
            port.need = max(port.need, need)
            port.waiting, port.retry.at = False, 0.0

    def want_refilter(self, port_ids: Iterable[str]) -> None:
        for port in filter(None, map(self.ports.get, port_ids)):
            port.refilter = Refilter.DUE

    def stop_waiting(self) -> None:
        """The server has answered something, so every port is worth another look."""
        for port in self.ports.values():
            port.waiting = False
            if port.refilter is Refilter.WAITING:
                port.refilter = Refilter.DUE

    def hear(self, port_id: str, verdict: Verdict, known: bool, now: float) -> None:
        port = self.ports[port_id]
        port.known |= known
        if verdict is not Verdict.REBINDING:
            port.rebinding_since = None
        elif port.wired or port.inherited:
            # Any change to a binding unbinds the port for a moment. Stock's slower
            # loop seldom sees that, so give the server an interval to finish.
            if port.rebinding_since is None:
                port.rebinding_since = now
            if now < port.rebinding_since + self.interval:
                port.retry.at = port.rebinding_since + self.interval
                return
        if verdict in (Verdict.WAITING, Verdict.ERROR, Verdict.FAILED):
            # Without news, a port that was refused stays refused.
            if port.verdict not in _REFUSED:
                port.verdict = verdict
        else:
            port.verdict = verdict

        if verdict is Verdict.WAITING:
            port.waiting = True
        elif verdict is Verdict.ERROR:
            port.retry.failed(now, self.interval, slowest=QUICK_TRIES)
        elif verdict is Verdict.FAILED:
            port.retry.failed(now, self.interval)
        elif not port.may_pass_traffic:
            port.need, port.inherited, port.retry = Need.NOTHING, False, Retry()

    # What the agent has done

    def seat(self, port_id: str, mac: str) -> None:
        """Call this before Neutron wires the port with this MAC."""
        port = self.ports[port_id]
        assert port.row
        self.claimed.add(port.row.uuid)
        if port.wired and port.seat and port.seat.uuid == port.row.uuid:
            # Neutron's firewall keeps the MAC that it began with, and so do we.
            mac = port.seat.mac
        port.seat = port.row._replace(mac=mac)

    def finish(self, port_id: str) -> None:
        """Neutron has wired the port, and the switch has taken its flows."""
        port = self.ports[port_id]
        port.wired, port.inherited = True, False
        port.need, port.retry = Need.NOTHING, Retry()

    def fail(self, port_id: str, now: float, is_own_fault: bool = True) -> None:
        """Wiring the port has raised. Stock then tries every interval, for ever."""
        self.want([port_id], Need.UPDATE)
        port = self.ports[port_id]
        port.retry = Retry(port.retry.failures + is_own_fault, at=now + self.interval)

    def close(self, port_id: str, until: float) -> None:
        """The agent cannot keep the port's filter in place, so its row is fenced."""
        port = self.ports[port_id]
        port.wired = port.inherited = False
        port.needs_new_seat = port.seat is not None
        port.need, port.closed_until = max(port.need, Need.WIRE), until

    def unseat(self, port_id: str, seat: Row, failed: bool, now: float) -> None:
        """Neutron has torn the seat down, or has `failed` to."""
        port = self.ports.get(port_id)
        if port and port.seat == seat:
            port.seat, port.wired, port.needs_new_seat = None, False, False
            if port.may_pass_traffic:
                port.need = max(port.need, Need.WIRE)
        if failed:
            leftover = self.leftovers.setdefault(port_id, Leftover(seat))
            leftover.retry.failed(now, self.interval)
        else:
            self.leftovers.pop(port_id, None)


def _newest_live_row(rows: list[Row], preferred: Collection[str]) -> Row | None:
    """Rows older than the agent have the same stamp, so there a preferred one wins."""
    return max(
        (row for row in rows if row.ofport),
        key=lambda row: (row.stamp, row.uuid in preferred, row.name),
        default=None,
    )


def _is_row(known: Row | None, row: Row) -> bool:
    return known is not None and known.uuid == row.uuid


def _stay(row: Row | None) -> tuple[str, int, int] | None:
    """What identifies one unbroken stay of a device on the bridge.

    The stamp alone would miss a change that was made while OVSDB was disconnected.
    """
    return (row.uuid, row.stamp, row.ofport) if row else None
