"""Drop from Neutron's cache what this host does not need, and so does not compare.

Neutron keeps everything that it hears of in the whole cloud, and every deleted id. What
is dropped here is asked for anew if it is needed again.
"""

from __future__ import annotations

from neutron_ovs_fix.agent.sync.survey import Needs, Survey
from neutron_ovs_fix.agent.wiring.parts import Parts

#: Seconds for which a deleted id is kept at least, to turn a late push away. A group
#: that is no longer admitted keeps its members as long, since they are dear to list.
LIFETIME = 3600


class Pruner:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._admitted_at: dict[str, float] = {}
        self._expiring: set[tuple[str, str]] = set()
        self._expiry = 0.0

    def prune(self, survey: Survey) -> None:
        parts, needs = self._parts, Needs(self._parts)
        now, cache = parts.jobs.clock(), parts.cache
        recent = {g: at for g, at in self._admitted_at.items() if now < at + LIFETIME}
        self._admitted_at = {} if survey.after_loss else recent
        remote = (
            survey.remote_groups | needs.remote_groups | parts.flows.remote_groups()
        )
        self._admitted_at.update(dict.fromkeys(remote, now))
        kept = {
            "Port": {*needs.local, *needs.networks, *self._admitted_at},
            "Network": needs.networks,
            "Subnet": needs.networks,
            "AddressGroup": needs.address_groups,
            # The rules that name a remote group go with it only if it is cached.
            "SecurityGroup": needs.groups | remote,
            "SecurityGroupRule": needs.groups,
        }
        is_due = self._expiry <= now
        for kind in kept.keys() & survey.before.keys():
            cache.keep_only(kind, kept[kind], survey.before[kind], is_due)
        known = needs.local | cache.all("Port").keys()
        parts.lookups.plugged_before = parts.lookups.plugged_before & known
        if is_due:
            for kind, id_ in self._expiring:
                if id_ not in needs.local:
                    cache.undelete(kind, id_)
            self._expiring, self._expiry = cache.deleted(), now + LIFETIME
