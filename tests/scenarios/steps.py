"""Steps that several modules of scenarios share."""

import contextlib
import itertools

#: Addresses far above those that Neutron hands out by itself.
_ADDRESSES = (f"198.18.210.{number}" for number in itertools.cycle(range(1, 255)))


def unused_address():
    return next(_ADDRESSES)


def park(trial, guest):
    """The guest's device goes, and the agent has the time to act on that."""
    guest.lose_device()
    trial.rest()


@contextlib.contextmanager
def parked(trial, guest):
    park(trial, guest)
    yield
    guest.regain_device()


@contextlib.contextmanager
def heard(trial, resource_id):
    """Afterwards, wait until a push about the resource has reached the agent."""
    since = trial.agent.mark()
    yield
    trial.agent.wait_for_line(f"resource_cache.*{resource_id}", since, timeout=60)
    trial.rest()


def expect_arrival(trial, source, target, **spoofed):
    """Pings get to the target, whether or not its answers could get back."""
    pings = trial.probes.forbidden(source, target, **spoofed)
    trial.expect(pings.passed, f"allowed pings do not arrive: {pings}, {spoofed}")
    trial.probes.stop(pings)


def tag(trial, name):
    return trial.switch.vsctl("get", "Port", name, "tag")
