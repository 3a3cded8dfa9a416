"""Ways for a port to leave. These also run on a plain Bench, without probes."""

import uuid

from tests.scenarios.registry import scenario, steps_in


@scenario(ci=True)
def detach(trial):
    """ofport -1, then the delete at once: libvirt's detach"""
    victim = trial.boot(alone=True)
    with trial.agent.paused():
        victim.detach()


@scenario
def detach_with_late_delete(trial):
    """ofport -1, then the delete some iterations later"""
    victim = trial.boot(alone=True)
    victim.lose_device()
    trial.agent.settle()
    victim.delete_row()


@scenario
def detach_with_qos(trial):
    """ofport -1, then the delete, of a port with QoS"""
    trial.boot(alone=True, qos_policy_id=trial.api.qos_policy()).detach()


@scenario(ci=True)
def report_race(trial):
    """ofport -1, and the row goes in the middle of that iteration: bug 1992109"""
    victim = trial.boot(alone=True)
    trial.delete_row_mid_iteration(victim, then=victim.lose_device)


@scenario
def update_race(trial):
    """an API update, and the row goes in the middle of that iteration"""
    victim = trial.boot(alone=True)

    def update():
        name, since = str(uuid.uuid4()), trial.agent.mark()
        trial.api.update_port(victim.id, name=name)
        trial.agent.wait_for_line(f"{victim.id} updated.*{name}", since, interval=0.01)

    trial.delete_row_mid_iteration(victim, first=update)
    victim.delete_device()


@scenario(ci=True)
def dead_monitor(trial):
    """the row goes while ovsdb-client is dead"""
    victim = trial.boot(alone=True)
    with trial.agent.paused():
        since = trial.agent.mark()
        trial.agent.kill_monitor()
        victim.unplug()
    trial.agent.wait_for_line('"initial"', since)


@scenario(ci=True)
def ofport_reused(trial):
    """ofport -1, a new port takes the number, then the late delete"""
    victim = trial.boot()
    number = victim.ofport
    victim.lose_device()
    trial.agent.settle()
    newcomer = trial.guest().plug(number)
    assert newcomer.ofport == number
    trial.expect_live(newcomer)
    victim.delete_row()
    trial.expect_live(newcomer)
    newcomer.unplug()


@scenario
def ofport_reused_in_one_iteration(trial):
    """a port goes and another takes its number, within one iteration"""
    victim, newcomer = trial.boot(), trial.guest()
    number = victim.ofport
    with trial.agent.paused():
        victim.unplug()
        newcomer.plug(number)
    assert newcomer.ofport == number
    trial.expect_live(newcomer)
    newcomer.unplug()


@scenario
def unplug_while_stopped(trial):
    """the port goes while the agent is stopped"""
    victim = trial.boot(alone=True)
    with trial.agent_stopped():
        victim.unplug()


@scenario
def device_returns(trial):
    """ofport -1, and the device returns under the same row"""
    guest = trial.boot()
    guest.lose_device()
    trial.agent.settle()
    guest.regain_device()
    trial.expect_live(guest)
    guest.unplug()


@scenario(ci=True)
def hard_reboot(trial):
    """device and row go and come back, within one iteration"""
    guest = trial.boot(qos_policy_id=trial.api.qos_policy())
    with trial.agent.paused():
        guest.detach()
        guest.plug()
    trial.expect_live(guest)
    guest.unplug()


@scenario
def row_before_device(trial):
    """the row comes first, at ofport -1, and its device later"""
    guest = trial.guest()
    guest.add_row()
    trial.agent.settle()
    guest.regain_device()
    trial.expect_live(guest)
    guest.unplug()


def stop(trial):
    """ofport -1, and the row stays: Nova's stop, where libvirt has made the tap

    The row is the caller's to remove. `suspend_and_resume` is the whole scenario.
    """
    trial.boot().lose_device()


DEPARTURES = steps_in(__name__)
