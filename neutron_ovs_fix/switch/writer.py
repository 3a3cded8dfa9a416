"""Make each bridge's flows equal to its table, with one ordered bundle.

Changes that are asked for within batch() reach the switch together when it ends. A
bundle is atomic, so no packet meets a filter that is half old and half new.
"""

from __future__ import annotations

import collections
import contextlib
import logging
import threading
from typing import Callable, Iterator, Optional, Sequence

from neutron_ovs_fix.core.batches import isolate
from neutron_ovs_fix.flows.commands import Entry, Selector
from neutron_ovs_fix.flows.table import Change, Owner, Table

LOG = logging.getLogger(__name__)

#: Runs ovs-ofctl with a command, its arguments and its input. None if it fails.
Ofctl = Callable[[str, Sequence[str], Optional[str]], Optional[str]]
#: The version that Neutron enables on all of its bridges. It has bundles.
_VERSION = ("-O", "OpenFlow13")


class SwitchAway(RuntimeError):
    """The changes stay pending, and go with the next commit."""


class _Rejected(Exception):
    pass


class Bridge:
    """Hold `lock` to use `table`, and until the switch has been given a change."""

    def __init__(self, name: str, ofctl: Ofctl) -> None:
        self.name, self._ofctl = name, ofctl
        self.table = Table()
        self.lock = threading.RLock()
        self.owner = Owner("bridge", name)
        #: Cookies of flows that went in with OpenFlow 1.0. The switch would print the
        #: actions of such a flow in other words once we had written it again.
        self.respelt: set[int] = set()
        #: While this is set, changes to table 0 stay pending.
        self.withholds_first_table = False
        #: A delete has failed, and whoever asked for it has not gone on to the next.
        self.has_missed_deletes = False

    def send(self, lines: Sequence[str]) -> bool:
        """True if the switch has taken the whole bundle. Otherwise it took none."""
        arguments = [*_VERSION, "--bundle", "-"]
        return self._ofctl("add-flows", arguments, "\n".join(lines)) is not None

    def ask(self, command: str, *arguments: str) -> str:
        output = self._ofctl(command, [*_VERSION, *arguments], None)
        if output is None:
            raise SwitchAway(f"{self.name} does not answer ovs-ofctl {command}")
        return output

    def require_switch(self) -> None:
        """ovs-ofctl fails in the same way for a bad flow as for a missing switch."""
        self.ask("dump-aggregate")

    def dump(self, *match: str) -> list[str]:
        lines = self.ask("dump-flows", "--no-stats", *match).splitlines()
        return [line for line in lines if "actions=" in line]

    def commit(self) -> list[Owner]:
        """Returns the owners whose new flows the switch has rejected."""
        with self.lock:
            table, changes = self.table, self.table.changes()
            if self.withholds_first_table:
                changes = {key: c for key, c in changes.items() if not c.opens(table=0)}
            lines = [selector.delete_line() for selector in table.wide_deletes]
            # Two spellings may be one flow to the switch, so the deletes go first.
            in_order = sorted(changes.values(), key=lambda c: c.desired is not None)
            lines += [change.line() for change in in_order]
            if not lines or self.send(lines):
                table.wide_deletes.clear()
                table.confirm(changes)
                return []
            self.require_switch()
            return self._commit_in_parts(changes)

    def _commit_in_parts(self, changes: dict[str, Change]) -> list[Owner]:
        """Find whose flows are rejected, and write those of all the others."""
        table = self.table
        keys_of: dict[Owner, list[str]] = collections.defaultdict(list)
        for key, change in changes.items():
            if change.desired:
                keys_of[change.desired.owner].append(key)
        deletes = [key for key, change in changes.items() if not change.desired]

        def send(owners: Sequence[Owner]) -> None:
            keys = [key for owner in owners for key in keys_of[owner]]
            if not self.send([changes[key].line() for key in keys]):
                self.require_switch()
                raise _Rejected
            table.confirm(keys)

        def unless_rejected(error: Exception) -> None:
            if not isinstance(error, _Rejected):
                raise error

        while table.wide_deletes:
            if not self.send([table.wide_deletes[0].delete_line()]):
                self.require_switch()
            del table.wide_deletes[0]
        # New flows go in before old ones go out, so that nothing is open in between.
        rejected = list(isolate(list(keys_of), send, unless_rejected))
        for owner in rejected:
            LOG.error("%s has rejected the flows of %s", self.name, owner)
            table.release(owner, keys_of[owner])
        if deletes and not self.send([changes[key].line() for key in deletes]):
            raise SwitchAway(f"{self.name} does not let flows be deleted")
        table.confirm(deletes)
        return rejected + (self.commit() if rejected else [])


