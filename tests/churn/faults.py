"""Faults. Guests go on coming and going inside each `with` block."""

import contextlib
import dataclasses
import random
import signal
import time
from typing import Callable

from tests.churn.tampering import tamper
from tests.sandbox import oracle

FAULTS = []
RPC_TIMEOUT = 12


@dataclasses.dataclass
class Fault:
    name: str
    during: Callable
    #: The agent cannot reach the server, and must carry on with what it knows.
    outage: bool = False
    #: A new process follows, which knows only what the switch shows.
    restarts_agent: bool = False
    #: The userspace datapath loses every flow and all of conntrack with its process,
    #: so no agent can keep guests lit or connections alive.
    wipes_switch: bool = False
    #: Flows and tags are changed behind the agent's back, so until it has looked,
    #: guests may be dark or open. Only our agent's flow table can undo all of it.
    tampers: bool = False


def fault(**traits):
    def register(function):
        during = contextlib.contextmanager(function)
        FAULTS.append(Fault(function.__name__, during, **traits))

    return register


@fault()
def ovsdb_client_killed(host):
    host.agent.kill_monitor()
    yield


@fault()
def ovsdb_server_restarted(host):
    host.switch.database.stop()
    host.switch.database.start()
    yield


@fault(wipes_switch=True)
def ovs_vswitchd_restarted(host):
    since = host.agent.mark()
    host.switch.daemon.stop()
    host.switch.daemon.start()
    host.switch.rescan()
    yield
    host.agent.wait_for_line("OVS is restarted", since, timeout=400)


@fault(restarts_agent=True)
def agent_killed(host):
    host.agent.stop(signal.SIGKILL)
    yield
    host.start()


@fault(restarts_agent=True)
def agent_stopped(host):
    host.agent.signal_main_thread(signal.SIGTERM)
    host.agent.wait_for_line("Agent caught SIGTERM", timeout=400)
    yield
    host.agent.stop(signal.SIGKILL)  # As systemd does: stock 29 does not exit.
    host.start()


@fault(tampers=True)
def flows_and_tags_changed(host):
    tamper(host, random.Random(host.agent.mark()))
    yield
    oracle.wait_for_comparison(host.agent)


@contextlib.contextmanager
def _outlasting_the_rpc_timeout():
    end = time.monotonic() + RPC_TIMEOUT + 2
    yield
    time.sleep(max(0, end - time.monotonic()))  # The length is the fault.


@fault(outage=True)
def server_silent(host):
    with host.cloud.server.rpc.frozen(), _outlasting_the_rpc_timeout():
        yield


@fault(outage=True)
def rabbitmq_down(host):
    queue = host.cloud.queue
    queue.stop()
    with _outlasting_the_rpc_timeout():
        yield
    queue.start().wait_until_ready()
    # The server's calls fail until it has reconnected too.
    beat = host.api.agent(host.name)["heartbeat_timestamp"]
    host.agent.wait_for(
        lambda: host.api.agent(host.name)["heartbeat_timestamp"] != beat,
        "a state report to get through",
    )
