"""CPU, memory and disk that libraries spend for nothing. No step is needed to run."""

import contextlib
import ctypes
import logging

from oslo_log import log

#: Seconds. An exit waits this long for the workers; a message wakes one at once.
WORKER_POLL = 3
#: Characters. A dump of a full host's flows has millions.
LONGEST_DEBUG_LINE = 1000


def quieten_idle_workers() -> None:
    """oslo.messaging keeps 64 threads, and each asks once a second if it should exit.

    That is two thirds of an idle agent's CPU, where Neutron runs without eventlet.
    """
    with contextlib.suppress(ImportError, AttributeError):
        from futurist import _thread

        _thread.ThreadWorker.MAX_IDLE_FOR = WORKER_POLL


def shorten_privsep_log() -> None:
    """With `debug`, privsep logs all that each ovs-ofctl has printed."""
    log.getLogger("oslo_privsep.daemon").logger.addFilter(_shorten)


def _shorten(record: logging.LogRecord) -> bool:
    if record.levelno == logging.DEBUG:
        message = record.getMessage()
        if len(message) > LONGEST_DEBUG_LINE:
            record.msg = (
                f"{message[:LONGEST_DEBUG_LINE]}... ({len(message)} characters)"
            )
            record.args = ()
    return True


def return_free_memory() -> None:
    """A start or a comparison reads every flow, and glibc keeps what that took."""
    with contextlib.suppress(AttributeError):  # Another C library.
        ctypes.CDLL(None).malloc_trim(0)
