"""Make Neutron's process ours, and see that it ends when it is told to.

Without eventlet, Neutron leaves threads running that keep the process alive until the
service manager kills it. With or without, a call to a silent server delays the end.
Nothing is lost by ending abruptly: a row is opened only after its filter is in place,
and the next start reports every status again.
"""

from __future__ import annotations

import functools
import logging
import os
import signal
import socket
import threading
import time
from typing import Any

from oslo_config import cfg
from oslo_messaging._drivers import impl_rabbit

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.neutron import patches, stock, tuning

LOG = logging.getLogger(__name__)

#: Seconds from SIGTERM or a fatal error to the end. Debian's unit waits for 15.
DEADLINE = 10.0
#: Seconds from the end of Neutron's main() to the end, for the last status reports.
AFTER_MAIN = 2.0
#: Seconds before those, for the consumers to close. One notices within five.
CLOSING = 6.0


class Process:
    def __init__(self, agent_class: type) -> None:
        """Make this in the main thread, before Neutron's entry point."""
        self.agent_class, self._consumers = agent_class, Consumers()
        patches.apply("class", None, self)
        patches.apply("module", None, self)
        patches.apply("log", None, self)
        patches.apply("queue", None, Broker())
        # Yoga's default is a native thread. If that logs beside a green one, as when
        # the broker goes, the lock is never handed on and the whole process hangs.
        cfg.set_defaults(impl_rabbit.rabbit_opts, heartbeat_in_pthread=False)
        if stock.major_release() < 17:
            patches.apply("transaction", None, Transactions())
        _watch_signals(self._consumers)

    def main(self, neutron: Any, *args: Any, **kwargs: Any) -> None:
        code = 1
        try:
            neutron(*args, **kwargs)
            code = 0
        finally:
            self._consumers.close(wait=CLOSING)
            _exit_after(AFTER_MAIN, code, "Neutron's agent has stopped")

    def loop(self, neutron: Any, *args: Any, **kwargs: Any) -> None:
        """Neutron goes on to kill ovsdb-client, and then waits for it without a limit.

        After a respawn, the pid that it kills can be that of the one before.
        """
        try:
            neutron(*args, **kwargs)
        except BaseException:
            _exit_after(DEADLINE, 1, "it did not stop in time")
            LOG.exception("A fatal error has ended the loop")
            self._consumers.close()
            raise

    def binary_name(self, _neutron: Any) -> str:
        """The log file and the syslog tag are named after the script's file."""
        return stock.SCRIPT


class Broker:
    #: It rises with each new connection of a consumer. Its queue may have been lost.
    queues_declared = 0

    def declare(self, oslo: Any, *args: Any, **kwargs: Any) -> None:
        oslo(*args, **kwargs)
        Broker.queues_declared += 1


class Transactions:
    def give_way(self, ovsdbapp: Any, transaction: Any) -> Any:
        """Stein's ovsdbapp asks this between its tries, and never pauses by itself.

        So while OVSDB is away, one write would keep every green thread from running.
        """
        time.sleep(0)
        return ovsdbapp(transaction)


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
                _exit_after(DEADLINE, 0, "it did not stop in time")
                consumers.close()
            if number != signal.SIGURG:
                # Python runs handlers in the main thread only, and that one sleeps on
                # unless a signal interrupts it. This signal has no other effect.
                os.kill(os.getpid(), signal.SIGURG)

    jobs.start(watch)


class Consumers:
    """Closes all of the process's consumers of the broker's queues, at the same time.

    Neutron closes only its cache's. The others' fanout queues then stay on the broker,
    and collect every push until they expire. It also closes one after another.
    """

    def __init__(self) -> None:
        """Follows each consumer that starts from now on, an extension's too."""
        self._open: list[Any] = []
        self._closed: list[threading.Event] = []
        patches.apply("connection", None, self)

    def note(self, neutron: Any, connection: Any) -> Any:
        servers = neutron(connection)
        self._open += servers
        return servers

    def close(self, wait: float = 0.0) -> None:
        """Begin to close them, and give them `wait` seconds in all to be done."""
        deadline = time.monotonic() + wait
        tuning.set_worker_poll(0.2)  # A consumer waits for its workers.
        servers, self._open = self._open, []
        for server in servers:
            closed = threading.Event()
            self._closed.append(closed)
            jobs.start(functools.partial(_close, server, closed))
        for closed in self._closed:
            closed.wait(max(0.0, deadline - time.monotonic()))


def _close(server: Any, closed: threading.Event) -> None:
    """oslo.messaging lets Neutron make the same two calls meanwhile."""
    try:
        server.stop()
        server.wait()
    except Exception:
        LOG.exception("Cannot close a consumer, so its queue stays until it expires")
    finally:
        closed.set()
