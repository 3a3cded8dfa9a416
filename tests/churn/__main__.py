"""Long churn runs. Exits 1 if a seed leaves anything wrong."""

import argparse
import dataclasses
import random
import sys
from importlib import metadata

from tests.churn.run import Result, churn
from tests.sandbox.cloud import Cloud


def main():
    parser = argparse.ArgumentParser(prog="churn", description=__doc__)
    parser.add_argument("--agent", choices=("fix", "stock"), default="fix")
    parser.add_argument("--steps", type=int, default=1000, help="for each seed")
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=random.sample(range(10**6), 5),
        help="default: five random ones",
    )
    arguments = parser.parse_args()

    print(f"Neutron {metadata.version('neutron')}: {vars(arguments)}", flush=True)
    cloud = Cloud(l2population=False)
    results = []
    for seed in arguments.seeds:
        with churn(cloud, arguments.agent, seed) as run:
            results.append(run.run(arguments.steps, 50, rounds_per_fault=3))
        if results[-1] != Result():
            print(run)
        print(f"seed {seed}: {results[-1]}", flush=True)
    total = Result(*map(sum, zip(*map(dataclasses.astuple, results))))
    print(f"total: {total}")
    return int(total != Result())


if __name__ == "__main__":
    sys.exit(main())
