"""The agent or Open vSwitch restarts while a port is parked, disabled or cut off."""

import contextlib
import signal

from tests.sandbox.processes import run
from tests.scenarios.outages import SWITCH_RESTART
from tests.scenarios.registry import scenario
from tests.scenarios.steps import park, parked, unused_address


@contextlib.contextmanager
def _agent_stopped(trial, next_kind=None):
    with trial.agent_stopped():
        yield
        trial.agent.kind = next_kind or trial.agent.kind


def _restart_agent(trial, next_kind=None):
    with _agent_stopped(trial, next_kind):
        pass


def _pair_on_their_own_network(trial):
    network = trial.api.network()
    return trial.start(trial.guest(network=network), trial.guest(network=network))


@scenario
def agent_restarts_while_a_network_is_parked(trial):
    """a network's two guests are suspended, the agent restarts, and they resume"""
    server, client = _pair_on_their_own_network(trial)
    # By default the server's own kernel gives up after 15 s without a device.
    run("ip", "netns", "exec", server.namespace, "sysctl", "net.ipv4.tcp_retries2=255")
    trial.stream(server, client)
    server.lose_device()
    park(trial, client)
    _restart_agent(trial)
    # It would be given the parked network's local VLAN, if that had been forgotten.
    stranger = trial.boot(alone=True, port_security_enabled=False)
    pings = trial.forbid(client, stranger)
    server.regain_device()
    client.regain_device()
    trial.expect_reach(client, server)
    trial.expect_status(client, "ACTIVE")
    trial.keep_trying(pings)


@scenario
def device_returns_while_the_agent_is_stopped(trial):
    """a parked port's device returns while no agent runs"""
    guest = trial.boot()
    trial.stream(trial.witness, guest)
    park(trial, guest)
    trial.forbid(guest, trial.witness, address=unused_address())
    with _agent_stopped(trial):
        guest.regain_device()
    trial.expect_live(guest)


@scenario
def enabled_while_the_agent_is_stopped(trial):
    """a disabled guest is enabled while no agent runs"""
    guest = trial.boot()
    trial.update(guest, admin_state_up=False)
    trial.expect_status(guest, "DOWN")
    with _agent_stopped(trial):
        trial.api.update_port(guest.id, admin_state_up=True)
    trial.expect_live(guest)


@scenario
def agent_starts_while_the_server_is_away(trial):
    """the agent restarts during an outage, and must leave running guests their flows"""
    guest = trial.boot()
    trial.stream(trial.witness, guest)
    trial.watch(guest)
    trial.hold_status(guest)
    trial.agent.stop(signal.SIGKILL)
    with trial.cloud.server.rpc.frozen():
        trial.agent.start()
        trial.agent.wait_for_line(r"(?s)(Timeout in RPC method.*){2}")
        trial.expect_reach(guest, when="during the outage")
    trial.host.wait_until_ready()
    trial.expect_sweep(timeout=60)
    trial.expect_live(guest)


@scenario
def swapped_for_stock_while_parked(trial):
    """an operator goes back to stock while a guest is suspended, and it resumes"""
    guest, kind = trial.boot(), trial.agent.kind
    with parked(trial, guest):
        _restart_agent(trial, "stock")
    trial.expect_live(guest)
    if kind != "stock":
        _restart_agent(trial, kind)


def _restart_the_switch(trial):
    since = trial.agent.mark()
    with trial.switch_away():
        pass
    trial.agent.wait_for_line("OVS is restarted", since)
    trial.expect_recovery(timeout=30)
    trial.rest()


@scenario(**SWITCH_RESTART)
def switch_restarts_while_parked(trial):
    """ovs-vswitchd restarts while a network's only ports are parked, and they return"""
    first, second = _pair_on_their_own_network(trial)
    first.lose_device()
    with parked(trial, second):
        _restart_the_switch(trial)
        first.regain_device()
    trial.expect_reach(first, second)
    trial.expect_status(first, "ACTIVE")
    segment = trial.api.get(f"networks/{first.network}")["provider:segmentation_id"]
    trial.expect(
        lambda: trial.switch.dump("br-tun", f"tun_id={segment}"),
        "the network's tunnel traffic is not admitted",
    )


@scenario(**SWITCH_RESTART)
def switch_restarts_while_disabled(trial):
    """ovs-vswitchd restarts under two disabled guests, which must stay cut off"""
    first, second = trial.start(trial.guest(), trial.guest(alone=True))
    for guest in (first, second):
        trial.update(guest, admin_state_up=False)
        trial.expect_status(guest, "DOWN")
    trial.rest()
    probes = [trial.forbid(first, trial.witness), trial.forbid(first, second)]
    _restart_the_switch(trial)
    trial.keep_trying(probes[0])
    for pings in probes:
        trial.probes.stop(pings)
    trial.update(first, admin_state_up=True)
    trial.expect_live(first)


@scenario
def database_restarts_while_parked(trial):
    """ovsdb-server restarts, and a parked guest returns before the agent reconnects"""
    guest, bystander = trial.start(trial.guest(), trial.guest())
    trial.stream(trial.witness, guest)
    trial.stream(trial.witness, bystander)
    trial.hold_status(bystander)
    trial.watch(bystander)
    with parked(trial, guest):
        trial.switch.database.stop()
        trial.switch.database.start()
    trial.expect_reach(guest, timeout=30)
    trial.expect_live(guest, bystander)
