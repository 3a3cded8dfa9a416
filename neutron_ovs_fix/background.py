"""Work that may have to wait for somebody else, and so never runs on the agent's loop.

Threads are green on the releases that run under eventlet, and native on later ones.
"""

from __future__ import annotations

import logging
import threading
from typing import Callable

LOG = logging.getLogger(__name__)


def start(function: Callable[[], None], wait: float = 0.0) -> None:
    """Run `function` in a thread of its own, and give it `wait` seconds to end."""
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    if wait:
        thread.join(wait)


class Worker:
    """Runs one job off the loop whenever it is asked to, never twice at a time."""

    def __init__(self, job: Callable[[], None]) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._wanted = self._running = False

    def run_soon(self) -> None:
        """Have the job run once more, even if it is running now."""
        with self._lock:
            self._wanted = True
            if not self._running:
                start(self._run)
                self._running = True

    def _run(self) -> None:
        while self._take_turn():
            try:
                self._job()
            except Exception:
                LOG.exception("Background work failed, and will be tried again")

    def _take_turn(self) -> bool:
        with self._lock:
            self._running, self._wanted = self._wanted, False
            return self._running
