"""List what a swap will change."""

from __future__ import annotations

import argparse
import logging
from typing import Any, Sequence

from neutron_ovs_fix.commands.audit import snapshots
from neutron_ovs_fix.commands.audit.faults.survey import Survey
from neutron_ovs_fix.commands.audit.report.tally import run_gauges
from neutron_ovs_fix.commands.output import metrics
from neutron_ovs_fix.commands.output.progress import progress_line
from neutron_ovs_fix.commands.output.report import Report
from neutron_ovs_fix.commands.output.status import Failure, Status
from neutron_ovs_fix.commands.preview.changes import Change, changes

LOG = logging.getLogger(__name__)

COLUMNS = ("Change", "Subject", "Port ID", "Now", "After", "Why")


class Preview(Report):
    """List the flows, statuses and tags that a swap to our agent will change.

    Changes nothing. Exits 0 if a swap will change none, 1 if it will, 2 if it could not
    tell.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        given = getattr(self.app, "arguments", ())
        snapshots.add_options(parser, given, "take only one")
        parser.add_argument(
            "--long", action="store_true", help="one row for each flow that goes"
        )
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        self._args = parsed_args
        self._notes: list[tuple[int, str]] = []
        status = Status.UNKNOWN
        try:
            status = Status(super().run(parsed_args))
            return int(status)
        finally:
            for level, note in self._notes:
                LOG.log(level, "%s", note)
            if parsed_args.metrics_file:
                metrics.write(parsed_args.metrics_file, run_gauges("preview", status))

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], list[Sequence[Any]]]:
        talkative = self.app.options.verbose_level == 1
        with progress_line(self.app.stderr, talkative) as progress:
            self._snapshots = snapshots.Snapshots(parsed_args, progress)
            found = self._in_dumps() if parsed_args.dumps else [("", self._here())]
        rows = [(host, *row) for host, some in found for row in some]
        if not self._snapshots.surveyor.cloud:
            gap = "Not checked: statuses, and which ports are closed. Give --os-cloud."
            self._notes.append((logging.WARNING, gap))
        if all(level < logging.ERROR for level, _note in self._notes):
            self.status = Status.FOUND if rows else Status.CLEAN
        self._notes.append((logging.INFO, f"Changes: {len(rows)}."))
        if len(found) > 1:
            return ("Host", *COLUMNS), list(rows)
        return COLUMNS, [row[1:] for row in rows]

    def _here(self) -> list[Change]:
        switch = self._snapshots.switch()
        if not self._args.wait:
            return self._changes("", self._snapshots.of(switch))
        earlier = set(self._changes("", self._snapshots.of(switch)))
        self._snapshots.pause(self._args.wait)
        self._notes.clear()
        return [
            c for c in self._changes("", self._snapshots.of(switch)) if c in earlier
        ]

    def _in_dumps(self) -> list[tuple[str, list[Change]]]:
        found: list[tuple[str, list[Change]]] = []
        for host, survey in self._snapshots.of_dumps():
            if isinstance(survey, Failure):
                self._notes.append((logging.ERROR, f"{host}: {survey}"))
                found.append((host, []))
            else:
                found.append((host, self._changes(f"{host}: ", survey)))
            del survey
        return found

    def _changes(self, prefix: str, survey: Survey) -> list[Change]:
        self._snapshots.surveyor.compare_firewalls(survey)
        self._notes += ((logging.WARNING, prefix + gap) for gap in survey.gaps)
        self._notes += ((logging.ERROR, prefix + d) for d in survey.snapshot.damage)
        return changes(survey, self._args.long)
