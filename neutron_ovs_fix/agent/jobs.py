"""Work that may have to wait for somebody else, and so never runs on the agent's loop.

Threads are green on the releases that run under eventlet, and native on later ones.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import threading
from typing import Any, Callable, Hashable, Iterator, Mapping, NamedTuple

import oslo_messaging

from neutron_ovs_fix.agent.ports.retry import SLOW_RETRY_INTERVALS, Retry

LOG = logging.getLogger(__name__)

#: The server or the broker is away. Any other error is an answer.
SILENCE = (oslo_messaging.MessagingTimeout, oslo_messaging.MessageDeliveryFailure)


class NotYet(Exception):
    """The server has been asked. The work that needs its answer must be done again."""


def start(function: Callable[[], None], wait: float = 0.0) -> None:
    """Run `function` in a thread of its own, and give it `wait` seconds to end."""
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    if wait:
        thread.join(wait)


class _Job(NamedTuple):
    work: Callable[[], object]
    retry: Retry
    slowest: int


class Jobs:
    """Keeps each job until it has succeeded.

    A job's kind completes "Could not ..." in the log. Jobs of one kind run one after
    another, in a thread of their own. A job replaces the one with its kind and key, and
    runs even if that one is running now.
    """

    def __init__(self, interval: float, clock: Callable[[], float]) -> None:
        self.interval, self.clock = interval, clock
        self._lock = threading.Lock()
        self._jobs: dict[str, dict[Hashable, _Job]] = {}
        self._running: set[str] = set()
        self._last_errors: dict[str, str] = {}

    def add(
        self,
        kind: str,
        work: Callable[[], object],
        key: Hashable = None,
        slowest: int = SLOW_RETRY_INTERVALS,
        wait: float = 0.0,
    ) -> None:
        """Run it in another thread, and give that `wait` seconds to end."""
        with self._lock:
            self._jobs.setdefault(kind, {})[key] = _Job(work, Retry(), slowest)
        self._start(kind, wait)

    def run(self, kind: str, work: Callable[[], object], key: Hashable) -> None:
        """Give it its first try in this thread."""
        job = _Job(work, Retry(at=math.inf), SLOW_RETRY_INTERVALS)
        with self._lock:
            self._jobs.setdefault(kind, {})[key] = job
        self._try(kind, key, job)

    @contextlib.contextmanager
    def first_try(
        self, kind: str, works: Mapping[Hashable, Callable[[], object]]
    ) -> Iterator[set[Hashable]]:
        """The block does these at one go, and takes what it has done out of the set."""
        jobs = {
            key: _Job(work, Retry(at=math.inf), SLOW_RETRY_INTERVALS)
            for key, work in works.items()
        }
        with self._lock:
            self._jobs.setdefault(kind, {}).update(jobs)
        failed = set(jobs)
        try:
            yield failed
        finally:
            for key, job in jobs.items():
                if key in failed:
                    job.retry.at = 0.0
                else:
                    self._finish(kind, key, job)
        if failed:
            self._start(kind)

    def keys(self, kind: str) -> list[Any]:
        return list(self._jobs.get(kind, ()))

    def errors(self) -> dict[str, str]:
        """The last error of each kind of which a job is failing. It takes no lock."""
        return {
            kind: error
            for kind, error in self._last_errors.copy().items()
            if any(j.retry.failures for j in self._jobs.get(kind, {}).copy().values())
        }

    def discard(self, kind: str, key: Hashable) -> None:
        self._jobs.get(kind, {}).pop(key, None)

    def poll(self) -> None:
        """Try jobs again. The loop calls this while the switch is there."""
        for kind in list(self._jobs):
            if self._due(kind):
                self._start(kind)

    def _due(self, kind: str) -> list[tuple[Hashable, _Job]]:
        now, jobs = self.clock(), list(self._jobs.get(kind, {}).items())
        return [(key, job) for key, job in jobs if job.retry.at <= now]

    def _start(self, kind: str, wait: float = 0.0) -> None:
        with self._lock:
            if kind in self._running:
                return
            self._running.add(kind)
        try:
            start(functools.partial(self._work, kind), wait)
        except RuntimeError:  # The process can have no more threads.
            self._running.discard(kind)
            raise

    def _work(self, kind: str) -> None:
        while True:
            with self._lock:
                if not (due := self._due(kind)):
                    self._running.remove(kind)
                    if not self._jobs.get(kind):
                        self._jobs.pop(kind, None)
                    return
            for key, job in due:
                if self._jobs[kind].get(key) is job:
                    self._try(kind, key, job)

    def _try(self, kind: str, key: Hashable, job: _Job) -> None:
        try:
            job.work()
        except Exception as error:
            self._last_errors[kind] = repr(error)
            job.retry.failed(self.clock(), self.interval, job.slowest)
            LOG.warning("Could not %s, and will try again: %r", kind, error)
            LOG.debug("That error's traceback", exc_info=True)
        else:
            self._finish(kind, key, job)

    def _finish(self, kind: str, key: Hashable, job: _Job) -> None:
        with self._lock:
            if self._jobs.get(kind, {}).get(key) is job:
                self.discard(kind, key)
