"""neutron-ovs-fix audit"""

from __future__ import annotations

import argparse
import logging
import time
from typing import Any, Iterator, Sequence

from neutron_ovs_fix.audit import saved
from neutron_ovs_fix.audit.findings import Finding, group
from neutron_ovs_fix.audit.judge import Leftovers, judge
from neutron_ovs_fix.audit.snapshot import Snapshot
from neutron_ovs_fix.reporting import arguments, metrics
from neutron_ovs_fix.reporting.progress import progress_line
from neutron_ovs_fix.reporting.report import Report
from neutron_ovs_fix.reporting.status import Failure, Status

LOG = logging.getLogger(__name__)

_OWNER = ("Port", "MAC", "Address", "OFPort", "VLAN")
COLUMNS = (*_OWNER, "Flows", "QoS Rows", "Stuck", "Cure")
LONG_COLUMNS = (*_OWNER, "Kind", "Where", "Leftover")
#: Time for an agent to notice a change and to act on it.
POLLS_BETWEEN_LOOKS = 5


class Audit(Report):
    """Find what departed ports left in Open vSwitch, on this host or in saved dumps.

    Changes nothing. Exits 0 if clean, 1 on findings, 2 if it could not tell.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        _add_options(parser)
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        self._notes: list[tuple[int, str]] = []
        self._counts: list[metrics.Gauge] = []
        status = Status.UNKNOWN
        try:
            status = Status(super().run(parsed_args))
            return int(status)
        finally:
            # On stderr and after the rows, so that stdout is only the chosen format.
            for level, note in self._notes:
                LOG.log(level, "%s", note)
            if parsed_args.metrics_file:
                counts = [] if status is Status.UNKNOWN else self._counts
                metrics.write(parsed_args.metrics_file, _run_gauges(status) + counts)

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], list[Sequence[Any]]]:
        if not parsed_args.dumps:
            snapshot, leftovers = self._look_twice(parsed_args)
        elif parsed_args.config or parsed_args.wait is not None:
            raise Failure(
                "Saved dumps take no --config-file, --config-dir or --wait."
                " Repeat --config-file for each of the agent's files."
            )
        else:
            snapshot = saved.read(parsed_args.dumps)
            leftovers = judge(snapshot)

        findings = group(leftovers)
        self.status = Status.FOUND if findings else Status.CLEAN
        if snapshot.damage:
            self.status = Status.UNKNOWN
        self._counts = _count_gauges(snapshot, leftovers, findings)
        self._notes += _notes(snapshot, leftovers, findings, bool(parsed_args.dumps))
        if parsed_args.long:
            return LONG_COLUMNS, [row for f in findings for row in _long_rows(f)]
        return COLUMNS, [
            (*_owner(f), len(f.flows), len(f.rows), bool(f.stuck), f.cure)
            for f in findings
        ]

    def _look_twice(self, args: argparse.Namespace) -> tuple[Snapshot, Leftovers]:
        # Imported here, so that saved dumps can be read without oslo.config.
        from neutron_ovs_fix.audit.live import Switch

        switch = Switch(args.config, args.timeout)
        snapshot = switch.look()
        first = judge(snapshot)
        if not first:
            return snapshot, first
        wait = args.wait
        if wait is None:
            wait = POLLS_BETWEEN_LOOKS * max(switch.polling_interval, 1)
        LOG.debug("Looking again in %d s", wait)
        talkative = self.app.options.verbose_level == 1
        with progress_line(self.app.stderr, talkative) as progress:
            progress(f"Looking again in {wait} s")
            time.sleep(wait)
        snapshot = switch.look()
        return snapshot, judge(snapshot).also_in(first)


def _owner(finding: Finding) -> list[str]:
    lists = finding.macs, finding.addresses, finding.ports, map(str, finding.vlans)
    return [finding.name, *(",".join(values) for values in lists)]


def _long_rows(finding: Finding) -> Iterator[Sequence[str]]:
    owner = _owner(finding)
    if finding.stuck:
        yield (*owner, "stuck_row", "Interface", finding.stuck.name)
    for stale in finding.flows:
        kind = "port_flow" if stale.port_is_gone else "vlan_flow"
        yield (*owner, kind, stale.bridge, str(stale.flow))
    for orphan in finding.rows:
        yield (*owner, "qos_row", orphan.row.table, orphan.row.uuid)


def _notes(
    snapshot: Snapshot, leftovers: Leftovers, findings: list[Finding], once: bool
) -> Iterator[tuple[int, str]]:
    bridges = ", ".join(sorted({bridge.name for bridge in snapshot.bridges}))
    yield (
        logging.INFO,
        f"Read {_flows_read(snapshot)} flows ({bridges}) and"
        f" {len(snapshot.interfaces)} interfaces. Findings: {len(findings)}.",
    )
    if findings and once:
        yield (
            logging.INFO,
            "Dumps are one look: a port that came or went between them may be listed.",
        )
    for gap in snapshot.gaps:
        yield logging.WARNING, gap
    if not leftovers.knows_vlans:
        yield logging.WARNING, "Not checked: local VLANs. Add `ovs-vsctl list Port`."
    for line in snapshot.damage:
        yield logging.ERROR, line
    if snapshot.damage:
        yield logging.ERROR, "So the result may be wrong or incomplete."


def _flows_read(snapshot: Snapshot) -> int:
    return sum(len(bridge.flows) for bridge in snapshot.bridges)


def _run_gauges(status: Status) -> list[metrics.Gauge]:
    return [
        metrics.Gauge(
            "audit_status",
            "Exit code of the last run: 0 clean, 1 findings, 2 unknown.",
            {(): int(status)},
        ),
        metrics.Gauge(
            "audit_last_run_timestamp_seconds", "When it ended.", {(): time.time()}
        ),
    ]


def _count_gauges(
    snapshot: Snapshot, leftovers: Leftovers, findings: list[Finding]
) -> list[metrics.Gauge]:
    port_flows = sum(stale.port_is_gone for stale in leftovers.flows)
    kinds = {
        "port_flow": port_flows,
        "vlan_flow": len(leftovers.flows) - port_flows,
        "qos_row": len(leftovers.rows),
        "stuck_row": len(leftovers.stuck),
    }
    return [
        metrics.Gauge("audit_findings", "Rows of the report.", {(): len(findings)}),
        metrics.Gauge(
            "audit_leftovers",
            "Flows and OVSDB rows that belong to no live port.",
            {(kind,): count for kind, count in kinds.items()},
            ["kind"],
        ),
        metrics.Gauge("audit_flows", "Flows read.", {(): _flows_read(snapshot)}),
    ]


def _add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dumps",
        nargs="*",
        metavar="<dump>",
        help="saved output of `ovs-ofctl dump-flows` and `ovs-vsctl list Interface`:"
        " files, - for standard input, or an unpacked sosreport (default: this host)",
    )
    parser.add_argument(
        "--long",
        action="store_true",
        help="one row for each flow or OVSDB row, not for each port",
    )
    parser.add_argument(
        "--metrics-file",
        type=arguments.not_empty,
        metavar="<file>",
        help="write Prometheus textfile metrics, also when the run fails",
    )
    host = parser.add_argument_group("this host")
    for option, metavar in (("--config-file", "<file>"), ("--config-dir", "<folder>")):
        host.add_argument(
            option,
            action="append",
            default=[],
            dest="config",
            type=f"{option}={{}}".format,
            metavar=metavar,
            help="as given to the agent (repeatable)",
        )
    host.add_argument(
        "--wait",
        type=arguments.whole_number(0),
        metavar="<seconds>",
        help="time between the two looks"
        f" (default: {POLLS_BETWEEN_LOOKS} of the agent's polling intervals)",
    )
    host.add_argument(
        "--timeout",
        type=arguments.whole_number(1),
        default=60,
        metavar="<seconds>",
        help="give up if Open vSwitch takes longer to answer (default: %(default)s)",
    )
