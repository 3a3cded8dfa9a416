"""Faults. Guests go on coming and going inside each `with` block."""

import contextlib
import signal
import time

FAULTS = []
RPC_TIMEOUT = 12


def fault(function):
    FAULTS.append(contextlib.contextmanager(function))


@fault
def ovsdb_client_killed(host):
    host.agent.kill_monitor()
    yield


@fault
def ovsdb_server_restarted(host):
    host.switch.database.stop()
    host.switch.database.start()
    yield


@fault
def ovs_vswitchd_restarted(host):
    since = host.agent.mark()
    host.switch.daemon.stop()
    host.switch.daemon.start()
    host.switch.rescan()
    yield
    host.agent.wait_for_line("OVS is restarted", since, timeout=400)


@fault
def agent_killed(host):
    host.agent.stop(signal.SIGKILL)
    yield
    host.start()


@fault
def agent_stopped(host):
    host.agent.signal_main_thread(signal.SIGTERM)
    host.agent.wait_for_line("Agent caught SIGTERM", timeout=400)
    yield
    host.agent.stop(signal.SIGKILL)  # As systemd does: stock 29 does not exit.
    host.start()


def _outlast_the_rpc_timeout():
    time.sleep(RPC_TIMEOUT + 2)  # Not a wait for anything: the length is the fault.


@fault
def server_silent(host):
    with host.cloud.server.rpc.frozen():
        yield
        _outlast_the_rpc_timeout()


@fault
def rabbitmq_down(host):
    queue = host.cloud.queue
    queue.stop()
    yield
    _outlast_the_rpc_timeout()
    queue.start().wait_until_ready()
    # The server's calls fail until it has reconnected too.
    beat = host.api.agent(host.name)["heartbeat_timestamp"]
    host.agent.wait_for(
        lambda: host.api.agent(host.name)["heartbeat_timestamp"] != beat,
        "a state report to get through",
    )
