"""The checks for what this host's own ports are and have."""

from __future__ import annotations

import collections
import datetime

from neutron_ovs_fix.agent.sync.survey import Check, Difference, Survey, changed

#: A network on which more ports than this are known to have changed is busy.
BUSY = 20
_CATCH_UP = datetime.timedelta(minutes=10)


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
            remote = survey.before[kind][id_].remote_group_id
            # One that has gone with its remote group has had no push of its own.
            is_lost = not cache.is_deleted(remote, "SecurityGroup")
            yield from (each for each in survey.delete(kind, id_) if is_lost)
    yield from survey.apply(
        kind, {i: listed[i] for i in listed if not cache.get(kind, i)}
    )
    yield from survey.apply("SecurityGroup", groups)


def ports(survey: Survey) -> Check:
    """This host's own. Deletions do not show here."""
    found = survey.cache.pull("Port", id=survey.local, **changed(survey.since))
    yield None
    yield from survey.apply("Port", found)


def neighbours(survey: Survey) -> Check:
    """The ports of the tunnelled networks.

    Every host would ask for all that changes on a busy one, and has heard it. So unless
    there is a sign of loss, its last ten minutes are put off until it is quiet.
    """
    since, behind = survey.since, survey.memory.behind
    changes = collections.Counter(
        port.network_id
        for port in survey.ports.values()
        if since and port.updated_at and port.updated_at >= since
    )
    busy = {id_ for id_ in survey.tunnelled if changes[id_] > BUSY}
    by_time, found = collections.defaultdict(list), {}
    for id_ in survey.tunnelled:
        if since and id_ not in busy:
            by_time[max(behind.get(id_, since), since - _CATCH_UP)].append(id_)
        elif since and survey.after_loss:
            by_time[since].append(id_)
    for time, ids in by_time.items():
        found.update(survey.cache.pull("Port", network_id=ids, **changed(time)))
    yield None
    yield from survey.apply("Port", found)
    survey.memory.behind = {id_: behind.get(id_, since) for id_ in busy}


def networks(survey: Survey) -> Check:
    """And address groups, which are as few."""
    wanted = {"Network": survey.networks, "AddressGroup": survey.address_groups}
    found = {kind: survey.cache.pull(kind, id=ids) for kind, ids in wanted.items()}
    yield None
    for kind, objects in found.items():
        yield from survey.apply(kind, objects)


def extensions(survey: Survey) -> Check:
    checks = [each.compare() for each in survey.parts.extensions.loaded.values()]
    for check in checks:
        next(check, None)
    yield None
    for subject in (subject for check in checks for subject in check if subject):
        yield Difference("lost_policy_update", subject)
