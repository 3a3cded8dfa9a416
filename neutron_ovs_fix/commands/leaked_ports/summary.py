"""What a run amounts to: an exit status, lines for people, gauges for Prometheus."""

from __future__ import annotations

import collections
import dataclasses
import time
from typing import Iterator, Mapping, Sequence

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import (
    Consent,
    Finding,
    Kind,
    Verdict,
)
from neutron_ovs_fix.commands.leaked_ports.reclaim import SETTLED, Result
from neutron_ovs_fix.commands.leaked_ports.scan import Scan
from neutron_ovs_fix.commands.output.metrics import Gauge
from neutron_ovs_fix.commands.output.status import Status


@dataclasses.dataclass(frozen=True)
class Summary:
    scan: Scan
    #: By port ID, for the ports that were chosen.
    results: Mapping[str, Result]
    errors: Sequence[str]

    @property
    def remaining(self) -> list[Finding]:
        findings = self.scan.findings
        return [f for f in findings if self.results.get(f.port.id) not in SETTLED]

    @property
    def status(self) -> Status:
        if self.errors or self.scan.context.cell_down or self.scan.untold:
            return Status.UNKNOWN
        for finding in self.remaining:
            if finding.verdict is Verdict.LEAKED or finding.port.id in self.results:
                return Status.FOUND
        return Status.CLEAN

    def lines(self, cloud: Cloud) -> Iterator[str]:
        scope = f"project {cloud.project_id}" if cloud.project_id else "all projects"
        verdicts = collections.Counter(f.verdict for f in self.scan.findings)
        tally = ", ".join(f"{verdicts[v]} {v.value}" for v in Verdict)
        yield f"Scanned {_ports(self.scan.ports_seen)} of {scope}: {tally}."
        results = collections.Counter(self.results.values())
        if results:
            tally = ", ".join(f"{results[r]} {r.value}" for r in Result if results[r])
            yield f"Result: {tally}."

        left = collections.Counter(
            (f.port.project_id, f.verdict) for f in self.remaining if _holds_quota(f)
        )
        freed = collections.Counter(
            f.port.project_id
            for f in self.scan.findings
            if self.results.get(f.port.id) is Result.DELETED
        )
        for project in sorted({f.port.project_id for f in self.scan.findings} - {""}):
            gains = {
                "regained {}": freed[project],
                "would regain {}": left[project, Verdict.LEAKED],
                "could regain up to {} after review": left[project, Verdict.REVIEW],
            }
            told = [words.format(_ports(n)) for words, n in gains.items() if n]
            if told:
                yield f"Project {project} {', '.join(told)}{_quota(cloud, project)}."

    def warnings(self) -> Iterator[str]:
        yield from self.errors
        if Result.CAPPED in self.results.values():
            yield "Stopped at --max-deletions. Run again, or raise it."
        if self.scan.context.cell_down:
            yield "A Nova cell does not answer, so some leaks may have been missed."
        for kind, reason in self.scan.untold.items():
            yield f"Could not tell for the kind {kind.value}. {reason}"

    def gauges(self) -> list[Gauge]:
        left = collections.Counter(
            (f.port.project_id, f.verdict.value) for f in self.remaining
        )
        results = collections.Counter(self.results.values())
        possible = list(Result)
        if Kind.INACTIVE_BINDING not in self.scan.kinds:
            possible.remove(Result.BINDING_DELETED)
        return [
            *run_gauges(self.status),
            Gauge(
                "leaked_ports_scanned",
                "Ports that the last run read.",
                {(): self.scan.ports_seen},
            ),
            Gauge(
                "leaked_ports_remaining",
                "Findings that were still there after the last run.",
                dict(left.items()),
                ("project", "verdict"),
            ),
            Gauge(
                "leaked_ports_results",
                "What became of the ports that the last run was to reclaim.",
                {(result.value,): results[result] for result in possible},
                ("result",),
            ),
        ]


def run_gauges(status: Status) -> list[Gauge]:
    """All that a failed run writes: a count that it never made must not read as 0."""
    return [
        Gauge(
            "leaked_ports_status",
            "Exit code of the last run: 0 no leak remains, 1 leaks remain, 2 unknown.",
            {(): status},
        ),
        Gauge(
            "leaked_ports_last_run_timestamp_seconds",
            "When the last run ended.",
            {(): time.time()},
        ),
    ]


def _holds_quota(finding: Finding) -> bool:
    """Whether acting on the finding, now or on a later day, could free a port."""
    if finding.kind is Kind.SERVER:
        return True
    return finding.consent is not Consent.NEVER and not finding.bindings


def _ports(count: int) -> str:
    return "1 port" if count == 1 else f"{count} ports"


def _quota(cloud: Cloud, project_id: str) -> str:
    try:
        used, limit = cloud.neutron.port_quota(project_id)
    except Exception:
        # It needs an extension and a policy that no verdict depends on, so no kind of
        # bad answer may end the report.
        return " (quota not readable)"
    return f" (quota: {used} of {'unlimited' if limit < 0 else limit} in use)"
