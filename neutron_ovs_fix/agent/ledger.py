"""What was wired, compared with what is on the bridge. No I/O, no Neutron."""

from __future__ import annotations

import dataclasses
from typing import Callable, NamedTuple

#: Like stock, retry this often, an interval apart. Then, where stock gives up, slowly.
QUICK_TRIES = 5
SLOW_RETRY_INTERVALS = 30


class Plug(NamedTuple):
    """One unbroken stay of a port on the bridge. Any change ends it."""

    name: str
    ofport: int
    mac: str
    row: str
    epoch: int  # Counts the row's changes, so that 5, -1, 5 is noticed.

    def overlaps(self, other: Plug) -> bool:
        """Neutron deletes QoS by name, and flows by ofport and MAC."""
        same_device = self.name == other.name or self.mac == other.mac
        return same_device or self.ofport == other.ofport


class Reading(NamedTuple):
    """The bridge at one instant. A port's id is its iface-id."""

    live: dict[str, list[Plug]]  # Nearly always one row for each id.
    dead: set[str]  # Names of the rows without an ofport.
    elsewhere: dict[str, set[str]]  # Live rows on other bridges, such as a trunk's.


class Plan(NamedTuple):
    release: dict[str, Plug]  # Their stay has ended.
    wire: dict[str, Plug]  # A replugged port is in both.
    retry: set[str]  # Their wiring failed, and is due again.
    announce: set[str]  # Replugged on another bridge: Nova awaits their status.


@dataclasses.dataclass
class Entry:
    plug: Plug
    elsewhere: set[str] = dataclasses.field(default_factory=set)
    leaving: bool = False  # Kept only to finish a teardown that failed.
    failures: int = 0
    retry_at: float = 0.0


class Ledger:
    """A port enters before its wiring starts, and leaves after its teardown succeeds.

    So an exception at any point forgets nothing.
    """

    def __init__(self, interval: float, clock: Callable[[], float]) -> None:
        self._interval, self._clock = interval, clock
        self.entries: dict[str, Entry] = {}

    def wired(self) -> set[str]:
        return {id_ for id_, entry in self.entries.items() if not entry.leaving}

    def complete(self) -> bool:
        """No port's wiring is failing."""
        return all(e.leaving or not e.failures for e in self.entries.values())

    def locate(self, port_id: str, reading: Reading) -> Plug | None:
        """The row that Neutron may work on. None once the wired stay has ended."""
        plugs = reading.live.get(port_id, [])
        if entry := self.entries.get(port_id):
            return entry.plug if entry.plug in plugs else None
        return max(plugs, default=None)

    def compare(self, reading: Reading) -> Plan:
        plan, now = Plan({}, {}, set(), set()), self._clock()
        new = dict(reading.live)
        for port_id, entry in self.entries.items():
            if entry.plug in reading.live.get(port_id, ()):
                del new[port_id]
                if entry.failures and entry.retry_at <= now:
                    plan.retry.add(port_id)
                if reading.elsewhere.get(port_id, set()) - entry.elsewhere:
                    plan.announce.add(port_id)
            elif not entry.leaving or entry.retry_at <= now:
                plan.release[port_id] = entry.plug
        # Of two rows with one id, Neutron too takes the last by name.
        plan.wire.update((id_, max(plugs)) for id_, plugs in new.items())
        return plan

    def admit(self, plan: Plan, reading: Reading) -> set[str]:
        """Enter the ports that no unfinished teardown could harm.

        Returns the teardowns abandoned for them: a leak is better than a dark port.
        """
        leaving = {id_: e for id_, e in self.entries.items() if e.leaving}
        abandoned = set()
        for port_id, plug in plan.wire.items():
            in_the_way = [
                id_
                for id_, entry in leaving.items()
                if id_ == port_id or entry.plug.overlaps(plug)
            ]
            if any(leaving[id_].failures < QUICK_TRIES for id_ in in_the_way):
                continue
            for id_ in in_the_way:
                del leaving[id_], self.entries[id_]
                abandoned.add(id_)
            self.entries[port_id] = Entry(plug)
        for port_id in self.wired() & (plan.wire.keys() | plan.announce):
            self.entries[port_id].elsewhere = reading.elsewhere.get(port_id, set())
        return abandoned

    def after_teardown(self, port_id: str, failed: bool) -> None:
        if not failed:
            del self.entries[port_id]
            return
        entry = self.entries[port_id]
        if not entry.leaving:
            entry.leaving, entry.failures = True, 0
        self.after_attempt(port_id, failed)

    def after_attempt(self, port_id: str, failed: bool) -> None:
        """Tries go by the clock, so a quicker loop does not use them up sooner."""
        entry = self.entries[port_id]
        entry.failures = entry.failures + 1 if failed else 0
        intervals = 1 if entry.failures <= QUICK_TRIES else SLOW_RETRY_INTERVALS
        entry.retry_at = self._clock() + intervals * self._interval
