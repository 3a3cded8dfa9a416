"""CPU and memory that libraries spend for nothing. Neither step is needed to run."""

import contextlib
import ctypes

#: Seconds. An exit waits this long for the workers; a message wakes one at once.
WORKER_POLL = 3


def quieten_idle_workers() -> None:
    """oslo.messaging keeps 64 threads, and each asks once a second if it should exit.

    That is two thirds of an idle agent's CPU, where Neutron runs without eventlet.
    """
    with contextlib.suppress(ImportError, AttributeError):
        from futurist import _thread

        _thread.ThreadWorker.MAX_IDLE_FOR = WORKER_POLL


def return_free_memory() -> None:
    """A start or a comparison reads every flow, and glibc keeps what that took."""
    with contextlib.suppress(AttributeError):  # Another C library.
        ctypes.CDLL(None).malloc_trim(0)
