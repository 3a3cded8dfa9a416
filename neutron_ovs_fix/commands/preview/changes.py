"""What our agent will change when it starts on a host, from a survey of that host."""

from __future__ import annotations

import collections
import dataclasses
from typing import Collection, Hashable, Iterator, NamedTuple

from neutron_ovs_fix.commands.audit.faults import bindings, findings
from neutron_ovs_fix.commands.audit.faults.judge import Leftovers, judge
from neutron_ovs_fix.commands.audit.faults.problems import Problem
from neutron_ovs_fix.commands.audit.faults.survey import Survey
from neutron_ovs_fix.commands.audit.firewall.pipeline import is_neutrons
from neutron_ovs_fix.commands.audit.model.claims import proven_cookies
from neutron_ovs_fix.commands.audit.model.snapshot import (
    DEAD_VLAN,
    Interface,
    Placement,
)
from neutron_ovs_fix.commands.audit.read.cloud import PLUGGED, Answer, CloudPort

#: The kinds of the audit's problems that are no matter of flows. A start cures only
#: some of them, and those are listed as changes of a tag or a status.
_NOT_OF_FLOWS = {
    *("wrong_tag", "dead_vlan", "deleted_port", "unbound_port", "failed_binding"),
    *("missing_row", "empty_trunk"),
}


class Change(NamedTuple):
    #: "flows", "status", "tag" or "qos".
    kind: str
    subject: str
    port_id: str
    now: str
    after: str
    why: str


def changes(survey: Survey, long: bool) -> list[Change]:
    """With `long`, each flow that goes has a line of its own."""
    emptied = [p.interface for p in survey.problems if p.kind == "empty_trunk"]
    going = {row.name: row.port_id for row in emptied if row}
    # The audit spares what a stopped guest has left, because stock relies on that.
    rows = [
        row._replace(is_stopped=False, place=Placement(row.place.bridge))
        if row.ofport == -1
        else row
        for row in survey.snapshot.interfaces
        if row.name not in going
    ]
    leftovers = judge(dataclasses.replace(survey.snapshot, interfaces=rows))
    stale = {found.identity for found in leftovers.flows}
    return [
        *(_statuses(survey, survey.answer, going.values()) if survey.answer else ()),
        *_tags(survey),
        *_foreign_flows(survey, stale, long),
        *map(_rewritten, (p for p in survey.problems if p.kind not in _NOT_OF_FLOWS)),
        *_leftovers(leftovers, long),
    ]


def _flows(
    subject: str, port_id: str, flows: list[str], why: str, long: bool
) -> Iterator[Change]:
    count = f"{len(flows)} flow{'s' * (len(flows) > 1)}"
    for now in flows if long or not flows else [count]:
        yield Change("flows", subject, port_id, now, "deleted", why)


def _leftovers(leftovers: Leftovers, long: bool) -> Iterator[Change]:
    for found in findings.group(leftovers):
        names = [found.name, *found.macs, *(f"ofport {n}" for n in found.ports)]
        names += (f"local VLAN {vlan}" for vlan in found.vlans)
        subject = next(filter(None, names), "")
        port_id = (found.stuck and found.stuck.port_id) or ""
        flows = [f"{stale.bridge} {stale.flow}" for stale in found.flows]
        why = found.detail or "No port on this host needs them."
        yield from _flows(subject, port_id, flows, why, long)
        for row, owner, _listed_in in found.rows:
            if row.external_ids.get("type") == "minimum_bandwidth":
                now = f"{row.table} {row.uuid}"
                yield Change("qos", owner, "", now, "deleted", "Its port has left.")


