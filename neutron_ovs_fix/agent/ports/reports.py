"""The statuses that the server has yet to be told.

For each port the queue holds at most a DOWN and then an UP. A replug keeps both,
because Nova waits for the event that the change to ACTIVE causes. It never holds a
DOWN after a DOWN, because each one makes l2population withdraw the port's entries.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import threading
from typing import Collection, Iterable, Iterator

from neutron_ovs_fix.agent.ports.retry import Retry

_LOCK = threading.RLock()


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    with _LOCK:
        yield


class Status(enum.Enum):
    UP = "ACTIVE"
    DOWN = "DOWN"


@dataclasses.dataclass(eq=False)
class Report:
    port_id: str
    status: Status
    #: Ask l2population for all entries of the port's network.
    refresh: bool = False
    #: The server has the port as ACTIVE already, so nobody waits for this report.
    is_routine: bool = False
    retry: Retry = dataclasses.field(default_factory=Retry)
    #: Nothing has happened to the port here. The server merely has it wrong.
    is_correction: bool = False


class ReportQueue:
    """One batch is under way at a time: take(), then settle()."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        #: Ports stand in the order in which they began to wait.
        self._pending: dict[str, list[Report]] = {}
        self._reported: dict[str, Status] = {}
        self._forgotten: set[str] = set()

    @_locked()
    def __len__(self) -> int:
        return sum(map(len, self._pending.values()))

    def __contains__(self, port_id: str) -> bool:
        return port_id in self._pending

    @_locked()
    def last_word(self, port_id: str) -> Status | None:
        """What the server will have heard last, once the queue is empty."""
        pending = self._pending.get(port_id)
        return pending[-1].status if pending else self._reported.get(port_id)

    @_locked()
    def is_refreshing(self) -> bool:
        """Is a request for l2population's entries still on its way?"""
        return any(
            report.refresh and not any(r.retry.failures for r in reports)
            for reports in self._pending.values()
            for report in reports
        )

    @_locked()
    def up(self, port_id: str, refresh: bool = False, is_routine: bool = False) -> None:
        """An UP is sent again, since it also lifts the server's provisioning block."""
        is_routine &= self.last_word(port_id) is not Status.DOWN
        pending = self._pending.setdefault(port_id, [])
        if pending and pending[-1].status is Status.UP:
            replaced = pending.pop()
            refresh |= replaced.refresh
            is_routine &= replaced.is_routine
        pending.append(Report(port_id, Status.UP, refresh, is_routine))
        self._forgotten.discard(port_id)

    @_locked()
    def correct_to_up(self, port_id: str) -> None:
        self._pending.setdefault(
            port_id, [Report(port_id, Status.UP, is_correction=True)]
        )

    @_locked()
    def down(self, port_id: str, again: bool = False) -> None:
        """`again` is for a port that the server has as ACTIVE despite our last word."""
        pending = self._pending.get(port_id)
        if pending and pending[0].status is Status.DOWN:
            del pending[1:]
        elif again or self.last_word(port_id) is not Status.DOWN:
            self._pending[port_id] = [Report(port_id, Status.DOWN)]

    @_locked()
    def forget(self, port_id: str) -> None:
        """Remember nothing of the port, once its last report has been sent."""
        self._reported.pop(port_id, None)
        if port_id in self._pending:
            self._forgotten.add(port_id)

    @_locked()
    def take(self, limit: int, now: float) -> list[Report]:
        """The next batch. It stays in the queue, so a failed call loses nothing.

        Routine reports go last, and in smaller batches, so that a new guest's need
        not wait for all those that follow a restart.
        """
        firsts = (reports[0] for reports in self._pending.values())
        due = [report for report in firsts if report.retry.at <= now]
        awaited = [report for report in due if not report.is_routine]
        return awaited[:limit] or due[: max(1, limit // 2)]

    @_locked()
    def settle(
        self, batch: Iterable[Report], refused: Collection[str], now: float
    ) -> None:
        """The server has answered. A report that was replaced meanwhile stays."""
        for report in batch:
            port_id = report.port_id
            pending = self._pending[port_id]
            if port_id in refused:
                report.retry.failed(now, self._interval)
                continue
            self._reported[port_id] = report.status
            if pending[0] is report:
                del pending[0]
            if not pending:
                del self._pending[port_id]
                if port_id in self._forgotten:
                    self._forgotten.remove(port_id)
                    del self._reported[port_id]
