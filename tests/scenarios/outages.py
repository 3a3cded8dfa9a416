"""Local work goes on while the server, the broker or a part of the switch is away."""

import re
import time

from tests.sandbox.agent import COMPLETED
from tests.scenarios.registry import scenario
from tests.scenarios.trial import RPC_TIMEOUT

#: Time for an agent that first waits out a call, and then sleeps before the next.
ONE_CALL = 4 * RPC_TIMEOUT + 4
#: After a restart of the switch, Neutron makes several calls before it writes flows.
SEVERAL_CALLS = 2 * ONE_CALL
#: The switch's own start and its reconnection count as dark, and each can vary by 1 s.
SWITCH_RESTART = {"allowance": 4, "stock_opens_early": True}
L2POPULATION = {"agent": {"l2_population": True}}


def let_the_agent_notice(trial):
    """An agent that is waiting for the server does not come to rest."""
    trial.rest(timeout=2)


@scenario(ci=True)
def unplug_and_plug_with_the_server_away(trial):
    """one guest is unplugged and another is plugged, while the server is silent"""
    leaver, newcomer = trial.boot(), trial.guest()
    trial.update(newcomer)
    trial.watch(newcomer)
    with trial.server_away():
        leaver.unplug()
        newcomer.plug()
        trial.expect_reach(newcomer, timeout=ONE_CALL, when="in the outage")
    trial.expect_live(newcomer)
    trial.expect_status(leaver, "DOWN")


def device_returns_during(trial, outage):
    guest = trial.boot()
    trial.expect_live(guest)
    with outage():
        guest.lose_device()
        let_the_agent_notice(trial)
        guest.regain_device()
        trial.expect_reach(guest, timeout=ONE_CALL, when="in the outage")
    trial.expect_status(guest, "ACTIVE", SEVERAL_CALLS)
    trial.expect_live(guest)


@scenario
def device_returns_with_the_server_away(trial):
    """a device goes and returns while the server is silent"""
    device_returns_during(trial, trial.server_away)


@scenario
def device_returns_with_the_broker_away(trial):
    """a device goes and returns while RabbitMQ is down"""
    device_returns_during(trial, trial.broker_away)


@scenario(**SWITCH_RESTART)
def switch_restart_with_the_server_away(trial):
    """while the server is silent, a port leaves and then ovs-vswitchd restarts"""
    leaver = trial.boot()
    with trial.server_away():
        leaver.unplug()
        let_the_agent_notice(trial)
        with trial.switch_away():
            pass
        trial.expect_recovery(SEVERAL_CALLS, when="in the outage")
    trial.expect_status(leaver, "DOWN", SEVERAL_CALLS)


@scenario(**SWITCH_RESTART)
def row_deleted_while_the_switch_is_dead(trial):
    """ovs-vswitchd is killed, a row is deleted at once, and it starts again"""
    leaver = trial.boot()
    trial.agent.wait_for_line(COMPLETED, trial.agent.mark(), interval=0.01)
    with trial.switch_away():
        trial.switch.vsctl("--no-wait", "del-port", leaver.name)
    if trial.expect_recovery(timeout=30):
        trial.expect_status(leaver, "DOWN")


def far_port(trial, network):
    """An ACTIVE port, which is the only one of a host where nothing runs."""
    elsewhere = trial.cloud.paper_host(trial.host)
    fields = trial.host.port_fields(network, **{"binding:host_id": elsewhere})
    port = trial.api.create("ports", "port", **fields)
    trial.cloud.database.sql(
        f"UPDATE neutron.ports SET status = 'ACTIVE' WHERE id = '{port['id']}'"
    )
    return port


@scenario(config=L2POPULATION, **SWITCH_RESTART)
def switch_restart_and_a_failed_report(trial):
    """ovs-vswitchd restarts, and the server refuses the reports that follow"""
    network = trial.api.network()
    far = far_port(trial, network)
    # With fewer than three ports of a network here, l2population resends unasked.
    guests = trial.start(*(trial.guest(network=network) for _ in range(3)))

    def reports():
        """Stock reports every port again, and ours one of each network."""
        return sum(len(trial.cloud.server.reports(guest.id)) for guest in guests)

    def has_the_far_port():
        return trial.switch.dump("br-tun", f"dl_dst={far['mac_address']}")

    trial.agent.wait_for(has_the_far_port, "l2population's entry", timeout=30)
    before = reports()
    with trial.server_refusing():
        with trial.switch_away():
            pass
        trial.expect(
            lambda: reports() > before,
            "no port of the network was reported again",
            SEVERAL_CALLS,
        )
        trial.rest(timeout=2)
    trial.expect_recovery()
    trial.expect(has_the_far_port, "l2population was not asked to resend", ONE_CALL)
    expect_provisioned(trial, network)
    trial.expect_other_flows()  # The tunnel ports have new numbers.


@scenario(**SWITCH_RESTART)
def switch_restart_and_a_failed_port(trial):
    """ovs-vswitchd restarts, and a network's only port cannot be wired at first"""
    guest = trial.boot(alone=True, qos_policy_id=trial.api.qos_policy())
    with trial.server_refusing("qos_policies"):
        with trial.switch_away():
            pass
        trial.expect_recovery(SEVERAL_CALLS)
    expect_provisioned(trial, guest.network)
    trial.expect_status(guest, "ACTIVE")


def expect_provisioned(trial, network):
    segment = trial.api.get(f"networks/{network}")["provider:segmentation_id"]
    trial.expect(
        lambda: trial.switch.dump("br-tun", f"table=4,tun_id={segment}"),
        "br-tun does not lead the network's segment to a local VLAN",
    )


@scenario
def database_away(trial):
    """ovsdb-server shuts the agent out: it changes nothing, and warns within 30 s"""
    since = trial.agent.mark()
    with trial.switch.database_closed_to_the_agent():
        trial.expect(
            lambda: re.search("WARNING .*OVSDB", trial.agent.output(since)),
            "no warning that OVSDB is away",
            timeout=30,
        )
    newcomer = trial.guest().plug()
    trial.expect_status(newcomer, "ACTIVE", SEVERAL_CALLS)


@scenario
def server_away_at_the_search_for_stale_ports(trial):
    """a port leaves while the agent is stopped, and at the start the server stalls"""
    leaver = trial.boot()
    with trial.agent_stopped(sweep=False, ready=False):
        leaver.unplug()
    trial.agent.wait_for_line(COMPLETED, interval=0.01)
    with trial.server_away():
        time.sleep(RPC_TIMEOUT + 4)  # Not a wait for anything: the length is the fault.
    trial.expect_sweep()
    if not trial.expect_status(leaver, "DOWN", ONE_CALL):
        trial.guests.remove(leaver)  # Count it once.
