"""Measure stock and our agent in turn, print a table and draw the chart."""

import argparse
import collections
import json
import statistics
from importlib import metadata

from tests.benchmark.agent import measures, report
from tests.benchmark.agent.rig import Rig
from tests.sandbox.cloud import Cloud
from tests.sandbox.processes import log_dir


def parse_arguments():
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    add = parser.add_argument
    add("--ports", type=int, nargs="+", default=[10, 100, 1000], help="wired ports")
    add("--samples", type=int, default=20, help="plugs and unplugs in each turn")
    add("--restarts", type=int, default=1, help="of each agent, each with a burst")
    add("--turns", type=int, default=1, help="of those, how many measure the rest")
    add("--chart", help="the SVG file to write; default: beside the logs")
    add("--keep", action="store_true", help="take other sizes from the last run")
    add("--cycles", type=int, help="instead, follow our memory over this many plugs")
    return parser.parse_args()


def grow(rig, count):
    for done in range(0, count, 100):
        guests = rig.new_guests(min(100, count - done))
        rig.plug(guests)
        rig.wait_for_status(guests, "ACTIVE")


def in_turn(rig, spares, arguments):
    """Yields (agent, figures), one sample of each agent at a time.

    A shared machine's speed drifts by more than the targets allow within minutes, so
    neither agent may take its samples in one block. Who goes first alternates too.
    """
    for turn in range(max(arguments.restarts, arguments.turns)):
        for kind in ("fix", "stock") if turn % 2 else ("stock", "fix"):
            yield kind, measures.restart(rig, kind, spares[0])
            yield kind, measures.burst(rig, spares)
            if turn < arguments.turns:
                yield kind, measures.latency(rig, arguments.samples)
                yield kind, measures.idle(rig)


def compare(rig, spares, arguments):
    found = {kind: collections.defaultdict(list) for kind in ("stock", "fix")}
    for kind, figures in in_turn(rig, spares, arguments):
        for measure, figure in figures.items():
            print(f"{kind}: {measure}: {figure:.3f}", flush=True)
            found[kind][measure].append(figure)
    return {
        kind: {measure: statistics.median(turns) for measure, turns in by.items()}
        for kind, by in found.items()
    }


def main():
    arguments = parse_arguments()
    print(f"Neutron {metadata.version('neutron')}", flush=True)
    rig = Rig(Cloud(print, l2population=False))
    rig.host.start("fix")
    spares = rig.new_guests(100)
    rig.cycle(spares)  # So that whoever goes first does not meet a cold server.
    if arguments.cycles:
        grow(rig, 100)
        for done, size in measures.memory_over_cycles(
            rig, spares[:20], arguments.cycles
        ):
            print(f"{done} cycles: {size:.1f} MB", flush=True)
        return
    saved = log_dir() / "figures.json"
    earlier = json.loads(saved.read_text()) if arguments.keep else {}
    figures, wired = {int(ports): by for ports, by in earlier.items()}, 0
    for ports in sorted(set(arguments.ports)):
        print(f"Wiring {ports} ports", flush=True)
        grow(rig, ports - wired)
        wired = ports
        figures[ports] = compare(rig, spares, arguments)
        saved.write_text(json.dumps(figures, indent=1))
    figures = dict(sorted(figures.items()))
    print(report.table(figures))
    report.chart(figures, arguments.chart or log_dir() / "benchmark.svg")


if __name__ == "__main__":
    main()
