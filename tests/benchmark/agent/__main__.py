"""Measure stock and our agent in turn, print a table and draw the chart."""

import argparse
import collections
import functools
import json
import statistics
from importlib import metadata

from tests.benchmark.agent import full_host, measures, report
from tests.benchmark.agent.rig import Rig, grow
from tests.sandbox.cloud import Cloud
from tests.sandbox.processes import log_dir

AGENTS = ["stock", "fix"]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    add = parser.add_argument
    add("--ports", type=int, nargs="+", default=[10, 100, 1000], help="wired ports")
    add("--full-host", action="store_true", help="five networks and a large group")
    add("--only", nargs="+", choices=full_host.MEASURES, help="of --full-host")
    add("--crowd", type=int, help="with --full-host, instead: a group of this size")
    add("--seconds", type=int, default=300, help="for which its members come and go")
    add("--agents", nargs="+", choices=AGENTS, default=AGENTS, help="one, to profile")
    add("--samples", type=int, default=20, help="plugs and unplugs in each turn")
    add("--restarts", type=int, default=1, help="of each agent, each with a burst")
    add("--turns", type=int, default=1, help="of those, how many measure the rest")
    add("--chart", help="the SVG file to write; default: beside the logs")
    add("--keep", action="store_true", help="take other sizes from the last run")
    add("--cycles", type=int, help="instead, follow our memory over this many plugs")
    return parser.parse_args()


def in_turn(rig, spares, arguments):
    """Yields (agent, figures), one sample of each agent at a time.

    A shared machine's speed drifts by more than the targets allow within minutes, so
    neither agent may take its samples in one block. Who goes first alternates too.
    """
    take_turn = measures.turn
    if arguments.full_host:
        take_turn = functools.partial(full_host.turn, chosen=arguments.only)
    for turn in range(max(arguments.restarts, arguments.turns)):
        samples = arguments.samples * (arguments.full_host or turn < arguments.turns)
        for kind in arguments.agents[:: -1 if turn % 2 else 1]:
            for figures in take_turn(rig, kind, spares, samples):
                yield kind, figures


def compare(rig, spares, arguments):
    found = {kind: collections.defaultdict(list) for kind in arguments.agents}
    for kind, figures in in_turn(rig, spares, arguments):
        for measure, figure in figures.items():
            print(f"{kind}: {measure}: {figure:.3f}", flush=True)
            found[kind][measure].append(figure)
    return {
        kind: {measure: statistics.median(turns) for measure, turns in by.items()}
        for kind, by in found.items()
    }


def in_a_crowd(rig, spares, arguments):
    from tests.benchmark.agent.crowd import Crowd  # It imports much of Neutron.

    grow(rig, max(arguments.ports))
    crowd = Crowd(rig, arguments.crowd)
    figures = full_host.restart(rig, "fix", spares[-1])
    figures.update(crowd.measure(spares[: 2 * arguments.samples], arguments.seconds))
    for measure, figure in figures.items():
        print(f"{measure}: {figure:.3f}")


def main():
    arguments = parse_arguments()
    print(f"Neutron {metadata.version('neutron')}", flush=True)
    cloud = Cloud(print, l2population=False)
    if arguments.full_host:
        rig = Rig(cloud, full_host.NETWORKS, full_host.create_group(cloud.api))
    else:
        rig = Rig(cloud)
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
    if arguments.crowd:
        in_a_crowd(rig, spares, arguments)
        return
    saved = log_dir() / ("full-host.json" if arguments.full_host else "figures.json")
    earlier = json.loads(saved.read_text()) if arguments.keep else {}
    figures, wired = {int(ports): by for ports, by in earlier.items()}, 0
    for ports in sorted(set(arguments.ports)):
        print(f"Wiring {ports} ports", flush=True)
        if rig.agent.kind != "fix":  # Stock would take much longer over it.
            rig.agent.stop()
            rig.host.start("fix")
        grow(rig, ports - wired)
        wired = ports
        figures[ports] = compare(rig, spares, arguments)
        saved.write_text(json.dumps(figures, indent=1))
        if arguments.full_host:
            flows, took = full_host.switch_alone(rig)
            print(f"Open vSwitch alone takes all {flows:,} flows in {took:.2f} s")
    figures = dict(sorted(figures.items()))
    if len(arguments.agents) > 1:
        print(report.table(figures))
    if len(arguments.agents) > 1 and not arguments.full_host:
        report.chart(figures, arguments.chart or log_dir() / "benchmark.svg")


if __name__ == "__main__":
    main()
