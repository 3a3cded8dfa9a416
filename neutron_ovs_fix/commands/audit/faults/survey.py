"""All that one snapshot of a host shows to be wrong.

To add a finding, call its check in survey() and name its kind in KINDS. A check yields
Problems, which the report and the metrics take from there.
"""

from __future__ import annotations

import collections
import dataclasses
from typing import Container, Iterator

from neutron_ovs_fix.commands.audit.faults import (
    bindings,
    findings,
    firewalls,
    health,
    trunks,
    tunnels,
)
from neutron_ovs_fix.commands.audit.faults.judge import Leftovers, judge
from neutron_ovs_fix.commands.audit.faults.problems import NotChecked, Problem
from neutron_ovs_fix.commands.audit.model.snapshot import Snapshot
from neutron_ovs_fix.commands.audit.model.wiring import Wiring
from neutron_ovs_fix.commands.audit.read.cloud import (
    Answer,
    Cloud,
    CloudPort,
    UnknownHost,
)
from neutron_ovs_fix.commands.output.status import Failure

#: The kinds of Problem. Each has a metric, even while there is none of it.
KINDS = (
    *("lost_flows", "no_filter", "no_forwarding", "wrong_tag", "dead_vlan"),
    *("deleted_port", "unbound_port", "failed_binding", "missing_row"),
    *("empty_trunk", "stale_tunnel", *firewalls.KINDS),
)
#: Begins the note that says why the cloud's answer is missing.
NO_BINDINGS = "Not checked: the ports' bindings. "


@dataclasses.dataclass
class Survey:
    snapshot: Snapshot
    wiring: Wiring
    health: health.Health
    leftovers: Leftovers
    problems: list[Problem]
    #: What was not checked, in words.
    gaps: list[str]
    answer: Answer | None

    def __bool__(self) -> bool:
        return bool(self.leftovers or self.problems)

    def also_in(self, earlier: Survey) -> Survey:
        seen = {(p.identity, each) for p in earlier.problems for each in p.evidence}
        return dataclasses.replace(
            self,
            leftovers=self.leftovers.also_in(earlier.leftovers),
            problems=[
                problem
                for problem in self.problems
                if any((problem.identity, each) in seen for each in problem.evidence)
            ],
        )


def survey(snapshot: Snapshot, answer: Answer | None = None) -> Survey:
    if answer:
        snapshot = bindings.described(snapshot, answer)
    wiring = Wiring(snapshot)
    checks = health.Health(snapshot, wiring)
    leftovers = judge(snapshot, wiring)
    problems = list(bindings.problems(snapshot, wiring, answer)) if answer else []
    problems += trunks.problems(snapshot)
    settled = {problem.identity for problem in problems}
    reasons: collections.Counter[str] = collections.Counter()
    for outcome in checks.of_all_ports():
        if not isinstance(outcome, Problem):
            reasons[outcome.reason] += not (answer and outcome is health.CLOSED)
        elif outcome.identity not in settled and not (
            # The cloud has said whether the row should be there, and closed.
            answer and outcome.kind == "dead_vlan" and outcome.subject in answer.of_rows
        ):
            problems.append(outcome)
    if wiring.has_firewall and not answer:
        reasons[firewalls.NO_CLOUD.reason] += 1
    if not leftovers.knows_vlans:
        reasons["local VLANs. Add `ovs-vsctl list Port`"] += 1
    if not snapshot.has_all_ports:
        reasons["leftovers, since a live port may be missing from the rows"] += 1
    gaps = [*snapshot.gaps, *(f"Not checked: {reason}." for reason in +reasons)]
    return Survey(snapshot, wiring, checks, leftovers, problems, gaps, answer)


class Surveyor:
    """Asks the cloud, if there is one. Without its answer, the rest is still done."""

    def __init__(self, cloud: Cloud | None, host: str | None) -> None:
        self.cloud, self._host = cloud, host

    def survey(self, snapshot: Snapshot, usual_name: str | None = None) -> Survey:
        answer = None
        if self.cloud:
            try:
                answer = self.cloud.about(snapshot, self._host, usual_name)
            except Failure as failure:
                # A shell may well hold the variables of another cloud than a dump's.
                is_foreign = isinstance(failure, UnknownHost) and not snapshot.is_live
                notes = snapshot.gaps if is_foreign else snapshot.damage
                notes.append(f"{NO_BINDINGS}{failure}")
        found = survey(snapshot, answer)
        if self.cloud and answer and answer.uses_l2population:
            ask = self.cloud.endpoints_of
            try:
                found.problems += tunnels.problems(found.snapshot, found.wiring, ask)
            except Failure as failure:
                snapshot.damage.append(f"Not checked: the tunnels. {failure}")
        return found

    def compare_firewalls(
        self, found: Survey, only: Container[str] | None = None
    ) -> list[NotChecked] | None:
        """Add the differences of each row from the API, or `only` of those so named.

        Returns what was left unchecked, or None if no row was compared.
        """
        if not (self.cloud and found.answer):
            return None
        rows = firewalls.comparable(found.wiring, found.health, found.answer)
        chosen = [row for row in rows if only is None or row.name in only]
        if not chosen:
            return None
        check = firewalls.Firewalls(
            found.snapshot, found.wiring, self.cloud, found.answer
        )
        try:
            outcomes = list(check.outcomes(chosen))
        except Failure as failure:
            found.snapshot.damage.append(f"Not checked: security groups. {failure}")
            return None
        found.problems += [each for each in outcomes if isinstance(each, Problem)]
        unchecked = list(
            dict.fromkeys(each for each in outcomes if isinstance(each, NotChecked))
        )
        found.gaps += [f"Not checked: {each.reason}." for each in unchecked]
        return unchecked

    def findings(self, found: Survey) -> list[findings.Finding]:
        return findings.group(found.leftovers, found.problems, dict(self._ports(found)))

    def _ports(self, found: Survey) -> Iterator[tuple[str, CloudPort | None]]:
        if not (self.cloud and found.answer):
            return
        yield from found.answer.of_rows.items()
        for port in found.answer.bound:
            # QoS rows name their port by its ID, or by the name that its row had.
            for name in (
                port.id,
                *(f"{k}{port.id[:11]}" for k in ("tap", "qvo", "vhu")),
            ):
                if name not in found.answer.of_rows:
                    yield name, port
        macs = sorted(
            filter(None, {stale.claim.mac for stale in found.leftovers.flows})
        )
        try:
            ports = list(self.cloud.ports("mac_address", macs))
        except Failure as failure:
            found.gaps.append(f"Not looked up: whose the leftovers were. {failure}")
            return
        # Ports of different networks may have the same MAC.
        counts = collections.Counter(port.mac for port in ports)
        yield from ((port.mac, port) for port in ports if counts[port.mac] == 1)
