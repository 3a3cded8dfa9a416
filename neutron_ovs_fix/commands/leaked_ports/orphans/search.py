"""Look for each kind that was asked for. Changes nothing."""

from __future__ import annotations

import dataclasses
from datetime import datetime, timedelta, timezone
from typing import Sequence

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import (
    Context,
    Finding,
    Kind,
    Suspect,
)
from neutron_ovs_fix.commands.leaked_ports.holders import Holders
from neutron_ovs_fix.commands.leaked_ports.orphans import kinds as finders
from neutron_ovs_fix.commands.leaked_ports.orphans.bindings import InactiveBinding
from neutron_ovs_fix.commands.leaked_ports.orphans.devices import Type
from neutron_ovs_fix.commands.leaked_ports.orphans.owners import Owners
from neutron_ovs_fix.commands.leaked_ports.records import Json
from neutron_ovs_fix.commands.leaked_ports.scan import Scan, scan
from neutron_ovs_fix.commands.output.progress import Progress
from neutron_ovs_fix.commands.output.status import Failure

_DEVICE_TYPES = {
    Kind.ROUTER: (Type.ROUTER, Type.L3_AGENT),
    Kind.DHCP: (Type.DHCP_AGENT,),
    Kind.LOAD_BALANCER: (Type.LOAD_BALANCER, Type.AMPHORA),
}


def search(
    cloud: Cloud, kinds: tuple[Kind, ...], min_age: timedelta, progress: Progress
) -> Scan:
    found = _search(cloud, kinds, min_age, progress)
    progress("Looking for what else holds the ports")
    spared = list(map(Holders(cloud).spare, found.findings))
    return dataclasses.replace(found, findings=spared)


def _search(
    cloud: Cloud, kinds: tuple[Kind, ...], min_age: timedelta, progress: Progress
) -> Scan:
    """A port is reported once, as the first of its kinds."""
    if Kind.SERVER in kinds:
        found = scan(cloud, min_age, progress)
    else:
        now = datetime.now(timezone.utc)
        found = Scan(0, Context(now, min_age, cloud.admin, cell_down=False), [])
    others: list[Kind] = [kind for kind in kinds if kind is not Kind.SERVER]
    if not others:
        return found
    if not cloud.admin:
        untold = dict.fromkeys(others, "It needs an admin's credentials.")
        return dataclasses.replace(found, kinds=kinds, untold=untold)

    progress("Reading ports")
    outlines = list(cloud.neutron.outlines(cloud.project_id, *finders.OUTLINE))
    context = dataclasses.replace(found.context, now=datetime.now(timezone.utc))
    findings = {finding.port.id: finding for finding in found.findings}
    untold = {}
    for kind in others:
        rest = [port for port in outlines if port["id"] not in findings]
        owners = Owners(cloud)
        try:
            new = _find(cloud, kind, owners, rest, context, progress)
        except Failure as error:
            untold[kind] = str(error)
            continue
        findings.update((finding.port.id, finding) for finding in new)
        if owners.met_down_cell:
            untold[kind] = "A Nova cell does not answer."
    return Scan(len(outlines), context, list(findings.values()), kinds, untold)


def judge_afresh(
    cloud: Cloud, kind: Kind, suspect: Suspect, context: Context
) -> Finding | None:
    """Judge one port with none of the scan's answers."""
    return _finder(cloud, kind, Owners(cloud)).judge(suspect, context)


def _find(
    cloud: Cloud,
    kind: Kind,
    owners: Owners,
    outlines: Sequence[Json],
    context: Context,
    progress: Progress,
) -> list[Finding]:
    progress(f"Looking for the kind {kind.value}")
    finder = _finder(cloud, kind, owners)
    ids = [port["id"] for port in finder.suspects(outlines, progress)]
    if not ids:
        return []
    attachments = cloud.neutron.attachments()
    findings = []
    for number, port in enumerate(cloud.neutron.ports(ids), 1):
        progress(f"Looking for the kind {kind.value}: {number:,} of {len(ids):,}")
        finding = finder.judge(Suspect(port, None, attachments.of(port)), context)
        if finding:
            findings.append(dataclasses.replace(finding, kind=kind))
    return sorted(
        findings, key=lambda f: (f.port.project_id, f.port.device_id, f.port.id)
    )


def _finder(cloud: Cloud, kind: Kind, owners: Owners) -> finders.Finder:
    if kind is Kind.PROJECT:
        return finders.GoneProject(owners, cloud.catalog)
    if kind is Kind.FAILED_BINDING:
        return finders.FailedBinding(owners)
    if kind is Kind.INACTIVE_BINDING:
        return InactiveBinding(owners, cloud)
    return finders.GoneDevice(owners, *_DEVICE_TYPES[kind])