class _Scope(threading.local):
    depth = 0
    owner: Owner | None = None
    #: Neutron's deletes take only what the owner has, and that is released already.
    mutes_deletes = False


class Writer:
    def __init__(self) -> None:
        self.bridges: dict[str, Bridge] = {}
        #: Called before a batch is committed, to finish what has been put off.
        self.before_commit: Callable[[], None] = lambda: None
        self._scope = _Scope()
        self._rejected: list[Owner] = []

    def bridge(self, name: str, ofctl: Ofctl) -> Bridge:
        """Neutron makes a physical bridge's object anew whenever it sets that up."""
        return self.bridges.setdefault(name, Bridge(name, ofctl))

    # Scopes, each for the thread that opens it

    @property
    def in_batch(self) -> bool:
        return self._scope.depth > 0

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """As in stock, what was asked for before an exception is still written."""
        self._scope.depth += 1
        try:
            yield
        finally:
            try:
                if self._scope.depth == 1:
                    self.commit()
            finally:
                self._scope.depth -= 1

    @contextlib.contextmanager
    def on_behalf_of(self, owner: Owner, mute_deletes: bool = False) -> Iterator[None]:
        scope = self._scope
        before = scope.owner, scope.mutes_deletes
        scope.owner, scope.mutes_deletes = owner, mute_deletes
        try:
            yield
        finally:
            scope.owner, scope.mutes_deletes = before

    @contextlib.contextmanager
    def rewriting(self, owner: Owner, mute_deletes: bool = False) -> Iterator[None]:
        """What is written here becomes all that the owner has, unless this raises."""
        if self._scope.owner == owner:
            yield
            return
        with self.batch(), self.on_behalf_of(owner, mute_deletes):
            before = {}
            for bridge in self.bridges.values():
                with bridge.lock:
                    before[bridge] = bridge.table.entries_of(owner)
                    bridge.table.release(owner)
            try:
                yield
            except Exception:
                self.release(owner)
                for bridge, entries in before.items():
                    for entry in entries:
                        self.add(bridge, entry)
                raise

    # Changes. Outside a batch, the caller commits the bridge.

    def owner_for(self, bridge: Bridge) -> Owner:
        return self._scope.owner or bridge.owner

    def add(self, bridge: Bridge, entry: Entry) -> None:
        with bridge.lock:
            bridge.table.add(entry, self.owner_for(bridge))

    def delete(self, bridge: Bridge, selector: Selector) -> None:
        with bridge.lock:
            if self._scope.mutes_deletes:
                bridge.table.delete_unrecorded(selector)
            else:
                bridge.table.delete(selector)

    def release(self, owner: Owner) -> None:
        for bridge in self.bridges.values():
            with bridge.lock:
                bridge.table.release(owner)

    def has_changes(self) -> bool:
        return any(bridge.table.has_changes() for bridge in self.bridges.values())

    def commit(self) -> None:
        """Only the agent's loop calls this, since only it makes batches."""
        self._scope.depth += 1  # What was put off belongs to this commit.
        try:
            self.before_commit()
        finally:
            self._scope.depth -= 1
        # br-int is first. It goes last, so that a guest's way out is there before it.
        integration, *others = self.bridges.values()
        for bridge in others:
            try:
                self.commit_bridge(bridge)
            except SwitchAway as error:
                integration.require_switch()
                LOG.warning("Flows wait for their bridge: %s", error)
        self.commit_bridge(integration)

    def commit_bridge(self, bridge: Bridge) -> None:
        self._rejected += bridge.commit()

    def take_rejected(self) -> list[Owner]:
        """The owners whose flows were rejected since the last call."""
        rejected, self._rejected = self._rejected, []
        return rejected
