"""What an operator sees of the agent: its exit, and its count of repairs."""

import signal
import time

from tests.sandbox.processes import SLOWNESS
from tests.scenarios.registry import RELEASE, scenario

#: The seconds within which the process must be gone.
EXIT = 15
#: The seconds away from which a departure counts: five polling intervals.
DEPARTURE = 5
CANARY = "table=23"


def expect_exit(trial, after):
    trial.expect(lambda: not trial.agent.running, f"it runs on after {after}", EXIT)


@scenario
def exit_on_sigterm(trial):
    """SIGTERM ends the process within 15 s, and the guests run on"""
    trial.agent.process.send_signal(signal.SIGTERM)
    expect_exit(trial, "SIGTERM")
    trial.restart_agent()


@scenario(spoils=True)
def exit_on_a_fatal_error(trial):
    """a physical bridge is missing when the agent sets it up again: it exits in 15 s"""
    since = trial.agent.mark()
    with trial.agent.paused():
        trial.switch.vsctl("del-br", "br-phys")
        # Without this flow, Neutron takes the switch for restarted.
        trial.switch.run("ovs-ofctl", "-O", "OpenFlow13", "del-flows", "br-int", CANARY)
    if trial.expect(
        lambda: "terminated!" in trial.agent.output(since), "it did not give up"
    ):
        expect_exit(trial, "a fatal error")
    trial.expect_other_flows()


def plug_as_os_vif_does(trial, *guests):
    """Each row has no ofport, then -1, and a number only once its tap appears.

    Returns the time at which all had their numbers.
    """
    for guest in guests:
        guest.add_row()
    trial.rest()
    for guest in guests:
        guest.regain_device()
    plugged_at = time.monotonic()
    trial.expect_live(*guests)
    return plugged_at


@scenario(ci=True)
def ordinary_life_counts_no_repair(trial):
    """plugs, a reboot, a stop and start, and unplugs, each in os-vif's order"""
    guests = rebooted, stopped, unplugged, detached = [trial.guest() for _ in range(4)]
    plug_as_os_vif_does(trial, *guests)
    trial.rest()
    stopped.lose_device()
    unplugged.unplug()
    detached.detach()
    trial.rest()
    stopped.delete_row()
    left_at = time.monotonic()
    rebooted.detach()
    away = plug_as_os_vif_does(trial, rebooted, stopped) - left_at
    # A repair is counted only once Neutron has had some polling intervals to notice
    # for itself. Nothing is to happen, so there is no condition to wait for.
    time.sleep(8)

    # No release of stock reports a stop. From 28.0.1 on, it also ignores the delete
    # event of a row at ofport -1.
    departure = {"device_lost", "delete_missed"} if RELEASE >= 28 else set()
    # On an emulated processor a reboot takes so long that it counts as a departure.
    slow_reboot = SLOWNESS > 1 and away >= DEPARTURE
    for name, guest, stock_misses in (
        ("a reboot", rebooted, departure if slow_reboot else set()),
        ("a stop and a start", stopped, {"device_lost"}),
        ("an unplug", unplugged, set()),
        ("an unplug at ofport -1", detached, departure),
    ):
        repairs = sorted(set(trial.agent.repairs(guest.id)) - stock_misses)
        if repairs:
            trial.result.broken_promises.append(f"a plug and {name} counted {repairs}")
