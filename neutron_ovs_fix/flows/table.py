"""One bridge's flows: those that are desired, and how the installed ones differ.

desired    What Neutron's code has asked for, and has not deleted since.
installed  What the switch has confirmed. It is the same, but for the `pending` keys.

Each flow is claimed by the owners on whose behalf it was asked for. The newest claim
is the one that is desired, and it gives way to the one before when its owner goes.
"""

from __future__ import annotations

import collections
import re
from typing import Iterable, Iterator, NamedTuple

from neutron_ovs_fix.flows import match
from neutron_ovs_fix.flows.commands import ALL_BITS, Entry, Selector

_LEARN = re.compile(r"learn\(table=(\d+)")
_EXPIRY = re.compile(r"timeout=[1-9]")
#: In a key, the fields by which Neutron deletes a port's flows from every table.
_INDEXED = re.compile(r"(?<=;)(?:in_port|reg5|dl_dst|dl_src)=\w+;")


class Owner(NamedTuple):
    #: Such as "filter of port" or "network". With the name, it reads well in a log.
    kind: str
    name: str
    #: Its flows can be released all at once. Any other owner's go only when Neutron
    #: deletes them, because other ports may have come to depend on them.
    is_whole: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Claim(NamedTuple):
    entry: Entry
    owner: Owner


class Change(NamedTuple):
    """What makes one key of the switch as desired. None stands for no flow."""

    installed: Entry | None
    desired: Claim | None

    def opens(self, table: int) -> bool:
        """Does it write a flow into this table?"""
        return self.desired is not None and self.desired.entry.table == table

    def line(self) -> str:
        if self.desired:
            return self.desired.entry.add_line()
        assert self.installed
        return self.installed.delete_line()


