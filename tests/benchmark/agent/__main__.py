"""Measure the agent's speed on a full host. Each sample is printed as it is taken."""

import argparse
import collections
import statistics
import time
from importlib import metadata

from tests.benchmark.agent import full_host
from tests.benchmark.agent.rig import Rig
from tests.sandbox.cloud import Cloud

AGENTS = "stock", "fix"


class Figures:
    def __init__(self, rig):
        self._rig, self._started = rig, time.monotonic()
        self._samples = collections.defaultdict(lambda: {kind: [] for kind in AGENTS})

    def take(self, ports, samples):
        for measure, figure in samples:
            kind, seconds = self._rig.agent.kind, time.monotonic() - self._started
            line = f"{seconds:4.0f} s: {ports} ports, {kind}: {measure}: {figure:.3f}"
            print(line, flush=True)
            self._samples[ports, measure][kind].append(figure)

    def table(self):
        yield "| Ports | Measure: median (samples) | Stock | Ours | Ratio |"
        yield "|---|---|---|---|---|"
        for (ports, measure), by in self._samples.items():
            stock, ours = (statistics.median(by[kind] or [0]) for kind in AGENTS)
            cells = " | ".join(_cell(by[kind]) for kind in AGENTS)
            ratio = f"{ours / stock:.3f}" if stock else ""
            yield f"| {ports} | {measure} | {cells} | {ratio} |"


def _cell(samples):
    listed = ", ".join(f"{sample:.3g}" for sample in samples)
    return listed and f"{statistics.median(samples):.3g} ({listed})"


def compare(host, figures, arguments):
    """The machine's speed drifts, so neither agent takes its samples in one block."""
    host.fill(arguments.ports, "fix")
    for _ in range(arguments.samples):
        for kind in reversed(AGENTS):
            figures.take(arguments.ports, host.turn(kind))


def scale(host, figures, arguments):
    """Stock only rests on the large host, since a change takes it many minutes."""
    from tests.benchmark.agent.crowd import Crowd  # It imports much of Neutron.

    def changes(ports):
        for _ in range(arguments.samples):
            figures.take(ports, host.restart("fix"))
            figures.take(ports, host.member_changes())
            figures.take(ports, host.rule_changes())
            figures.take(ports, host.switch_alone())

    ports, minute = arguments.ports, arguments.minute
    host.fill(ports // 10, "fix")
    changes(ports // 10)
    host.fill(ports, "stock")
    # Stock does nothing less often than twice a minute.
    figures.take(ports, host.idle([minute / 2] * arguments.samples))
    changes(ports)
    figures.take(ports, host.idle([minute], " in the minute after a change"))
    figures.take(ports, host.idle([minute] * arguments.samples))
    figures.take(ports, host.idle([minute], " with a dump", host.end_the_monitors))
    crowd = Crowd(host, 5 * ports)
    figures.take(ports, crowd.measure(2 * arguments.samples, 5 * minute))


def main():
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    runs = parser.add_subparsers(required=True, metavar="RUN")
    for run, ports, summary in (
        (compare, 300, "stock and ours in turn"),
        (scale, 1000, "ours on a small host and a large one, and in a large group"),
    ):
        sub = runs.add_parser(run.__name__, help=summary)
        sub.set_defaults(run=run)
        sub.add_argument("--ports", type=int, default=ports, help=f"default: {ports}")
        sub.add_argument("--samples", type=int, default=3, help="default: 3")
    sub.add_argument("--minute", type=int, default=60, help="its seconds, for a trial")
    arguments = parser.parse_args()
    print(f"Neutron {metadata.version('neutron')}", flush=True)
    cloud = Cloud(print, l2population=False)
    rig = Rig(cloud, full_host.NETWORKS, full_host.create_group(cloud.api))
    figures = Figures(rig)
    arguments.run(full_host.FullHost(rig), figures, arguments)
    print(*figures.table(), sep="\n")


if __name__ == "__main__":
    main()
