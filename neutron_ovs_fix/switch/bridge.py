"""Make one bridge's flows equal to its table, with one ordered bundle.

A bundle is atomic, so no packet meets a filter that is half old and half new. What the
switch does not confirm stays pending, and is tried again every interval.
"""

from __future__ import annotations

import collections
import logging
import threading
from typing import Callable, Iterable, Optional, Sequence, Tuple

from neutron_ovs_fix.core.batches import isolate
from neutron_ovs_fix.core.ledger import SLOW_RETRY_INTERVALS
from neutron_ovs_fix.flows.commands import Entry, Selector
from neutron_ovs_fix.flows.table import Change, Claim, Owner, Table

LOG = logging.getLogger(__name__)

#: Runs ovs-ofctl with a command, its arguments and its input. None if it fails.
Ofctl = Callable[[str, Sequence[str], Optional[str]], Optional[str]]
#: The version that Neutron enables on all of its bridges. It has bundles.
_VERSION = ("-O", "OpenFlow13")
#: Whether the changes replace or delete installed flows, and whose they are.
_Part = Tuple[bool, Owner]


class SwitchAway(RuntimeError):
    """ovs-ofctl cannot be run, or does not reach the bridge."""


class _Refused(Exception):
    pass


class Bridge:
    """Hold `lock` to use `table`, and until the switch has been given a change."""

    def __init__(
        self, name: str, ofctl: Ofctl, interval: float, clock: Callable[[], float]
    ) -> None:
        self.name, self._ofctl = name, ofctl
        self._interval, self._clock = interval, clock
        self.table = Table()
        self.lock = threading.RLock()
        self.owner = Owner("bridge", name)
        #: While this is set, changes to table 0 stay pending.
        self.withholds_first_table = False
        #: The OpenFlow messages that the next bundle replaces, each with a function
        #: that sends it. They need no root helper, so they go if the bundle cannot.
        self.messages: list[tuple[Entry | Selector, Callable[[], object]]] = []
        #: The last try ended in SwitchAway.
        self.is_away = False
        #: What was desired at each key when the switch refused it.
        self._refused: dict[str, Claim | None] = {}
        self._refused_wide_deletes = 0
        self._retry_at = 0.0

    def send(self, lines: Sequence[str]) -> bool:
        """True if the switch has taken the whole bundle."""
        arguments = [*_VERSION, "--bundle", "-"]
        return self._ofctl("add-flows", arguments, "\n".join(lines)) is not None

    def ask(self, command: str, *arguments: str) -> str:
        output = self._ofctl(command, [*_VERSION, *arguments], None)
        if output is None:
            raise SwitchAway(f"{self.name} does not answer ovs-ofctl {command}")
        return output

    def dump(self, *match: str) -> list[str]:
        lines = self.ask("dump-flows", "--no-stats", *match).splitlines()
        return [line for line in lines if "actions=" in line]

    def accepts(self, lines: Sequence[str]) -> bool:
        """ovs-ofctl fails in the same way for a bad flow as for a missing switch."""
        if not lines or self.send(lines):
            return True
        self.ask("dump-aggregate")
        return False

    def changes(self) -> dict[str, Change]:
        """Those that the switch should have been given by now."""
        with self.lock:
            changes = self.table.changes()
        if self.withholds_first_table:
            return {key: c for key, c in changes.items() if not c.opens(table=0)}
        return changes

    @property
    def is_failing(self) -> bool:
        return self.is_away or bool(self._refused)

    def start_afresh(self) -> None:
        """The switch has restarted, so earlier failures say nothing about it."""
        self.is_away, self._refused = False, {}

    def commit(self) -> None:
        with self.lock:
            messages, self.messages = self.messages, []
            is_due = self._retry_at <= self._clock()
            try:
                if is_due or not self.is_away:
                    self._write_pending(is_due)
                    self.is_away = False
            except SwitchAway as error:
                if not self.is_away:
                    LOG.warning("Flows wait for their bridge: %s", error)
                self.is_away, self._retry_at = True, self._clock() + self._interval
            if self.is_away:
                self._send_messages(messages)

    def _write_pending(self, is_due: bool) -> None:
        """What was refused goes by itself, so that it holds nothing else up."""
        for selector in self.table.wide_deletes:
            self.table.uninstall(selector)
        changes = self.changes()
        self._refused = {
            key: claim
            for key, claim in self._refused.items()
            if key in changes and changes[key].desired == claim
        }
        refused = {key: changes.pop(key) for key in self._refused}
        self._write(changes, self.table.wide_deletes)
        if is_due and self._refused:
            self._write(refused, [])
            self._retry_at = self._clock() + self._interval

    def _write(self, changes: dict[str, Change], wide_deletes: list[Selector]) -> None:
        lines = [selector.delete_line() for selector in wide_deletes]
        lines += _lines(changes.values())
        if not lines or self.send(lines):
            wide_deletes.clear()
            self.table.confirm(changes)
            return
        self.table.failed(change.entry for change in changes.values())
        self.ask("dump-aggregate")
        self._write_wide_deletes(wide_deletes)
        self._write_in_parts(changes)

    def _write_wide_deletes(self, selectors: list[Selector]) -> None:
        """One that the switch cannot read must not spoil every bundle for ever."""
        selectors[:] = [s for s in selectors if not self.accepts([s.delete_line()])]
        self._refused_wide_deletes = self._refused_wide_deletes + 1 if selectors else 0
        if self._refused_wide_deletes > SLOW_RETRY_INTERVALS:
            LOG.error("%s keeps refusing to delete %s", self.name, selectors)
            selectors.clear()

    def _write_in_parts(self, changes: dict[str, Change]) -> None:
        """Find whose flows are refused, and write those of all the others.

        An owner whose new flows do not fit still loses those that it must not keep.
        """
        keys_of: dict[_Part, list[str]] = collections.defaultdict(list)
        never_confirmed = []
        for key, change in changes.items():
            if claim := change.desired or change.installed:
                keys_of[bool(change.installed), claim.owner].append(key)
            else:
                never_confirmed.append(key)

        def send(parts: Sequence[_Part]) -> None:
            keys = [key for part in parts for key in keys_of[part]]
            if not self.accepts(_lines(map(changes.__getitem__, keys))):
                raise _Refused
            self.table.confirm(keys)

        def unless_refused(error: Exception) -> None:
            if not isinstance(error, _Refused):
                raise error

        # New flows go in before old ones go out, so that nothing is open in between.
        for part in isolate(sorted(keys_of), send, unless_refused):
            if not self._refused.keys() >= set(keys_of[part]):
                LOG.error("%s has rejected the flows of %s", self.name, part[1])
            self._refused.update((key, changes[key].desired) for key in keys_of[part])
        # If the switch could not read a flow, it cannot read its delete either.
        self.accepts(_lines(map(changes.__getitem__, never_confirmed)))
        self.table.confirm(never_confirmed)

    def _send_messages(
        self, messages: list[tuple[Entry | Selector, Callable[[], object]]]
    ) -> None:
        table = self.table
        try:
            for request, send in messages:
                if isinstance(request, Selector):
                    send()
                    table.uninstall(request)
                    if request in table.wide_deletes:
                        table.wide_deletes.remove(request)
                elif table.is_pending(request.key):
                    claim = table.get(request.key)
                    if claim and claim.entry == request:
                        send()
                        table.confirm([request.key])
        except Exception as error:
            LOG.debug("%s takes no OpenFlow message either: %r", self.name, error)


def _lines(changes: Iterable[Change]) -> list[str]:
    """Two spellings may be one flow to the switch, so the deletes go first."""
    return [c.line() for c in sorted(changes, key=lambda c: c.desired is not None)]
