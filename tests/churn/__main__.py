"""Long churn runs. Exits 1 if a seed leaves anything wrong."""

import argparse
import dataclasses
import random
import sys
import time
from importlib import metadata
from pathlib import Path

from tests.churn.faults import FAULTS
from tests.churn.findings import Result
from tests.churn.guests import STEPS
from tests.churn.run import churn
from tests.sandbox import lossy
from tests.sandbox.cloud import Cloud

#: 1,000 steps then meet each of the eight faults once.
ROUND_LENGTH, ROUNDS_PER_FAULT = 63, 2


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def checkout(text):
    path = Path(text).resolve()
    if not (path / "neutron_ovs_fix").is_dir():
        raise argparse.ArgumentTypeError(f"{path} has no neutron_ovs_fix directory")
    return path


def main():
    parser = argparse.ArgumentParser(prog="churn", description=__doc__)
    parser.add_argument("--agent", choices=("fix", "stock"), default="fix")
    parser.add_argument("--steps", type=int, default=1000, help="for each seed")
    parser.add_argument(
        "--round-length",
        type=positive,
        default=ROUND_LENGTH,
        metavar="STEPS",
        help="from one rest to the next; every other round has a fault",
    )
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=random.sample(range(10**6), 5),
        help="default: five random ones",
    )
    parser.add_argument(
        "--source",
        type=checkout,
        metavar="DIR",
        help="run the agent of the checkout in this directory",
    )
    parser.add_argument(
        "--without",
        choices=[*STEPS, *(fault.name for fault in FAULTS)],
        nargs="+",
        metavar="NAME",
        default=[],
        help="steps and faults to leave out, to narrow a failure down: %(choices)s",
    )
    parser.add_argument(
        "--fresh",
        type=positive,
        metavar="ROUNDS",
        help="after so many rounds, compare with an agent started on an empty switch",
    )
    parser.add_argument(
        "--lose",
        type=float,
        default=0,
        metavar="SHARE",
        help="of its pushes, the server loses this share at random, such as 0.1",
    )
    arguments = parser.parse_args()

    print(f"Neutron {metadata.version('neutron')}: {vars(arguments)}", flush=True)
    cloud = Cloud(l2population=False, settings=lossy.SETTINGS)
    results = []
    for seed in arguments.seeds:
        start = time.monotonic()
        setting = arguments.agent, seed, arguments.source, bool(arguments.lose)
        with lossy.losing(arguments.lose) as lost, churn(cloud, *setting) as run:
            results.append(
                run.run(
                    arguments.steps,
                    arguments.round_length,
                    ROUNDS_PER_FAULT,
                    arguments.without,
                    arguments.fresh,
                )
            )
        if results[-1] != Result():
            print(run)
        seconds = time.monotonic() - start
        print(f"seed {seed}: {results[-1]} in {seconds:.0f} s", flush=True)
        print(f"{lost()} pushes were lost", flush=True)
    total = Result(*map(sum, zip(*map(dataclasses.astuple, results))))
    print(f"total: {total}")
    return int(total != Result())


if __name__ == "__main__":
    sys.exit(main())
