"""Each check of one port, in the order in which its packets depend on them."""

from __future__ import annotations

import enum
import shlex
from typing import Iterator, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.faults import bindings, findings, firewalls, health
from neutron_ovs_fix.commands.audit.faults.problems import (
    RESTART,
    REWIRE,
    REWIRE_ENABLED,
    NotChecked,
    Problem,
)
from neutron_ovs_fix.commands.audit.faults.survey import NO_BINDINGS, Survey
from neutron_ovs_fix.commands.audit.model import addresses
from neutron_ovs_fix.commands.audit.model import wiring as step
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow
from neutron_ovs_fix.commands.audit.model.snapshot import (
    TRUNK_BRIDGE,
    TUNNELS,
    Interface,
)
from neutron_ovs_fix.commands.audit.read.cloud import PLUGGED
from neutron_ovs_fix.commands.diagnose.target import Target

_REPLUG = "hard-reboot its server, or restart the service that owns it"
#: The tables that every packet passes before Neutron's firewall, or in its place.
_BEFORE_THE_FILTER = {0, 58, 59, 60}
#: Up to this priority, a flow drops only what no other flow has taken.
_LAST_RESORT = 10


class Result(enum.Enum):
    OK = "ok"
    FAILED = "failed"
    #: It is wrong, but usually follows from something that a later check finds.
    SYMPTOM = "symptom"
    NOT_CHECKED = "not checked"


class Conclusion(NamedTuple):
    result: Result
    detail: str
    cure: str = ""


def _ok(detail: str) -> Conclusion:
    return Conclusion(Result.OK, detail)


def _failed(detail: str, cure: str) -> Conclusion:
    return Conclusion(Result.FAILED, detail, cure)


def _skipped(reason: str) -> Conclusion:
    return Conclusion(Result.NOT_CHECKED, reason)


def _of(outcome: Problem | NotChecked) -> Conclusion:
    if isinstance(outcome, Problem):
        return _failed(outcome.detail, outcome.cure)
    return _skipped(f"Not checked: {outcome.reason}.")


def cause(conclusions: dict[str, Conclusion]) -> Conclusion | None:
    for result in (Result.FAILED, Result.SYMPTOM):
        for conclusion in conclusions.values():
            if conclusion.result is result:
                return conclusion
    return None


