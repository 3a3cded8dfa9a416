"""One bridge's flows: those that are desired, and how the installed ones differ.

desired    What Neutron's code has asked for, and has not deleted since.
installed  What the switch has confirmed. It is the same, but for the `pending` keys.

A write that fails leaves its keys pending, and never changes what is desired.

Each flow is claimed by the owners on whose behalf it was asked for. The newest claim
is the one that is desired, and it gives way to the one before when its owner goes.
An owner's flows may be divided into parts, which come and go in the same way.
"""

from __future__ import annotations

import collections
import re
from typing import Collection, Hashable, Iterable, Iterator, NamedTuple

from neutron_ovs_fix.agent.flows.owners import Owner
from neutron_ovs_fix.openflow import match
from neutron_ovs_fix.openflow.flow import ALL_BITS, Flow, Selector, read_flow

_LEARN = re.compile(r"learn\(table=(\d+)")
_EXPIRY = re.compile(r"timeout=[1-9]")
#: In a key, the fields by which Neutron deletes a port's flows from every table.
_INDEXED = re.compile(r"(?<=;)(?:in_port|reg5|dl_dst|dl_src)=\w+;")


class Claim(NamedTuple):
    flow: Flow
    owner: Owner
    #: Of a filter, the rules that have made the flow. Of remote groups, the prefix.
    part: Hashable = None


class Change(NamedTuple):
    """What makes one key of the switch as desired. None stands for no flow."""

    installed: Claim | None
    desired: Claim | None
    #: A flow whose write has failed. The switch may have taken it all the same.
    attempted: Flow | None = None

    @property
    def flow(self) -> Flow:
        """The flow that is to be written, or deleted."""
        claim = self.desired or self.installed
        flow = claim.flow if claim else self.attempted
        assert flow
        return flow

    def line(self) -> str:
        return self.flow.add_line() if self.desired else self.flow.delete_line()


