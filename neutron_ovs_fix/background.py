"""Work that may have to wait for somebody else, and so never runs on the agent's loop.

Threads are green on the releases that run under eventlet, and native on later ones.
"""

from __future__ import annotations

import logging
import math
import threading
from typing import Any, Callable, Hashable, Iterator

from neutron_ovs_fix.core.ledger import Retry

LOG = logging.getLogger(__name__)


def start(function: Callable[[], None], wait: float = 0.0) -> None:
    """Run `function` in a thread of its own, and give it `wait` seconds to end."""
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    if wait:
        thread.join(wait)


class Worker:
    """Runs one job off the loop whenever it is asked to, never twice at a time.

    Whoever asks must go on asking for as long as the job has something left to do.
    """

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
                LOG.exception("Background work failed")

    def _take_turn(self) -> bool:
        with self._lock:
            self._running, self._wanted = self._wanted, False
            return self._running


class Backlog:
    """Jobs that nobody would ask for again. Each is kept until it has succeeded.

    A job replaces the one with the same key.
    """

    def __init__(self, what: str, interval: float, clock: Callable[[], float]) -> None:
        """`what` completes "Could not ..." in the log."""
        self._what, self._interval, self._clock = what, interval, clock
        self._jobs: dict[Hashable, tuple[Callable[[], object], Retry]] = {}
        self._worker = Worker(self._run_due)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._jobs))

    def add(self, key: Hashable, job: Callable[[], object]) -> None:
        """Run the job in another thread."""
        self._jobs[key] = job, Retry()
        self._worker.run_soon()

    def run(self, key: Hashable, job: Callable[[], object]) -> None:
        """Give the job its first try in this thread."""
        self._jobs[key] = item = job, Retry(at=math.inf)
        self._try(key, item)

    def discard(self, key: Hashable) -> None:
        self._jobs.pop(key, None)

    def poll(self) -> None:
        """The loop calls this in every iteration."""
        now = self._clock()
        if any(retry.at <= now for _job, retry in list(self._jobs.values())):
            self._worker.run_soon()

    def _run_due(self) -> None:
        for key, item in list(self._jobs.items()):
            if self._jobs.get(key) is item and item[1].at <= self._clock():
                self._try(key, item)

    def _try(self, key: Hashable, item: tuple[Callable[[], object], Retry]) -> None:
        job, retry = item
        try:
            job()
        except Exception as error:
            retry.failed(self._clock(), self._interval)
            LOG.warning("Could not %s, and will try again: %r", self._what, error)
        else:
            if self._jobs.get(key) is item:
                self.discard(key)
