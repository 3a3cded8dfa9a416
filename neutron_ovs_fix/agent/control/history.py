"""A bounded record of what has been done to each port, and why."""

from __future__ import annotations

import collections
import functools
import time
import weakref
from typing import Any, Iterable, NamedTuple

from neutron_ovs_fix.agent.neutron.protocols import Details
from neutron_ovs_fix.agent.ports.ledger import Move
from neutron_ovs_fix.agent.ports.planner import Plan
from neutron_ovs_fix.agent.ports.port import Refilter
from neutron_ovs_fix.agent.wiring.parts import Parts

#: This many entries are kept for a port, and the records of this many that have left.
ENTRIES, DEPARTED = 50, 200
#: So that one large change does not push all else out of the record.
RULES_NAMED = 20
_DETAILS = (
    *("mac_address", "fixed_ips", "allowed_address_pairs", "security_groups"),
    *("port_security_enabled", "qos_policy_id", "network_qos_policy_id"),
)
_REMOTES = "remote_ip_prefix", "remote_group_id", "remote_address_group_id"


class Entry(NamedTuple):
    time: str
    event: str
    detail: str


class _Wiring(NamedTuple):
    details: Details
    rules: frozenset[str]


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def rules_of(parts: Parts, port_ids: Iterable[str]) -> dict[str, frozenset[str]]:
    """Each rule in words, after its id. Ports with the same groups share one set."""
    groups = {
        id_: frozenset(getattr(parts.cache.port(id_), "security_group_ids", ()))
        for id_ in port_ids
    }
    words: dict[str, list[str]] = {id_: [] for ids in groups.values() for id_ in ids}
    for rule in parts.cache.all("SecurityGroupRule").values() if words else ():
        if rule.security_group_id in words:
            words[rule.security_group_id].append(_in_words(rule))
    sets = {
        ids: frozenset(rule for id_ in ids for rule in words[id_])
        for ids in set(groups.values())
    }
    return {port_id: sets[ids] for port_id, ids in groups.items()}


def _in_words(rule: Any) -> str:
    ends = dict.fromkeys((rule.port_range_min, rule.port_range_max))
    ports = ":".join(str(end) for end in ends if end is not None)
    remotes = (rule[name] for name in _REMOTES if name in rule)
    way = "from" if rule.direction == "ingress" else "to"
    words = rule.id, rule.direction, rule.ethertype, rule.protocol, ports, way
    remote = next(filter(None, remotes), "anywhere")
    return " ".join(map(str, filter(None, (*words, remote))))


class History:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._ports = parts, parts.ledger.ports
        self.entries: dict[str, collections.deque[Entry]] = {}
        self._conditions: dict[str, tuple[str, str]] = {}
        self._dirty: set[str] = set()
        #: What each port was last wired with, and the rules that are on their way.
        self._wired: dict[str, _Wiring] = {}
        self._coming: dict[str, frozenset[str]] = {}
        #: By their hashes, so that ports which come one by one still share a set.
        self._sets: weakref.WeakValueDictionary[int, frozenset[str]]
        self._sets = weakref.WeakValueDictionary()

    def note(self, port_id: str, event: str, detail: str) -> None:
        """Any thread may call this. Of the same entry twice, the later is kept."""
        entries = self.entries.setdefault(port_id, collections.deque(maxlen=ENTRIES))
        entry = Entry(timestamp(), event, detail)
        if entries and entries[-1][1:] == entry[1:]:
            entries[-1] = entry
        else:
            entries.append(entry)

    def planned(self, moves: Iterable[Move], plan: Plan) -> None:
        """The rules are read now, since a later push may be too late for this plan."""
        for move in moves:
            if move.old:
                was = f"{move.old.name} has left ofport {move.old.ofport}"
                self.note(move.port_id, "unplugged", was)
            if move.new:
                now = f"{move.new.name} is at ofport {move.new.ofport}"
                self.note(move.port_id, "plugged", now)
        self._dirty = set(self._parts.ledger.dirty())
        for port_id in self._dirty & plan.release.keys():
            self._conditions.pop(port_id, None)  # It may be wired again at once.
        self._read_rules(i for b in plan.batches for i in (*b.wire, *b.refilter))

    def _read_rules(self, port_ids: Iterable[str]) -> None:
        for port_id, rules in rules_of(self._parts, port_ids).items():
            shared = self._sets.setdefault(hash(rules), rules)
            self._coming[port_id] = shared if shared == rules else rules

    def applied(self) -> None:
        parts, ports, changed = self._parts, self._ports, set()
        for port_id in self._dirty & ports.keys():
            condition = ports[port_id].condition()
            if self._conditions.get(port_id) != condition:
                self._conditions[port_id] = condition
                self.note(port_id, *condition)
                changed.add(port_id)
        wired = [id_ for id_ in self._coming.keys() & ports.keys() if ports[id_].wired]
        # What was pushed since the plan has been wired with it, unless it is still due.
        due = parts.agent.updated_ports | parts.agent.sg_agent.devices_to_refilter
        done = (i for i in wired if ports[i].refilter is Refilter.NO and i not in due)
        self._read_rules(i for i in done if not ports[i].need and parts.cache.port(i))
        # A change is noted when the switch has it.
        lacking = parts.flows.incomplete(parts.details[id_] for id_ in wired)
        compare, filtered = (
            functools.lru_cache(_rule_changes),
            parts.firewall.filtered(wired),
        )
        for port_id in (i for i in wired if not (i in lacking or ports[i].need)):
            rules = self._coming.pop(port_id)
            new = _Wiring(
                parts.details[port_id], rules if port_id in filtered else frozenset()
            )
            old, self._wired[port_id] = self._wired.get(port_id, new), new
            events = compare(old.rules, new.rules)
            if keys := [k for k in _DETAILS if _differs(k, old.details, new.details)]:
                events = [("updated", f"its {', '.join(keys)} changed"), *events]
            if not events and port_id not in changed:
                events = [("refreshed", "after a push or a resync")]
            for event in events:
                self.note(port_id, *event)
        for port_id in self._dirty - ports.keys():
            self._forget(port_id)
        self._dirty = set()

    def _forget(self, port_id: str) -> None:
        self.note(port_id, "gone", "no row has its id any more")
        for table in self._conditions, self._wired, self._coming:
            table.pop(port_id, None)
        self.entries[port_id] = self.entries.pop(port_id)
        departed = [id_ for id_ in list(self.entries) if id_ not in self._ports]
        for id_ in departed[:-DEPARTED]:
            del self.entries[id_]


def _differs(key: str, *details: Details) -> bool:
    """The server lists a port's addresses and groups in any order."""
    old, new = (
        sorted(map(str, value)) if isinstance(value, list) else value
        for value in (each.get(key) for each in details)
    )
    return old != new


def _rule_changes(old: frozenset[str], new: frozenset[str]) -> list[tuple[str, str]]:
    events = [("rule revoked", rule) for rule in sorted(old - new)]
    events += [("rule added", rule) for rule in sorted(new - old)]
    if more := events[RULES_NAMED:]:
        events[RULES_NAMED:] = [("rules changed", f"{len(more)} more")]
    return events
