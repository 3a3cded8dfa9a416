"""Leftovers by the port that left them, with the cure."""

from __future__ import annotations

import collections
import dataclasses
import shlex
from typing import Hashable

from neutron_ovs_fix.audit.judge import Leftovers, OrphanRow, StaleFlow
from neutron_ovs_fix.audit.snapshot import Interface

RESTART = "restart the agent"
#: What every port may send from.
_NOT_ITS_OWN = ("0.0.0.0", "::", "fe80:")


@dataclasses.dataclass
class Finding:
    """A port, as far as what it left describes it, or a local VLAN without one."""

    flows: list[StaleFlow] = dataclasses.field(default_factory=list)
    rows: list[OrphanRow] = dataclasses.field(default_factory=list)
    stuck: Interface | None = None

    @property
    def name(self) -> str:
        if self.stuck:
            return self.stuck.name
        return self.rows[0].owner if self.rows else ""

    @property
    def macs(self) -> list[str]:
        macs = {stale.claim.mac for stale in self.flows}
        return sorted(filter(None, {*macs, self.stuck.mac if self.stuck else None}))

    @property
    def addresses(self) -> list[str]:
        found = filter(None, {stale.claim.address for stale in self.flows})
        return sorted(ip for ip in found if not ip.startswith(_NOT_ITS_OWN))

    @property
    def ports(self) -> list[str]:
        return sorted(map(str, filter(None, {s.claim.port for s in self.flows})))

    @property
    def vlans(self) -> list[int]:
        return sorted(filter(None, {stale.claim.vlan for stale in self.flows}))

    @property
    def cure(self) -> str:
        # Deleting the flows by hand would leave the port in the agent's memory.
        steps = [RESTART] if self.flows else []
        commands = [["del-port", self.stuck.name]] if self.stuck else []
        for orphan in self.rows:
            commands += [
                ["remove", "QoS", qos, "queues", number]
                for qos, number in orphan.listed_in
            ]
            commands.append(["destroy", orphan.row.table, orphan.row.uuid])
        if commands:
            caution = "unless its device is to return: " if self.stuck else ""
            steps.append(f"{caution}ovs-vsctl {' -- '.join(map(shlex.join, commands))}")
        return "; ".join(steps)


def group(leftovers: Leftovers) -> list[Finding]:
    findings: dict[Hashable, Finding] = collections.defaultdict(Finding)
    #: A MAC, a name or a port ID: the finding that it belongs to.
    keys: dict[str | None, Hashable] = {}
    for interface in leftovers.stuck:
        key = "row", interface.name
        findings[key].stuck = interface
        for alias in filter(None, (interface.mac, interface.name, interface.port_id)):
            keys.setdefault(alias, key)

    gone = [stale for stale in leftovers.flows if stale.port_is_gone]
    by_port: dict[Hashable, Hashable] = {}
    for port, mac in dict.fromkeys((s.claim.port, s.claim.mac) for s in gone):
        if port and mac in keys:
            by_port.setdefault(port, keys[mac])
        elif port and mac:
            keys[mac] = by_port.setdefault(port, ("ofport", port))

    on_vlan: dict[int | None, set[Hashable]] = collections.defaultdict(set)
    for stale in gone:
        port, mac = stale.claim.port, stale.claim.mac
        owner = by_port.get(port, ("ofport", port)) if port else keys.get(mac, mac)
        findings[owner].flows.append(stale)
        on_vlan[stale.claim.vlan].add(owner)
    for interface in leftovers.stuck:
        for tag in interface.place.vlans or ():
            on_vlan[tag].add(("row", interface.name))

    for stale in leftovers.flows:
        if not stale.port_is_gone:
            # A VLAN goes with the port that left it, if only one can have.
            vlan = stale.claim.vlan
            owner = next(iter(on_vlan[vlan])) if len(on_vlan[vlan]) == 1 else vlan
            findings[owner].flows.append(stale)
    for orphan in leftovers.rows:
        findings[keys.get(orphan.owner, ("name", orphan.owner))].rows.append(orphan)
    return sorted(findings.values(), key=_order)


def _order(finding: Finding) -> tuple[bool, list[str], str, list[int], list[str]]:
    ports = [port.zfill(5) for port in finding.ports]
    return not ports, ports, finding.name, finding.vlans, finding.macs
