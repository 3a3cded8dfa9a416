"""Compare the ledger with a snapshot, and say what is to be done. Changes nothing."""

from __future__ import annotations

from typing import Collection, Mapping, NamedTuple, Sequence

from neutron_ovs_fix.agent.ports.ledger import Ledger
from neutron_ovs_fix.agent.ports.port import Admission, Need, Port, Refilter, State
from neutron_ovs_fix.agent.ports.snapshot import Row

#: Ports are wired this many at a time. For each batch, ovs-vswitchd goes through all of
#: its ports.
BATCH = 50
#: Of many that cannot pass traffic yet, so few go first. The server then has their
#: reports to work on while the others are wired.
FIRST_BATCH = 10
_FEW = 3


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
    fence: Sequence[Row] = ()
    #: The installed bindings to tear down. An ofport is free before anybody gets it.
    release: Mapping[str, Row] = {}
    #: Failed teardowns to give up, because another try would harm a live port.
    abandon: Collection[str] = ()
    batches: Sequence[Batch] = ()
    #: Ports that have been gone for long enough to lose their network's local VLAN.
    forget: Collection[str] = ()


def plan(ledger: Ledger, now: float, has_snapshot: bool, one_batch: bool) -> Plan:
    """`one_batch` is for iptables, where each call rewrites every port's rules."""
    ports = ledger.dirty()
    if not has_snapshot:  # Changed rules are still applied, since that touches no row.
        due = tuple(id_ for id_, port in ports.items() if port.refilter is Refilter.DUE)
        return Plan(batches=[Batch((), due)] if due else [])
    release = {
        port_id: port.installed
        for port_id, port in ports.items()
        if port.installed and port.state is State.CLOSING
    }
    abandon = {
        port_id
        for port_id, leftover in ledger.leftovers.items()
        if _is_in_the_way(port_id, leftover.row, ledger)
    }
    for port_id, leftover in ledger.leftovers.items():
        if port_id not in abandon and leftover.retry.at <= now:
            release.setdefault(port_id, leftover.row)
    is_held = ledger.awaits_start()
    return Plan(
        fence=rows_to_fence(ledger),
        release=release,
        abandon=abandon,
        batches=[] if is_held else _batches(ledger, ports, now, one_batch),
        # Stock takes a delete and an add within one interval for a replug. So do we.
        forget={
            port_id
            for port_id, port in ports.items()
            if port.gone_since is not None and port.gone_since + ledger.interval <= now
        },
    )


def first_at_a_start(ledger: Ledger) -> dict[str, Port]:
    """The new guests for whose sake an earlier run's ports are not all looked up yet.

    A guest goes first only once, since its wiring may fail for ever. After a few ports,
    they wait no longer for a guest that the server is slow about.
    """
    ports = ledger.ports
    if ledger.starts_together or not ledger.is_starting():
        return {}
    if sum(port.wired for port in ports.values()) >= _FEW:
        return {}
    return {
        port_id: port
        for port_id, port in ports.items()
        if port.row and not (port.inherited or port.installed or port.retry.failures)
        if not port.admission.is_refusal
    }


def rows_to_fence(ledger: Ledger) -> list[Row]:
    ports, live = ledger.ports, (port.row for port in ledger.dirty().values())
    return [
        row
        for row in (*ledger.other_rows, *filter(None, live))
        for port in [ports.get(row.port_id)]
        if not (port and port.is_running and port.row == row)
        and ledger.fenced.get(row.uuid) != row
        and _is_neutrons(row, port, ledger)
    ]


def _is_neutrons(row: Row, port: Port | None, ledger: Ledger) -> bool:
    """The name shows that even while the server cannot say so."""
    return row.uuid in ledger.claimed or bool(
        port and row.mac and (port.known or row.is_named_after_its_port)
    )


def _is_in_the_way(port_id: str, row: Row, ledger: Ledger) -> bool:
    return any(
        port.row
        and port.may_pass_traffic
        and (id_ == port_id or row.overlaps(port.row))
        for id_, port in ledger.ports.items()
    )


def _batches(
    ledger: Ledger, ports: dict[str, Port], now: float, one_batch: bool
) -> list[Batch]:
    if (
        ledger.starts_together
        and ledger.is_starting()
        and not any(port.wired for port in ledger.ports.values())
    ):
        admitted = {
            id_: port
            for id_, port in sorted(ledger.ports.items())
            if port.row and port.admission is Admission.OPEN
        }
        due = tuple(id_ for id_, port in admitted.items() if port.is_due(now))
        is_ready = all(port.is_due(now) for port in admitted.values() if port.inherited)
        return [Batch(due, is_whole=True)] if due and is_ready else []
    closed: list[str] = []
    live: list[str] = []
    inherited: list[str] = []
    refilter: list[str] = []
    alone: list[Batch] = []
    for port_id, port in sorted(ports.items()):
        if port.is_due(now) and port.row and port.admission is Admission.OPEN:
            if port.retry.failures:
                alone.append(Batch((port_id,)))  # It may well fail again.
            elif port.inherited and not ledger.starts_together:
                inherited.append(port_id)
            elif one_batch or port.is_running:
                live.append(port_id)
            else:
                closed.append(port_id)
        elif port.refilter is Refilter.DUE:
            refilter.append(port_id)

    head = FIRST_BATCH if len(closed) > 2 * FIRST_BATCH else 0
    batches = [Batch(tuple(closed[:head]))] if head else []
    batches += [
        Batch(tuple(closed[start : start + BATCH]))
        for start in range(head, len(closed), BATCH)
    ]
    if live or refilter:
        # New guests go before an update, which can take long. But after a restart the
        # live ports go first, since they are waiting for their networks' flows. So do
        # changed rules, or a revoked one would admit members that a new guest brings.
        urgent = any(ledger.ports[id_].need is Need.REWIRE for id_ in live)
        place = 0 if urgent or refilter else len(batches)
        batches.insert(place, Batch(tuple(live), tuple(refilter)))
    later = [
        Batch(tuple(inherited[start : start + BATCH]), can_wait=start > 0)
        for start in range(0, len(inherited), BATCH)
    ]
    return batches + alone + later
