"""See that the agent's process ends when it is told to, or when its loop has.

Without eventlet, Neutron leaves threads running that keep the process alive until the
service manager kills it. With or without, a call to a silent server delays the end.
Nothing is lost by ending abruptly: a row is opened only after its filter is in place,
and the next start reports every status again.
"""

from __future__ import annotations

import functools
import importlib
import logging
import os
import signal
import socket
import threading
from typing import Any

from neutron_ovs_fix import background, stock
from neutron_ovs_fix.agent.consumers import Consumers

LOG = logging.getLogger(__name__)

#: Seconds from SIGTERM to the end. Debian's service manager waits for 15.
AFTER_SIGTERM = 10.0
#: Seconds from the end of Neutron's main() to the end, for the last status reports.
AFTER_MAIN = 2.0
#: Seconds before those, for the consumers to close. One notices within five.
CLOSING = 6.0


def ensure_exit() -> None:
    """Call this in the main thread, before Neutron's entry point."""
    module: Any = importlib.import_module(stock.AGENT_MODULE)
    stock_main = module.main
    consumers = Consumers()

    @functools.wraps(stock_main)
    def main(*args: Any, **kwargs: Any) -> None:
        code = 1
        try:
            stock_main(*args, **kwargs)
            code = 0
        finally:
            consumers.close(wait=CLOSING)
            _exit_after(AFTER_MAIN, code, "Neutron's agent has stopped")

    module.main = main
    _watch_signals(consumers)


def _exit_after(seconds: float, code: int, reason: str) -> None:
    def exit_now() -> None:
        LOG.info("Ending the process with exit code %d: %s", code, reason)
        logging.shutdown()
        os._exit(code)

    timer = threading.Timer(seconds, exit_now)
    timer.daemon = True
    timer.start()


def _watch_signals(consumers: Consumers) -> None:
    """Hear of every signal, whichever thread the kernel has given it to."""
    ours, pythons = socket.socketpair()
    pythons.setblocking(False)
    signal.set_wakeup_fd(pythons.detach(), warn_on_full_buffer=False)
    signal.signal(signal.SIGURG, lambda *_: None)

    def watch() -> None:
        for number in iter(lambda: ours.recv(1)[0], None):
            if number == signal.SIGTERM:
                _exit_after(AFTER_SIGTERM, 0, "it did not stop in time")
                consumers.close()
            if number != signal.SIGURG:
                # Python runs handlers in the main thread only, and that one sleeps on
                # unless a signal interrupts it. This signal has no other effect.
                os.kill(os.getpid(), signal.SIGURG)

    background.start(watch)
