"""Drop from Neutron's cache what this host does not need, and so does not compare.

Neutron keeps everything that it hears of in the whole cloud, and every deleted id. What
is dropped here is asked for anew if it is needed again.
"""

from __future__ import annotations

from typing import Any, Callable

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
        """Only what was there before the comparison goes, since a lookup may be loading
        the rest."""
        parts, needs = self._parts, Needs(self._parts)
        now, cache = parts.jobs.clock(), parts.cache
        recent = {g: at for g, at in self._admitted_at.items() if now < at + LIFETIME}
        self._admitted_at = {} if survey.after_loss else recent
        remote = survey.remote_groups | needs.remote_groups
        self._admitted_at.update(dict.fromkeys(remote, now))
        kept: dict[str, Callable[[Any], bool]] = {
            "Port": lambda port: (
                port.id in needs.local
                or port.network_id in needs.networks
                or not self._admitted_at.keys().isdisjoint(port.security_group_ids)
            ),
            "Network": lambda network: network.id in needs.networks,
            "Subnet": lambda subnet: subnet.network_id in needs.networks,
            "AddressGroup": lambda group: group.id in needs.address_groups,
            # The rules that name a remote group go with it only if it is cached.
            "SecurityGroup": lambda group: group.id in needs.groups | remote,
            "SecurityGroupRule": lambda rule: rule.security_group_id in needs.groups,
        }
        for kind in kept.keys() & survey.before.keys():
            same = (
                o
                for i, o in needs.before[kind].items()
                if o is survey.before[kind].get(i)
            )
            cache.evict(kind, [each for each in same if not kept[kind](each)])
        if self._expiry <= now:
            cache.expire({key for key in self._expiring if key[1] not in needs.local})
            self._expiring, self._expiry = cache.deleted(), now + LIFETIME
            known = needs.local | cache.all("Port").keys()
            parts.lookups.plugged_before = parts.lookups.plugged_before & known