class Checks:
    def __init__(self, survey: Survey, target: Target) -> None:
        self._survey, self._target = survey, target
        self._snapshot, self._wiring = survey.snapshot, survey.wiring

    def run(
        self, unchecked: Sequence[NotChecked] | None = None
    ) -> dict[str, Conclusion]:
        """`unchecked` is what Surveyor.compare_firewalls() has returned."""
        conclusions = {
            "status": self._status(),
            "binding": self._binding(),
            "row": self._row(),
        }
        # Each of these means something only if the one before it has passed.
        is_blocked = conclusions["row"].result is not Result.OK
        for name, check in (
            ("ofport", self._ofport),
            ("tag", self._tag),
            ("filter", self._filter),
            ("network", self._network),
        ):
            if is_blocked:
                conclusions[name] = _skipped("It depends on a check above.")
            else:
                conclusions[name] = check(self._target.rows[0])
                is_blocked = conclusions[name].result is Result.FAILED
        conclusions["rules"] = self._rules(conclusions["filter"], unchecked)
        return conclusions

    # The cloud

    def _status(self) -> Conclusion:
        port, answer = self._target.port, self._survey.answer
        if self._target.is_unknown:
            deletions = [["del-port", row.name] for row in self._target.rows]
            cure = f"ovs-vsctl {' -- '.join(map(shlex.join, deletions))}"
            return _failed(
                "The cloud has no such port. It may have been deleted.",
                f"give the server another port, and: {cure}" if deletions else "",
            )
        if not (port and answer):
            return _skipped(self._why_no_port())
        if not port.enabled:
            for row in self._target.rows:
                is_open = row.is_open and row.name in answer.of_rows
                leak = is_open and bindings.of_settings(row, self._wiring, answer)
                if leak:
                    return _of(leak)
            cure = f"openstack port set --enable {port.id}"
            return _failed(f"Port {port.id} is disabled.", cure)
        detail = f"Port {port.id} is {port.status}."
        if port.status == "ACTIVE":
            return _ok(detail)
        if not answer.agent_is_alive and port.host == answer.host:
            detail += f" The agent on {answer.host} is dead."
            return _failed(
                detail, "start the agent, and see that it reaches the broker"
            )
        # A new port stays DOWN until the DHCP agent, too, has reported it ready.
        cure = "unless a later check fails, see that its network's DHCP agent is alive"
        cure += f"; otherwise {REWIRE_ENABLED}"
        return Conclusion(Result.SYMPTOM, detail, cure)

    def _why_no_port(self) -> str:
        if self._survey.answer:
            return "The row names no port of Neutron's."
        for note in self._survey.gaps:
            if note.startswith(NO_BINDINGS):
                return note[len(NO_BINDINGS) :]
        return "The cloud has not answered, or was not asked. Give --os-cloud."

    def _binding(self) -> Conclusion:
        port, answer = self._target.port, self._survey.answer
        if not (port and answer):
            is_unknown = self._target.is_unknown
            return _skipped("There is no port." if is_unknown else self._why_no_port())
        if port.vif_type == bindings.FAILED:
            return _of(bindings.failed(port, port.id))
        bind = f"openstack port set --host {shlex.quote(answer.host)} {port.id}"
        if not bindings.belongs_here(port, answer):
            if not port.host:
                cure = f"attach it to a server or, if its guest is here: {bind}"
                return _failed("The port is bound to no host.", cure)
            return _failed(
                f"The port is bound to {port.host}, and this is {answer.host}.",
                f"run diagnose on {port.host} or, if its guest is here: {bind}",
            )
        is_anothers = port.host == answer.host and port.vif_type not in PLUGGED
        if is_anothers and not self._target.rows:
            detail = f"The port is bound as {port.vif_type}, without Open vSwitch."
            return _failed(detail, "look at the agent of the driver that has bound it")
        return _ok(f"It is bound to {port.host or 'each host'} as {port.vif_type}.")

    # The row

    def _row(self) -> Conclusion:
        rows, port = self._target.rows, self._target.port
        if not rows:
            if not self._snapshot.has_all_ports:
                return _skipped("It has no row, but some rows could not be read.")
            answer = self._survey.answer
            if port and answer and not bindings.belongs_here(port, answer):
                return _skipped("It has no row, and is not bound to this host.")
            cure = _REPLUG if port else f"if its server is to run here: {_REPLUG}"
            return _failed("The port is on no bridge of this host.", cure)
        row, bridge = rows[0], self._snapshot.integration_bridge
        if (row.place.bridge or "").startswith(TRUNK_BRIDGE):
            detail = f"{row.name} is a trunk's parent, but no patch ports join"
            return _failed(f"{detail} {row.place.bridge} and {bridge}.", RESTART)
        if not row.may_be_on(bridge):
            where = row.place.bridge or "another bridge"
            return _failed(f"{row.name} is on {where}, and not on {bridge}.", _REPLUG)
        if not row.is_neutrons:
            key = "attached-mac" if row.port_id else "iface-id"
            detail = f"{row.name} has no external_ids:{key}, so the agent ignores it."
            is_sure = port or row.bears_neutrons_mark
            cure = _REPLUG if is_sure else "if it is for a port, plug it with both IDs"
            return _failed(detail, cure)
        if port and row.mac and row.mac != port.mac:
            detail = (
                f"{row.name} has attached-mac {row.mac}, but its port has {port.mac}."
            )
            return _failed(detail, _REPLUG)
        twins = [
            r.name for r in rows[1:] if self._wiring.wired.get(r.ofport or -1) == r
        ]
        if twins:
            return _failed(
                f"{row.name} and {twins[0]} have the same port, and only one is wired.",
                "remove the row that its guest does not use, with ovs-vsctl del-port",
            )
        return _ok(f"{row.name} is on {bridge}.")

    def _ofport(self, row: Interface) -> Conclusion:
        # A trunk's guest is on the trunk's own bridge.
        on_trunk = [
            other
            for other in self._target.rows
            if (other.place.bridge or "").startswith(TRUNK_BRIDGE)
        ]
        for each in (row, *on_trunk):
            if each.ofport == -1:
                cure = f"start its server if that is stopped; otherwise {_REPLUG}"
                return _failed(f"{each.name} has no device: its ofport is -1.", cure)
            # Open vSwitch cannot see the link of an internal port in a namespace.
            if each.link_is_down and each.type != "internal":
                cure = f"ip link set {shlex.quote(each.name)} up, also in the guest"
                return _failed(f"The link of {each.name} is down.", cure)
        if row.ofport:
            return _ok(f"It has ofport {row.ofport}.")
        if not self._snapshot.is_live:
            return _skipped("Its ofport is unknown. Add `ovs-ofctl show`.")
        return _failed(f"{row.name} has been given no ofport.", "start ovs-vswitchd")

    def _tag(self, row: Interface) -> Conclusion:
        if row.is_quarantined and not row.is_open:
            cure = f"neutron-ovs-fix agent release {shlex.quote(row.port_id or '')}"
            return _failed(f"{row.name} is quarantined on this host.", cure)
        outcome = self._survey.health.tag(row)
        if outcome is health.CLOSED:
            outcome = health.on_the_dead_vlan(row)
        if isinstance(outcome, Problem) and row.was_never_wired:
            return _failed(
                f"{outcome.detail} No agent has ever wired it.",
                f"see that the agent runs and that the port is bound here; {REWIRE}",
            )
        return _of(outcome) if outcome else _ok(f"It is on local VLAN {row.place.tag}.")

    # The flows

    def _filter(self, row: Interface) -> Conclusion:
        survey = self._survey
        lost = survey.health.lost.get(self._snapshot.integration_bridge)
        outcome = lost or survey.health.filter(row)
        if outcome is health.CLOSED:
            detail = f"A flow in table 0 drops all that {row.name} sends."
            return _failed(detail, f"unless its port is disabled: {RESTART}")
        if isinstance(outcome, Problem):
            return _of(outcome)
        for flow in self._flows_that_drop(row):
            cure = firewalls.removal(self._snapshot.integration_bridge, flow)
            return _failed(f"This flow drops its traffic: {flow}", cure)
        for stale in survey.leftovers.flows:
            if row.name in (victim.name for victim in stale.victims):
                harm = " ".join(findings.harm_of(stale))
                cure = (
                    REWIRE
                    if stale.claim.mac == row.mac
                    else f"audit --fix, or {RESTART}"
                )
                return _failed(f"A leftover flow is in its way. {harm}", cure)
        if survey.answer and row.name in survey.answer.of_rows:
            outcome = bindings.of_settings(row, self._wiring, survey.answer) or outcome
        return _of(outcome) if outcome else self._contents(row)

    def _flows_that_drop(self, row: Interface) -> Iterator[DumpedFlow]:
        """Those that drop whatever it sends, or whatever is sent to it."""
        own = {f"in_port={row.ofport}", f"in_port={row.name}", f'in_port="{row.name}"'}
        own |= {f"dl_src={row.mac}", f"dl_dst={row.mac}", f"dl_vlan={row.place.tag}"}
        own |= {"ip", "arp", f"reg5={row.ofport or 0:#x}"}
        name = self._snapshot.integration_bridge
        flows = [f for b in self._snapshot.bridges if b.name == name for f in b.flows]
        # Neutron gives each flow a cookie. A dump without any has had them cut off.
        has_cookies = any(flow.cookie for flow in flows)
        for flow in flows:
            if flow.action_text != "drop" or flow.priority <= _LAST_RESORT:
                continue
            is_foreign = has_cookies and not flow.cookie
            fields = set(flow.match.split(",")) - {f"priority={flow.priority}", ""}
            if fields <= own and (is_foreign or flow.table in _BEFORE_THE_FILTER):
                yield flow

    def _contents(self, row: Interface) -> Conclusion:
        steps, port = self._wiring.flows_at(row).steps, self._target.port
        if not steps & step.FILTERED:
            return _ok("It has no port security, and passes unfiltered.")
        allowed = {
            addresses.ip(claim.address)
            for _bridge, _flows, claims in self._wiring.claimed
            for claim in claims
            if claim.address and self._wiring.number(claim.port or 0) == row.ofport
        }
        if port and not port.addresses and not port.pairs:
            cure = "give the port an address, or turn its port security off"
            return _failed("The port has no address that it may send from.", cure)
        lacking = sorted(set(port.addresses if port else ()) - allowed)
        if lacking:
            return _failed(
                f"Its filter does not let it send from {lacking[0]}.", REWIRE
            )
        if not self._wiring.has_rule_tables:
            return _ok("Its filter is in place.")
        if not steps & (step.INGRESS_RULE | step.EGRESS_RULE):
            return _failed(
                "No rule of a security group lets anything in or out.",
                f"add a security group or a rule; if it has some: {RESTART}",
            )
        if not steps & step.INGRESS_RULE:
            return _ok("Its filter is in place, but no rule lets anything in.")
        if not steps & step.EGRESS_RULE:
            return _ok("Its filter is in place, but no rule lets anything out.")
        return _ok("Its filter is in place, with rules for both directions.")

    def _rules(
        self, of_filter: Conclusion, unchecked: Sequence[NotChecked] | None
    ) -> Conclusion:
        own = (p for p in self._survey.problems if p.interface in self._target.rows)
        wrong = [p for p in own if p.kind in firewalls.KINDS]
        if wrong:
            details, cures = zip(*((p.detail, p.cure) for p in wrong))
            return _failed(" ".join(details), "; ".join(dict.fromkeys(cures)))
        if unchecked:
            return _of(unchecked[0])
        if unchecked is not None:
            return _ok("Its flows pass what the API allows, and nothing else.")
        if not self._survey.answer:
            return _skipped(self._why_no_port())
        if of_filter.result is not Result.OK:
            return _skipped("It depends on a check above.")
        return _skipped("It has no filter that could be compared with the API.")

    def _network(self, row: Interface) -> Conclusion:
        checks, segment = self._survey.health, row.place.segment
        outcome = checks.network(row)
        way = checks.bridge_towards_others(row)
        outcome = checks.lost.get(way or "") or outcome
        if outcome:
            return _of(outcome)
        if not (way and segment):
            return _ok("Its network ends at this host.")
        links = [r for r in self._snapshot.interfaces if r.place.bridge == way]
        if segment.type in TUNNELS:
            return self._tunnels(row, way, [r for r in links if r.type in TUNNELS])
        uplinks = [r for r in links if r.type not in ("patch", "internal")]
        if not uplinks and sum(r.type == "patch" for r in links) < 2:
            cure = f"ovs-vsctl add-port {shlex.quote(way)} NIC"
            return _failed(f"{way} has no port towards the physical network.", cure)
        if uplinks and all(r.ofport == -1 or r.link_is_down for r in uplinks):
            names = ", ".join(r.name for r in uplinks)
            return _failed(f"The uplink of {way} is down: {names}.", "bring it up")
        return _ok(f"Flows lead its {segment.type} network through {way}, both ways.")

    def _tunnels(
        self, row: Interface, bridge: str, tunnels: list[Interface]
    ) -> Conclusion:
        if tunnels and all(tunnel.ofport == -1 for tunnel in tunnels):
            cure = "see the error in `ovs-vsctl show`, and the agent's local_ip"
            return _failed(f"No tunnel of {bridge} could be opened.", cure)
        if not self._wiring.ways_out.get(row.place.tag or 0):
            # With l2population, that is right for a network that only this host has.
            return _ok(
                f"{bridge} takes its network in, but floods it to no other host. If it"
                f" has ports elsewhere, {RESTART}."
            )
        return _ok(f"Flows lead its network through {bridge}, both ways.")
