"""Say when a bridge has had more changes than the agent has asked for, or fewer.

`ovs-ofctl monitor` prints no priority, and merges changes under a flood. So it is no
record, and only says when a comparison is worth its cost.
"""

from __future__ import annotations

import logging
import math
import time
from typing import Any, Callable

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.ports.retry import QUICK_TRIES, Retry
from neutron_ovs_fix.agent.switch.bridge import Bridge

LOG = logging.getLogger(__name__)

#: Seconds after which the program ends itself. It runs as root, so nobody else might.
LIFETIME = 900


class Monitor:
    """One run of the program. When it has `ended`, changes may have gone unseen."""

    def __init__(self, bridge: str, spawn: Callable[[list[str]], Any]) -> None:
        """`spawn` starts a command as root, and returns its Popen."""
        self._bridge, self._spawn = bridge, spawn
        self.changes = 0
        #: How many lines it has printed, probes aside. Flows that expire count too.
        self.heard = 0
        #: The switch has taken the request, and reports each change from now on.
        self.is_listening = False
        self.ended = False
        jobs.start(self._run)

    def _run(self) -> None:
        options = [f"--timeout={LIFETIME}", "--unixctl=none", "--no-names"]
        command = ["ovs-ofctl", *options, "monitor", self._bridge, "watch:!initial"]
        try:
            with self._spawn(command) as process:
                self.is_listening = b"FLOW_MONITOR" in process.stdout.readline()
                self._count(process.stderr)
        except OSError as error:
            LOG.debug("Cannot run %s: %s", command, error)
        finally:
            self.ended = True

    def _count(self, pipe: Any) -> None:
        """eventlet's pipe has no buffer, and would be read a byte at a time."""
        read, rest = getattr(pipe, "read1", pipe.read), b""
        while chunk := read(1 << 16):
            *lines, rest = (rest + chunk).split(b"\n")
            # The switch probes a quiet connection once a minute, which is no news.
            self.heard += sum(not line.startswith(b"OFPT_ECHO_") for line in lines)
            # The switch itself adds and removes the flows that expire. A timeout among
            # the actions is that of the flows which they learn.
            events = (line.partition(b" actions=")[0] for line in lines)
            self.changes += sum(
                event.startswith(b" event=") and b"_timeout=" not in event
                for event in events
            )
            time.sleep(0)


#: Between comparisons in a row, the switch rests this many times as long as one took.
_REST = 4


class Watch:
    """The loop calls poll(), and the thread that compares calls the other methods."""

    def __init__(
        self, bridge: Bridge, spawn: Callable[[list[str]], Any], interval: float
    ) -> None:
        self._bridge, self._spawn, self._interval = bridge, spawn, interval
        self._monitor: Monitor | None = None
        self._starts, self._comparisons = Retry(), Retry()
        #: The monitor's count less the table's, when nobody else has changed anything.
        self._balance: int | None = None
        #: When the monitor's count last stood below the table's, and what it was.
        self._behind = math.inf, 0
        self._due = math.inf
        #: When the last comparison began if it was whole, and the progress then.
        self._compared_at, self._compared = -math.inf, object()
        #: The monitor and its balance, when the last comparison began.
        self._taken = object()

    def _live_monitor(self) -> Monitor | None:
        monitor = self._monitor
        return (
            monitor if monitor and monitor.is_listening and not monitor.ended else None
        )

    def _progress(self) -> object:
        if monitor := self._live_monitor():
            return monitor, monitor.heard, self._bridge.table.edits
        return object()

    def is_unchanged(self, now: float) -> bool:
        """Has nobody touched a flow since the last comparison?

        A monitor that hangs would say so too, and is not believed for ever.
        """
        is_valid = self._due == math.inf and now < self._compared_at + LIFETIME
        return is_valid and self._compared == self._progress()

    def suspect(self, at: float) -> None:
        self._due = min(self._due, at)

    def poll(self, now: float) -> bool:
        """Is a comparison due?"""
        if self._monitor and self._monitor.ended:
            self._note_end(self._monitor, now)
        if not self._monitor and self._starts.at <= now:
            self._monitor = Monitor(self._bridge.name, self._spawn)
        # A thread that holds the lock may have written what it has yet to count.
        monitor = self._live_monitor()
        if monitor and self._bridge.lock.acquire(blocking=False):
            try:
                self._count(monitor.changes, now)
            finally:
                self._bridge.lock.release()
        return self._is_due(now)

    def _note_end(self, ended: Monitor, now: float) -> None:
        self._monitor = self._balance = None
        if ended.is_listening:
            self._starts = Retry()
            return
        self._starts.failed(now, self._interval)
        if self._starts.failures == QUICK_TRIES:
            LOG.warning(
                "Cannot run ovs-ofctl monitor on %s, so a changed flow is found only "
                "by the regular comparison",
                self._bridge.name,
            )

    def _count(self, heard: int, now: float) -> None:
        balance = heard - self._bridge.table.writes
        if self._balance is not None and balance <= self._balance:
            if balance == self._balance:
                return
            # The news of our own writes may still be on its way.
            since, heard_then = self._behind
            if heard != heard_then or since == math.inf:
                self._behind = now, heard
            if now < self._behind[0] + self._interval / 2:
                return
        self._balance, self._behind = balance, (math.inf, 0)
        self.suspect(now)

    def _is_due(self, now: float) -> bool:
        return max(self._due, self._comparisons.at) <= now

    def take(self, now: float) -> bool:
        """True if a comparison is to begin. Then call succeeded() or failed()."""
        is_due = self._is_due(now)
        if is_due:
            self._due, self._compared_at = math.inf, -math.inf
            self._compared = self._progress()
        return is_due

    def may_others_have_written(self) -> bool:
        """Since this was last asked. Ask as each comparison begins."""
        before, self._taken = self._taken, object()
        if monitor := self._live_monitor():
            # News of our own writes that is still on its way could hide theirs.
            self._taken = monitor, monitor.changes - self._bridge.table.writes
        return self._taken != before

    def succeeded(self, began: float, now: float, was_whole: bool) -> None:
        """A program that keeps writing its own flows must not keep the switch busy."""
        self._compared_at = began if was_whole else -math.inf
        is_in_a_row = began < self._comparisons.at + 2 * self._interval
        self._comparisons = Retry(at=now + is_in_a_row * _REST * (now - began))

    def failed(self, now: float) -> None:
        self._comparisons.failed(now, self._interval, slowest=QUICK_TRIES)
        self.suspect(now)
