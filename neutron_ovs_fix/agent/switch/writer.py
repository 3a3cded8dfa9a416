"""Gather changes to the bridges' flows, and note on whose behalf each is made.

Changes that are asked for within batch() reach the switch together when it ends.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Callable, Hashable, Iterator

from neutron_ovs_fix.agent.flows.owners import Owner
from neutron_ovs_fix.agent.switch.bridge import Bridge, Ofctl
from neutron_ovs_fix.openflow.flow import Flow, Selector


class _Scope(threading.local):
    depth = 0
    owner: Owner | None = None
    part: Hashable = None
    #: Neutron's deletes take only what the owner has, and that is released already.
    mutes_deletes = False


class Writer:
    #: Set when Neutron makes that bridge, which is before any other.
    integration: Bridge

    def __init__(self, interval: float, clock: Callable[[], float]) -> None:
        """What the switch does not take is tried again after `interval` seconds."""
        self._interval, self._clock = interval, clock
        self.bridges: dict[str, Bridge] = {}
        #: Called before a batch is committed, to finish what has been put off.
        self.before_commit: Callable[[], None] = lambda: None
        self.after_commit: Callable[[], None] = lambda: None
        self.scope = _Scope()

    def bridge(self, name: str, ofctl: Ofctl) -> Bridge:
        """Neutron makes a physical bridge's object anew whenever it sets that up."""
        return self.bridges.setdefault(
            name, Bridge(name, ofctl, self._interval, self._clock)
        )

    # Scopes, each for the thread that opens it

    @property
    def in_batch(self) -> bool:
        return self.scope.depth > 0

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """As in stock, what was asked for before an exception is still written."""
        self.scope.depth += 1
        try:
            yield
        finally:
            try:
                if self.scope.depth == 1:
                    self.commit()
            finally:
                self.scope.depth -= 1

    @contextlib.contextmanager
    def on_behalf_of(
        self, owner: Owner, mute_deletes: bool = False, part: Hashable = None
    ) -> Iterator[None]:
        scope = self.scope
        before = scope.owner, scope.mutes_deletes, scope.part
        scope.owner, scope.mutes_deletes, scope.part = owner, mute_deletes, part
        try:
            yield
        finally:
            scope.owner, scope.mutes_deletes, scope.part = before

    @contextlib.contextmanager
    def rewriting(self, owner: Owner, mute_deletes: bool = False) -> Iterator[None]:
        """What is written here becomes all that the owner has, unless this raises."""
        if self.scope.owner == owner:
            yield
            return
        with self.batch(), self.on_behalf_of(owner, mute_deletes):
            before = {}
            for bridge in self.bridges.values():
                with bridge.lock:
                    before[bridge] = bridge.table.claims_of(owner)
                    bridge.table.release(owner)
            try:
                yield
            except Exception:
                self.release(owner)
                for bridge, claims in before.items():
                    with bridge.lock:
                        for claim in claims:
                            bridge.table.add(*claim)
                        # It may have been before, and is now out of date.
                        bridge.table.damaged.update(c.owner for c in claims)
                raise

    @contextlib.contextmanager
    def writing_part(self, owner: Owner, part: Hashable) -> Iterator[None]:
        """In a batch, write one part on br-int anew. If this raises, it is empty."""
        self.release_part(owner, part)
        try:
            with self.on_behalf_of(owner, mute_deletes=True, part=part):
                yield
        except Exception:
            self.release_part(owner, part)
            raise

    # Changes

    def add(self, bridge: Bridge, flow: Flow) -> None:
        with bridge.lock:
            bridge.table.add(flow, self.scope.owner or bridge.owner, self.scope.part)

    def delete(self, bridge: Bridge, selector: Selector) -> None:
        with bridge.lock:
            if self.scope.mutes_deletes:
                bridge.table.delete_untracked(selector)
            else:
                bridge.table.delete(selector)

    def release(self, owner: Owner) -> None:
        for bridge in self.bridges.values():
            with bridge.lock:
                bridge.table.release(owner)

    def release_part(self, owner: Owner, part: Hashable) -> None:
        with self.integration.lock:
            self.integration.table.release_part(owner, part)

    def has_changes(self) -> bool:
        return any(bridge.table.has_changes() for bridge in self.bridges.values())

    def commit(self) -> None:
        """Only the agent's loop calls this, since only it makes batches."""
        self.scope.depth += 1  # What was put off belongs to this commit.
        try:
            self.before_commit()
        finally:
            self.scope.depth -= 1
        # br-int goes last, so that a guest's way out is there before it.
        bridges = sorted(self.bridges.values(), key=lambda b: b is self.integration)
        for bridge in bridges:
            if bridge.table.has_changes() or bridge.messages or bridge.is_failing:
                bridge.commit()
        self.after_commit()

    def waiting_owners(self) -> set[Owner]:
        """Those who lack a flow that they have asked for."""
        found = set()
        for bridge in self.bridges.values():
            with bridge.lock:
                found |= bridge.table.waiting_owners(bridge.changes())
        return found
