"""Open vSwitch restarts, and not all is as it was when the agent finds it again."""

import contextlib
import time

from tests.scenarios.outages import L2POPULATION, SWITCH_RESTART, far_port
from tests.scenarios.registry import scenario

OVS_SAVE = "/usr/share/openvswitch/scripts/ovs-save"
#: Seconds for which a write waits for a switch that is away, before it fails.
WAIT = 10
IMPATIENT = {**L2POPULATION, "ovs": {"of_connect_timeout": WAIT}}


def guests_of_a_remote_group(trial):
    group = trial.api.security_group(remote=True)
    guests = trial.start(*(trial.guest(security_groups=[group]) for _ in "12"))
    trial.expect_reach(*guests)
    return guests


def expect_replay(trial, guests, flows, since):
    """To wire every port again would keep a full host's guests dark for long."""
    trial.expect_recovery()
    trial.expect_reach(*guests)
    if trial.agent.kind == "fix":
        trial.expect(lambda: "Replayed" in trial.agent.output(since), "no replay")
        trial.expect(lambda: trial.switch.flows() == flows, "the flows differ")
    else:
        trial.expect_other_flows()


@scenario(**SWITCH_RESTART, hybrid=False, ci=True)
def both_daemons_restart(trial):
    """ovs-vswitchd and ovsdb-server restart, and the switch is the first to be back"""
    guests = guests_of_a_remote_group(trial)
    flows, since = trial.switch.flows(), trial.agent.mark()
    with contextlib.ExitStack() as until_the_agent_has_found_the_switch:
        with trial.switch_away():
            trial.switch.database.stop()
            trial.switch.database.start()
            trial.switch.vsctl("--no-wait", "show")  # This waits for the database.
            closed = trial.switch.database_closed_to_the_agent()
            until_the_agent_has_found_the_switch.enter_context(closed)
        trial.agent.wait_for_line("OVS is restarted", since)
    expect_replay(trial, guests, flows, since)


@scenario(**SWITCH_RESTART, hybrid=False)
def open_vswitch_is_upgraded(trial):
    """the steps of ovs-ctl restart: save the flows, restart both, restore the flows"""
    guests, switch = guests_of_a_remote_group(trial), trial.switch
    flows = switch.flows()
    restore = switch.run(OVS_SAVE, "save-flows", *switch.vsctl("list-br").split())
    switch.database.stop()
    switch.database.start()
    settings = "Open_vSwitch", "."
    with trial.switch_away():
        switch.vsctl(
            "--no-wait", "set", *settings, "other_config:flow-restore-wait=true"
        )
    switch.run("sh", "-c", restore)
    since = trial.agent.mark()
    switch.vsctl("remove", *settings, "other_config", "flow-restore-wait")
    # Some releases of the switch flush the restored flows at this point.
    if switch.dump("br-int", "table=23"):
        trial.expect_recovery()
        trial.expect_reach(*guests)
    else:
        expect_replay(trial, guests, flows, since)


@scenario(**SWITCH_RESTART, spoils=True)
def physical_bridge_loses_its_controller(trial):
    """while ovs-vswitchd is away, br-phys loses its controller and its fail mode"""
    trial.boot(network=trial.api.network("vlan"))

    def state():
        settings = ("get-controller", "get-fail-mode")
        flows = {flow for flow in trial.switch.flows() if flow.startswith("br-phys")}
        return flows, [trial.switch.vsctl(each, "br-phys") for each in settings]

    before = state()
    with trial.switch_away():
        for command in "del-controller", "del-fail-mode":
            trial.switch.vsctl("--no-wait", command, "br-phys")
    trial.expect_recovery()
    trial.expect(lambda: state() == before, "br-phys is not as it was")


@scenario(config=IMPATIENT, **SWITCH_RESTART)
def far_port_deleted_while_the_switch_is_dead(trial):
    """ovs-vswitchd is killed, one of two other hosts loses its port, and it starts"""
    network = trial.api.network()
    far, _stays = (far_port(trial, network) for _ in "12")
    guest = trial.boot(network=network)
    flood = f"table=22,dl_vlan={trial.switch.vsctl('get', 'Port', guest.name, 'tag')}"

    def ways_out():
        """How many lead to the port, and how many the network's broadcasts take."""
        matches = f"table=20,dl_dst={far['mac_address']}", flood
        dumps = ("".join(trial.switch.dump("br-tun", match)) for match in matches)
        return [dump.count("output:") for dump in dumps]

    trial.agent.wait_for(lambda: ways_out() == [1, 2], "l2population's entries", 30)
    with trial.switch_away():
        trial.api.call("DELETE", f"ports/{far['id']}")
        time.sleep(WAIT + 4)  # Not a wait for anything: the length is the fault.
    trial.expect_recovery()
    trial.rest()
    trial.expect(lambda: ways_out() == [0, 1], "flows lead to the deleted port")
    trial.expect_other_flows()  # Stock's tunnel ports have new numbers.
