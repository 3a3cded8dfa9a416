"""Compare the ledger with a reading, and say what is to be done. Changes nothing."""

from __future__ import annotations

from typing import NamedTuple

from neutron_ovs_fix.core.ledger import (
    QUICK_TRIES,
    Ledger,
    Need,
    Port,
    Refilter,
    Verdict,
)
from neutron_ovs_fix.core.reading import Reading, Row

#: Ports that cannot pass traffic yet are wired this many at a time, so that the first
#: need not wait for the last, and the server takes their reports meanwhile.
BATCH = 20
#: An earlier run's ports are wired this many at a time, with new ports in between.
START_BATCH = 50


class Batch(NamedTuple):
    """The ports of one call to Neutron's wiring."""

    wire: tuple[str, ...]
    #: These need only their filters refreshed.
    refilter: tuple[str, ...] = ()
    #: Its ports pass traffic as it is, so it gives way to whatever has come up since.
    can_wait: bool = False
    #: It must not be tried in parts, since a part would take the others' filters.
    is_whole: bool = False


class Plan(NamedTuple):
    """The steps, in the order in which they must be carried out."""

    #: Neutron's rows that lack a filter, or are about to lose it.
    fence: list[Row]
    #: Ports that leave a seat. It is free before anybody is wired on it.
    release: dict[str, Row]
    #: Failed teardowns to give up, because another try would harm a live port.
    abandon: set[str]
    #: Ports that have been gone for long enough to lose their network's local VLAN.
    forget: set[str]
    batches: list[Batch]


def plan(ledger: Ledger, reading: Reading, now: float, one_batch: bool) -> Plan:
    """`one_batch` is for iptables, where each call rewrites every port's rules."""
    ports = ledger.restless()
    release = {
        port_id: port.seat
        for port_id, port in ports.items()
        if port.seat and not port.keeps_seat
    }
    abandon = {
        port_id
        for port_id, leftover in ledger.leftovers.items()
        if _is_in_the_way(port_id, leftover.seat, ledger)
    }
    for port_id, leftover in ledger.leftovers.items():
        if port_id not in abandon and leftover.retry.at <= now:
            release.setdefault(port_id, leftover.seat)
    return Plan(
        fence=rows_to_fence(ledger, reading),
        release=release,
        abandon=abandon,
        forget={id_ for id_, port in ports.items() if _has_left(port, ledger, now)},
        batches=[] if awaits_start(ledger) else _batches(ledger, now, one_batch),
    )


def rows_to_fence(ledger: Ledger, reading: Reading) -> list[Row]:
    ports = ledger.ports
    return [
        row
        for row in reading.rows.values()
        for port in [ports.get(row.port_id)]
        if not (port and port.row is row and port.is_at_rest())
        and ledger.fenced.get(row.uuid) != row
        and _must_be_closed(row, ledger)
    ]


def awaits_start(ledger: Ledger) -> bool:
    """Is the server yet to describe a port that runs on an earlier run's flows?

    Then nothing may be wired, if the first filter that Neutron writes replaces rules
    which such ports share: iptables' chains or, on Stein, a remote group's flows. An
    error is no description, but one that lasts must not stop the whole host for ever.
    """
    return ledger.starts_together and any(
        port.waiting
        or (port.verdict is Verdict.ERROR and port.retry.failures <= 2 * QUICK_TRIES)
        for port in ledger.ports.values()
        if port.inherited
    )


def has_work(ledger: Ledger, now: float) -> bool:
    """Is there anything to do, even though no row has changed?"""
    if any(leftover.retry.at <= now for leftover in ledger.leftovers.values()):
        return True
    return any(
        port.is_due(now)
        or port.refilter is Refilter.DUE
        or _has_left(port, ledger, now)
        for port in ledger.restless().values()
    )


def _has_left(port: Port, ledger: Ledger, now: float) -> bool:
    """Stock takes a delete and an add within one interval for a replug. So do we."""
    return port.gone_since is not None and port.gone_since + ledger.interval <= now


def _must_be_closed(row: Row, ledger: Ledger) -> bool:
    port = ledger.ports.get(row.port_id)
    if port and port.row == row and (port.inherited or _stays_wired(port)):
        return False
    if row.uuid in ledger.claimed:
        return True
    # The name shows that a row is Neutron's even while the server cannot say so.
    return bool(port and row.mac and (port.known or row.is_named_after_its_port))


def _stays_wired(port: Port) -> bool:
    return port.wired and port.keeps_seat


def _is_in_the_way(port_id: str, seat: Row, ledger: Ledger) -> bool:
    return any(
        port.row
        and port.may_pass_traffic
        and (id_ == port_id or seat.overlaps(port.row))
        for id_, port in ledger.ports.items()
    )


def _batches(ledger: Ledger, now: float, one_batch: bool) -> list[Batch]:
    if (
        ledger.starts_together
        and ledger.is_starting()
        and not any(port.wired for port in ledger.ports.values())
    ):
        admitted = {
            id_: port
            for id_, port in sorted(ledger.ports.items())
            if port.row and port.verdict is Verdict.OPEN
        }
        due = tuple(id_ for id_, port in admitted.items() if port.is_due(now))
        is_ready = all(port.is_due(now) for port in admitted.values() if port.inherited)
        return [Batch(due, is_whole=True)] if due and is_ready else []
    closed: list[str] = []
    live: list[str] = []
    inherited: list[str] = []
    refilter: list[str] = []
    alone: list[Batch] = []
    for port_id, port in sorted(ledger.restless().items()):
        if port.is_due(now) and port.row and port.verdict is Verdict.OPEN:
            if port.retry.failures:
                alone.append(Batch((port_id,)))  # It may well fail again.
            elif port.inherited and not ledger.starts_together:
                inherited.append(port_id)
            elif one_batch or port.inherited or _stays_wired(port):
                live.append(port_id)
            else:
                closed.append(port_id)
        elif port.refilter is Refilter.DUE:
            refilter.append(port_id)

    batches = [
        Batch(tuple(closed[start : start + BATCH]))
        for start in range(0, len(closed), BATCH)
    ]
    if live or refilter:
        # New guests go before a refresh, which can take long. But after a restart the
        # live ports go first, since they are waiting for their networks' flows.
        urgent = any(ledger.ports[id_].need is Need.REWIRE for id_ in live)
        place = 0 if urgent else len(batches)
        batches.insert(place, Batch(tuple(live), tuple(refilter)))
    return (
        batches
        + alone
        + [
            Batch(tuple(inherited[start : start + START_BATCH]), can_wait=start > 0)
            for start in range(0, len(inherited), START_BATCH)
        ]
    )
