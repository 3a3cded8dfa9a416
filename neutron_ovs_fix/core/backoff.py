"""Do not fight for ever with a program that undoes a repair."""

from __future__ import annotations

import math
from typing import Hashable, NamedTuple

#: This many repairs of one thing are made without a pause.
FREE_REPAIRS = 3
#: The longest pause, in periods.
LONGEST_PAUSE = 8


class _Record(NamedTuple):
    repairs: int
    at: float


class Backoff:
    """`period` is how soon after a repair the same damage can be seen again."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._records: dict[Hashable, _Record] = {}

    def allows(self, subject: Hashable, now: float) -> bool:
        return self.allows_at(subject) <= now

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
