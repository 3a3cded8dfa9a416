"""neutron-ovs-fix trace"""

from __future__ import annotations

import argparse
import ipaddress
import re
import shlex
from typing import Sequence

from neutron_ovs_fix.commands.audit import snapshots
from neutron_ovs_fix.commands.audit.firewall import spans
from neutron_ovs_fix.commands.audit.firewall.rules import EGRESS, INGRESS, Rules
from neutron_ovs_fix.commands.diagnose.target import Query
from neutron_ovs_fix.commands.output import arguments
from neutron_ovs_fix.commands.output.report import Report
from neutron_ovs_fix.commands.output.status import Failure, Status
from neutron_ovs_fix.commands.trace.ends import End, Finder
from neutron_ovs_fix.commands.trace.path import Packet, Tracer
from neutron_ovs_fix.commands.trace.steps import Result, Step, Steps

COLUMNS = ("Step", "Result", "Detail", "Rule", "Cure")
#: The options that the command for another host repeats. Others may hold secrets.
_REPEATED = ("--config-file=", "--config-dir=", "--os-cloud=", "--os-region-name=")

_DECISIVE = {Result.DROPPED: Status.FOUND, Result.UNKNOWN: Status.UNKNOWN}

Row = Sequence[str]


class Trace(Report):
    """Follow one packet through this host's switch, and say which rule decides on it.

    Sends nothing and changes nothing. Exits 0 if it is delivered or this host passes
    it, 1 if it is dropped, 2 if it could not tell.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        for end in ("source", "destination"):
            parser.add_argument(
                end,
                type=arguments.not_empty,
                metavar=f"<{end}>",
                help="a port's ID or the first 8 characters of that, its interface, its"
                " MAC or its address; or an outside address",
            )
        parser.add_argument(
            "--protocol",
            type=_protocol,
            metavar="<protocol>",
            help="a name or a number, as in a rule (default: tcp with --port, and"
            " otherwise icmp, which is a ping)",
        )
        parser.add_argument(
            "--port", type=_port, metavar="<port>", help="the destination's port"
        )
        parser.add_argument(
            "--long", action="store_true", help="also list each flow that it meets"
        )
        snapshots.add_config_options(parser.add_argument_group("this host"))
        argv = getattr(self.app, "arguments", ())
        snapshots.add_cloud_options(parser.add_argument_group("the cloud"), argv)
        parser.set_defaults(dumps=[], wait=None)
        return parser

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], list[Row]]:
        self._args = parsed_args
        protocol = parsed_args.protocol or ("tcp" if parsed_args.port else "icmp")
        has_ports = spans.protocol_number(protocol, 4) in spans.WITH_PORTS
        if has_ports and not parsed_args.port:
            raise Failure(f"Give the destination's --port for {protocol}.")
        if parsed_args.port and not has_ports:
            raise Failure("--port goes only with tcp, udp and sctp.")

        queries = _query(parsed_args.source), _query(parsed_args.destination)
        versions = (
            (6,) if spans.protocol_number(protocol, 4) == spans.ICMP[6] else (4, 6)
        )

        reader = snapshots.Snapshots(parsed_args, lambda _message: None)
        switch, cloud = reader.switch(), reader.surveyor.cloud
        survey = reader.of(switch)
        _require_whole(survey.snapshot.damage, bool(cloud))
        ends = source, destination = Finder(survey, cloud).ends(*queries, versions)
        if not any(end.is_here or end.port for end in ends):
            raise Failure(
                f"Neither {source.address} nor {destination.address} is a port's"
                + (" in the cloud." if cloud else " on this host. Give --os-cloud.")
            )
        version = spans.version_of(spans.of_prefix(source.address))
        number = spans.protocol_number(protocol, version) or 0
        packet = Packet(source.address, destination.address, number, parsed_args.port)
        rules = (
            Rules(cloud, filter(None, (end.port for end in ends))) if cloud else None
        )
        tracer = Tracer(switch.ask, survey.snapshot)
        command = self._command(queries, ends)
        steps = Steps(
            survey, tracer, rules, cloud, lambda host: f"run on {host}: {command}"
        )
        taken = steps.of(source, destination, packet)
        if any(step.agrees is False for step in taken):
            # The audit's comparison tells a missed change from somebody's own flow.
            names = [end.row.name for end in ends if end.target.rows]
            reader.surveyor.compare_firewalls(survey, names)
            _require_whole(survey.snapshot.damage, has_cloud=True)
            tracer.paths.clear()
            taken = steps.of(source, destination, packet)

        rows: list[Row] = [
            ("packet", "", f"{packet} from {source} to {destination}", "", "")
        ]
        rows += map(_row, taken)
        if parsed_args.long:
            hops = (hop for path in tracer.paths for hop in path.hops)
            rows += [("flow", "", str(hop), "", "") for hop in hops]
        self.status, verdict = _verdict(taken)
        return COLUMNS, [*rows, _agreement(taken, bool(cloud)), verdict]

    def _command(self, queries: Sequence[Query], ends: Sequence[End]) -> str:
        """The same trace, in words that another host understands."""
        args = self._args
        words = ["neutron-ovs-fix", "trace"]
        for query, end in zip(queries, ends):
            words.append(end.port.id if end.port and not query.address else end.address)
        words += ["--protocol", args.protocol] if args.protocol else []
        words += ["--port", str(args.port)] if args.port else []
        words += [
            word for word in args.config + args.cloud if word.startswith(_REPEATED)
        ]
        return shlex.join(words)


def _require_whole(damage: Sequence[str], has_cloud: bool) -> None:
    if damage:
        advice = " To trace without the cloud, give --no-cloud." * has_cloud
        raise Failure(" ".join(damage) + advice)


def _agreement(steps: Sequence[Step], has_cloud: bool) -> Row:
    wrong = [step.name for step in steps if step.agrees is False]
    if wrong:
        detail = f"The switch does not do what the API says at {' and '.join(wrong)}."
        return "api", "disagrees", detail, "", ""
    if any(step.agrees for step in steps):
        return "api", "agrees", "The switch does what the API says.", "", ""
    detail = (
        "No step could be compared."
        if has_cloud
        else "Give --os-cloud for the rules' IDs."
    )
    return "api", "not checked", detail, "", ""


def _verdict(steps: Sequence[Step]) -> tuple[Status, Row]:
    for result, status in _DECISIVE.items():
        for step in (step for step in steps if step.result is result):
            return status, _row(step._replace(name="verdict"))
    filters = [step for step in steps if step.name in (EGRESS, INGRESS)]
    passed = [step for step in filters if step.result is Result.PASSED]
    cure = "; ".join(dict.fromkeys(step.cure for step in filters if step.cure))
    if not passed:
        detail = "Neither end is on this host."
        return Status.UNKNOWN, _row(Step("verdict", Result.UNKNOWN, detail, cure=cure))
    # What it has not followed must not pass for being in order.
    rest = (step for step in steps if step.result in (Result.ELSEWHERE, Result.WARNING))
    detail = " ".join(step.detail.strip() for step in (passed[-1], *rest))
    is_whole = all(step.result is not Result.ELSEWHERE for step in steps)
    outcome = "delivered" if is_whole else "passed here"
    return Status.CLEAN, ("verdict", outcome, detail, ",".join(passed[-1].rules), cure)


def _row(step: Step) -> Row:
    rules = ",".join(step.rules)
    return step.name, step.result.value, step.detail.strip(), rules, step.cure


def _query(text: str) -> Query:
    query = Query(text)
    if re.fullmatch(r"\d+(\.\d+){3}(:\d+)?", query.text) and not query.address:
        raise Failure(f"{query.text} is not an address. Give a port number as --port.")
    if query.address and "/" in text:
        prefix = ipaddress.ip_network(query.text, strict=False)
        if prefix.num_addresses > 2 and str(prefix.network_address) == query.address:
            raise Failure(f"{query.text} is a prefix. Give one of its addresses.")
    return query


def _protocol(text: str) -> str:
    if not spans.protocol_number(text.strip(), 4):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a protocol's name, such as tcp, or a number from 1 to 255"
        )
    return text.strip()


def _port(text: str) -> int:
    if not (text.strip().isdecimal() and 0 < int(text) < 1 << 16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)
