"""Make one bridge's flows equal to its table, with one ordered bundle.

A bundle is atomic, so no packet meets a filter that is half old and half new. What the
switch does not confirm stays pending, and is tried again.
"""

from __future__ import annotations

import collections
import logging
import threading
from typing import Callable, Iterable, Optional, Sequence, Tuple

from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.flows.table import Change, Claim, Table
from neutron_ovs_fix.agent.ports.retry import QUICK_TRIES, Retry, isolate
from neutron_ovs_fix.openflow.flow import Flow, Selector

LOG = logging.getLogger(__name__)

#: Runs ovs-ofctl with a command, its arguments and its input. None if it fails.
Ofctl = Callable[[str, Sequence[str], Optional[str]], Optional[str]]
#: The version that Neutron enables on all of its bridges. It has bundles.
_VERSION = ("-O", "OpenFlow13")
#: Stein's QoS marks DSCP without matching IP, which only OpenFlow 1.0 allows.
_NEEDS_VERSION_1_0 = ",reg2=0,actions=mod_nw_tos:"
#: Whether the changes replace or delete installed flows, and whose they are.
_Part = Tuple[bool, Owner]
#: Enough failed bundles to find one culprit among all owners. The loop waits for each.
_SEARCH = 16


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
        self.owner = Owner(Kind.BRIDGE, name)
        #: While this is set, changes to table 0 stay pending.
        self.withholds_first_table = False
        #: The OpenFlow messages that the next bundle replaces, each with a function
        #: that sends it. They need no root helper, so they go if the bundle cannot.
        self.messages: list[tuple[Flow | Selector, Callable[[], object]]] = []
        #: The last try ended in SwitchAway.
        self.is_away = False
        #: What was desired at each key when the switch refused it.
        self._refused: dict[str, Claim | None] = {}
        self._refused_deletes: list[Selector] = []
        self._retry = Retry()

    def send(self, lines: Sequence[str], names: bool = False) -> bool:
        """True if the switch has taken all. What no bundle can hold follows it.

        To read `names` of ports and tables, ovs-ofctl first lists them all, which takes
        longer than most bundles. Neutron uses none, so the loop leaves that to its
        second try.
        """
        apart = {line for line in lines if _NEEDS_VERSION_1_0 in line}
        bundle = [line for line in lines if line not in apart]
        steps = (bundle, [*_VERSION, "--bundle"]), (apart, ["-O", "OpenFlow10"])
        last = ["-"] if names else ["--no-names", "-"]
        return all(
            self._ofctl("add-flows", [*options, *last], "\n".join(some)) is not None
            for some, options in steps
            if some
        )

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
        if not lines or self.send(lines, names=True):
            return True
        self.ask("dump-aggregate")
        return False

    def changes(self) -> dict[str, Change]:
        """Those that the switch should have been given by now."""
        with self.lock:
            changes = self.table.changes()
        if self.withholds_first_table:
            return {k: c for k, c in changes.items() if c.flow.table or not c.desired}
        return changes

    @property
    def is_failing(self) -> bool:
        return self.is_away or bool(self._refused or self._refused_deletes)

    def start_afresh(self) -> None:
        """The switch has restarted, so earlier failures say nothing about it."""
        self.is_away, self._refused, self._refused_deletes = False, {}, []

    def commit(self) -> None:
        with self.lock:
            messages, self.messages = self.messages, []
            is_due = self._retry.at <= self._clock()
            try:
                if is_due or not self.is_away:
                    self._write_pending(is_due)
                    self.is_away = False
            except SwitchAway as error:
                if not self.is_away:
                    LOG.warning("Flows wait for their bridge: %s", error)
                self.is_away = True
                self._retry = Retry(at=self._clock() + self._interval)
            if self.is_away:
                self._send_messages(messages)

    def _write_pending(self, is_due: bool) -> None:
        """What was refused goes by itself, so that it holds nothing else up."""
        held = () if is_due else self._refused_deletes
        deletes = [s for s in self.table.wide_deletes if s not in held]
        for selector in deletes:
            self.table.uninstall(selector)
        changes = self.changes()
        self._refused = {
            key: claim
            for key, claim in self._refused.items()
            if key in changes and changes[key].desired == claim
        }
        refused = {key: changes.pop(key) for key in self._refused}
        self._write(changes, deletes)
        if is_due:
            self._write(refused, [])
        self._refused = {
            k: c for k, c in self._refused.items() if self.table.is_pending(k)
        }
        if not self._refused and not self.table.wide_deletes:
            self._retry, self._refused_deletes = Retry(), []
        elif is_due:
            self._retry.failed(self._clock(), self._interval, slowest=QUICK_TRIES)

    def _write(self, changes: dict[str, Change], deletes: list[Selector]) -> None:
        lines = [selector.delete_line() for selector in deletes]
        lines += _lines(changes.values())
        if not lines or self.send(lines):
            self.table.confirm(changes)
        else:
            self.table.failed(change.flow for change in changes.values())
            self.ask("dump-aggregate")
            deletes = [s for s in deletes if self.accepts([s.delete_line()])]
            self._write_in_parts(changes)
            self._refused_deletes = [
                s for s in self.table.wide_deletes if s not in deletes
            ]
        for selector in deletes:
            self.table.wide_deletes.remove(selector)

    def _write_in_parts(self, changes: dict[str, Change]) -> None:
        """Find whose flows are refused, and write those of all the others.

        An owner whose new flows do not fit still loses those that it must not keep.
        """
        keys_of: dict[_Part, list[str]] = collections.defaultdict(list)
        never_confirmed = []
        for key, change in changes.items():
            if claim := change.desired or change.installed:
                # A flow that several ask for must not fail with one of them.
                is_shared = len(self.table.waiting_owners([key])) > 1
                owner = self.owner if is_shared else claim.owner
                keys_of[bool(change.installed), owner].append(key)
            else:
                never_confirmed.append(key)

        # New flows go in before old ones go out, so that nothing is open in between.
        for takes_away in False, True:
            parts = sorted(part for part in keys_of if part[0] == takes_away)
            # Each try begins elsewhere, since a search may not get to all the parts.
            start = self._retry.failures * len(parts) // QUICK_TRIES % (len(parts) or 1)
            for part in self._search(parts[start:] + parts[:start], keys_of, changes):
                if not self._refused.keys() >= set(keys_of[part]):
                    LOG.error("%s has rejected the flows of %s", self.name, part[1])
                self._refused.update((k, changes[k].desired) for k in keys_of[part])
        # If the switch could not read a flow, it cannot read its delete either.
        self.accepts(_lines(map(changes.__getitem__, never_confirmed)))
        self.table.confirm(never_confirmed)

    def _search(
        self,
        parts: list[_Part],
        keys_of: dict[_Part, list[str]],
        changes: dict[str, Change],
    ) -> Iterable[_Part]:
        """Write these parts. Returns those that the switch has not taken."""
        failures = 0

        def send(some: Sequence[_Part]) -> None:
            nonlocal failures
            keys = [key for part in some for key in keys_of[part]]
            lines = _lines(map(changes.__getitem__, keys))
            if failures > _SEARCH or not self.accepts(lines):
                failures += 1
                raise _Refused
            self.table.confirm(keys)

        def unless_refused(error: Exception) -> None:
            if not isinstance(error, _Refused):
                raise error

        return isolate(parts, send, unless_refused)

    def _send_messages(
        self, messages: list[tuple[Flow | Selector, Callable[[], object]]]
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
                    if claim and claim.flow == request:
                        send()
                        table.confirm([request.key])
        except Exception as error:
            LOG.debug("%s takes no OpenFlow message either: %r", self.name, error)


def _lines(changes: Iterable[Change]) -> list[str]:
    """Two spellings may be one flow to the switch, so the deletes go first."""
    return [c.line() for c in sorted(changes, key=lambda c: c.desired is not None)]
