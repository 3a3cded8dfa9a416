"""What a run has counted over all its hosts, and that as metrics."""

from __future__ import annotations

import collections
import time
from typing import Mapping, Sequence

from neutron_ovs_fix.commands.audit.faults import findings, problems
from neutron_ovs_fix.commands.audit.faults.findings import Finding
from neutron_ovs_fix.commands.audit.faults.survey import KINDS
from neutron_ovs_fix.commands.output.metrics import Gauge
from neutron_ovs_fix.commands.output.status import Status

_LEFTOVERS = ("port_flow", "vlan_flow", "qos_row", "stuck_row")
_ABOUT_LEFTOVERS = "Flows and OVSDB rows that belong to no live port."
_ABOUT_PROBLEMS = "What ports and bridges lack, and where the cloud disagrees."


class Tally:
    def __init__(self) -> None:
        #: Each host's name and result.
        self.hosts: list[tuple[str, Status]] = []
        #: What --fix has removed, by kind. None without --fix.
        self.removed: Mapping[str, int] | None = None
        #: The cloud's hosts that are not among them. None if it was not asked.
        self.missing: list[str] | None = None
        self._flows = self._victims = 0
        self._kinds: collections.Counter[str] = collections.Counter()
        self._severities: collections.Counter[str] = collections.Counter()

    @property
    def status(self) -> Status:
        return max((status for _host, status in self.hosts), default=Status.UNKNOWN)

    def add_doubtful(self, host: str) -> None:
        self.hosts.append((host, Status.UNKNOWN))

    def add(self, host: str, flows: int, found: Sequence[Finding]) -> None:
        self.hosts.append((host, Status.FOUND if found else Status.CLEAN))
        self._flows += flows
        self._victims += len({row.name for f in found for row in f.victims})
        for finding in found:
            self._severities[str(finding.severity)] += 1
            self._kinds.update(map(findings.kind_of, finding.flows))
            self._kinds.update(problem.kind for problem in finding.problems)
            self._kinds.update(qos_row=len(finding.rows), stuck_row=bool(finding.stuck))

    def summary(self) -> str:
        count = collections.Counter(status for _host, status in self.hosts)
        return (
            f"Hosts: {len(self.hosts)}. Clean: {count[Status.CLEAN]}. With findings:"
            f" {count[Status.FOUND]}. Could not tell: {count[Status.UNKNOWN]}."
        ) + (f" Missing: {len(self.missing)}." if self.missing else "")

    def gauges(self) -> list[Gauge]:
        """Empty if no host has a result. A 0 would say that all is well."""
        if all(status is Status.UNKNOWN for _host, status in self.hosts):
            return []
        severities = list(map(str, problems.Severity))
        found = [
            Gauge(
                "audit_findings",
                "Rows of the report.",
                {(): sum(self._severities.values())},
            ),
            _by("kind", _LEFTOVERS, self._kinds, "audit_leftovers", _ABOUT_LEFTOVERS),
            Gauge("audit_flows", "Flows read.", {(): self._flows}),
            _by("kind", KINDS, self._kinds, "audit_problems", _ABOUT_PROBLEMS),
            _by(
                "severity",
                severities,
                self._severities,
                "audit_findings_by_severity",
                "Findings of each severity.",
            ),
            Gauge(
                "audit_victims",
                "Live ports that a leftover harms.",
                {(): self._victims},
            ),
        ]
        if self.removed is not None:
            about = "What --fix has removed."
            found.append(
                _by("kind", [*self.removed], self.removed, "audit_removed", about)
            )
        if self.missing is not None:
            about = "Hosts of the cloud that have no dump."
            found.append(Gauge("audit_hosts_missing", about, {(): len(self.missing)}))
        if len(self.hosts) > 1:
            # Of two hosts with one name, the worse comes last and counts.
            worst = dict(sorted(self.hosts))
            about = "Each host's result, as an exit code."
            found.append(_by("host", [*worst], worst, "audit_host_status", about))
        return found


def _by(
    label: str, values: Sequence[str], counts: Mapping[str, int], name: str, about: str
) -> Gauge:
    return Gauge(name, about, {(value,): counts[value] for value in values}, [label])


def run_gauges(command: str, status: Status) -> list[Gauge]:
    return [
        Gauge(
            f"{command}_status",
            "Exit code of the last run: 0 clean, 1 findings, 2 unknown.",
            {(): int(status)},
        ),
        Gauge(
            f"{command}_last_run_timestamp_seconds", "When it ended.", {(): time.time()}
        ),
    ]
