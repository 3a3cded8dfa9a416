"""Run a command beside a cloud in which Nova has leaked a port.

The logs' folder gets the cloud's clouds.yaml, and the port's id.
"""

import json
import subprocess
import sys

from tests.sandbox.compute.cloud import Cloud
from tests.sandbox.compute.faults import Faults
from tests.sandbox.processes import log_dir


def main(command):
    faults, cloud = Faults(), Cloud()
    cloud.start()
    port = faults.leak_by_timeout(cloud.admin.add_tenant())
    clouds = {"clouds": {"admin": {"auth": cloud.admin.auth}}}
    (log_dir() / "clouds.yaml").write_text(json.dumps(clouds))
    (log_dir() / "leaked-port").write_text(port["id"])
    status = subprocess.call(command)
    faults.close()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
