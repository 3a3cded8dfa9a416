"""What becomes of a packet at each step, in words."""

from __future__ import annotations

import enum
from typing import Callable, Iterator, NamedTuple

from neutron_ovs_fix.commands.audit.faults.problems import CLOSE, RESTART
from neutron_ovs_fix.commands.audit.faults.survey import Survey
from neutron_ovs_fix.commands.audit.firewall.pipeline import (
    EGRESS_RULES,
    INGRESS_RULES,
)
from neutron_ovs_fix.commands.audit.firewall.rules import EGRESS, INGRESS, Rules
from neutron_ovs_fix.commands.audit.firewall.spans import SOME_MAC
from neutron_ovs_fix.commands.audit.model.snapshot import TUNNELS
from neutron_ovs_fix.commands.audit.read.cloud import Cloud
from neutron_ovs_fix.commands.diagnose import checks
from neutron_ovs_fix.commands.trace import opinion
from neutron_ovs_fix.commands.trace.ends import End
from neutron_ovs_fix.commands.trace.path import Packet, Path, Tracer

_RULE_TABLES = {EGRESS: EGRESS_RULES, INGRESS: INGRESS_RULES}
_TO_A_PORT = 81
_END_OF = {EGRESS: "source", INGRESS: "destination"}
#: The flow in those tables that takes what no rule has.
_NO_RULE = "priority=40,"
#: Behind such an interface, iptables filters on a Linux bridge.
_HYBRID = "qvo"


class Result(enum.Enum):
    PASSED = "passed"
    DROPPED = "dropped"
    #: It happens on another host or in a router.
    ELSEWHERE = "elsewhere"
    #: Neither the switch nor the API settles it.
    UNKNOWN = "unknown"
    #: Something is wrong with a port, although this packet may not suffer from it.
    WARNING = "warning"


class Step(NamedTuple):
    name: str
    result: Result
    detail: str
    rules: tuple[str, ...] = ()
    cure: str = ""
    #: Whether the switch does what the API says, if both are known.
    agrees: bool | None = None


