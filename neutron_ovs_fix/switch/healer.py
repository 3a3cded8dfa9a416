"""Compare the switch's flows with the desired ones, and undo any drift.

All of it runs off the agent's loop, and holds a bridge's lock only to judge and write.
"""

from __future__ import annotations

import collections
import contextlib
import logging
from typing import Callable, Container, Iterator

from neutron_ovs_fix import background
from neutron_ovs_fix.core.backoff import Backoff
from neutron_ovs_fix.flows.commands import Entry
from neutron_ovs_fix.flows.drift import Comparison, Drift, Dump
from neutron_ovs_fix.flows.table import Owner
from neutron_ovs_fix.switch.writer import Bridge, SwitchAway, Writer

LOG = logging.getLogger(__name__)


class Healer:
    def __init__(
        self,
        writer: Writer,
        interval: float,
        cookies_of: Callable[[str], Container[int]],
        canary_table: int,
        record: Callable[[Owner, str], None],
        clock: Callable[[], float],
        afterwards: Callable[[], None],
    ) -> None:
        """`cookies_of` gives the cookies that this run has reserved on a bridge.

        `afterwards` is called when a comparison has let go of its dumps.
        """
        self._writer, self._interval = writer, interval
        self._cookies_of, self._canary_table = cookies_of, canary_table
        self._record, self._clock = record, clock
        self._comparisons: dict[str, Comparison] = collections.defaultdict(Comparison)
        self._backoff = Backoff(interval)
        self._worker = background.Worker(self._run)
        self._afterwards = afterwards
        self._due = clock() + interval

    def run_if_due(self) -> None:
        """Call this only while the rows can be read."""
        now = self._clock()
        if self._interval and self._due <= now:
            self._due = max(self._due + self._interval, now + self._interval / 2)
            self._worker.run_soon()

    def _run(self) -> None:
        self._heal()
        self._afterwards()

    def _heal(self) -> None:
        integration, *others = bridges = list(self._writer.bridges.values())
        with contextlib.suppress(SwitchAway), contextlib.ExitStack() as stack:
            touched = {b: stack.enter_context(_watching(b)) for b in bridges}
            dumps = {}
            for bridge in others:
                with contextlib.suppress(SwitchAway):  # Somebody has deleted it.
                    dumps[bridge] = self._dump(bridge)
            dumps[integration] = self._dump(integration)
            # Without its canary the switch has restarted, and ports may have new
            # numbers. That is for the loop to find out, before anything is put back.
            flows = dumps[integration].flows.values()
            if any(entry.table == self._canary_table for _line, entry in flows):
                for bridge in filter(dumps.__contains__, bridges):
                    self._heal_bridge(bridge, dumps.pop(bridge), touched[bridge])
                LOG.debug("Compared the desired flows with the installed ones")

    def _dump(self, bridge: Bridge) -> Dump:
        return self._comparisons[bridge.name].read(bridge.dump())

    def _heal_bridge(self, bridge: Bridge, before: Dump, touched: set[str]) -> None:
        comparison, table, now = (
            self._comparisons[bridge.name],
            bridge.table,
            self._clock(),
        )
        reserved = self._cookies_of(bridge.name)
        with bridge.lock:
            ours = {c for c in table.cookies - table.opaque if c in reserved}
            drift = comparison.compare(before, table, ours, touched)
            drift = Drift(
                [c for c in drift.missing if self._backoff.allows(c.owner, now)],
                drift.stray if self._backoff.allows(bridge.owner, now) else [],
                [c for c in drift.unsure if self._backoff.allows(c.owner, now)],
            )
            for claim in list(drift.unsure):
                if claim.entry.cookie in bridge.respelt:
                    drift.unsure.remove(claim)
                    comparison.accept(before, claim.entry)
            if not any(drift):
                return
            written = _write(bridge, drift)
        # Only what has changed on the switch is a repair. The rest was a matter of
        # spelling.
        after = self._dump(bridge)

        def has_changed(entry: Entry) -> bool:
            key = entry.key
            return key not in touched and before.line_of(key) != after.line_of(key)

        claims = [c for c in drift.missing + drift.unsure if c.owner in written]
        for claim in claims:
            if claim.entry.key not in touched:
                comparison.accept(after, claim.entry)
        lost = [(c.owner, c.entry) for c in claims if has_changed(c.entry)]
        stray = [(bridge.owner, entry) for entry in drift.stray if has_changed(entry)]
        self._count(bridge, "flows_missing", lost, now)
        self._count(bridge, "flows_stray", stray, now)

    def _count(
        self, bridge: Bridge, reason: str, found: list[tuple[Owner, Entry]], now: float
    ) -> None:
        counts, examples = collections.Counter(o for o, _ in found), dict(found)
        for owner, count in counts.items():
            LOG.warning(
                "Something else has changed %d flows of %s on %s, such as: %s",
                count,
                owner,
                bridge.name,
                examples[owner].add_line().partition(" ")[2],
            )
            self._record(owner, reason)
            pause = self._backoff.repaired(owner, now)
            if pause:
                LOG.warning(
                    "Something keeps changing the flows of %s. They are left as they "
                    "are for %d s.",
                    owner,
                    pause,
                )


def _write(bridge: Bridge, drift: Drift) -> set[Owner]:
    """Returns the owners whose flows the switch has taken."""
    lines: dict[Owner, list[str]] = collections.defaultdict(list)
    # A stray may be the switch's spelling of a flow that seems to be missing. So its
    # delete must never go without the adds, nor after them.
    deletes = [entry.delete_line() for entry in drift.stray]
    for claim in drift.missing + drift.unsure:
        lines[claim.owner].append(claim.entry.add_line())
    if bridge.send([*deletes, *(line for some in lines.values() for line in some)]):
        return set(lines)
    bridge.require_switch()
    written = {owner for owner, some in lines.items() if bridge.send(some)}
    for owner in lines.keys() - written:
        LOG.error("%s has rejected the flows of %s", bridge.name, owner)
    return written


@contextlib.contextmanager
def _watching(bridge: Bridge) -> Iterator[set[str]]:
    """Yields a set that gets the keys which the agent itself writes meanwhile."""
    touched: set[str] = set()
    with bridge.lock:
        bridge.table.touched = touched
    try:
        yield touched
    finally:
        with bridge.lock:
            bridge.table.touched = None
