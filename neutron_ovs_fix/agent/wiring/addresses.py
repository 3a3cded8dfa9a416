"""The addresses of the members of the remote groups that are in use."""

from __future__ import annotations

import math
from typing import Any, Callable, Dict, FrozenSet, NamedTuple, Tuple

import netaddr
from oslo_log import log as logging

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.server.cache import Cache

LOG = logging.getLogger(__name__)

#: By prefix, the ethertype and Neutron's own entry of each member that has it.
Prefixes = Dict[str, FrozenSet[Tuple[str, Any]]]
#: For this many intervals a member's change waits for the filters. They may be waiting
#: for the server, which must not keep a departed member in.
_PATIENCE = 2


class _Group(NamedTuple):
    #: As the driver has them. It replaces this object with each change.
    members: Any
    prefixes: Prefixes


class Addresses:
    def __init__(
        self, sg_agent: Any, cache: Cache, jobs: Jobs, are_behind: Callable[[], bool]
    ) -> None:
        """`are_behind` says whether any filter has yet to follow a change."""
        self._agent, self._cache, self._jobs = sg_agent, cache, jobs
        self._filters_are_behind = are_behind
        self.groups: dict[str, _Group] = {}
        #: The groups whose members have changed. Pushes add to it, on their threads.
        self._changed: set[str] = set()
        self._held_since = math.inf
        #: Those of them that the next read() lists anew.
        self._due: set[str] = set()
        patches.apply("sg_agent", sg_agent, self)

    def note_change(self, _neutron: Any, security_groups: Any) -> None:
        self._changed.update(security_groups)

    def has_news(self, neutron: Callable[[], bool]) -> bool:
        return neutron() or any(map(self.groups.__contains__, self._changed.copy()))

    def take_changes(self, in_use: set[str]) -> bool:
        """Is there anything for read() to list?

        A member must not overtake a change of the filters that the API made before it,
        or a rule that was revoked would admit it.
        """
        changed = {self._changed.pop() for _ in range(len(self._changed))} & in_use
        now = self._jobs.clock()
        self._held_since = min(self._held_since, now)
        is_overdue = self._held_since + _PATIENCE * self._jobs.interval <= now
        # Neutron lists some groups along with a filter. The others must go with those,
        # or a member that moves between two would be in neither.
        known = changed & self.groups.keys()
        has_begun = any(self._members(g) is not self.groups[g].members for g in known)
        if changed and not (is_overdue or has_begun) and self._filters_are_behind():
            self._changed.update(changed)
        else:
            self._due, self._held_since = self._due | changed, math.inf
        return bool(self._due)

    def read(self, in_use: set[str]) -> tuple[set[str], set[str]]:
        """Returns the groups that have grown, and those that may be out of date."""
        groups, grown, failed = {}, set(), set()
        for id_ in in_use:
            groups[id_] = old = self.groups.get(id_, _Group({}, {}))
            try:
                if id_ in self._due:
                    self._list(id_)
                groups[id_] = new = _updated(old, self._members(id_))
            except Exception as error:
                LOG.error("Cannot list remote group %s: %r", id_, error)
                failed.add(id_)
                continue
            is_other = id_ in self.groups and new is not old
            if is_other and not new.prefixes.keys() <= old.prefixes.keys():
                grown.add(id_)
        self.groups, self._due = groups, self._due & failed
        return grown, failed

    def _members(self, group: str) -> Any:
        return getattr(self._agent.firewall.sg_port_map.get_sg(group), "members", {})

    def _list(self, group: str) -> None:
        if not self._cache.has_listed("Port", "security_group_ids", group):
            raise LookupError("the cache lacks its members, and the loop cannot wait")
        agent = self._agent
        info: Any = {"sg_member_ips": {group: {}}}
        agent.plugin_rpc._get_security_group_member_ips(agent.context, info)
        agent._update_security_group_info({}, info["sg_member_ips"])


def _updated(old: _Group, members: Any) -> _Group:
    """It has the same object for its prefixes if none differs."""
    if members is old.members:
        return old
    changes = [
        (kind, entry)
        for kind in members.keys() | old.members.keys()
        for entry in {*members.get(kind, ())} ^ {*old.members.get(kind, ())}
    ]
    prefixes = dict(old.prefixes) if changes else old.prefixes
    for kind, entry in changes:
        # Later releases give a MAC after each address.
        address = entry[0] if isinstance(entry, tuple) else entry
        prefix = str(netaddr.IPNetwork(address).cidr)
        if rest := prefixes.pop(prefix, frozenset()) ^ {(kind, entry)}:
            prefixes[prefix] = rest
    return _Group(members, prefixes)
