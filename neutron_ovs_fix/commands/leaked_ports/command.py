"""neutron-ovs-fix leaked-ports"""

from __future__ import annotations

import argparse
import contextlib
import functools
import logging
from datetime import timedelta
from pathlib import Path
from typing import Sequence

from neutron_ovs_fix.commands.leaked_ports import (
    absence,
    access,
    errors,
    journal,
    reclaim,
)
from neutron_ovs_fix.commands.leaked_ports.classifier import Consent, Finding, Kind
from neutron_ovs_fix.commands.leaked_ports.orphans.search import search
from neutron_ovs_fix.commands.leaked_ports.summary import Summary, run_gauges
from neutron_ovs_fix.commands.output import metrics
from neutron_ovs_fix.commands.output.arguments import not_empty, whole_number
from neutron_ovs_fix.commands.output.progress import progress_line
from neutron_ovs_fix.commands.output.report import Report
from neutron_ovs_fix.commands.output.status import Failure, Status

LOG = logging.getLogger(__name__)

COLUMNS = (
    "ID",
    "Project",
    "Server",
    "Device Owner",
    "Addresses",
    "Verdict",
    "Needs",
    "Result",
    "Evidence",
)
_NEEDS = {
    Consent.DELETE: "delete",
    Consent.COMPUTE_PORTS: "include-compute-ports",
    Consent.PORT_ID: "port",
    Consent.NEVER: "",
}


class LeakedPorts(Report):
    """Find the ports that Nova leaked, and reclaim them if asked.

    Exits 0 if no leaked port remains, 1 if some do, 2 if it could not tell.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        _add_scan_options(parser)
        _add_reclaim_options(parser)
        self._login = access.Login(parser, getattr(self.app, "arguments", ()))
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        gauges = None
        try:
            with contextlib.ExitStack() as self._after_rows:
                status = super().run(parsed_args)
                self.app.stdout.flush()
            gauges = self._summary.gauges()
            return status
        finally:
            if parsed_args.metrics_file:
                gauges = gauges or run_gauges(Status.UNKNOWN)
                metrics.write(parsed_args.metrics_file, gauges)

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], list[Sequence[str]]]:
        args = parsed_args
        acts = args.delete or args.detach
        if not acts and (args.ports or args.include_compute_ports):
            raise Failure(
                "--port and --include-compute-ports need --delete or --detach."
            )
        # Without --kind, a script that reads the columns by position finds no new one.
        asked = args.kinds or "Kind" in (*args.columns, *args.sort_columns)
        columns = (*COLUMNS, "Kind") if asked else COLUMNS
        # Let cliff refuse a wrong --column now, not once ports are gone.
        self._generate_columns_and_selector(args, columns)
        names = args.kinds or [Kind.SERVER.value]
        kinds = tuple(kind for kind in Kind if kind.value in names or "all" in names)

        cloud = self._login.connect(args)
        talkative = self.app.options.verbose_level == 1
        with progress_line(self.app.stderr, talkative) as progress:
            found = search(cloud, kinds, timedelta(seconds=args.min_age), progress)
            reclaimer = reclaim.Reclaimer(
                cloud, found.context, args.detach, args.journal, args.max_deletions
            )
            if acts:
                chosen = reclaim.select(
                    found.findings,
                    args.ports,
                    args.include_compute_ports,
                    functools.partial(absence.explain, cloud, found),
                )
                self._after_rows.enter_context(errors.signals_after_report())
                reclaimer.run(chosen, progress)

        summary = self._summary = Summary(found, reclaimer.results, reclaimer.errors)
        self.status = summary.status
        self._after_rows.callback(_log_summary, summary, cloud, args.journal)
        return columns, [
            _row(finding, summary.results.get(finding.port.id))[: len(columns)]
            for finding in found.findings
        ]


def _log_summary(summary: Summary, cloud: access.Cloud, journal_path: Path) -> None:
    """This goes to stderr, so that stdout is only the chosen format.

    It comes after the rows, because it asks Neutron for quotas, which may fail or hang.
    """
    for line in summary.lines(cloud):
        LOG.info("%s", line)
    if any(result in reclaim.DONE for result in summary.results.values()):
        LOG.info("Journal: %s", journal_path)
    for line in summary.warnings():
        LOG.warning("%s", line)


def _row(finding: Finding, result: reclaim.Result | None) -> Sequence[str]:
    port = finding.port
    return (
        port.id,
        port.project_id,
        port.device_id,
        port.device_owner,
        ",".join(map(str, port.addresses)),
        finding.verdict.value,
        _NEEDS[finding.consent],
        result.value if result else "",
        finding.evidence,
        finding.kind.value,
    )


def _add_scan_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("scan")
    scope = group.add_mutually_exclusive_group()
    scope.add_argument(
        "--project",
        type=not_empty,
        metavar="<project>",
        help="scan one project, by name or ID"
        " (default: all for an admin, their own for a member)",
    )
    scope.add_argument(
        "--all-projects",
        action="store_true",
        help="fail unless the credentials can scan all projects",
    )
    group.add_argument(
        "--kind",
        action="append",
        choices=[*(kind.value for kind in Kind), "all"],
        default=[],
        dest="kinds",
        metavar="<kind>",
        help="what to look for: %(choices)s (repeatable; default: server, which is"
        " Nova's leaks). The others need an admin, and are changed only by --port",
    )
    group.add_argument(
        "--min-age",
        type=whole_number(0),
        default=3600,
        metavar="<seconds>",
        help="leave a port alone until it and its server's deletion are this old"
        " (default: %(default)s)",
    )
    group.add_argument(
        "--page-size",
        type=whole_number(1),
        default=access.PAGE_SIZE,
        metavar="<count>",
        help="items to ask for in one request (default: %(default)s)",
    )
    group.add_argument(
        "--metrics-file",
        type=not_empty,
        metavar="<file>",
        help="write Prometheus textfile metrics, also when the run fails",
    )


def _add_reclaim_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reclaim (without these, nothing is changed)")
    action = group.add_mutually_exclusive_group()
    action.add_argument("--delete", action="store_true", help="delete leaked ports")
    action.add_argument(
        "--detach",
        action="store_true",
        help="instead of deleting a port, clear its device ID and owner",
    )
    choice = group.add_mutually_exclusive_group()
    choice.add_argument(
        "--port",
        action="append",
        default=[],
        dest="ports",
        metavar="<id>",
        help="act on this leaked or review port and no other (repeatable)",
    )
    choice.add_argument(
        "--include-compute-ports",
        action="store_true",
        help="also act on the compute:* ports of DELETED servers that were made after"
        " their server and show no sign of a user, such as a name or a floating IP",
    )
    group.add_argument(
        "--max-deletions",
        type=whole_number(1),
        default=100,
        metavar="<count>",
        help="delete or detach at most this many ports (default: %(default)s)",
    )
    group.add_argument(
        "--journal",
        type=Path,
        default=journal.default_path(),
        metavar="<file>",
        help="record each port here first, for restore-ports (default: %(default)s)",
    )
