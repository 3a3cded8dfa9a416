"""neutron-ovs-fix check"""

from __future__ import annotations

import argparse
import inspect
import json
import logging
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, Iterator, Sequence

from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.faults import FAULTS
from neutron_ovs_fix.commands.output.progress import progress_line
from neutron_ovs_fix.commands.output.report import Report
from neutron_ovs_fix.commands.output.status import Failure, Status

LOG = logging.getLogger(__name__)

COLUMNS = ("Fault", "When", "Stock", "Fix", "Effect")
TIMEOUT = 600
#: The child gets our module path, so it probes the Neutron that we would run on.
_PROBE = (
    "import sys; _, results, *sys.path[:] = sys.argv; del sys.argv[1:];"
    "from neutron_ovs_fix.commands.check import probe; probe.main(results)"
)


class Check(Report):
    """Say which known faults the installed Neutron has, and if our agent fits it.

    Needs neither root nor Open vSwitch. Exits 0 if the agent has none of the faults,
    1 if it has, 2 if it could not tell.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument(
            "--agent",
            choices=("stock", "fix"),
            default="stock",
            help="the agent that the exit code is about; a package build wants fix"
            " (default: %(default)s)",
        )
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        self._notes: list[tuple[int, str]] = []
        status = super().run(parsed_args)
        for level, note in self._notes:
            LOG.log(level, "%s", note)
        return status

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], list[Sequence[str]]]:
        try:
            release = stock.release()
        except metadata.PackageNotFoundError:
            raise Failure(f"Neutron is not installed for {sys.executable}.") from None
        talkative = self.app.options.verbose_level == 1
        with progress_line(self.app.stderr, talkative) as progress:
            progress(f"Trying {len(FAULTS)} faults on Neutron {release}")
            results = _run_probe(release)
        agents = results["agents"]
        self.status = _status(agents.get(parsed_args.agent))
        self._notes.append((logging.INFO, f"Judged the Neutron in {results['path']}."))
        self._notes += _notes(release, agents, results["mismatches"])

        rows: list[Sequence[str]] = []
        for fault in FAULTS:
            name = fault.__name__
            own, fix = (agents.get(kind, {}).get(name) for kind in ("stock", "fix"))
            when = inspect.getdoc(fault) or ""
            rows.append((name, when, _verdict(own), _verdict(fix), _effect(own)))
        return COLUMNS, rows


def _run_probe(release: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        try:
            done = subprocess.run(
                [sys.executable, "-c", _PROBE, str(results), *sys.path],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Failure(
                f"Neutron's agent was still busy after {TIMEOUT} s."
            ) from None
        for line in done.stderr.splitlines():
            LOG.debug("%s", line)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit {done.returncode}"
            raise Failure(f"The agent of Neutron {release} cannot be loaded: {cause}")
        return json.loads(results.read_text())


def _verdict(result: dict[str, Any] | None) -> str:
    if result is None:
        return "cannot run"
    if "error" in result:
        return "unknown"
    return "affected" if result["problems"] else "ok"


def _effect(result: dict[str, Any]) -> str:
    problems = result.get("problems", [])
    left = [text[len("leaves ") :] for text in problems if text.startswith("leaves ")]
    others = [text for text in problems if not text.startswith("leaves ")]
    return "; ".join([*others, f"leaves {', '.join(left)}"] if left else others)


def _status(results: dict[str, Any] | None) -> Status:
    if results is None:
        return Status.FOUND  # It does not fit this Neutron.
    verdicts = set(map(_verdict, results.values()))
    if "unknown" in verdicts:
        return Status.UNKNOWN
    return Status.FOUND if "affected" in verdicts else Status.CLEAN


def _notes(
    release: str, agents: dict[str, Any], missing: list[str]
) -> Iterator[tuple[int, str]]:
    for kind, results in agents.items():
        agent = "Its own agent" if kind == "stock" else "neutron-openvswitch-agent-fix"
        verdicts = list(map(_verdict, results.values()))
        unknown = verdicts.count("unknown")
        yield (
            logging.INFO,
            (f"Neutron {release}. " if kind == "stock" else "")
            + f"{agent} has {verdicts.count('affected')} of {len(verdicts)} faults"
            + (f", and {unknown} could not be tried." if unknown else "."),
        )
        for error in sorted({r["error"] for r in results.values() if "error" in r}):
            yield logging.ERROR, f"  {error}"
    if missing:
        yield logging.ERROR, "neutron-openvswitch-agent-fix cannot run on this Neutron:"
        for mismatch in missing:
            yield logging.ERROR, f"  {mismatch}"
    else:
        yield logging.INFO, "This Neutron has all the methods that it needs."