def _foreign_flows(
    survey: Survey, stale: Collection[Hashable], long: bool
) -> Iterator[Change]:
    """Any agent's start deletes every flow that it has not written itself."""
    # Our agent's flow that drops what a closed row sends has a cookie of its own.
    fences = {
        (survey.snapshot.integration_bridge, 0, row.ofport, "drop")
        for row in survey.snapshot.interfaces
        if not row.is_open
    }
    for bridge in survey.snapshot.bridges:
        own = proven_cookies(bridge.role, bridge.flows)
        by_cookie = collections.defaultdict(list)
        for flow in bridge.flows if own else ():
            is_listed = (bridge.name, flow.table, flow.match) in stale
            port = survey.wiring.number(flow.in_port or 0)
            is_a_fence = (bridge.name, flow.table, port, flow.action_text) in fences
            is_own = flow.cookie in own or (is_a_fence and is_neutrons(flow.cookie))
            if not (is_own or flow.expires or is_listed):
                by_cookie[flow.cookie].append(f"{bridge.name} {flow}")
        for cookie, flows in sorted(by_cookie.items()):
            why = (
                f"Cookie {cookie:#x} is not the agent's. Only what the agent or an"
                " extension writes again comes back."
            )
            yield from _flows(bridge.name, "", flows, why, long)


def _rewritten(problem: Problem) -> Change:
    port_id = (problem.interface and problem.interface.port_id) or ""
    now = problem.kind
    return Change("flows", problem.subject, port_id, now, "rewritten", problem.detail)


def _refusal(port: CloudPort | None, answer: Answer) -> str:
    """Why the agent will not let this port pass traffic, if it will not."""
    if port is None:
        return "It is deleted."
    if not port.enabled:
        return "It is disabled."
    if not bindings.belongs_here(port, answer) or port.vif_type == bindings.FAILED:
        return "It is not bound to this host."
    return ""


def _why_closed(row: Interface, survey: Survey) -> str:
    answer = survey.answer
    if row.ofport == -1:
        return "It has no device."
    if row.is_quarantined:
        return "It is quarantined on this host."
    is_known = answer and row.name in answer.of_rows
    return _refusal(answer.of_rows[row.name], answer) if answer and is_known else ""


def _tags(survey: Survey) -> Iterator[Change]:
    snapshot, bridge = survey.snapshot, survey.snapshot.integration_bridge
    # Without the cloud, a row on the dead VLAN may be meant to be there.
    kinds = ("wrong_tag", "dead_vlan") if survey.answer else ("wrong_tag",)
    wrong = {p.subject: p.detail for p in survey.problems if p.kind in kinds}
    for row in snapshot.interfaces:
        tag, port_id = row.place.tag, row.port_id or ""
        is_ours = row.is_neutrons and row.bears_neutrons_mark and row.may_be_on(bridge)
        if not is_ours or tag is None:
            continue
        now = str(tag or "none")
        if why := _why_closed(row, survey):
            if row.is_open:
                yield Change("tag", row.name, port_id, now, f"{DEAD_VLAN}, closed", why)
        elif why := wrong.get(row.name, ""):
            yield Change("tag", row.name, port_id, now, "its network's VLAN", why)


def _statuses(
    survey: Survey, answer: Answer, of_empty_trunks: Collection[str | None]
) -> Iterator[Change]:
    if not survey.snapshot.has_all_ports:
        return
    rows = {
        port.id: row
        for row in sorted(survey.snapshot.interfaces, key=lambda r: r.ofport != -1)
        if (port := answer.of_rows.get(row.name))
    }
    for port in answer.bound:
        row = rows.get(port.id)
        if port.vif_type not in PLUGGED or port.is_on_many_hosts or port.migrating_to:
            continue
        if port.id in of_empty_trunks:
            why = "Its trunk has no guest."
        elif row:
            why = _why_closed(row, survey)
        elif port.owner.startswith(("compute:", "trunk:subport")):
            why = "It is on no bridge."
        else:
            continue  # Other kinds of port can be ACTIVE without a row.
        subject = row.name if row else port.mac
        if why and port.status == "ACTIVE":
            yield Change("status", subject, port.id, port.status, "DOWN", why)
        elif not why and port.status != "ACTIVE":
            why = "It is plugged, enabled and bound to this host."
            yield Change("status", subject, port.id, port.status, "ACTIVE", why)