class Steps:
    def __init__(
        self,
        survey: Survey,
        tracer: Tracer,
        rules: Rules | None,
        cloud: Cloud | None,
        command_on: Callable[[str], str],
    ) -> None:
        """`command_on` gives the advice to run this trace on the host of that name."""
        self._survey, self._tracer, self._rules = survey, tracer, rules
        self._cloud, self._command_on = cloud, command_on
        self._bridge = survey.snapshot.integration_bridge

    def of(self, source: End, destination: End, packet: Packet) -> list[Step]:
        """All are taken, also after a drop, so that one run shows each lacking rule."""
        self._packet = packet
        self._is_direct = bool(source.network) and source.network == destination.network
        ends = {"source": source, "destination": destination}
        self._closed = [] if self._rules else self._closed_beside(source, destination)
        self._checks = {
            name: checks.Checks(self._survey, end.target).run() if end.is_here else {}
            for name, end in ends.items()
        }
        broken = list(self._of_ports(ends))
        if any(step.result is Result.DROPPED for step in broken):
            return broken
        out = self._leaving(source, destination) if source.is_here else None
        result, detail, cure = self._network(source, destination, out)
        steps = [self._egress(source, out), Step("network", result, detail, cure=cure)]
        if not destination.is_here:
            steps.append(self._far(destination, INGRESS))
        elif out and self._is_direct and steps[0].result is not Result.DROPPED:
            steps.append(self._ingress(destination, out))
        else:
            steps.append(
                self._ingress(destination, self._arriving(source, destination))
            )
        return [*broken, *steps]

    def _of_ports(self, ends: dict[str, End]) -> Iterator[Step]:
        for name, conclusions in self._checks.items():
            cause = checks.cause(conclusions)
            if cause:
                may_pass = conclusions["ofport"].result is checks.Result.OK and not (
                    ends[name].row.is_quarantined and not ends[name].row.is_open
                )
                result = Result.WARNING if may_pass else Result.DROPPED
                yield Step(name, result, cause.detail, cure=cause.cure)

    def _closed_beside(self, *ends: End) -> list[str]:
        """The rows on their networks that have no flows to show an address."""
        networks = {end.network for end in ends}
        return [
            row.name
            for row in self._survey.snapshot.interfaces
            if row.is_a_guest and (row.ofport == -1 or not row.is_open)
            if row.place.segment and row.place.segment.network_id in networks
        ]

    # Asking the switch

    def _leaving(self, source: End, destination: End) -> Path:
        to = destination.mac if self._is_direct else SOME_MAC
        where = f"in_port={source.row.ofport}", f"dl_src={source.mac}", f"dl_dst={to}"
        return self._tracer.follow(self._packet, *where)

    def _arriving(self, source: End, destination: End) -> Path:
        wiring, row = self._survey.wiring, destination.row
        uplink, vlan = wiring.uplink(wiring.vlan_of(row) or row.place.tag or 0)
        return self._tracer.follow(
            self._packet,
            f"in_port={uplink or 'LOCAL'}",
            *([f"dl_vlan={vlan}"] if vlan else []),
            f"dl_src={source.mac if self._is_direct else SOME_MAC}",
            f"dl_dst={destination.mac}",
        )

    # The steps

    def _egress(self, end: End, path: Path | None) -> Step:
        if not path:
            return self._far(end, EGRESS)
        is_handed_on = path.is_switched or path.last_in(_TO_A_PORT, INGRESS_RULES)
        return self._filter(end, EGRESS, path, bool(is_handed_on))

    def _ingress(self, end: End, path: Path) -> Step:
        return self._filter(end, INGRESS, path, path.reaches(end.row))

    def _filter(self, end: End, direction: str, path: Path, passes: bool) -> Step:
        said = opinion.of(end, direction, self._packet, self._rules)
        is_secured = not end.port or end.port.secured
        if passes and is_secured and end.row.name.startswith(_HYBRID):
            detail = f"iptables filters {end.name}, and only the switch was traced."
            result = Result.DROPPED if said.allows is False else Result.UNKNOWN
            return Step(
                direction, result, f"{detail} {said.reason}", said.rules, said.cure
            )
        flow, cure = path.last_in(_RULE_TABLES[direction]), "" if passes else said.cure
        if passes:
            detail = f"{end.name} {'sends' if direction == EGRESS else 'receives'} it"
            detail += "" if flow else " unfiltered"
            if not said.allows and (flow or end.port):
                detail += f", by {flow or path.last_on(self._bridge)}"
        elif flow and flow is path.last and (flow.match or "").startswith(_NO_RULE):
            detail = f"The firewall of {end.name} drops it"
            if not self._rules:
                detail += ", since it has no flow of a rule that fits"
                cure = opinion.without_the_cloud(direction, self._packet)
        elif path.is_switched:
            last = path.last_on(self._bridge)
            detail = f"It does not reach {end.name}. Its way ends at {last}"
        else:
            detail = f"It is dropped by {path.last}"
        agrees = None if said.allows is None else said.allows == passes
        cause = checks.cause(self._checks[_END_OF[direction]])
        if agrees is False:
            cure = cause.cure if cause else RESTART
            if end.port and not end.port.enabled:
                cure = CLOSE
            cure = f"unless the API has just been changed: {cure}"
        elif cause and not (passes or said.cure):
            detail, cure = f"{cause.detail} {detail}", cause.cure
        detail += (
            f". But the API says otherwise. {said.reason}"
            if agrees is False
            else f". {said.reason}"
        )
        result = Result.PASSED if passes else Result.DROPPED
        return Step(direction, result, detail, said.rules, cure, agrees)

    def _far(self, end: End, direction: str) -> Step:
        if end.is_floating:
            detail = f"{end.address} is a floating IP, which a router translates."
            cure = "trace its port from the address that the source has outside"
            return Step(
                direction, Result.ELSEWHERE, detail, cure=cure * (direction == INGRESS)
            )
        if self._closed:
            detail = (
                f"{end.address} may be the address of {' or '.join(self._closed[:3])}"
            )
            detail += ", which passes nothing. Only the API knows that."
            cure = "give --os-cloud, or run `neutron-ovs-fix diagnose` on that port"
            return Step(direction, Result.UNKNOWN, detail, cure=cure)
        if not end.port:
            cure = (
                ""
                if self._rules
                else f"if it is a guest's: {self._command_on('its host')}"
            )
            which = "plugged port" if self._rules else "port of this host"
            detail = f"No {which} has the address {end.address}."
            return Step(direction, Result.ELSEWHERE, detail, cure=cure)
        said = opinion.of(end, direction, self._packet, self._rules)
        detail = f"{end.name.capitalize()} is {end.port.status} on {end.far_host}."
        detail += f" {said.reason}"
        cure = "; then ".join(filter(None, [said.cure, self._command_on(end.far_host)]))
        result = Result.DROPPED if said.allows is False else Result.ELSEWHERE
        return Step(direction, result, detail, said.rules, cure)

    def _network(
        self, source: End, destination: End, out: Path | None
    ) -> tuple[Result, str, str]:
        """With the detail and the cure."""
        if not self._is_direct:
            return self._between_networks(source, destination)
        if source.is_here and destination.is_here:
            return Result.PASSED, "Both ends are on one network, and on this host.", ""
        if not (source.is_here or destination.is_here):
            return Result.ELSEWHERE, "It does not come to this host.", ""
        way = self._checks["source" if out else "destination"]["network"]
        if way.result is checks.Result.FAILED:
            return Result.DROPPED, way.detail, way.cure
        if not out:
            is_checked = way.result is checks.Result.OK
            return Result.PASSED if is_checked else Result.ELSEWHERE, way.detail, ""
        exits = [*(f"the tunnel to {end}" for end in out.tunnels), *out.uplinks]
        if exits:
            return Result.PASSED, f"It leaves by {', '.join(exits)}.", ""
        if not out.is_switched:
            return Result.ELSEWHERE, "It does not get that far.", ""
        # A flooded packet also ends on the bridges of other networks.
        last = out.last_on(self._survey.health.bridge_towards_others(source.row))
        detail = f"It does not leave this host. Its way ends at {last}."
        return Result.DROPPED, detail, f"unless the far port is down: {RESTART}"

    def _between_networks(self, *ends: End) -> tuple[Result, str, str]:
        one, other = (end.network for end in ends)
        if not (one and other):
            return Result.ELSEWHERE, "What lies between them is not traced.", ""
        networks = f"networks {one} and {other}"
        if not self._cloud:
            detail = f"A router must join {networks}, which was not checked."
            return Result.ELSEWHERE, detail, ""
        routers = self._cloud.routers_on(one) & self._cloud.routers_on(other)
        if routers:
            detail = f"Router {min(routers)} joins {networks}, and is not traced."
            return Result.ELSEWHERE, detail, ""
        detail = f"No router of Neutron's joins {networks}."
        segments = (end.row.place.segment for end in ends if end.is_here)
        if all(segment and segment.type not in TUNNELS for segment in segments):
            return Result.ELSEWHERE, f"{detail} A physical one may.", ""
        detail += (
            " The packet gets there only if a guest or a chain of routers passes it on."
        )
        cure = (
            "unless one does, for each end: openstack router add subnet ROUTER SUBNET"
        )
        return Result.UNKNOWN, detail, cure
