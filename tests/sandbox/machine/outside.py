"""Reach out of the virtual machine, into the sandbox that has started it."""

import functools
import os

from tests.sandbox.processes import Daemon, listening

#: Is this process in the virtual machine?
INSIDE = "SANDBOX_MACHINE" in os.environ
#: QEMU gives the machine the first address, and the sandbox's loopback the second.
ADDRESS, GATEWAY = "203.0.113.15", "203.0.113.2"
CONTROL_PORT = 18812
#: rpyc would give up on a call after 30 seconds. Those that wait have their own limits.
PATIENT = {"sync_request_timeout": None}


@functools.lru_cache
def _connection():
    import rpyc  # Only the environments that boot a machine have it.

    return rpyc.connect(GATEWAY, CONTROL_PORT, rpyc.ClassicService, PATIENT)


def create(cls, *arguments):
    """An instance of `cls`. In the machine, a proxy for one that lives outside."""
    if INSIDE:
        cls = getattr(_connection().modules[cls.__module__], cls.__name__)
    return cls(*arguments)


def forward(port, socket=None):
    """In the machine, offer a service from outside on the same port, or at a path."""
    if not INSIDE:
        return
    here = f"UNIX-LISTEN:{socket}" if socket else f"TCP-LISTEN:{port},nodelay"
    there = f"TCP:{GATEWAY}:{port},nodelay"
    relay = Daemon(f"forward-{port}", "socat", f"{here},fork,backlog=128", there)
    relay.start().wait_for(
        socket.exists if socket else lambda: listening(port), f"port {port}"
    )
