"""A queue in place of the agent's threads, so that every run takes the same course."""

from __future__ import annotations

import collections
from typing import Callable

from neutron_ovs_fix.commands.check.simulation.clock import Clock
from neutron_ovs_fix.commands.check.simulation.server import Server


class Tasks:
    def __init__(self, clock: Clock, server: Server) -> None:
        self._clock, self._server = clock, server
        self._queue: collections.deque[Callable[[], object]] = collections.deque()
        #: While this is set no task gets its turn, as if each were in a slow call.
        self.stalled = False

    def start(self, function: Callable[[], object], wait: float = 0.0) -> None:
        """Takes the place of neutron_ovs_fix.agent.jobs.start()."""
        if wait and not self._server.away and not self.stalled:
            self._run(function)
        else:
            self._clock.now += wait
            self._queue.append(function)

    def run_pending(self) -> None:
        while self._queue and not self.stalled:
            self._run(self._queue.popleft())

    def discard(self) -> None:
        """Threads end with their process."""
        self._queue.clear()

    def _run(self, function: Callable[[], object]) -> None:
        with self._server.off_the_loop():
            function()
