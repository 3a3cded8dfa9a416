"""Where the switch and the cloud disagree."""

from __future__ import annotations

import dataclasses
import shlex
from typing import Iterator

from neutron_ovs_fix.commands.audit.faults import health
from neutron_ovs_fix.commands.audit.faults.problems import (
    CLOSE,
    RESTART,
    Problem,
    Severity,
    of_row,
)
from neutron_ovs_fix.commands.audit.model import wiring as step
from neutron_ovs_fix.commands.audit.model.snapshot import Interface, Snapshot
from neutron_ovs_fix.commands.audit.model.wiring import Wiring
from neutron_ovs_fix.commands.audit.read.cloud import Answer, CloudPort

FAILED = "binding_failed"


def described(snapshot: Snapshot, answer: Answer) -> Snapshot:
    """With what the cloud adds to each row."""

    def describe(row: Interface) -> Interface:
        port = answer.of_rows.get(row.name)
        if not port:
            return row
        if not row.has_ids:
            row = row._replace(port_id=port.id, mac=port.mac, has_ids=True)
        is_a_server = port.owner.startswith("compute:") and belongs_here(port, answer)
        return row._replace(
            server=port.server or row.server,
            pairs=port.pairs | {port.mac},
            is_stopped=row.ofport == -1 and bool(row.port_id) and is_a_server,
        )

    rows = list(map(describe, snapshot.interfaces))
    return dataclasses.replace(snapshot, interfaces=rows)


def belongs_here(port: CloudPort, answer: Answer) -> bool:
    return answer.host in (port.host, port.migrating_to) or port.is_on_many_hosts


def is_meant_to_be_closed(port: CloudPort, answer: Answer) -> bool:
    """An agent may keep a migration's other end closed until the guest has moved."""
    return not (port.enabled and belongs_here(port, answer)) or bool(port.migrating_to)


def problems(snapshot: Snapshot, wiring: Wiring, answer: Answer) -> Iterator[Problem]:
    for row in snapshot.interfaces:
        if row.name in answer.of_rows:
            problem = of_binding(row, answer) or of_settings(row, wiring, answer)
            port = answer.of_rows[row.name]
            if problem:
                # After a change between two snapshots, it is another problem.
                yield problem._replace(evidence=frozenset([port and port.revision]))
    plugged = {port.id for port in answer.of_rows.values() if port}
    for port in answer.bound:
        if port.id in plugged:
            continue
        if port.vif_type == FAILED:
            yield failed(port, port.id)
        elif port.needs_a_row:
            yield from [unplugged(port)] if snapshot.has_all_ports else []


def of_binding(row: Interface, answer: Answer) -> Problem | None:
    port = answer.of_rows[row.name]
    passes = row.ofport != -1 and row.is_open
    severity = Severity.CRITICAL if passes else Severity.LOW
    command = f"ovs-vsctl del-port {shlex.quote(row.name)}"
    if port is None:
        cure = command if passes else f"audit --fix, or {command}"
        return of_row(row, "deleted_port", severity, "is of a deleted port.", cure)
    if port.vif_type == FAILED and port.host == answer.host:
        return failed(port, row.name)._replace(interface=row)
    if belongs_here(port, answer):
        return None
    where = f"is bound to {port.host}" if port.host else "is bound to no host"
    if row.ofport != -1:
        severity = min(severity, Severity.HIGH)
    cure = f"bind the port to {answer.host} or, if its guest has left: {command}"
    return of_row(row, "unbound_port", severity, f"is of a port that {where}.", cure)


def of_settings(row: Interface, wiring: Wiring, answer: Answer) -> Problem | None:
    """The checks of a live row that only the port's settings can settle."""
    port = answer.of_rows[row.name]
    if not port or wiring.wired.get(row.ofport or -1) != row:
        return None
    steps = wiring.flows_at(row).steps
    if not row.is_open:
        if row.is_quarantined or is_meant_to_be_closed(port, answer):
            return None
        return health.on_the_dead_vlan(row)._replace(cure=RESTART)
    if not port.enabled and row.place.tag == 0:
        # Stock's port_dead() passes over a row without a tag, also after a restart.
        detail = "has no tag, so it is on every local VLAN, but its port is disabled."
        return of_row(row, "wrong_tag", Severity.CRITICAL, detail, CLOSE)
    if not port.enabled and row.place.tag and not steps & step.DROPPED:
        detail = "passes traffic, although its port is disabled."
        return of_row(row, "wrong_tag", Severity.CRITICAL, detail, RESTART)
    if port.secured and steps & step.TRUSTED:
        detail = "has no firewall, although its port has port security."
        return of_row(row, "no_filter", Severity.CRITICAL, detail, RESTART)
    return None


def failed(port: CloudPort, subject: str) -> Problem:
    return Problem(
        "failed_binding",
        Severity.HIGH,
        subject,
        f"Neutron has failed to bind port {port.id} to {port.host}.",
        "see that the agent is alive and that its bridge_mappings or tunnel_types"
        " reach the network, then bind the port again",
    )


def unplugged(port: CloudPort) -> Problem:
    return Problem(
        "missing_row",
        Severity.HIGH,
        port.id,
        f"Port {port.id} is {port.status} on {port.host}, but on no bridge.",
        "hard-reboot its server, or restart the service that owns it;"
        " if nothing uses the port, unbind or delete it",
    )
