"""The process ends after a fatal error, so that its service manager can start it."""

import subprocess
import sys

#: A loop that asks for the pid during a respawn leaves Neutron with the dead one's.
STALE_PID = """
import logging, os, sys
from neutron.agent.common.async_process import AsyncProcess
from neutron_ovs_fix.agent.neutron import process
from neutron_ovs_fix.agent.neutron.releases import StockAgent

StockAgent.rpc_loop = lambda self, polling_manager: sys.exit(1)
logging.basicConfig(force=True)
process.DEADLINE = 3
process.Process(StockAgent)
client = AsyncProcess(["tail", f"--pid={os.getpid()}", "-f", "/dev/null"])
client.start()
client._pid = str(2**22 + 1)  # Linux gives no process so high a number.
try:
    StockAgent.rpc_loop(None, polling_manager=None)
finally:
    print("stopping the client", flush=True)
    try:
        client.stop()
    finally:
        print("it did not hang", flush=True)
"""


def test_it_ends_although_neutron_waits_for_a_client_that_it_has_not_killed():
    command = sys.executable, "-c", STALE_PID
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout) == (1, "stopping the client\n")
    assert "SystemExit: 1" in ended.stderr
