"""Things that happen to a guest, which no extension's work for it may suffer from."""

import signal

from tests.sandbox.processes import wait_for


def hard_reboot(_bench, guest):
    guest.detach()
    guest.plug()


def stop_and_start(bench, guest):
    guest.unplug()
    guest.wait_for_status("DOWN")
    bench.host.agent.settle(idle=3)
    guest.plug().wait_for_status("ACTIVE")


def restart_of_the_agent(bench, _guest):
    bench.host.agent.stop(signal.SIGKILL)
    bench.host.start()
    bench.swept()


def restart_of_the_switch(bench, _guest):
    switch = bench.host.switch
    switch.daemon.stop(signal.SIGKILL)
    switch.daemon.start()
    switch.rescan()
    wait_for(lambda: bench.witnesses[0].reaches(bench.witnesses[1]), "the witnesses")


EVENTS = (hard_reboot, stop_and_start, restart_of_the_agent, restart_of_the_switch)


def lost_in(bench, guest, works):
    """The names of the events after which `works()` stays false."""
    wait_for(works, "the extension to do its work", 30)
    lost = []
    for event in EVENTS:
        event(bench, guest)
        bench.host.agent.settle()
        try:
            wait_for(works, "the extension's work to be back", 15)
        except TimeoutError:
            lost.append(event.__name__)
    return lost


def left_by(bench, guest, *words):
    """The flows with one of these words that stay when the guest has left."""
    guest.discard()
    guest.wait_for_status("DOWN")
    bench.host.agent.settle(idle=3)
    flows = bench.host.switch.flows()
    return sorted(flow for flow in flows if any(word in flow for word in words))
