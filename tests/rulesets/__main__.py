"""Random rule sets. Exits 1 if our flows differ from a fresh stock agent's.

Where they differ because stock's are wrong, traced packets decide.
"""

import argparse
import os
import random
import sys

from neutron_ovs_fix.agent.neutron import stock


def main():
    parser = argparse.ArgumentParser("python -m tests.rulesets", description=__doc__)
    parser.add_argument("--steps", type=int, default=400, help="for each seed")
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=random.sample(range(10**6), 5),
        help="default: five random ones",
    )
    parser.add_argument("--be-stock", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":
        # Neutron goes through sets of ids, and a seed must give the same run again.
        command = [sys.executable, "-m", __package__, *sys.argv[1:]]
        os.execve(command[0], command, {**os.environ, "PYTHONHASHSEED": "0"})
    stock.load_entry()  # This chooses between eventlet and threads.
    from tests.rulesets import fresh, run

    if arguments.be_stock:
        return fresh.serve(arguments.be_stock)
    return int(not run.main(arguments.seeds, arguments.steps))


if __name__ == "__main__":
    sys.exit(main())
