"""When to try again, and with which items."""

from __future__ import annotations

import dataclasses
import math
from typing import Callable, Hashable, NamedTuple, Sequence, TypeVar

#: What fails is tried this often, an interval apart, as in stock. Then, where stock
#: gives up, it is tried slowly.
QUICK_TRIES = 5
SLOW_RETRY_INTERVALS = 30
#: This many repairs of one thing are made without a pause.
FREE_REPAIRS = 3
#: The longest pause, in periods.
LONGEST_PAUSE = 8
Item = TypeVar("Item")


@dataclasses.dataclass
class Retry:
    failures: int = 0
    at: float = 0.0

    def failed(
        self, now: float, interval: float, slowest: int = SLOW_RETRY_INTERVALS
    ) -> None:
        """Tries go by the clock, so a quicker loop does not use them up sooner."""
        self.failures += 1
        self.at = now + interval * (1 if self.failures <= QUICK_TRIES else slowest)


class _Record(NamedTuple):
    repairs: int
    at: float


class Backoff:
    """Keeps us from fighting for ever with a program that undoes a repair.

    `period` is how soon after a repair the same damage can be seen again.
    """

    def __init__(self, period: float) -> None:
        self._period = period
        self._records: dict[Hashable, _Record] = {}

    def allows_at(self, subject: Hashable) -> float:
        record = self._records.get(subject)
        return record.at + self._pause(record) if record else -math.inf

    def repaired(self, subject: Hashable, now: float) -> float:
        """Returns the seconds for which the subject is now left alone, if any.

        A repair that has lasted for some periods after its pause is forgotten.
        """
        self._records = {
            key: record
            for key, record in self._records.items()
            if now < record.at + self._pause(record) + FREE_REPAIRS * self._period
        }
        repairs = self._records.get(subject, _Record(0, now)).repairs + 1
        self._records[subject] = record = _Record(repairs, now)
        return self._pause(record)

    def _pause(self, record: _Record) -> float:
        if record.repairs < FREE_REPAIRS:
            return 0.0
        doublings = min(record.repairs - FREE_REPAIRS + 1, LONGEST_PAUSE)
        return min(1 << doublings, LONGEST_PAUSE) * self._period


def isolate(
    items: Sequence[Item],
    action: Callable[[Sequence[Item]], object],
    after_error: Callable[[Exception], None] = lambda error: None,
) -> dict[Item, Exception]:
    """Run `action` on all items at once, and on ever smaller halves where it raises.

    Returns the error of each item that fails by itself. `after_error` sees every
    error first, and raises if it is one that all items would meet.
    """
    if not items:
        return {}
    try:
        action(items)
        return {}
    except Exception as error:
        after_error(error)
        if len(items) == 1:
            return {items[0]: error}
    middle = len(items) // 2
    return {
        **isolate(items[:middle], action, after_error),
        **isolate(items[middle:], action, after_error),
    }
