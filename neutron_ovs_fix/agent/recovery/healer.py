"""Compare the switch's flows with the desired ones, and undo any drift.

All of it runs off the agent's loop, and holds a bridge's lock only to judge and write.
"""

from __future__ import annotations

import collections
import contextlib
import logging
import math
from typing import Any, Iterator

from neutron_ovs_fix.agent.flows.drift import Comparison, Drift, Dump
from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.flows.table import Claim
from neutron_ovs_fix.agent.neutron import releases, tuning
from neutron_ovs_fix.agent.ports.retry import QUICK_TRIES, Backoff
from neutron_ovs_fix.agent.recovery.safeguard import Safeguard
from neutron_ovs_fix.agent.switch.bridge import Bridge, SwitchAway
from neutron_ovs_fix.agent.switch.monitor import Watch
from neutron_ovs_fix.agent.telemetry.repairs import Repairs
from neutron_ovs_fix.agent.wiring.parts import Parts
from neutron_ovs_fix.openflow.flow import Flow

LOG = logging.getLogger(__name__)

_COMPARE = "compare the flows"
_CANARY_TABLE = releases.CONSTANTS.CANARY_TABLE


class Healer:
    def __init__(self, parts: Parts, repairs: Repairs, safeguard: Safeguard) -> None:
        self._parts, self._repairs, self._safeguard = parts, repairs, safeguard
        self._clock, polling = parts.jobs.clock, parts.jobs.interval
        #: The seconds between two comparisons that nothing has asked for.
        self._interval = parts.agent.conf.ovs_fix.heal_interval
        self._backoff = Backoff(min(self._interval, QUICK_TRIES * polling))
        self._watches = {
            bridge: Watch(bridge, releases.spawn_as_root, polling)
            for bridge in parts.writer.bridges.values()
        }
        self._comparisons: dict[str, Comparison] = collections.defaultdict(Comparison)
        #: All that each bridge's last comparison has depended on, if it was right.
        self._right: dict[Bridge, object] = {}
        self._due = self._clock() + self._interval
        #: When each bridge's last whole comparison began.
        self._compared = dict.fromkeys(self._watches, -math.inf)

    @property
    def compared_at(self) -> float:
        return min(self._compared.values())

    def has_compared(self, since: float) -> bool:
        """If not, it is begun. Any thread may ask, while the rows can be read."""
        late = [bridge for bridge, at in self._compared.items() if at <= since]
        if late and not self._parts.jobs.keys(_COMPARE):
            for bridge in late:
                self._watches[bridge].suspect(since)
            self._parts.jobs.add(_COMPARE, self._run)
        return not late

    def run_if_due(self) -> None:
        """Call this only while the rows can be read."""
        now = self._clock()
        if self._due <= now:
            self._due = max(self._due + self._interval, now + self._interval / 2)
            for bridge, watch in self._watches.items():
                if not watch.is_unchanged(now):
                    watch.suspect(now)
                    continue
                self._compared[bridge] = now  # What it found then still holds.
                if bridge is self._parts.writer.integration:
                    LOG.debug("Compared the desired flows earlier. None has changed")
        if [watch for watch in self._watches.values() if watch.poll(now)]:
            self._parts.jobs.add(_COMPARE, self._run)

    def _run(self) -> None:
        for bridge, watch in self._watches.items():
            if watch.take(began := self._clock()):
                if watch.may_others_have_written():
                    self._comparisons[bridge.name].doubt()
                try:
                    was_whole = self._heal(bridge)
                except SwitchAway:
                    watch.failed(self._clock())
                else:
                    watch.succeeded(began, self._clock(), was_whole)
                    self._compared[bridge] = began
        tuning.return_free_memory()

    def _heal(self, bridge: Bridge) -> bool:
        """False if it has found drift, or passed over flows that the loop works on."""
        with _watching(bridge) as touched:
            edits, lines = bridge.table.edits, bridge.dump()
            reserved = self._reserved_cookies(bridge.name)
            state = edits, reserved, hash(tuple(lines))
            is_as_before = self._right.pop(bridge, None) == state
            if is_as_before and not bridge.table.has_changes():
                agrees = True
            else:
                agrees = self._compare(bridge, lines, touched, reserved)
        if bridge is self._parts.writer.integration:
            LOG.debug("Compared the desired flows with the installed ones")
        # Up to 17, Neutron forgets its physical bridges while it sets one of them up.
        if is_whole := agrees and bool(reserved) and not touched:
            self._right[bridge] = state
        return is_whole

    def _compare(
        self, bridge: Bridge, lines: list[str], touched: set[str], reserved: set[int]
    ) -> bool:
        integration = self._parts.writer.integration
        dump = self._comparisons[bridge.name].read(lines)
        lines.clear()  # A repair makes a second dump.
        # Without its canary the switch has restarted, and ports may have new numbers.
        # That is for the loop to find out, before anything is put back.
        if bridge is integration:
            flows = dump.flows.values()
            has_canary = any(flow.table == _CANARY_TABLE for _, flow in flows)
        else:
            has_canary = bool(integration.dump(f"table={_CANARY_TABLE}"))
        # A replay writes the canary first, and holds this lock until it has dealt with
        # every bridge.
        with integration.lock:
            if not has_canary:
                raise SwitchAway("the switch has restarted")
        return self._undo_drift(bridge, dump, touched, reserved)

    def _reserved_cookies(self, name: str) -> set[int]:
        agent = self._parts.agent
        bridges: list[Any] = [agent.int_br, agent.tun_br, *agent.phys_brs.values()]
        named = (bridge for bridge in bridges if bridge and bridge.br_name == name)
        return {cookie for bridge in named for cookie in bridge.reserved_cookies}

    def _undo_drift(
        self, bridge: Bridge, before: Dump, touched: set[str], reserved: set[int]
    ) -> bool:
        """True if there was none, and no flow was pending.

        A bridge that has filters is never left as another program has made it.
        """
        comparison, table = self._comparisons[bridge.name], bridge.table
        now, has_filters = self._clock(), bridge is self._parts.writer.integration

        def may_repair(owner: Owner) -> bool:
            if has_filters or self._backoff.allows_at(owner) <= now:
                return True
            self._watches[bridge].suspect(self._backoff.allows_at(owner))
            return False

        with bridge.lock:
            ours = {cookie for cookie in table.cookies if cookie in reserved}
            found = comparison.compare(before, table, ours, touched)
            drift = Drift(
                [claim for claim in found.missing if may_repair(claim.owner)],
                [flow for flow in found.stray if may_repair(bridge.owner)],
                [claim for claim in found.unsure if may_repair(claim.owner)],
            )
            if not any(drift):
                return not (any(found) or table.has_changes())
            not_normalised = table.not_normalised & {c.flow.key for c in drift.unsure}
            claims = _write(bridge, drift)
            table.not_normalised.difference_update(claim.flow.key for claim in claims)
        # Only what has changed on the switch is a repair. The rest was a matter of
        # spelling.
        after = comparison.read(bridge.dump())

        def has_changed(flow: Flow) -> bool:
            key = flow.key
            is_excused = key in touched or key in not_normalised
            return not is_excused and before.line_of(key) != after.line_of(key)

        for claim in claims:
            if claim.flow.key not in touched:
                comparison.accept(after, claim.flow)
        lost = [(c.owner, c.flow) for c in claims if has_changed(c.flow)]
        stray = [(bridge.owner, flow) for flow in drift.stray if has_changed(flow)]
        for reason, flows in ("flows_missing", lost), ("flows_stray", stray):
            for owner in self._count(bridge, reason, flows):
                self._back_off(owner, now, has_filters)
        return False

    def _count(
        self, bridge: Bridge, reason: str, found: list[tuple[Owner, Flow]]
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
            self._repairs.record_flows(owner, reason)
        return list(counts)

    def _back_off(self, owner: Owner, now: float, has_filters: bool) -> None:
        pause = self._backoff.repaired(owner, now)
        if pause and has_filters:
            LOG.warning("Something keeps changing the flows of %s", owner)
            if owner.kind is Kind.FILTER:
                self._safeguard.contested.append((owner.name, pause))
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
    lines = [flow.delete_line() for flow in drift.stray]
    lines += [claim.flow.add_line() for claim in claims]
    if bridge.send(lines, names=True):
        bridge.table.writes += len(lines)
        return claims
    for flow, owner, _part in claims:
        bridge.table.found(Claim(flow._replace(actions="?"), owner))
    for flow in drift.stray:
        if flow.is_understood:
            bridge.table.found(Claim(flow, bridge.owner))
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
