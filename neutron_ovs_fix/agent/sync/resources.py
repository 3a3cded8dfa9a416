"""The checks for what this host's own ports are and have."""

from __future__ import annotations

import collections
import functools
import json

from neutron_ovs_fix.agent.sync.survey import Check, Difference, Survey

#: A network on which more ports than this are known to have changed is busy.
BUSY = 20


def rules(survey: Survey) -> Check:
    """A group's revision does not show that a rule has gone with its remote group."""
    cache, kind = survey.cache, "SecurityGroupRule"
    groups = cache.pull("SecurityGroup", id=survey.groups)
    yield None
    listed = {rule.id: rule for group in groups.values() for rule in group.rules}
    missing = {
        id_: rule.security_group_id
        for id_, rule in survey.before[kind].items()
        if rule.security_group_id in groups and id_ not in listed
        if cache.get(kind, id_)
    }
    # A deletion is final, and a replica of the database may have been behind.
    again = cache.pull("SecurityGroup", id=set(missing.values()))
    for id_, group in missing.items():
        if group in again and all(rule.id != id_ for rule in again[group].rules):
            yield from survey.delete(kind, id_)
    yield from survey.apply(
        kind, {i: listed[i] for i in listed if not cache.get(kind, i)}
    )
    yield from survey.apply("SecurityGroup", groups)


def ports(survey: Survey) -> Check:
    """This host's, and those on its tunnelled networks. Deletions do not show here."""
    found = survey.cache.pull("Port", id=survey.local, **survey.changed)
    # Every host would ask for all that changes on a busy network, and has heard it.
    changes = collections.Counter(
        port.network_id
        for port in survey.before["Port"].values()
        if survey.since and port.updated_at and port.updated_at >= survey.since
    )
    quiet = {n for n in survey.tunnelled if survey.after_loss or changes[n] <= BUSY}
    if survey.since:
        found.update(survey.cache.pull("Port", network_id=quiet, **survey.changed))
    yield None
    yield from survey.apply("Port", found)


def networks(survey: Survey) -> Check:
    """And address groups, which are as few."""
    wanted = {"Network": survey.networks, "AddressGroup": survey.address_groups}
    found = {kind: survey.cache.pull(kind, id=ids) for kind, ids in wanted.items()}
    yield None
    for kind, objects in found.items():
        yield from survey.apply(kind, objects)


def trunks(survey: Survey) -> Check:
    """Neutron's driver compares a trunk with the server when it hears of its bridge."""
    parts = survey.parts

    def wired() -> dict[str, tuple[str, dict[str, object]]]:
        """By the parent's id: the bridge, and each subport's VLAN."""
        found = {}
        for name, bridge in parts.replica.last.trunks.items():
            if bridge.parent and "subport_ids" in bridge.external_ids:
                ids = json.loads(bridge.external_ids["subport_ids"])
                names = {f"spt-{id_}"[:15]: id_ for id_ in ids}
                rows = parts.replica.read_ports(names, ["name", "tag"])
                vlans = {names[row["name"]]: row["tag"] for row in rows}
                found[bridge.parent.port_id] = name, vlans
        return found

    before = wired()
    found = survey.cache.pull("Trunk", port_id=before.keys())
    yield None
    after = wired()
    for trunk in found.values():
        name, vlans = before[trunk.port_id]
        listed = {port.port_id: port.segmentation_id for port in trunk.sub_ports}
        if vlans != listed and after.get(trunk.port_id) == (name, vlans):
            survey.on_loop(functools.partial(parts.trunks.announce_again, name))
            yield Difference("lost_trunk_update", f"trunk {trunk.id}", trunk.port_id)


def extensions(survey: Survey) -> Check:
    checks = [each.compare() for each in survey.parts.extensions.loaded.values()]
    for check in checks:
        next(check, None)
    yield None
    for subject in (subject for check in checks for subject in check if subject):
        yield Difference("lost_policy_update", subject)
