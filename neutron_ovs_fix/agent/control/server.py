"""The control socket. A request and its answer are one JSON object each.

One native thread takes the requests in turn, and answers the questions itself. So it
answers even while the loop keeps eventlet's hub to itself, and it can never take more
than one thread's share of the process. It must take no lock and write no log, because
under eventlet those belong to the hub. Each order gets one of the agent's own threads.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import json
import os
import pathlib
import socket
import sys
import time
from typing import Any, Callable, Generator, Mapping, NamedTuple, Optional, Sequence

from neutron_ovs_fix.agent import jobs

#: Seconds that a client gets to send its request, and to take the answer.
PATIENCE = 2.0
#: Seconds between two looks at an order's progress.
POLL = 0.05
MOST_ORDERS = 32


class Refusal(Exception):
    """Its message is all that the operator needs to read."""


class Answer(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    #: The command's exit code.
    status: int = 0


#: An order yields what it is waiting for, in words, for as long as it must wait.
Progress = Generator[str, None, Answer]
Question = Callable[[Optional[str]], Answer]
Order = Callable[[Optional[str]], Progress]


def _native(module: str) -> Any:
    patcher = sys.modules.get("eventlet.patcher")
    return patcher.original(module) if patcher else importlib.import_module(module)


class Server:
    def __init__(
        self, path: str, questions: Mapping[str, Question], orders: Mapping[str, Order]
    ) -> None:
        self._path, self._questions, self._orders = path, questions, orders
        self._sockets, self._sleep = _native("socket"), _native("time").sleep
        self._new: collections.deque[tuple[int, Any]] = collections.deque()
        self._under_way: set[socket.socket] = set()

    def open(self) -> None:
        """Raises if the socket cannot be made, and may then be called again."""
        with self._sockets.socket(socket.AF_UNIX) as probe:
            probe.settimeout(0)
            # A socket at which nobody listens is an earlier run's.
            if pathlib.Path(self._path).is_socket() and probe.connect_ex(self._path):
                os.unlink(self._path)
        with self._sockets.socket(socket.AF_UNIX) as listener:
            listener.bind(self._path)
            os.chmod(self._path, 0o600)  # Nobody can connect before the next line.
            listener.listen()
            woken, waker = socket.socketpair()
            ends = listener.dup(), self._sockets.socket(fileno=waker.detach())
        jobs.start(functools.partial(self._start_orders, woken))
        _native("threading").Thread(target=self._serve, args=ends, daemon=True).start()

    # The native thread

    def _serve(self, listener: socket.socket, waker: socket.socket) -> None:
        while True:
            try:
                with listener.accept()[0] as connection:
                    connection.settimeout(PATIENCE)
                    self._take(connection, waker)
            except OSError:  # The client has left, or the process can open no more.
                self._sleep(POLL)

    def _take(self, connection: socket.socket, waker: socket.socket) -> None:
        text = connection.recv(4096)
        try:
            request = json.loads(text)
            if request["command"] not in self._orders:
                _send(connection, self._answer(request))
            elif len(self._new) + len(self._under_way) >= MOST_ORDERS:
                raise Refusal(f"The agent is busy with {MOST_ORDERS} other orders.")
            else:
                self._new.append((connection.detach(), request))
                waker.send(b".")
        except Exception as error:
            _send(connection, error)

    def _answer(self, request: Any) -> Answer:
        question = self._questions.get(request["command"])
        if not question:
            raise Refusal(f"This agent does not know {request['command']!r}.")
        for _try in range(3):  # The loop may change a table while it is being read.
            with contextlib.suppress(RuntimeError, KeyError):
                return question(request.get("port"))
        return question(request.get("port"))

    # The agent's own threads

    def _start_orders(self, woken: socket.socket) -> None:
        while woken.recv(1):
            descriptor, request = self._new.popleft()
            connection = socket.socket(fileno=descriptor)
            self._under_way.add(connection)
            try:
                jobs.start(functools.partial(self._carry_out, connection, request))
            except RuntimeError as error:  # The process can have no more threads.
                self._finish(connection, error)

    def _carry_out(self, connection: socket.socket, request: Any) -> None:
        try:
            deadline = time.monotonic() + (seconds := request["timeout"])
            order = self._orders[request["command"]](request.get("port"))
            with contextlib.closing(order):
                while True:
                    awaited = next(order)
                    if deadline <= time.monotonic():
                        raise Refusal(f"Not finished after {seconds} s. {awaited}")
                    time.sleep(POLL)
        except StopIteration as end:
            self._finish(connection, end.value)
        except Exception as error:
            self._finish(connection, error)

    def _finish(self, connection: socket.socket, outcome: Answer | Exception) -> None:
        with contextlib.suppress(OSError), connection:
            connection.settimeout(PATIENCE)
            _send(connection, outcome)
        self._under_way.remove(connection)


def _send(connection: socket.socket, outcome: Answer | Exception) -> None:
    if isinstance(outcome, Answer):
        answer = outcome._asdict()
    elif isinstance(outcome, Refusal):
        answer = {"error": str(outcome)}
    else:
        answer = {"error": f"The agent has failed to answer: {outcome!r}"}
    connection.sendall(json.dumps(answer, default=str).encode())
