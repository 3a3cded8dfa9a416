"""What the agent holds for each port, what it has heard, and what it has done."""

from __future__ import annotations

import collections
import dataclasses
from functools import partial
from typing import Collection, Iterable

from neutron_ovs_fix.agent.ports.port import (
    Admission,
    Event,
    Need,
    Port,
    Refilter,
    State,
)
from neutron_ovs_fix.agent.ports.retry import QUICK_TRIES, Retry
from neutron_ovs_fix.agent.ports.snapshot import Row, Snapshot


@dataclasses.dataclass
class Leftover:
    """An installed binding whose teardown has raised."""

    row: Row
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
        #: When the switch is to forget the MACs at a row that has been fenced.
        self.unlearn_at: dict[Row, float] = {}
        #: The ids that an operator has ordered closed, whether or not they are here.
        self.quarantined: Collection[str] = ()
        #: The rows that the ports were last compared with.
        self.snapshot = Snapshot({}, {}, {})
        #: Those of them that are no port's live row.
        self.other_rows: list[Row] = []
        #: The ids of all ports that may not be at rest, in the order of their changes.
        self._changed: dict[str, None] = {}

    def dirty(self) -> dict[str, Port]:
        """The ports that are not at rest. A plan need look at no others.

        Only the loop may call this, since it forgets those that have come to rest.
        """
        changed = ((id_, self.ports.get(id_)) for id_ in self._changed)
        ports = {id_: port for id_, port in changed if port and not port.is_at_rest()}
        self._changed = dict.fromkeys(ports)
        return ports

    def _note_change(self, port_id: str) -> None:
        self._changed[port_id] = None

    def is_starting(self) -> bool:
        """Does a port still run on an earlier run's flows?

        Neutron does not yet count it among its network's ports, so no other port may be
        forgotten. The network's flows would go with that one.
        """
        return any(port.inherited for port in self.dirty().values())

    def awaits_start(self) -> bool:
        """Is the server yet to describe a port that runs on an earlier run's flows?

        Then nothing may be wired, if Neutron's first filter replaces rules that such
        ports share: iptables' chains or, on Stein, a remote group's flows. An error is
        no description, but one that lasts must not stop the host for ever.
        """
        return self.starts_together and any(
            port.waiting or (is_error and port.retry.failures <= 2 * QUICK_TRIES)
            for port in self.dirty().values()
            if port.inherited
            for is_error in [port.admission is Admission.ERROR]
        )

    # What the switch says

    def adopt(
        self, snapshot: Snapshot, claimed: Collection[str], running: Collection[str]
    ) -> None:
        """Start from an earlier run's rows, of which the `running` ones are tagged."""
        self.claimed.update(claimed)
        self.observe(snapshot, now=0.0, preferred=running)
        for port in self.ports.values():
            if port.row and port.row.uuid in running:
                port.move(Event.ADOPT)
            port.need = Need.REWIRE

    def observe(
        self, snapshot: Snapshot, now: float, preferred: Collection[str] = ()
    ) -> list[Move]:
        """Give each port its live row. Of two, a guest uses the newer."""
        if snapshot is self.snapshot:
            return []
        before, self.snapshot = self.snapshot.rows, snapshot
        changed = {
            row.port_id
            for these, those in ((before, snapshot.rows), (snapshot.rows, before))
            for key, row in these.items()
            if those.get(key) is not row
        }
        self.claimed.intersection_update(snapshot.rows)
        self.fenced = {key: r for key, r in self.fenced.items() if key in snapshot.rows}
        rows_of = collections.defaultdict(list)
        for row in [row for row in snapshot.rows.values() if row.port_id in changed]:
            # Neutron wires only a row that has a MAC, but goes on if that is removed.
            port = self.ports.get(row.port_id)
            is_known = port and port.row and port.row.uuid == row.uuid
            if row.port_id and (row.mac or is_known):
                rows_of[row.port_id].append(row)

        moves = []
        for port_id in rows_of.keys() | (changed & self.ports.keys()):
            is_first = port_id not in self.ports
            if is_first:
                self.ports[port_id] = Port(partial(self._note_change, port_id))
            port = self.ports[port_id]
            rows = rows_of.get(port_id, [])
            if rows:
                port.gone_since = None
            elif port.gone_since is None:
                port.gone_since = now
            old = port.row
            port.row = _newest_live_row(rows, [old.uuid] if old else preferred)
            installed = port.installed
            if installed and not (port.row and installed.same_place(port.row)):
                port.move(Event.CLOSE)
            if _stay(old) != _stay(port.row):
                if port.inherited:
                    port.move(Event.LOSE_FILTER)
                moves.append(Move(port_id, old, port.row, is_first))
                self.want([port_id], Need.WIRE)
            elif old != port.row and not port.wired:
                self.want([port_id], Need.WIRE)  # A bad MAC may have been corrected.
            elif not port.row and any(row.uuid not in before for row in rows):
                self.want([port_id], Need.WIRE)  # A migration may be waiting for it.
        live = {port.row.uuid for port in self.ports.values() if port.row}
        self.other_rows = [
            row for row in snapshot.rows.values() if row.uuid not in live
        ]
        return moves

    def flows_lost(self, unfiltered: Iterable[str]) -> None:
        """ovs-vswitchd has restarted, and some ports' filters went with its flows."""
        self.fenced.clear()
        self.want(self.ports, Need.REWIRE)
        for port_id in unfiltered:
            self.ports[port_id].move(Event.LOSE_FILTER)

    # What an operator says

    def quarantine(self, port_ids: set[str], shut: set[str]) -> None:
        """Only these are in quarantine now. The `shut` ones may have lost flows."""
        changed = port_ids.symmetric_difference(self.quarantined) | shut
        self.quarantined = port_ids
        for port_id in changed & self.ports.keys():
            port, is_in = self.ports[port_id], port_id in port_ids
            port.admission = Admission.QUARANTINED if is_in else Admission.WAITING
            port.refilter = Refilter.NO
            self.close(port_id)
            self.want([port_id], Need.WIRE)

    # What the server says

    def want(self, port_ids: Iterable[str], need: Need) -> None:
        """Something has changed for these ports, so they need not wait any longer."""
        for port in filter(None, map(self.ports.get, port_ids)):
            port.need = max(port.need, need)
            port.waiting, port.retry.at = False, 0.0

    def want_refilter(self, port_ids: Iterable[str]) -> None:
        for port in filter(None, map(self.ports.get, port_ids)):
            if port.admission is not Admission.QUARANTINED:
                port.refilter = Refilter.DUE

    def wait(self, port_id: str, need: bool = False) -> None:
        """Its new filter waits for the server, and with `need` all else too."""
        port = self.ports[port_id]
        port.waiting |= need
        if port.refilter is Refilter.DUE:
            port.refilter = Refilter.WAITING

    def stop_waiting(self) -> None:
        """The server has answered something, so every port is worth another try."""
        for port in self.ports.values():
            if port.waiting:
                port.waiting = False
            if port.refilter is Refilter.WAITING:
                port.refilter = Refilter.DUE

    def hear(self, port_id: str, admission: Admission, known: bool, now: float) -> None:
        port = self.ports[port_id]
        port.known |= known
        if admission is not Admission.REBINDING:
            port.rebinding_since = None
        elif port.is_running:
            # Any change to a binding unbinds the port for a moment. Stock's slower
            # loop seldom sees that, so give the server an interval to finish.
            if port.rebinding_since is None:
                port.rebinding_since = now
            if now < port.rebinding_since + self.interval:
                port.retry.at = port.rebinding_since + self.interval
                return
        # Without news, a port that was refused stays refused.
        if not (admission.is_unknown and port.admission.is_refusal):
            port.admission = admission

        if admission is Admission.WAITING:
            port.waiting = True
        elif admission is Admission.ERROR:
            port.retry.failed(now, self.interval, slowest=QUICK_TRIES)
        elif admission is Admission.FAILED:
            port.retry.failed(now, self.interval)
        elif not port.may_pass_traffic:
            port.move(Event.CLOSE)
            port.need, port.retry = Need.NOTHING, Retry()

    # What the agent has done

    def note_fenced(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.claimed.add(row.uuid)
            self.fenced[row.uuid] = row

    def close(self, port_id: str, until: float = 0.0) -> None:
        """The port cannot run on as it is, so it is torn down and wired anew."""
        port = self.ports[port_id]
        port.move(Event.CLOSE)
        port.need, port.closed_until = max(port.need, Need.WIRE), until

    def begin(self, port_id: str, mac: str) -> None:
        """Call this before Neutron wires the port with this MAC."""
        port = self.ports[port_id]
        assert port.row
        self.claimed.add(port.row.uuid)
        if port.wired and port.installed and port.installed.uuid == port.row.uuid:
            # Neutron's firewall keeps the MAC that it began with, and so do we.
            mac = port.installed.mac
        port.installed = port.row._replace(mac=mac)
        port.move(Event.BEGIN)

    def refiltered(self, port_ids: Iterable[str]) -> None:
        for port_id in port_ids:
            self.ports[port_id].refilter = Refilter.NO

    def finish(self, port_id: str) -> None:
        """Neutron has wired the port, and the switch has taken its flows."""
        port = self.ports[port_id]
        port.move(Event.FINISH)
        port.need, port.retry, port.closed_until = Need.NOTHING, Retry(), 0.0

    def fail(self, port_id: str, now: float, is_own_fault: bool = True) -> None:
        """Wiring the port has raised. Stock then tries every interval, for ever."""
        self.want([port_id], Need.UPDATE)
        port = self.ports[port_id]
        port.refilter = Refilter.NO  # The next try refreshes its filter.
        port.retry = Retry(port.retry.failures + is_own_fault, at=now + self.interval)

    def release(self, port_id: str, row: Row, failed: bool, now: float) -> None:
        """Neutron has torn the installed binding down, or has `failed` to."""
        port = self.ports.get(port_id)
        if port and port.installed == row and port.state is State.CLOSING:
            port.installed = None
            port.move(Event.RELEASE)
            if port.may_pass_traffic:
                port.need = max(port.need, Need.WIRE)
        if failed:
            leftover = self.leftovers.setdefault(port_id, Leftover(row))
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


def _stay(row: Row | None) -> tuple[str, int, int] | None:
    """What identifies one unbroken stay of a device on the bridge.

    The stamp alone would miss a change that was made while OVSDB was disconnected.
    """
    return (row.uuid, row.stamp, row.ofport) if row else None
