"""What an operator sees of the agent: its exit, and its count of repairs."""

import signal

from tests.scenarios.registry import RELEASE, scenario

#: The seconds within which the process must be gone.
EXIT = 15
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


@scenario(ci=True)
def ordinary_life_counts_no_repair(trial):
    """a plug, a reboot, a stop, a start and an unplug, each in os-vif's order"""
    guest = trial.guest()

    def plug():
        guest.add_row()  # It has no ofport, and then -1.
        trial.rest()
        guest.regain_device()
        trial.expect_live(guest)

    def step(name, action, stock_misses=()):
        since = trial.agent.mark()
        action()
        # A repair is counted only once Neutron has had the time to notice for itself.
        trial.rest()
        trial.rest()
        repairs = set(trial.agent.repairs(guest.id, since)) - set(stock_misses)
        trial.expect(lambda: not repairs, f"{name} counted {sorted(repairs)}", 0)

    # From 28.0.1 on, stock ignores the delete event of a row at ofport -1.
    at_a_detach = ("device_lost", "delete_missed") if RELEASE >= 28 else ()
    step("a plug", plug)
    step("a reboot", lambda: (guest.detach(), plug()), at_a_detach)
    step("a stop", guest.lose_device, ["device_lost"])
    step("a start", lambda: (guest.delete_row(), plug()))
    step("an unplug with its tap", guest.unplug)
    step("another plug", plug)
    step("an unplug after its tap", guest.detach, at_a_detach)
