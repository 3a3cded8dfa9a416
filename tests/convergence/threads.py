"""Threads as greenlets on simulated time, so that a run repeats exactly and can fork.

A thread runs until it waits. The locks and thread-local objects here know these
threads apart, which those of the standard library cannot.
"""

import logging
import math

import greenlet

LOG = logging.getLogger(__name__)


class Killed(BaseException):
    """Unwinds a thread of a process that has ended. It can make no further call."""


class Thread(greenlet.greenlet):
    def __init__(self, name, function, parent, wake_at, is_agents):
        super().__init__(parent=parent)
        self.name, self.function, self.is_agents = name, function, is_agents
        self.wake_at, self.condition = wake_at, None
        self.is_killed = False
        self.locals = {}

    def run(self):
        try:
            if not self.is_killed:
                self.function()
        except Killed:
            pass
        except (Exception, SystemExit):
            if not self.is_agents:
                raise
            LOG.exception("The thread %s has ended with an error", self.name)

    def is_ready(self, now):
        return (
            self.is_killed
            or self.wake_at <= now
            or (self.condition is not None and self.condition())
        )


class Threads:
    def __init__(self, clock):
        self._clock = clock
        self._main = greenlet.getcurrent()
        self._threads = []
        self._locals = []
        #: Called whenever time is about to pass, and when it has.
        self.on_time = lambda: None

    def spawn(self, name, function, after=0.0, is_agents=True):
        thread = Thread(name, function, self._main, self._clock.now + after, is_agents)
        thread.is_killed = getattr(greenlet.getcurrent(), "is_killed", False)
        self._threads.append(thread)
        return thread

    def wait(self, seconds=None, until=None):
        """Let the other threads run. Returns whether the condition holds."""
        self.check_alive()
        if until and until():
            return True
        thread = greenlet.getcurrent()
        # A wait that rounding has made zero must still move the clock on.
        seconds = math.inf if seconds is None else max(seconds, 1e-6)
        thread.wake_at, thread.condition = self._clock.now + seconds, until
        self._main.switch()
        self.check_alive()
        return bool(until and until())

    def check_alive(self):
        if getattr(greenlet.getcurrent(), "is_killed", False):
            raise Killed

    def kill_agent(self):
        for thread in self._threads:
            thread.is_killed |= thread.is_agents

    def has_agent(self):
        return any(thread.is_agents for thread in self._threads)

    def run_for(self, seconds):
        clock, end = self._clock, self._clock.now + seconds
        while True:
            ready = next((t for t in self._threads if t.is_ready(clock.now)), None)
            if ready is not None:
                self._resume(ready)
                continue
            self.on_time()
            if clock.now >= end:
                return
            clock.now = min([end, *(thread.wake_at for thread in self._threads)])
            self.on_time()

    def _resume(self, thread):
        for local in self._locals:
            local.__dict__ = thread.locals.get(id(local), {})
        thread.switch()
        thread.locals = {id(local): local.__dict__ for local in self._locals}
        self._threads.remove(thread)
        if not thread.dead:
            self._threads.append(thread)

    # What takes the place of the threading module's classes

    def lock(self):
        return Lock(self, is_reentrant=False)

    def reentrant_lock(self):
        return Lock(self, is_reentrant=True)

    def event(self):
        return Event(self)

    def local_class(self):
        instances = self._locals

        class Local:
            def __new__(cls, *_args, **_options):
                instances.append(super().__new__(cls))
                return instances[-1]

        return Local


class Lock:
    def __init__(self, threads, is_reentrant):
        self._threads, self._is_reentrant = threads, is_reentrant
        self._holder, self._depth = None, 0

    def acquire(self, blocking=True, timeout=-1):
        me = greenlet.getcurrent()
        if self._depth and not (self._is_reentrant and self._holder is me):
            seconds = None if timeout is None or timeout < 0 else timeout
            if not blocking or not self._threads.wait(seconds, lambda: not self._depth):
                return False
        self._holder = me
        self._depth += 1
        return True

    def release(self, *_exception):
        self._depth -= 1

    __enter__, __exit__ = acquire, release

    def read_lock(self):
        """As a lock for readers and writers, it lets in one reader at a time."""
        return self

    write_lock = read_lock


class Event:
    def __init__(self, threads):
        self._threads, self._is_set = threads, False

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None):
        return self._threads.wait(timeout, self.is_set)
