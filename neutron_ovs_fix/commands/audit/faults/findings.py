"""Leftovers and problems by their port, with the cure, the worst first."""

from __future__ import annotations

import collections
import dataclasses
import shlex
from typing import Hashable, Iterable, Iterator, Mapping

from neutron_ovs_fix.commands.audit.faults.judge import Leftovers, OrphanRow, StaleFlow
from neutron_ovs_fix.commands.audit.faults.problems import RESTART, Problem, Severity
from neutron_ovs_fix.commands.audit.model.snapshot import Interface
from neutron_ovs_fix.commands.audit.read.cloud import CloudPort

#: What every port may send from.
NOT_ITS_OWN = ("0.0.0.0", "::", "fe80:")


@dataclasses.dataclass
class Finding:
    """A port, as far as the switch describes it, or a local VLAN, or a bridge."""

    flows: list[StaleFlow] = dataclasses.field(default_factory=list)
    rows: list[OrphanRow] = dataclasses.field(default_factory=list)
    stuck: Interface | None = None
    problems: list[Problem] = dataclasses.field(default_factory=list)
    #: What the cloud says of it.
    port: CloudPort | None = None

    @property
    def interface(self) -> Interface | None:
        return self.stuck or (self.problems[0].interface if self.problems else None)

    @property
    def name(self) -> str:
        if self.stuck:
            return self.stuck.name
        if self.problems:
            return self.problems[0].subject
        return self.rows[0].owner if self.rows else ""

    @property
    def macs(self) -> list[str]:
        macs = {stale.claim.mac for stale in self.flows}
        macs.update(known.mac for known in (self.interface, self.port) if known)
        return sorted(filter(None, macs))

    @property
    def addresses(self) -> list[str]:
        found = set(filter(None, {stale.claim.address for stale in self.flows}))
        found.update(self.port.addresses if self.port else ())
        return sorted(ip for ip in found if not ip.startswith(NOT_ITS_OWN))

    @property
    def ports(self) -> list[str]:
        ports = {stale.claim.port for stale in self.flows}
        ports.add(self.interface.ofport if self.interface and not self.stuck else None)
        return sorted(map(str, filter(None, ports)))

    @property
    def vlans(self) -> list[int]:
        vlans = {stale.claim.vlan for stale in self.flows}
        vlans.add(self.interface.place.tag if self.interface and not self.stuck else 0)
        return sorted(filter(None, vlans))

    @property
    def victims(self) -> list[Interface]:
        found = {row.name: row for stale in self.flows for row in stale.victims}
        return [found[name] for name in sorted(found)]

    @property
    def kinds(self) -> list[str]:
        kinds = [problem.kind for problem in self.problems]
        kinds += sorted({kind_of(stale) for stale in self.flows})
        kinds += ["qos_row"] * bool(self.rows) + ["stuck_row"] * bool(self.stuck)
        return list(dict.fromkeys(kinds))

    @property
    def identities(self) -> set[Hashable]:
        """Of all that it is made of, to compare with another snapshot."""
        found = {stale.identity for stale in self.flows}
        found.update(orphan.row.uuid for orphan in self.rows)
        found.update(problem.identity for problem in self.problems)
        return found | {("stuck_row", self.stuck.name)} if self.stuck else found

    @property
    def severity(self) -> Severity:
        of_problems = (problem.severity for problem in self.problems)
        return min([Severity.LOW, *of_problems, *map(severity_of, self.flows)])

    @property
    def detail(self) -> str:
        sentences = [problem.detail for problem in self.problems]
        sentences += sorted({harm for stale in self.flows for harm in harm_of(stale)})
        if self.stuck:
            sentences.append(f"{self.stuck.name} has no device.")
        return " ".join(sentences)

    @property
    def cure(self) -> str:
        steps = []
        # --fix spares the flows of a row whose guest may return.
        goes = (stale.port_is_gone and stale.has_agents_cookie for stale in self.flows)
        if not self.stuck and any(goes):
            steps.append(f"audit --fix, or {RESTART}")
        elif self.flows:
            steps.append(RESTART)
        steps += dict.fromkeys(problem.cure for problem in self.problems)
        # What the cloud says of a row without a device is a better guide.
        stuck = None if self.problems else self.stuck
        commands = [["del-port", stuck.name]] if stuck else []
        for orphan in self.rows:
            commands += [
                ["remove", "QoS", qos, "queues", number]
                for qos, number in orphan.listed_in
            ]
            commands.append(["destroy", orphan.row.table, orphan.row.uuid])
        if commands:
            warning = "unless its device is to return: " if stuck else ""
            steps.append(f"{warning}ovs-vsctl {' -- '.join(map(shlex.join, commands))}")
        return "; ".join(steps)


def kind_of(stale: StaleFlow) -> str:
    return "port_flow" if stale.port_is_gone else "vlan_flow"


def severity_of(stale: StaleFlow) -> Severity:
    if not stale.victims:
        return Severity.MEDIUM if stale.port_is_gone else Severity.LOW
    return Severity.HIGH if _is_diverted(stale) else Severity.CRITICAL


def _is_diverted(stale: StaleFlow) -> bool:
    """The victim has moved to another ofport, and the flow sends to the old one."""
    return bool(stale.claim.mac) and stale.claim.mac == stale.victims[0].mac


def harm_of(stale: StaleFlow) -> Iterator[str]:
    claim = stale.claim
    if stale.victims and not stale.port_is_gone:
        yield f"Another network's traffic enters local VLAN {claim.vlan}."
        return
    for victim in stale.victims:
        if _is_diverted(stale):
            yield f"Traffic for {victim.name} goes to its old ofport, {claim.port}."
        elif claim.mac and claim.mac == stale.flow.destination_mac:
            vlans = victim.place.vlans
            other = ", of another network," if vlans and claim.vlan not in vlans else ""
            yield f"{victim.name}{other} now receives the traffic for {claim.mac}."
        else:
            yield f"{victim.name} now has this port's ofport, and its filter."


def group(
    leftovers: Leftovers,
    problems: Iterable[Problem] = (),
    ports: Mapping[str, CloudPort | None] | None = None,
) -> list[Finding]:
    """`ports` has the cloud's ports, by the name of a row, by ID and by MAC."""
    ports = ports or {}
    findings: dict[Hashable, Finding] = collections.defaultdict(Finding)
    #: A MAC, a name or a port ID: the finding that it belongs to.
    keys: dict[str | None, Hashable] = {}
    for interface in leftovers.stuck:
        key = "row", interface.name
        findings[key].stuck = interface
        for alias in filter(None, (interface.mac, interface.name, interface.port_id)):
            keys.setdefault(alias, key)
    for problem in sorted(problems, key=lambda problem: problem.severity):
        key = "row", problem.subject
        findings[key].problems.append(problem)
        described = ports.get(problem.subject)
        if described and not problem.interface:
            keys.setdefault(described.mac, key)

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
            owner = vlan if stale.victims else owner
            findings[owner].flows.append(stale)
    for orphan in leftovers.rows:
        findings[keys.get(orphan.owner, ("name", orphan.owner))].rows.append(orphan)
    for finding in findings.values():
        names = [finding.name] if finding.interface else [finding.name, *finding.macs]
        finding.port = next(filter(None, map(ports.get, names)), None)
    return sorted(findings.values(), key=_order)


def _order(finding: Finding) -> tuple[object, ...]:
    ports = [port.zfill(5) for port in finding.ports]
    return finding.severity, not ports, ports, finding.name, finding.vlans, finding.macs
