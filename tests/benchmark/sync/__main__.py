"""What the comparison with the server costs, and how soon it makes up for a loss."""

import argparse
from importlib import metadata

from tests.benchmark.sync import delay
from tests.sandbox import lossy
from tests.sandbox.cloud import Cloud


def main():
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument("--only", choices=("cost", "delay"))
    parser.add_argument("--ports", type=int, default=100, help="on the host")
    parser.add_argument("--members", type=int, default=600, help="of their group")
    arguments = parser.parse_args()
    print(f"Neutron {metadata.version('neutron')}", flush=True)
    cloud = Cloud(settings=lossy.SETTINGS)
    if arguments.only != "cost":
        delay.measure(cloud)
    if arguments.only != "delay":
        from tests.benchmark.sync import cost, outage  # They import much of Neutron.

        outage.simulate(*cost.measure(cloud, arguments.ports, arguments.members))


if __name__ == "__main__":
    main()
