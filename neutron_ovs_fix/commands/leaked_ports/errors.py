"""Once a port has been changed, nothing may keep the report of it from the operator."""

from __future__ import annotations

import contextlib
import logging
import signal
from typing import Iterator

from neutron_ovs_fix.commands.output.status import Failure

LOG = logging.getLogger(__name__)

#: What a loop that changes ports catches, to stop and report what it has done.
ANY = (Exception, KeyboardInterrupt)


def describe(error: BaseException, subject: str) -> str:
    if isinstance(error, Failure):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return f"Interrupted at {subject}, which may or may not have been changed."
    LOG.debug("Unexpected error at %s", subject, exc_info=error)
    return f"Unexpected error at {subject}, perhaps from a malformed answer: {error!r}"


@contextlib.contextmanager
def signals_after_report() -> Iterator[None]:
    """Turn SIGINT and SIGTERM into KeyboardInterrupt, and resend them at the end.

    The process then ends as it would have, but after the block has printed its report.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    previous = {
        number: signal.signal(number, interrupt)
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
