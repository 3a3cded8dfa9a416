"""The server's time of the last comparison, from its stamps and not from our clock."""

from __future__ import annotations

import datetime
from typing import Callable, Iterable

from oslo_utils import timeutils

from neutron_ovs_fix.agent.sync.briefs import Brief

#: Seconds by which a change may be stamped earlier than one that could be read before
#: it. That allows for long transactions, and for servers whose clocks differ.
SLACK = 30


class Watermark:
    def __init__(self, now: float) -> None:
        self._since: datetime.datetime | None = None
        #: The newest stamp that is known, and since when.
        self._newest: datetime.datetime | None = None
        self._known_at = now

    def begin(
        self, ports: Iterable[Brief], now: float
    ) -> tuple[datetime.datetime | None, Callable[[], None]]:
        """The time to ask from, and what to call if the comparison succeeds."""
        # A stamp from the future would hide every change until then.
        limit = timeutils.utcnow() + _seconds(SLACK)
        stamps = filter(None, [self._newest, *(p.updated_at for p in ports)])
        newest = max((stamp for stamp in stamps if stamp <= limit), default=None)
        waited = now - self._known_at

        def advance() -> None:
            if newest and newest != self._newest:
                since = newest - _seconds(SLACK)
                self._since = max(since, self._since or since)
                self._newest, self._known_at = newest, now
            elif newest and waited > SLACK:
                # Or the last ports to change would be sent again every time.
                self._since = newest + _seconds(1)

        at_the_start = newest and newest - _seconds(waited + SLACK)
        return self._since or at_the_start, advance


def _seconds(count: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=count)
