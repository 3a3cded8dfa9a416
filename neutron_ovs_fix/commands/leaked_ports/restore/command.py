"""neutron-ovs-fix restore-ports"""

from __future__ import annotations

import argparse
import collections
import contextlib
import logging
from datetime import datetime, timezone
from pathlib import Path
from typing import Sequence

from neutron_ovs_fix.commands.leaked_ports import access, errors, journal
from neutron_ovs_fix.commands.leaked_ports.restore.outcome import Outcome, Result
from neutron_ovs_fix.commands.leaked_ports.restore.restorer import Restorer
from neutron_ovs_fix.commands.output.arguments import not_empty
from neutron_ovs_fix.commands.output.progress import progress_line
from neutron_ovs_fix.commands.output.report import Report
from neutron_ovs_fix.commands.output.status import Failure, Status

LOG = logging.getLogger(__name__)

COLUMNS = (
    "ID",
    "Project",
    "Addresses",
    "Time",
    "Action",
    "Result",
    "Current ID",
    "Not Restored",
    "Detail",
)
_LINES_TO_NAME = 5


class RestorePorts(Report):
    """Undo what leaked-ports deleted or detached, from its journal.

    Exits 0 if every chosen port is or can be restored in full, 1 if not, 2 if it could
    not tell.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        _add_options(parser)
        self._login = access.Login(parser, getattr(self.app, "arguments", ()))
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        with contextlib.ExitStack() as self._after_rows:
            status = super().run(parsed_args)
            self.app.stdout.flush()
        return status

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], list[Sequence[str]]]:
        args = parsed_args
        # Let cliff refuse a wrong --column now, not once ports have been made.
        self._generate_columns_and_selector(args, COLUMNS)
        reading = _read(args)
        restorer = Restorer(self._login.connect_to_neutron(args), args.apply)
        self._after_rows.enter_context(errors.signals_after_report())
        talkative = self.app.options.verbose_level == 1
        with progress_line(self.app.stderr, talkative) as progress:
            outcomes = restorer.run(reading.entries, progress)

        if restorer.errors or reading.unreadable:
            self.status = Status.UNKNOWN
        elif any(o.missing or o.result is Result.REFUSED for o in outcomes):
            self.status = Status.FOUND
        else:
            self.status = Status.CLEAN
        self._after_rows.callback(_log_summary, outcomes, restorer)
        return COLUMNS, [_row(outcome, args.apply) for outcome in outcomes]


def _read(args: argparse.Namespace) -> journal.Reading:
    """Read the entries that the options choose. One bad choice refuses all."""
    if not (args.ports or args.since or args.until):
        raise Failure("Choose what to restore with --port, --since or --until.")
    if args.since and args.until and args.since > args.until:
        raise Failure("--since is later than --until.")
    ports = set(args.ports)

    def is_chosen(entry: journal.Entry) -> bool:
        in_time = (args.since or entry.time) <= entry.time <= (args.until or entry.time)
        return in_time and (not ports or entry.port.id in ports)

    reading = journal.read(args.journal, is_chosen)
    skipped = {
        **dict.fromkeys(reading.torn, "it breaks off, as when a run dies writing it"),
        **reading.unreadable,
    }
    for number in sorted(skipped)[:_LINES_TO_NAME]:
        LOG.warning("Skipped line %d of %s: %s.", number, args.journal, skipped[number])
    if len(skipped) > _LINES_TO_NAME:
        LOG.warning("Skipped %d lines in all.", len(skipped))
    absent = ports - {entry.port.id for entry in reading.entries}
    if absent:
        when = " in that time" if args.since or args.until else ""
        raise Failure(
            f"Nothing was changed: {args.journal} has no entry{when} for port"
            f" {', '.join(sorted(absent))}."
        )
    return reading


def _log_summary(outcomes: Sequence[Outcome], restorer: Restorer) -> None:
    results = collections.Counter(outcome.result for outcome in outcomes)
    tally = ", ".join(f"{results[r]} {r.value}" for r in Result if results[r])
    LOG.info("%s", f"Result: {tally}." if tally else "No entry is from that time.")
    if results[Result.RESTORABLE]:
        LOG.info("Nothing was changed. Add --apply to restore.")
    for error in restorer.errors:
        LOG.warning("%s", error)


def _row(outcome: Outcome, applied: bool) -> Sequence[str]:
    entry = outcome.entry
    return (
        entry.port.id,
        entry.port.project_id,
        ",".join(map(str, entry.port.addresses)),
        entry.time.astimezone(timezone.utc).isoformat().replace("+00:00", "Z"),
        entry.action,
        outcome.result.value,
        outcome.port_id,
        ",".join(outcome.missing),
        outcome.detail(applied),
    )


def _time(text: str) -> datetime:
    try:
        return journal.parse_time(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time such as 2026-01-31 or 2026-01-31T12:00:00Z"
        ) from None


def _add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("restore")
    group.add_argument(
        "--journal",
        type=Path,
        default=journal.default_path(),
        metavar="<file>",
        help="the journal that leaked-ports wrote (default: %(default)s)",
    )
    group.add_argument(
        "--port",
        action="append",
        type=not_empty,
        default=[],
        dest="ports",
        metavar="<id>",
        help="restore the port that had this ID (repeatable)",
    )
    for option, side in (("--since", "later"), ("--until", "earlier")):
        group.add_argument(
            option,
            type=_time,
            metavar="<time>",
            help=f"restore what was changed at this time or {side}"
            " (ISO 8601, in UTC unless it names a zone)",
        )
    group.add_argument(
        "--apply",
        action="store_true",
        help="make the changes (without this, they are only shown)",
    )
