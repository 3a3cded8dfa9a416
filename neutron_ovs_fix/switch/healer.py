"""Compare the switch's flows with the desired ones, and undo any drift.

All of it runs off the agent's loop, and holds a bridge's lock only to judge and write.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
from typing import Callable, Container, Iterator

from neutron_ovs_fix import background
from neutron_ovs_fix.core.backoff import Backoff
from neutron_ovs_fix.flows.commands import Entry
from neutron_ovs_fix.flows.drift import Comparison, Drift, Dump
from neutron_ovs_fix.flows.table import Claim, Owner
from neutron_ovs_fix.switch.bridge import Bridge, SwitchAway
from neutron_ovs_fix.switch.watch import Watch
from neutron_ovs_fix.switch.writer import Writer

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Healer:
    writer: Writer
    #: The seconds between two comparisons that nothing has asked for.
    interval: float
    #: Makes what tells when somebody else has changed a bridge.
    watch: Callable[[Bridge], Watch]
    backoff: Backoff
    #: Gives the cookies that this run has reserved on a bridge.
    cookies_of: Callable[[str], Container[int]]
    canary_table: int
    #: Is told the owner and the reason of each repair.
    record: Callable[[Owner, str], None]
    clock: Callable[[], float]
    #: Is called when a comparison has let go of its dumps.
    afterwards: Callable[[], None]

    def __post_init__(self) -> None:
        #: The owners on br-int whose repairs do not last, each with a pause in seconds.
        self.contested: collections.deque[tuple[Owner, float]] = collections.deque()
        self._watches = {b: self.watch(b) for b in self.writer.bridges.values()}
        self._comparisons: dict[str, Comparison] = collections.defaultdict(Comparison)
        self._worker = background.Worker(self._run)
        self._due = self.clock() + self.interval

    def run_if_due(self) -> None:
        """Call this only while the rows can be read."""
        now = self.clock()
        if self._due <= now:
            self._due = max(self._due + self.interval, now + self.interval / 2)
            for watch in self._watches.values():
                watch.suspect(now)
        if [watch for watch in self._watches.values() if watch.poll(now)]:
            self._worker.run_soon()

    def _run(self) -> None:
        for bridge, watch in self._watches.items():
            if watch.take(began := self.clock()):
                try:
                    self._heal(bridge)
                except SwitchAway:
                    watch.failed(self.clock())
                else:
                    watch.succeeded(began, self.clock())
        self.afterwards()

    def _heal(self, bridge: Bridge) -> None:
        integration = next(iter(self._watches))
        with _watching(bridge) as touched:
            dump = self._dump(bridge)
            # Without its canary the switch has restarted, and ports may have new
            # numbers. That is for the loop to find out, before anything is put back.
            if bridge is integration:
                flows = dump.flows.values()
                has_canary = any(entry.table == self.canary_table for _, entry in flows)
            else:
                has_canary = bool(integration.dump(f"table={self.canary_table}"))
            if not has_canary:
                raise SwitchAway("the switch has restarted")
            self._undo_drift(bridge, dump, touched, bridge is integration)
        if bridge is integration:
            LOG.debug("Compared the desired flows with the installed ones")

    def _dump(self, bridge: Bridge) -> Dump:
        return self._comparisons[bridge.name].read(bridge.dump())

    def _undo_drift(
        self, bridge: Bridge, before: Dump, touched: set[str], has_filters: bool
    ) -> None:
        """A bridge that has filters is never left as another program has made it."""
        comparison, table = self._comparisons[bridge.name], bridge.table
        now, reserved = self.clock(), self.cookies_of(bridge.name)

        def may_repair(owner: Owner) -> bool:
            if has_filters or self.backoff.allows(owner, now):
                return True
            self._watches[bridge].suspect(self.backoff.allows_at(owner))
            return False

        with bridge.lock:
            ours = {cookie for cookie in table.cookies if cookie in reserved}
            drift = comparison.compare(before, table, ours, touched)
            drift = Drift(
                [claim for claim in drift.missing if may_repair(claim.owner)],
                [entry for entry in drift.stray if may_repair(bridge.owner)],
                [claim for claim in drift.unsure if may_repair(claim.owner)],
            )
            if not any(drift):
                return
            respelt = table.respelt.intersection(c.entry.key for c in drift.unsure)
            claims = _write(bridge, drift)
            table.respelt.difference_update(claim.entry.key for claim in claims)
        # Only what has changed on the switch is a repair. The rest was a matter of
        # spelling.
        after = self._dump(bridge)

        def has_changed(entry: Entry) -> bool:
            key = entry.key
            is_excused = key in touched or key in respelt
            return not is_excused and before.line_of(key) != after.line_of(key)

        for claim in claims:
            if claim.entry.key not in touched:
                comparison.accept(after, claim.entry)
        lost = [(c.owner, c.entry) for c in claims if has_changed(c.entry)]
        stray = [(bridge.owner, entry) for entry in drift.stray if has_changed(entry)]
        for reason, found in ("flows_missing", lost), ("flows_stray", stray):
            for owner in self._count(bridge, reason, found):
                self._back_off(owner, now, has_filters)

    def _count(
        self, bridge: Bridge, reason: str, found: list[tuple[Owner, Entry]]
    ) -> list[Owner]:
        counts, examples = collections.Counter(o for o, _ in found), dict(found)
        for owner, count in counts.items():
            LOG.warning(
                "Something else has changed %d flows of %s on %s, such as: %s",
                count,
                owner,
                bridge.name,
                examples[owner].add_line().partition(" ")[2],
            )
            self.record(owner, reason)
        return list(counts)

    def _back_off(self, owner: Owner, now: float, has_filters: bool) -> None:
        pause = self.backoff.repaired(owner, now)
        if pause and has_filters:
            LOG.warning("Something keeps changing the flows of %s", owner)
            self.contested.append((owner, pause))
        elif pause:
            LOG.warning(
                "Something keeps changing the flows of %s. They are left as they are "
                "for %d s.",
                owner,
                pause,
            )


def _write(bridge: Bridge, drift: Drift) -> list[Claim]:
    """Returns the flows that the switch has taken. The loop goes on with any others."""
    claims = drift.missing + drift.unsure
    # A stray may be the switch's spelling of a flow that seems to be missing. So its
    # delete must never go without the adds, nor after them.
    lines = [entry.delete_line() for entry in drift.stray]
    lines += [claim.entry.add_line() for claim in claims]
    if bridge.send(lines):
        bridge.table.writes += len(lines)
        return claims
    for entry, owner in claims:
        bridge.table.found(Claim(entry._replace(actions="?"), owner))
    for entry in drift.stray:
        if entry.is_understood:
            bridge.table.found(Claim(entry, bridge.owner))
    return []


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