class Table:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._claims: dict[int, dict[str, tuple[Claim, ...]]]
        self._claims = collections.defaultdict(dict)
        self._owned: dict[Owner, set[str]] = collections.defaultdict(set)
        #: The keys that have each of the indexed fields.
        self._index: dict[str, set[str]] = collections.defaultdict(set)
        #: What is installed, for each key at which that may not be what is desired.
        self._pending: dict[str, Entry | None] = {}
        #: Deletes that may also take flows which are not recorded, such as learnt ones.
        #: The switch must be given these as they are, before the other changes.
        self.wide_deletes: list[Selector] = []
        #: The tables into which the switch itself learns flows.
        self.learnt: set[int] = set()
        self.cookies: set[int] = set()
        #: The cookies under which something was done that the table cannot follow.
        self.opaque: set[int] = set()
        #: While this is a set, it gets each key whose flow may have been written.
        self.touched: set[str] | None = None

    def __len__(self) -> int:
        return sum(map(len, self._claims.values()))

    def __iter__(self) -> Iterator[Claim]:
        for by_key in self._claims.values():
            for claims in by_key.values():
                yield claims[-1]

    def get(self, key: str) -> Claim | None:
        claims = self._table_of(key).get(key)
        return claims[-1] if claims else None

    def has_flows_in(self, table: int) -> bool:
        return bool(self._claims.get(table))

    def entries_of(self, owner: Owner) -> list[Entry]:
        return [
            claim.entry
            for key in self._owned.get(owner, ())
            for claim in self._table_of(key)[key]
            if claim.owner == owner
        ]

    def _table_of(self, key: str) -> dict[str, tuple[Claim, ...]]:
        return self._claims[int(key[: key.index(" ")])]

    # What is asked for

    def add(self, entry: Entry, owner: Owner) -> None:
        by_key, key = self._claims[entry.table], entry.key
        earlier = by_key.get(key, ())
        self._note(key, earlier)
        if earlier:
            earlier = tuple(
                claim
                for claim in earlier
                if claim.owner != owner and (claim.owner.is_whole or owner.is_whole)
            )
        else:
            for field in _INDEXED.findall(key):
                self._index[field].add(key)
        by_key[key] = (*earlier, Claim(entry, owner))
        if owner.is_whole:
            self._owned[owner].add(key)
        if entry.cookie in self.opaque:
            self._pending[key] = None
        self.cookies.add(entry.cookie)
        if "learn(" in entry.actions:
            self.learnt.update(map(int, _LEARN.findall(entry.actions)))
            # Nothing would tell learnt flows that do not expire from strays.
            if not _EXPIRY.search(entry.actions):
                self.opaque.add(entry.cookie)

    def release(self, owner: Owner, keys: Iterable[str] | None = None) -> None:
        """Withdraw the owner's claims: all of them, or those to these keys."""
        owned = self._owned.pop(owner, set())
        for key in owned if keys is None else keys:
            claims = self._table_of(key).get(key, ())
            self._note(key, claims)
            self._keep(key, tuple(claim for claim in claims if claim.owner != owner))
        if keys is not None and owned.difference(keys):
            self._owned[owner] = owned.difference(keys)

    def delete(self, selector: Selector) -> None:
        for entry in self.select(selector):
            self._note(entry.key, self._claims[entry.table][entry.key])
            self._drop(entry.key)
        self.delete_unrecorded(selector)

    def delete_unrecorded(self, selector: Selector) -> None:
        """Delete from the switch what the selector takes, but for what is desired."""
        if not (
            selector.cookie_mask != ALL_BITS
            or selector.cookie not in self.cookies - self.opaque
            or (self.learnt and selector.table in (None, *self.learnt))
        ):
            return
        self.wide_deletes.append(selector)
        self._uninstall(selector)

    def select(self, selector: Selector) -> list[Entry]:
        """The desired flows that the selector takes."""
        exact = [field.text for field in selector.fields() if field.is_exact]
        for field in _INDEXED.findall(f";{''.join(exact)}"):
            keys = self._index.get(field, ())
            return _taken_by(selector, (self._table_of(k)[k][-1].entry for k in keys))
        tables = list(self._claims) if selector.table is None else [selector.table]
        # Text is searched much faster than fields are compared.
        clue = max(exact, key=len, default="")
        return _taken_by(
            selector,
            (
                claims[-1].entry
                for table in tables
                for key, claims in self._claims[table].items()
                if clue in key
            ),
        )

    # What has happened on the switch

    def added(self, entry: Entry, owner: Owner) -> None:
        """The switch has been given this flow by other means."""
        self.add(entry, owner)
        del self._pending[entry.key]
        # A wide delete that is still to be sent would take it again.
        if any(_taken_by(selector, [entry]) for selector in self.wide_deletes):
            self._pending[entry.key] = None

    def deleted(self, selector: Selector) -> None:
        """The switch has been given this delete by other means."""
        for entry in self.select(selector):
            self._note(entry.key, self._claims[entry.table][entry.key])
            self._drop(entry.key)
        self._uninstall(selector)

    def forget(self, keys: Iterable[str]) -> None:
        """The switch has lost these flows, and they are not to be written again."""
        for key in keys:
            self._touch(key)
            self._drop(key)
            self._pending.pop(key, None)

    def lost_everything(self) -> None:
        for claim in self:
            self._touch(claim.entry.key)
            self._pending[claim.entry.key] = None

    # Making the switch equal

    def is_pending(self, key: str) -> bool:
        return key in self._pending

    def has_changes(self) -> bool:
        return bool(self._pending or self.wide_deletes)

    def changes(self) -> dict[str, Change]:
        """By key. Call confirm() for those that the switch has taken."""
        found = {}
        for key, installed in self._pending.items():
            desired = self.get(key)
            if not desired.entry.same_effect(installed) if desired else installed:
                found[key] = Change(installed, desired)
        self._pending = {key: change.installed for key, change in found.items()}
        return found

    def confirm(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._touch(key)
            del self._pending[key]

    def _note(self, key: str, claims: tuple[Claim, ...]) -> None:
        """Call this with a key's claims before they change."""
        self._touch(key)
        self._pending.setdefault(key, claims[-1].entry if claims else None)

    def _touch(self, key: str) -> None:
        if self.touched is not None:
            self.touched.add(key)

    def _uninstall(self, selector: Selector) -> None:
        settled = (e for e in self.select(selector) if e.key not in self._pending)
        pending = _taken_by(selector, filter(None, self._pending.values()))
        for entry in [*settled, *pending]:
            self._touch(entry.key)
            self._pending[entry.key] = None

    def _keep(self, key: str, claims: tuple[Claim, ...]) -> None:
        if claims:
            self._table_of(key)[key] = claims
        else:
            self._remove(key)

    def _drop(self, key: str) -> None:
        for claim in self._remove(key):
            if claim.owner.is_whole:
                self._owned[claim.owner].discard(key)

    def _remove(self, key: str) -> tuple[Claim, ...]:
        for field in _INDEXED.findall(key):
            keys = self._index[field]
            keys.discard(key)
            if not keys:
                del self._index[field]
        return self._table_of(key).pop(key, ())


def _taken_by(selector: Selector, entries: Iterable[Entry]) -> list[Entry]:
    wanted = selector.fields()

    def is_taken(entry: Entry) -> bool:
        if (entry.cookie ^ selector.cookie) & selector.cookie_mask:
            return False
        if selector.table not in (None, entry.table):
            return False
        fields = match.fields(filter(None, entry.match.split(",")))
        if selector.priority is None:
            return match.covers(wanted, fields)
        return selector.priority == entry.priority and wanted == fields

    return list(filter(is_taken, entries))
