"""Calls to the server within Neutron's code, which must not block the loop."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator, NamedTuple

from neutron_ovs_fix.agent.jobs import SILENCE, Jobs, NotYet

#: Seconds for which the loop waits for an answer.
DEADLINE = 1.0
#: Seconds for which an answer that came too late is kept for the next try.
SHELF_LIFE = 30.0


class _Answer(NamedTuple):
    value: Any
    error: Exception | None
    at: float


class Rpc:
    """Makes each call as a job, and lets the loop go on if the answer is late."""

    def __init__(self, jobs: Jobs, wake: Callable[[], None]) -> None:
        self._jobs, self._clock, self._wake = jobs, jobs.clock, wake
        self._lock = threading.Lock()
        self._open: set[str] = set()
        self._overdue: set[str] = set()
        self._answers: dict[str, _Answer] = {}
        self._used: set[str] = set()
        self._news = self._silent = False
        self._caller = threading.local()

    @contextlib.contextmanager
    def deadline(self, seconds: float = DEADLINE) -> Iterator[None]:
        """Within this block, this thread waits only so long. With 0 it does not ask.

        An answer serves until the block ends, since a batch may be tried in parts.
        """
        self._caller.deadline = seconds
        try:
            yield
        finally:
            self._caller.deadline = None
            with self._lock:
                while self._used:
                    self._answers.pop(self._used.pop(), None)

    def ask(self, call: Callable[..., Any], context: Any, *args: Any, **kw: Any) -> Any:
        deadline = getattr(self._caller, "deadline", None)
        if deadline is None:
            return call(context, *args, **kw)
        if not deadline:
            raise NotYet
        key = repr((call, args, kw))
        with self._lock:
            oldest = self._clock() - SHELF_LIFE
            self._answers = {k: a for k, a in self._answers.items() if a.at > oldest}
            is_new = key not in self._open and key not in self._answers
            # A server that has kept us waiting once is not waited for again.
            wait = 0.0 if self._overdue or self._silent else deadline
            if is_new:
                self._open.add(key)
        if is_new:
            question = functools.partial(call, context, *args, **kw)
            self._jobs.add(f"ask {key}", lambda: self._put(key, question), wait=wait)
        with self._lock:
            answer = self._answers.get(key)
            if answer is None:
                self._overdue |= self._open & {key}
                raise NotYet(key)
            self._used.add(key)
        if answer.error:
            raise answer.error
        return answer.value

    def _put(self, key: str, question: Callable[[], Any]) -> None:
        answer: _Answer | None
        try:
            answer = _Answer(question(), None, self._clock())
        except SILENCE:
            answer = None
        except Exception as error:
            answer = _Answer(None, error, self._clock())
        with self._lock:
            was_overdue = key in self._overdue
            self._open.discard(key)
            self._overdue.discard(key)
            self._silent = answer is None
            if answer:
                self._answers[key] = answer
        if was_overdue or not answer:
            self.ended(answered=bool(answer))

    def ended(self, answered: bool) -> None:
        """A call has ended for which ports wait. After silence, do not ask at once."""
        with self._lock:
            self._news = True
        if answered:
            self._wake()

    def take_news(self) -> bool:
        with self._lock:
            news, self._news = self._news, False
        return news
