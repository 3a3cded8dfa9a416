"""Close all of the process's consumers of the broker's queues, at the same time.

Neutron closes only its cache's. The others' fanout queues then stay on the broker and
collect every push until they expire. It also closes one after another, and each may
take five seconds to notice.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from typing import Any

from neutron_lib import rpc

from neutron_ovs_fix import background

LOG = logging.getLogger(__name__)


class Consumers:
    def __init__(self) -> None:
        """Follows each consumer that starts from now on, an extension's too."""
        self._open: list[Any] = []
        self._closed: list[threading.Event] = []
        consume = rpc.Connection.consume_in_threads

        @functools.wraps(consume)
        def consume_and_note(connection: Any) -> Any:
            servers = consume(connection)
            self._open += servers
            return servers

        rpc.Connection.consume_in_threads = consume_and_note

    def close(self, wait: float = 0.0) -> None:
        """Begin to close them, and give them `wait` seconds in all to be done."""
        deadline = time.monotonic() + wait
        _hurry_idle_workers()
        servers, self._open = self._open, []
        for server in servers:
            closed = threading.Event()
            self._closed.append(closed)
            background.start(functools.partial(_close, server, closed))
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


def _hurry_idle_workers() -> None:
    """A consumer waits for its workers, which footprint.py lets sleep long."""
    with contextlib.suppress(ImportError, AttributeError):
        from futurist import _thread

        _thread.ThreadWorker.MAX_IDLE_FOR = 0.2
