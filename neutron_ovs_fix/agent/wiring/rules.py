"""Divide a port's rules into parts, each of which makes its flows by itself."""

from __future__ import annotations

import collections
import functools
from types import SimpleNamespace
from typing import Any, FrozenSet, Iterable, NamedTuple


class Rule(NamedTuple):
    """As the firewall holds it. Neutron does not pass a rule's id on to there."""

    group: str
    fields: frozenset[tuple[str, Any]]
    is_remote: bool


#: One rule. Or, since Neutron merges their ranges, those that admit remote groups in
#: one direction and with one protocol.
Part = FrozenSet[Rule]


def parts_of(groups: Iterable[Any]) -> dict[Part, list[Any]]:
    """Each with stand-ins for the driver's `groups` that have only its rules."""
    parts: dict[Any, list[Rule]] = collections.defaultdict(list)
    for group in groups:
        for fields in group.raw_rules:
            rule = Rule(group.id, frozenset(fields.items()), False)
            parts[rule].append(rule)
        for fields in group.remote_rules:
            kind = fields["direction"], fields["ethertype"], fields.get("protocol")
            parts[kind].append(Rule(group.id, frozenset(fields.items()), True))
    return dict(_part(tuple(rules)) for rules in parts.values())


@functools.lru_cache(maxsize=1 << 10)
def _part(rules: tuple[Rule, ...]) -> tuple[Part, list[Any]]:
    """All the ports that have these rules share the result."""
    return frozenset(rules), [
        SimpleNamespace(
            id=rule.group,
            raw_rules=[] if rule.is_remote else [dict(rule.fields)],
            remote_rules=[dict(rule.fields)] if rule.is_remote else [],
        )
        for rule in rules
    ]
