"""What was wired, compared with what is on the bridge. No I/O, no Neutron."""

from __future__ import annotations

import dataclasses
from typing import Mapping, NamedTuple

#: Like stock, try a failed port this often, one polling interval apart...
QUICK_TRIES = 5
#: ...and then, where stock gives up, once in this many intervals.
SLOW_RETRY_INTERVALS = 30


class Plug(NamedTuple):
    """One unbroken stay of a port on the bridge. Any change ends it."""

    name: str
    ofport: int
    mac: str
    row: str
    #: Counts the row's changes, so that 5, -1, 5 between two readings is noticed.
    epoch: int = 0

    def overlaps(self, other: Plug) -> bool:
        """Neutron deletes flows by ofport and by MAC, and QoS by name."""
        return (
            self.ofport == other.ofport
            or self.mac == other.mac
            or self.name == other.name
        )


class Reading(NamedTuple):
    """The bridge at one instant. A port's identity is its iface-id."""

    #: Port id to its rows that have an ofport: nearly always one.
    live: Mapping[str, list[Plug]]
    #: Names of the rows that have none, because their device is missing.
    dead: frozenset[str] = frozenset()
    #: Port id to its live rows on other bridges, such as a trunk parent's tap.
    elsewhere: Mapping[str, frozenset[str]] = {}


class Plan(NamedTuple):
    #: Wired ports whose stay has ended. They go first.
    release: dict[str, Plug]
    #: Live ports to wire. A replugged port is in both.
    wire: dict[str, Plug]
    #: Ports that stay, but whose wiring failed and is due again.
    retry: set[str]
    #: Ports that stay, but were replugged on another bridge: Nova awaits their status.
    announce: set[str]

    def __bool__(self) -> bool:
        return any(self)


@dataclasses.dataclass
class Entry:
    plug: Plug
    elsewhere: frozenset[str] = frozenset()
    #: A teardown has failed. The entry is kept only to finish it.
    leaving: bool = False
    failures: int = 0
    retry_at: float = 0.0


class Ledger:
    """The ports that Neutron may hold state for.

    A port enters before its wiring starts and leaves after its teardown succeeds,
    so an exception at any point forgets nothing.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self.entries: dict[str, Entry] = {}

    def wired(self) -> set[str]:
        return {id_ for id_, entry in self.entries.items() if not entry.leaving}

    def complete(self) -> bool:
        """No port that stays is waiting for its wiring to be retried."""
        return all(e.leaving or not e.failures for e in self.entries.values())

    def locate(self, port_id: str, reading: Reading) -> Plug | None:
        """The row that Neutron may work on. None once the wired stay has ended."""
        plugs = reading.live.get(port_id, [])
        entry = self.entries.get(port_id)
        if entry:
            return entry.plug if entry.plug in plugs else None
        return max(plugs, default=None)

    def compare(self, reading: Reading, now: float) -> Plan:
        plan = Plan({}, {}, set(), set())
        staying = set()
        for port_id, entry in self.entries.items():
            if entry.plug in reading.live.get(port_id, ()):
                staying.add(port_id)
                if entry.failures and entry.retry_at <= now:
                    plan.retry.add(port_id)
                if reading.elsewhere.get(port_id, frozenset()) - entry.elsewhere:
                    plan.announce.add(port_id)
            elif not entry.leaving or entry.retry_at <= now:
                plan.release[port_id] = entry.plug
        for port_id in reading.live.keys() - staying:
            # Of two rows with one id Neutron too takes the last by name.
            plan.wire[port_id] = max(reading.live[port_id])
        return plan

    def admit(self, plan: Plan, reading: Reading) -> tuple[set[str], set[str]]:
        """Enter the ports that no unfinished teardown could harm.

        Returns them, and the teardowns abandoned for them: one that keeps failing
        may leak, but must not keep a live port dark.
        """
        leaving = {id_: e for id_, e in self.entries.items() if e.leaving}
        admitted, abandoned = set(), set()
        for port_id, plug in plan.wire.items():
            in_the_way = [
                id_
                for id_, entry in leaving.items()
                if id_ == port_id or entry.plug.overlaps(plug)
            ]
            if all(leaving[id_].failures >= QUICK_TRIES for id_ in in_the_way):
                for id_ in in_the_way:
                    del leaving[id_], self.entries[id_]
                    abandoned.add(id_)
                self.entries[port_id] = Entry(plug)
                admitted.add(port_id)
        for port_id in admitted | plan.announce:
            rows = reading.elsewhere.get(port_id, frozenset())
            self.entries[port_id].elsewhere = rows
        return admitted, abandoned

    def released(self, port_id: str, ok: bool, now: float) -> None:
        entry = self.entries[port_id]
        if ok:
            del self.entries[port_id]
            return
        if not entry.leaving:
            entry.leaving, entry.failures = True, 0
        self._failed(entry, now)

    def attempted(self, port_id: str, ok: bool, now: float) -> None:
        """Record how wiring went."""
        if ok:
            self.entries[port_id].failures = 0
        else:
            self._failed(self.entries[port_id], now)

    def _failed(self, entry: Entry, now: float) -> None:
        # Tries are paced by the clock, so a quicker loop does not use them up sooner.
        entry.failures += 1
        intervals = 1 if entry.failures <= QUICK_TRIES else SLOW_RETRY_INTERVALS
        entry.retry_at = now + intervals * self._interval
