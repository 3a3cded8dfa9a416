"""The one place that changes ports: check again, journal, then delete or detach.

Nothing is carried from one port to the next or from run to run. That is why a run
may be killed anywhere, or overlap another.
"""

from __future__ import annotations

import dataclasses
import enum
import time
from pathlib import Path
from typing import Sequence

from neutron_ovs_fix.leaks import journal
from neutron_ovs_fix.leaks.access import Cloud
from neutron_ovs_fix.leaks.api import BUSY, RETRIES, HttpError
from neutron_ovs_fix.leaks.classifier import Consent, Context, Finding, classify
from neutron_ovs_fix.leaks.records import Json, Port
from neutron_ovs_fix.reporting.progress import Progress
from neutron_ovs_fix.reporting.status import Failure


class Result(enum.Enum):
    DELETED = "deleted"
    DETACHED = "detached"
    GONE = "gone"
    CHANGED = "changed"
    CAPPED = "capped"
    FAILED = "failed"
    SKIPPED = "skipped"


#: After these, the port no longer names a server.
SETTLED = (Result.DELETED, Result.DETACHED, Result.GONE)


def select(
    findings: Sequence[Finding], port_ids: Sequence[str], compute_ports: bool
) -> list[Finding]:
    """The findings that the operator consented to. One bad choice refuses all."""
    if not port_ids:
        given = Consent.COMPUTE_PORTS if compute_ports else Consent.DELETE
        return [finding for finding in findings if finding.consent <= given]
    by_id = {finding.port.id: finding for finding in findings}
    for port_id in port_ids:
        if port_id not in by_id:
            raise Failure(
                f"Nothing was changed: port {port_id} is not among the findings."
                " It is in use, gone, or outside the scanned project."
            )
        if by_id[port_id].consent is Consent.NEVER:
            raise Failure(
                f"Nothing was changed: port {port_id} must stay."
                f" {by_id[port_id].evidence}"
            )
    return [by_id[port_id] for port_id in dict.fromkeys(port_ids)]


@dataclasses.dataclass
class Reclaimer:
    cloud: Cloud
    context: Context
    detach: bool
    journal_path: Path
    cap: int
    results: dict[str, Result] = dataclasses.field(default_factory=dict)
    errors: list[str] = dataclasses.field(default_factory=list)

    def run(self, chosen: Sequence[Finding], progress: Progress) -> None:
        if chosen and "revision-if-match" not in self.cloud.neutron.extensions:
            raise Failure(
                "Nothing was changed: Neutron lacks the extension revision-if-match,"
                " so it would not notice that a port was taken into use."
            )
        self.results = {finding.port.id: Result.SKIPPED for finding in chosen}
        done = 0
        for number, finding in enumerate(chosen, 1):
            port_id = finding.port.id
            if done == self.cap:
                self.results[port_id] = Result.CAPPED
                continue
            progress(f"Reclaiming port {number:,} of {len(chosen):,}")
            try:
                self.results[port_id] = self._reclaim(finding)
            except Failure as error:
                self.results[port_id] = Result.FAILED
                self.errors.append(str(error))
                # A refusal is about one port. After anything else, the port's fate
                # is unknown or the next would fail too.
                if not (isinstance(error, HttpError) and error.status in (403, 409)):
                    return
            done += self.results[port_id] in (Result.DELETED, Result.DETACHED)

    def _reclaim(self, finding: Finding, attempt: int = 0) -> Result:
        port = self._check_again(finding)
        if isinstance(port, Result):
            return port
        action = "detach" if self.detach else "delete"
        verdict = finding.verdict.value
        journal.append(self.journal_path, action, verdict, finding.evidence, port)
        try:
            if self.detach:
                self.cloud.neutron.detach(finding.port)
                return Result.DETACHED
            self.cloud.neutron.delete(finding.port)
            return Result.DELETED
        except HttpError as error:
            if error.status in (404, 412):
                return Result.GONE if error.status == 404 else Result.CHANGED
            if error.status not in BUSY or attempt == RETRIES:
                raise
        # Retried here and not by the session, as the check must follow the wait.
        time.sleep(0.5 * 2**attempt)
        return self._reclaim(finding, attempt + 1)

    def _check_again(self, finding: Finding) -> Json | Result:
        """Return the port's JSON if all that the verdict rests on still holds."""
        before = finding.suspect
        server = self.cloud.nova.show(before.port.device_id)
        if server is None and before.server and before.server.deleted:
            server = before.server
        attachments = self.cloud.neutron.attachments_of(before.port)
        port = self.cloud.neutron.show(before.port.id)
        if port is None:
            return Result.GONE
        now = dataclasses.replace(
            before, port=Port.parse(port), server=server, attachments=attachments
        )
        again = classify(now, self.context)
        same = again and (again.port, again.evidence) == (before.port, finding.evidence)
        return port if same else Result.CHANGED
