"""Take stock, and then our agent, through a guest's stop. Run by tools/demo."""

import argparse
import os
import signal
import subprocess
import sys
import time
from importlib import metadata

from tests.sandbox.bench import CLEAN, Bench
from tests.sandbox.cloud import Cloud
from tests.sandbox.processes import log_dir
from tests.sandbox.server import BIN, Api
from tests.scenarios.departures import stop

STARTED = time.monotonic()
ROWS = {
    "Flows left": lambda outcome: len(outcome.flows_left),
    "Status of the port": lambda outcome: "ACTIVE" if outcome.still_active else "DOWN",
    "Flows of other ports lost": lambda outcome: len(outcome.flows_lost),
    "Other ports cut off": lambda outcome: len(outcome.dark),
}
EXPLORE = f"""
The cloud runs, with our agent, until you leave this shell. Try:
  ovs-vsctl show
  ovs-ofctl -O OpenFlow13 dump-flows br-int
  curl -s {Api.URL}agents
  ip netns
  ip netns exec $AGENT_HOST neutron-ovs-fix audit --config-file $AGENT_CONFIG
"""


def progress(message):
    print(f"[{time.monotonic() - STARTED:3.0f} s] {message}", flush=True)


def compare(host):
    """What a stopped guest leaves under stock, and under ours."""
    progress("Starting neutron-openvswitch-agent, and two guests that stay")
    bench = Bench(host.start("stock"))
    progress("Stopping a third guest as Nova does where libvirt has made its tap")
    stock = bench.run(stop)

    progress("Swapping in neutron-openvswitch-agent-fix")
    host.agent.stop(signal.SIGKILL)
    host.start("fix")
    bench.swept()
    progress("Stopping another guest in the same way")
    return stock, bench.run(stop)


def explore(host):
    print(EXPLORE, flush=True)
    settings = {
        **host.switch.env,
        "AGENT_HOST": host.name,
        "AGENT_CONFIG": host.config,
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "PS1": "(cloud) # ",
    }
    signal.signal(signal.SIGINT, lambda *_: None)
    subprocess.run(
        ["bash", "--norc"],
        env={**os.environ, **{name: str(value) for name, value in settings.items()}},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true")
    keep = parser.parse_args().keep

    host = Cloud(progress).host()
    stock, ours = compare(host)
    print(f"\n{'':28}{'stock ' + metadata.version('neutron'):>14}{'ours':>10}")
    for label, figure in ROWS.items():
        print(f"{label:28}{figure(stock):>14}{figure(ours):>10}")
    print(f"\nLogs: {log_dir()}")
    if keep:
        explore(host)
    return int(ours != CLEAN)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