class Table:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._claims: dict[int, dict[str, tuple[Claim, ...]]]
        self._claims = collections.defaultdict(dict)
        #: The keys of each part of each owner. A delete may have taken some since.
        self._owned: dict[Owner, dict[Hashable, list[str]]] = {}
        #: The owners from whom one has, so that they must write all their parts again.
        self.damaged: set[Owner] = set()
        #: The keys that have each of the indexed fields.
        self._index: dict[str, set[str]] = collections.defaultdict(set)
        #: What is installed, for each key at which that may not be what is desired.
        self._pending: dict[str, Claim | None] = {}
        #: The flows of writes that have failed, by key.
        self._attempted: dict[str, Flow] = {}
        #: Deletes that may also take flows which are not recorded, such as learnt ones.
        #: The switch must be given these as they are, before the other changes.
        self.wide_deletes: list[Selector] = []
        #: The tables into which the switch itself learns flows.
        self.learnt: set[int] = set()
        self.cookies: set[int] = set()
        #: The cookie, table and priority of each flow that could not be recorded.
        self.untracked: set[tuple[int, int, int]] = set()
        #: The keys at which an extension has put something that could not be recorded.
        self.overridden: set[str] = set()
        #: The keys of flows that Neutron has written, perhaps with OpenFlow 1.0. The
        #: switch prints such a flow in other words once we have written it again.
        self.not_normalised: set[str] = set()
        #: How many flows the switch has added, replaced or deleted at our request.
        self.writes = 0
        #: It rises with each change to what is desired or installed, written or not.
        self.edits = 0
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

    def claims_at(self, key: str) -> tuple[Claim, ...]:
        return self._table_of(key).get(key, ())

    def parts_of(self, owner: Owner) -> Collection[Hashable]:
        return self._owned.get(owner, {}).keys()

    def claims_of(self, owner: Owner, *parts: Hashable) -> list[Claim]:
        """Those of these parts, or of all."""
        return [
            claim
            for part in parts or list(self.parts_of(owner))
            for key in self._owned.get(owner, {}).get(part, ())
            for claim in self.claims_at(key)
            if claim[1:] == (owner, part)
        ]

    def _table_of(self, key: str) -> dict[str, tuple[Claim, ...]]:
        return self._claims[int(key[: key.index(" ")])]

    # What is asked for

    def add(self, flow: Flow, owner: Owner, part: Hashable = None) -> None:
        by_key, key = self._claims[flow.table], flow.key
        earlier = by_key.get(key, ())
        self._note(key, earlier)
        others = tuple(claim for claim in earlier if claim[1:] != (owner, part))
        if owner.is_whole and len(others) == len(earlier):
            self._owned.setdefault(owner, {}).setdefault(part, []).append(key)
        if earlier:
            earlier = tuple(c for c in others if c.owner.is_whole or owner.is_whole)
        else:
            for field in _INDEXED.findall(key):
                self._index[field].add(key)
        by_key[key] = (*earlier, Claim(flow, owner, part))
        if key in self.overridden:
            self.overridden.remove(key)
            self._pending[key] = None
        self.cookies.add(flow.cookie)
        if "learn(" in flow.actions:
            self.learnt.update(map(int, _LEARN.findall(flow.actions)))
            # Nothing else would tell learnt flows that do not expire from strays.
            if not _EXPIRY.search(flow.actions):
                learnt = read_flow(flow.actions.partition("learn(")[2].split(")")[0])
                self.untracked.add((learnt.cookie, learnt.table, learnt.priority))

    def release(self, owner: Owner) -> None:
        """Withdraw all of the owner's claims."""
        for part in list(self.parts_of(owner)):
            self.release_part(owner, part)
        self.damaged.discard(owner)

    def release_part(self, owner: Owner, part: Hashable) -> None:
        parts = self._owned.get(owner, {})
        for key in parts.pop(part, ()):
            claims = self.claims_at(key)
            self._note(key, claims)
            if rest := tuple(claim for claim in claims if claim[1:] != (owner, part)):
                self._table_of(key)[key] = rest
            else:
                if key in self.overridden:  # What is installed is not known.
                    self._attempted[key] = claims[-1].flow
                self._remove(key)
        if not parts:
            self._owned.pop(owner, None)

    def delete(self, selector: Selector) -> None:
        self._withdraw(selector)
        self.delete_untracked(selector)

    def delete_untracked(self, selector: Selector) -> None:
        """Delete from the switch what the selector takes, but for what is desired."""
        if (
            selector.cookie_mask != ALL_BITS
            or selector.cookie not in self.cookies
            or any(place[0] == selector.cookie for place in self.untracked)
            or (self.learnt and selector.table in (None, *self.learnt))
        ):
            self.wide_deletes.append(selector)

    def select(self, selector: Selector) -> list[Flow]:
        """The desired flows that the selector takes."""
        exact = [field.text for field in selector.fields() if field.is_exact]
        for field in _INDEXED.findall(f";{''.join(exact)}"):
            keys = self._index.get(field, ())
            return _taken_by(selector, (self._table_of(k)[k][-1].flow for k in keys))
        tables = list(self._claims) if selector.table is None else [selector.table]
        # Text is searched much faster than fields are compared.
        clue = max(exact, key=len, default="")
        return _taken_by(
            selector,
            (
                claims[-1].flow
                for table in tables
                for key, claims in self._claims[table].items()
                if clue in key
            ),
        )

    # What has happened on the switch

    def deleted(self, selector: Selector) -> None:
        """The switch has been given this delete by other means."""
        self._withdraw(selector)
        self.uninstall(selector)

    def uninstall(self, selector: Selector) -> None:
        """The switch carries this delete out, which leaves what is desired as it is."""
        settled = (e for e in self.select(selector) if e.key not in self._pending)
        pending = (claim.flow for claim in self._pending.values() if claim)
        for flow in [*settled, *_taken_by(selector, pending)]:
            self._touch(flow.key)
            self._pending[flow.key] = None
            self.writes += 1

    def found(self, claim: Claim) -> None:
        """Somebody else has left this on the switch, in place of what is desired."""
        self._pending[claim.flow.key] = claim
        self.edits += 1

    def forget(self, keys: Iterable[str]) -> None:
        """The switch has lost these flows, and they are not to be written again."""
        for key in keys:
            self._touch(key)
            self._drop(key)
            self._pending.pop(key, None)
            self._attempted.pop(key, None)

    def lost_everything(self) -> None:
        for claim in self:
            self._touch(claim.flow.key)
            self._pending[claim.flow.key] = None

    # Making the switch equal

    def is_pending(self, key: str) -> bool:
        return key in self._pending

    def has_changes(self) -> bool:
        return bool(self._pending or self.wide_deletes)

    def changes(self) -> dict[str, Change]:
        """By key. Call confirm() or failed() for those that are sent."""
        found = {}
        for key, installed in self._pending.items():
            desired, attempted = self.get(key), self._attempted.get(key)
            is_same = (
                desired.flow.same_effect(installed.flow)
                if desired and installed
                else desired is installed
            )
            if attempted or not is_same:
                found[key] = Change(installed, desired, attempted)
        self._pending = {key: change.installed for key, change in found.items()}
        return found

    def waiting_owners(self, keys: Iterable[str]) -> set[Owner]:
        """Everybody who has asked for a flow at one of these keys."""
        return {c.owner for key in keys for c in self.claims_at(key)}

    def confirm(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._touch(key)
            del self._pending[key]
            self._attempted.pop(key, None)
            self.writes += 1

    def failed(self, flows: Iterable[Flow]) -> None:
        """A write or a delete that is reported as failed may still have been made."""
        for flow in flows:
            self._note(flow.key, self._claims[flow.table].get(flow.key, ()))
            self._attempted[flow.key] = flow

    def _note(self, key: str, claims: tuple[Claim, ...]) -> None:
        """Call this with a key's claims before they change."""
        self._touch(key)
        self._pending.setdefault(key, claims[-1] if claims else None)

    def _touch(self, key: str) -> None:
        self.edits += 1
        if self.touched is not None:
            self.touched.add(key)

    def _withdraw(self, selector: Selector) -> None:
        for flow in self.select(selector):
            self._note(flow.key, self._claims[flow.table][flow.key])
            self._drop(flow.key)

    def _drop(self, key: str) -> None:
        self.damaged.update(c.owner for c in self._remove(key) if c.owner.is_whole)

    def _remove(self, key: str) -> tuple[Claim, ...]:
        self.overridden.discard(key)
        self.not_normalised.discard(key)
        for field in _INDEXED.findall(key):
            keys = self._index[field]
            keys.discard(key)
            if not keys:
                del self._index[field]
        return self._table_of(key).pop(key, ())


def _taken_by(selector: Selector, flows: Iterable[Flow]) -> list[Flow]:
    wanted = selector.fields()

    def is_taken(flow: Flow) -> bool:
        if (flow.cookie ^ selector.cookie) & selector.cookie_mask:
            return False
        if selector.table not in (None, flow.table):
            return False
        fields = match.fields(filter(None, flow.match.split(",")))
        if selector.priority is None:
            return match.covers(wanted, fields)
        return selector.priority == flow.priority and wanted == fields

    return list(filter(is_taken, flows))
