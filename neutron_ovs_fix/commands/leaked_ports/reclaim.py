"""The one place that changes ports: check again, journal, then delete or detach.

Nothing is carried from one port to the next or from run to run. That is why a run
may be killed anywhere, or overlap another.
"""

from __future__ import annotations

import dataclasses
import enum
import time
from pathlib import Path
from typing import Callable, Sequence

from neutron_ovs_fix.commands.api.service import BUSY, RETRIES, HttpError
from neutron_ovs_fix.commands.leaked_ports import errors, journal, unbinding
from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import (
    Consent,
    Context,
    Finding,
    Kind,
    classify,
)
from neutron_ovs_fix.commands.leaked_ports.holders import Holders
from neutron_ovs_fix.commands.leaked_ports.neutron import FLOATING_IP, PORT_FORWARDING
from neutron_ovs_fix.commands.leaked_ports.orphans import search
from neutron_ovs_fix.commands.leaked_ports.records import Json, PortRecord
from neutron_ovs_fix.commands.output.progress import Progress
from neutron_ovs_fix.commands.output.status import Failure


class Result(enum.Enum):
    DELETED = "deleted"
    DETACHED = "detached"
    BINDING_DELETED = "binding-deleted"
    GONE = "gone"
    CHANGED = "changed"
    CAPPED = "capped"
    FAILED = "failed"
    SKIPPED = "skipped"


#: This run changed the port.
DONE = (Result.DELETED, Result.DETACHED, Result.BINDING_DELETED)
#: After these, the finding no longer holds.
SETTLED = (*DONE, Result.GONE)


def select(
    findings: Sequence[Finding],
    port_ids: Sequence[str],
    compute_ports: bool,
    why_absent: Callable[[str], str] = lambda port_id: "",
) -> list[Finding]:
    """The findings that the operator consented to. One bad choice refuses all."""
    if not port_ids:
        given = Consent.COMPUTE_PORTS if compute_ports else Consent.DELETE
        return [finding for finding in findings if finding.consent <= given]
    by_id = {finding.port.id: finding for finding in findings}
    refusals = []
    for port_id in dict.fromkeys(port_ids):
        if port_id not in by_id:
            reason = why_absent(port_id)
            refusals.append(f"port {port_id} is not among the findings. {reason}")
        elif by_id[port_id].consent is Consent.NEVER:
            refusals.append(f"port {port_id} must stay. {by_id[port_id].evidence}")
    if refusals:
        raise Failure(f"Nothing was changed: {' Also, '.join(refusals)}")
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
        for finding in chosen:
            if finding.bindings and self.detach:
                raise Failure(
                    f"Nothing was changed: port {finding.port.id} is listed for an"
                    " inactive binding. --delete removes that, and keeps the port."
                )
        self.results = {finding.port.id: Result.SKIPPED for finding in chosen}
        done = 0
        for number, finding in enumerate(chosen, 1):
            port_id = finding.port.id
            if done == self.cap:
                self.results[port_id] = Result.CAPPED
                continue
            try:
                progress(f"Reclaiming port {number:,} of {len(chosen):,}")
                self.results[port_id] = self._reclaim(finding)
            except errors.ANY as error:
                self.results[port_id] = Result.FAILED
                self.errors.append(errors.describe(error, f"port {port_id}"))
                # A refusal is about one port. After anything else, the port's fate
                # is unknown or the next would fail too.
                if not (isinstance(error, HttpError) and error.status in (403, 409)):
                    return
            done += self.results[port_id] in DONE

    def _reclaim(self, finding: Finding, attempt: int = 0) -> Result:
        port = self._check_again(finding)
        if isinstance(port, Result):
            return port
        self._record(finding, port)
        try:
            return self._change(finding, port)
        except HttpError as error:
            if error.status in (404, 412):
                return Result.GONE if error.status == 404 else Result.CHANGED
            if error.status not in BUSY or attempt == RETRIES:
                raise
        # Retried here and not by the session, as the check must follow the wait.
        time.sleep(0.5 * 2**attempt)
        return self._reclaim(finding, attempt + 1)

    def _record(self, finding: Finding, port: Json) -> None:
        if finding.bindings:
            action, more = journal.DELETE_BINDING, {"bindings": list(finding.bindings)}
        elif self.detach:
            action, more = journal.DETACH, {}
        else:
            action, more = journal.DELETE, self._attachments_in_full(finding)
        verdict, evidence = finding.verdict.value, finding.evidence
        journal.append(self.journal_path, action, verdict, evidence, port, **more)

    def _change(self, finding: Finding, port: Json) -> Result:
        neutron = self.cloud.neutron
        if finding.bindings:
            for binding in finding.bindings:
                neutron.delete_binding(finding.port, binding["host"])
            return Result.BINDING_DELETED
        if self.detach:
            neutron.detach(finding.port, unbinding.changes(port))
            return Result.DETACHED
        neutron.delete(finding.port)
        return Result.DELETED

    def _attachments_in_full(self, finding: Finding) -> dict[str, list[Json]]:
        """What Neutron drops with a port, and does not show as a part of it."""
        neutron, attachments = self.cloud.neutron, finding.suspect.attachments
        found = {}
        if FLOATING_IP in attachments:
            found["floating_ips"] = neutron.floating_ips_of(finding.port)
        if PORT_FORWARDING in attachments:
            found["port_forwardings"] = neutron.port_forwardings_of(finding.port)
        return found

    def _check_again(self, finding: Finding) -> Json | Result:
        """Return the port's JSON if all that the verdict rests on still holds."""
        before = finding.suspect
        server = None
        if finding.kind is Kind.SERVER:
            server = self.cloud.nova.show(before.port.device_id)
            if server is None and before.server and before.server.deleted:
                server = before.server
        attachments = self.cloud.neutron.attachments_of(before.port)
        port = self.cloud.neutron.show(before.port.id)
        if port is None:
            return Result.GONE
        now = dataclasses.replace(
            before, port=PortRecord.parse(port), server=server, attachments=attachments
        )
        if finding.kind is Kind.SERVER:
            again = classify(now, self.context)
        else:
            again = search.judge_afresh(self.cloud, finding.kind, now, self.context)
        again = again and Holders(self.cloud).spare(again)
        same = again and (again.port, again.evidence) == (before.port, finding.evidence)
        return port if same else Result.CHANGED
