"""Fail every call of the histories once, or repeat one run and print its log."""

import argparse
import collections
import fnmatch
import json
import logging
import os
import sys
import warnings

import greenlet

from tests.convergence.seam import WAYS

#: The random runs of each history.
SEEDS = 4


def parse():
    parser = argparse.ArgumentParser(
        prog="python -m tests.convergence",
        description=__doc__,
        epilog="ways:\n" + "\n".join(f"  {w:12} {text}" for w, text in WAYS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("history", nargs="?", default="*", help="names or patterns, with commas")
    add("call", nargs="?", type=int, help="the one call to fail; 0 lists the calls")
    add("way", nargs="?", choices=WAYS, default="refused", metavar="way")
    add("--seed", type=int, help="repeat this random run")
    add("--seeds", type=int, default=SEEDS, help="so many random runs of each history")
    add(
        "--ways",
        nargs="*",
        choices=WAYS,
        default=WAYS,
        metavar="WAY",
        help="only these",
    )
    add(
        "--thorough",
        action="store_true",
        help="every way for every call, not only for the first from each call stack",
    )
    add("--stock", action="store_true", help="run Neutron's own agent")
    add("--debug", action="store_true", help="also print debug lines and all flows")
    add("--json", help="write the outcome of every run to this file")
    return parser.parse_args()


def print_log(clock, level):
    def stamp(record):
        record.at = clock.now
        record.by = getattr(greenlet.getcurrent(), "name", "")
        return "Agent rpc_loop" not in str(record.msg)

    handler = logging.StreamHandler(sys.stdout)
    handler.addFilter(stamp)
    handler.setFormatter(logging.Formatter("%(at).3f %(by)-6s %(message)s"))
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.disable(logging.NOTSET)


def summarize(runs):
    """The runs that have failed, with those that have the same findings together."""
    alike = collections.defaultdict(list)
    for run in runs:
        if run.findings:
            alike[str([(k, found[0]) for k, found in run.findings.items()])].append(run)
    lines = []
    for first, *others in alike.values():
        lines.append(f"  {first.name} ({first.calls}), and {len(others)} like it")
        for kind, found in first.findings.items():
            lines += [f"      {kind}: {line[:200]}" for line in found[:2]]
            lines += [f"      {kind}: and {len(found) - 2} more"] * (len(found) > 2)
    return lines


def main():
    arguments = parse()
    warnings.simplefilter("ignore")
    logging.disable()
    from neutron_ovs_fix.agent.agent import Agent
    from neutron_ovs_fix.agent.neutron.releases import StockAgent
    from tests.convergence import runs

    agent_class = StockAgent if arguments.stock else Agent
    names = []
    for pattern in arguments.history.split(","):
        names += fnmatch.filter(runs.HISTORIES, pattern) or sys.exit(
            f"The histories are: {', '.join(runs.HISTORIES)}."
        )
    if arguments.call is not None or arguments.seed is not None:
        stage = runs.Stage(names[0], agent_class)
        print_log(stage.world.host.clock, "DEBUG" if arguments.debug else "INFO")
        if arguments.seed is None:
            return bool(stage.one(arguments.call, arguments.way).findings)
        return bool(stage.at_random(arguments.seed).findings)
    report, totals = {}, collections.Counter()
    choice = arguments.seeds, arguments.ways, arguments.thorough
    for name, (calls, done) in runs.explore(names, agent_class, *choice):
        counts = {"calls": calls, "runs": len(done)}
        counts["failed"] = sum(bool(run.findings) for run in done)
        totals.update(counts)
        report[name] = {**counts, "summary": summarize(done), "all": done}
        print(f"{name}: {_figures(counts)}", *report[name]["summary"], sep="\n")
    print(f"In all: {_figures(totals)}, {sum(os.times()[:4]):.0f} s of CPU")
    if arguments.json:
        with open(arguments.json, "w") as file:
            json.dump(report, file)
    return bool(totals["failed"])


def _figures(counts):
    return ", ".join(f"{count} {what}" for what, count in counts.items())


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":
        # The order of a set decides the order of calls, and so their numbers.
        command = [sys.executable, "-m", __package__, *sys.argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONHASHSEED": "0"})
    status = main()
    sys.stdout.flush()
    os._exit(status)  # The agent's threads are not to be unwound.
