"""Find the ports that are deleted, and those that have joined or left a remote group.

To list a port costs the server a hundred times as much as to list its address. So the
addresses come first, and only the ports that they call into question are pulled.
"""

from __future__ import annotations

import collections
from typing import Any, Collection, Dict, List, Tuple

from neutron.api.rpc.callbacks import events

from neutron_ovs_fix.agent.sync.briefs import Prefix, brief, prefix
from neutron_ovs_fix.agent.sync.survey import Check, Survey, changed

#: So many of the ports for which no answer vouches are pulled in each comparison...
SAMPLE = 10
#: ...and so many of the others, in case a change has not been stamped as it should.
BACKSTOP = 2
#: After a loss, so many of other hosts' guests are asked about, which is cheaper.
AFTER_LOSS = 200
#: A group's id and a prefix, to the ids of the members that have it.
_Holders = Dict[Tuple[str, Prefix], List[str]]


def members(survey: Survey) -> Check:
    cache, ports = survey.cache, survey.ports
    admitted = {
        (group, ethertype)
        for group, ethertype in survey.remote
        if cache.has_listed("Port", "security_group_ids", group)
    }
    before = _holders(survey.before["Port"].values(), admitted)
    vouched = {ids[0] for ids in before.values() if len(ids) == 1}
    # The server names the groups that these admit, and leaves out the deleted ones.
    guests = [port for port in survey.own if not port.is_trusted]
    asked = {*{p.groups: p.id for p in guests}.values()}
    asked.update(p.id for p in guests if survey.after_loss or p.id not in vouched)
    near = {id_ for id_, port in ports.items() if port.network_id in survey.tunnelled}
    if survey.after_loss:
        others = {i for i in near - vouched - asked if not ports[i].is_trusted}
        asked |= survey.in_turn(others, AFTER_LOSS)
    existing, answered, listed = _ask(survey, asked)
    unsure = near.union(port.id for port in survey.own) - vouched - asked
    sample = survey.in_turn(unsure, SAMPLE) | survey.in_turn(ports, BACKSTOP)
    deleted = set(filter(cache.is_deleted, survey.local))
    found = cache.pull("Port", id=sample | deleted)
    yield None

    for port in cache.pull("Port", id=deleted & found.keys()).values():
        cache.undelete("Port", port.id)  # An earlier answer was wrong.
        cache.push("Port", port, events.UPDATED)
        yield survey.difference("Port", port.id, "update")
    yield from survey.apply("Port", found)
    compared = admitted & answered
    after = _holders(cache.ports(), compared)
    suspects = (asked - existing) | (sample - found.keys())
    for key in (before.keys() & after.keys()) - listed:
        suspects.update(after[key])
    yield from _examine(survey, set(filter(cache.port, suspects)))

    strangers = {(g, a) for g, a in listed if (g, a[0]) in compared}
    yield from _find(survey, strangers - before.keys() - after.keys(), asked, compared)


def _find(
    survey: Survey, strangers: set[Any], asked: set[str], admitted: set[tuple[str, str]]
) -> Check:
    """Whose are these addresses? Ask for the members that have changed, then all."""
    for since in survey.since, None:
        if not strangers:
            return
        strangers &= _ask(survey, asked)[2]  # It may have left again already.
        groups = {group for group, _address in strangers}
        found = survey.cache.pull("Port", security_group_ids=groups, **changed(since))
        yield from survey.apply("Port", found)
        strangers -= _holders(survey.cache.ports(), admitted).keys()


def _examine(survey: Survey, suspects: set[str]) -> Check:
    """A port is deleted if a second answer lacks it, and is not empty."""
    cache = survey.cache
    others = survey.in_turn(survey.before["Port"].keys() - suspects, BACKSTOP + 1)
    found = cache.pull("Port", id=suspects and suspects | others)
    yield from survey.apply("Port", found)
    missing = suspects - found.keys()
    if missing and not found:
        # There may be no other port. Then the server must know something else of ours,
        # and lack the port in a call of another kind too.
        known = {"Network": survey.networks, "SecurityGroup": survey.groups}
        is_sound = any(cache.pull(kind, id=ids) for kind, ids in known.items())
        ports = filter(None, map(cache.port, missing if is_sound else ()))
        missing = {port.id for port in ports if not brief(port).is_trusted}
        missing -= _ask(survey, missing)[0]
    for port_id in sorted(missing):
        yield from survey.delete("Port", port_id)


def _holders(ports: Collection[Any], admitted: set[tuple[str, str]]) -> _Holders:
    groups, found = {group for group, _ in admitted}, collections.defaultdict(list)
    for port in map(brief, ports):
        for group in groups & port.groups:
            for each in port.prefixes:
                if (group, each[0]) in admitted:
                    found[group, each].append(port.id)
    return dict(found)


def _ask(survey: Survey, port_ids: set[str]) -> tuple[set[str], set[Any], set[Any]]:
    """The ports that exist; their remote groups by ethertype; and those by address."""
    if not port_ids:
        return set(), set(), set()
    info = survey.cache.describe_groups(port_ids)
    lists = {
        (group, ethertype): entries
        for group, by_ethertype in info["sg_member_ips"].items()
        for ethertype, entries in by_ethertype.items()
    }
    addresses = {
        # Later releases give a MAC after each address.
        (group, prefix(entry if isinstance(entry, str) else entry[0]))
        for (group, _ethertype), entries in lists.items()
        for entry in entries
    }
    return set(info["devices"]), set(lists), addresses
