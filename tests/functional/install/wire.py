"""Start the given agent script in the sandbox, and say how a new guest fares."""

import sys
from pathlib import Path

from tests.sandbox.cloud import Cloud

if __name__ == "__main__":
    host = Cloud().host().start("fix", Path(sys.argv[1]))
    host.agent.wait_for_line("neutron-ovs-fix is running")
    network = host.api.network()
    guest, peer = host.boot(network), host.boot(network)
    print(guest.status, "reachable" if guest.reaches(peer) else "dark")
