"""A stand-in for the time module, on which sleeping takes no time."""

from __future__ import annotations

from typing import Callable


class Clock:
    def __init__(self) -> None:
        self.now = 1000.0
        #: What other threads do as soon as the agent's loop goes to sleep.
        self.meanwhile: Callable[[], None] = lambda: None
        self._woken = False

    def time(self) -> float:
        return self.now

    monotonic = time

    def sleep(self, seconds: float) -> None:
        self.meanwhile()
        self.now += seconds

    # The clock is also the threading.Event on which the pacer sleeps.

    def wait(self, seconds: float) -> bool:
        self.meanwhile()
        if not self._woken:
            # A wait that rounding has made zero must still move the clock on.
            self.now += max(seconds, 1e-6)
        return self._woken

    def set(self) -> None:
        self._woken = True

    def clear(self) -> None:
        self._woken = False
