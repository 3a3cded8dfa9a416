"""Step 2: find out which of the ports that are due may pass traffic."""

from __future__ import annotations

from typing import Any

from neutron.agent.common import ovs_lib
from oslo_log import log as logging

from neutron_ovs_fix.agent.neutron.protocols import Details
from neutron_ovs_fix.agent.ports import planner
from neutron_ovs_fix.agent.ports.port import Admission, Need, Refilter
from neutron_ovs_fix.agent.ports.snapshot import Row
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)


def admit(parts: Parts, now: float, has_snapshot: bool) -> dict[str, Details]:
    """Returns the details of the ports that are to be wired."""
    ledger, lookups = parts.ledger, parts.lookups
    if parts.rpc.take_news() | lookups.pass_deadlines(now):
        ledger.stop_waiting()
    ledger.want_refilter(parts.firewall.take_changed())
    admitted: dict[str, Details] = {}
    groups_seen: set[Any] = set()
    first = planner.first_at_a_start(ledger)
    ledger.want(first, Need.NOTHING)  # The cache may have their answers by now.
    is_asking = lookups.is_asking_ahead()
    for port_id, port in {**first, **ledger.dirty()}.items():
        can_wait = first and port.inherited and port.admission is Admission.WAITING
        if can_wait and admitted:
            parts.pacer.wake_now()  # To look a full host's ports up takes a second.
            continue
        if can_wait and is_asking and lookups.may_need_the_server(port_id):
            continue
        is_due = has_snapshot and port.is_due(now) and port.gone_since is None
        if is_due and (details := _admit(parts, port_id, groups_seen, now)):
            admitted[port_id] = details
        must_refilter = port.refilter is Refilter.DUE
        if must_refilter and not lookups.knows_groups(port_id, groups_seen):
            ledger.wait(port_id)
    lookups.send()
    if ledger.awaits_start():
        for port_id, port in ledger.ports.items():
            ledger.wait(port_id, need=port.is_due(now))
    return admitted


def _admit(
    parts: Parts, port_id: str, groups_seen: set[Any], now: float
) -> Details | None:
    port = parts.ledger.ports[port_id]
    admission, details = parts.lookups.admit(port_id, groups_seen)
    known = bool(parts.cache.port(port_id)) or parts.cache.is_deleted(port_id)
    if port_id in parts.ledger.quarantined:
        # It has been looked up all the same, so that its release needs no server.
        admission, known = Admission.QUARANTINED, True
    if admission is Admission.WAITING and port.inherited:
        parts.lookups.put_off(port_id)
    if admission is Admission.OPEN:
        details = parts.vlans.on_current_segment(details)
        if port.wired and not _can_update(parts, details):
            parts.ledger.close(port_id)
    parts.ledger.hear(port_id, admission, known, now)
    if port.wired and admission is not Admission.OPEN:
        # The update cannot be made yet, but it may have taken a rule away.
        parts.ledger.want_refilter([port_id])
    if not port.row:
        _note_absence(parts, port_id, admission)
    elif not port.may_pass_traffic:
        _refuse(parts, port_id, port.row, port.admission)
    return details if admission is Admission.OPEN else None


def _can_update(parts: Parts, details: Details) -> bool:
    """Can Neutron bring a wired port up to these details while it is open?

    Its firewall keeps a port's first local VLAN and segmentation id. And when port
    security is turned on or off, it deletes the port's flows before it writes the
    new ones, so that the port's packets pass other guests' filters meanwhile.
    """
    before = parts.details[details["port_id"]]
    keys = "port_security_enabled", "segmentation_id"
    if parts.firewall.uses_flows and any(before[k] != details[k] for k in keys):
        return False
    return not parts.vlans.has_changed(details)


def _note_absence(parts: Parts, port_id: str, admission: Admission) -> None:
    installed = parts.ledger.ports[port_id].installed
    parts.watch.recheck(port_id)  # It may be ACTIVE from before the start.
    if admission is Admission.OPEN and parts.cache.is_guest_elsewhere(port_id):
        # A row that has been wired, and has lost its tap, is an abort's.
        if not (installed and installed.uuid in parts.ledger.snapshot.rows):
            _invite(parts, port_id)
    elif admission is not Admission.WAITING and parts.cache.is_guest(port_id):
        parts.reporter.withdraw(port_id)


def _invite(parts: Parts, port_id: str) -> None:
    """It is migrating here, and libvirt makes its tap only when Nova has a report.

    The server passes that on, and leaves the status and l2population alone.
    """
    ledger, read = parts.ledger, parts.agent.int_br.db_get_val
    names = (row.name for row in ledger.fenced.values() if row.port_id == port_id)
    if any(read("Interface", n, "ofport", log_errors=False) == -1 for n in names):
        parts.reporter.up(port_id)
    else:  # The row is not fenced yet, or may turn out to have a device to wire.
        ledger.want([port_id], Need.UPDATE)


def _refuse(parts: Parts, port_id: str, row: Row, admission: Admission) -> None:
    LOG.info("Port %r passes no traffic, because %s", port_id, admission.value)
    parts.reporter.down(port_id)
    parts.lookups.refused(port_id)
    if admission is Admission.FOREIGN and row.uuid not in parts.ledger.claimed:
        # It may be an operator's own row. Do just what stock does with it.
        bridge = parts.agent.int_br
        vif = ovs_lib.VifPort(row.name, row.ofport, port_id, row.mac, bridge)
        parts.agent.port_dead(vif, log_errors=False)
