"""Exits 1 if `trace` or `audit` says what a real packet does not bear out."""

import argparse
import os
import random
import sys

from neutron_ovs_fix.agent.neutron import stock


def main():
    parser = argparse.ArgumentParser("python -m tests.tracing", description=__doc__)
    parser.add_argument("--steps", type=int, default=250, help="for each agent")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    agents = ("fix", "stock")
    parser.add_argument("--agents", nargs="+", choices=agents, default=agents)
    arguments = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":
        # Neutron goes through sets of ids, and a seed must give the same run again.
        command = [sys.executable, "-m", __package__, *sys.argv[1:]]
        os.execve(command[0], command, {**os.environ, "PYTHONHASHSEED": "0"})
    stock.load_entry()  # This chooses between eventlet and threads.
    from tests.tracing import run

    return run.main(arguments.seed, arguments.steps, arguments.agents)


if __name__ == "__main__":
    sys.exit(main())
