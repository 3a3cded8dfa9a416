"""A stand-in for the time module, on which sleeping takes no time."""


class Clock:
    def __init__(self) -> None:
        self.now = 1000.0

    def time(self) -> float:
        return self.now

    monotonic = time

    def sleep(self, seconds: float) -> None:
        self.now += seconds

    # It is also the pacer's threading.Event: nothing happens while the agent sleeps.

    def wait(self, seconds: float) -> None:
        self.sleep(max(seconds, 1e-6))

    def set(self) -> None:
        """The pacer looks at its own state before it waits."""

    clear = set
