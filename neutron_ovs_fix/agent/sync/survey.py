"""What one comparison starts from, and how it applies an answer."""

from __future__ import annotations

import dataclasses
import datetime
import functools
from typing import Any, Callable, Collection, Iterator, Mapping, NamedTuple, Optional

from neutron.api.rpc.callbacks import events

from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.server.cache import Cache, segments
from neutron_ovs_fix.agent.sync.briefs import brief
from neutron_ovs_fix.agent.wiring.parts import Parts


class Difference(NamedTuple):
    reason: str
    subject: str
    port_id: str = ""


Check = Iterator[Optional[Difference]]


def changed(since: datetime.datetime | None) -> dict[str, Any]:
    """The filter for what is new. The server refuses it without the second key."""
    stamp = since and [f"{since:%Y-%m-%dT%H:%M:%SZ}"]
    return {"changed_since": stamp, "validate_filters": False} if since else {}


class Needs:
    """The ids of what this host depends on, by the cache."""

    def __init__(self, parts: Parts) -> None:
        cache, host = parts.cache, parts.agent.conf.host
        #: The cached objects, by type and id.
        self.before = {kind: cache.all(kind) for kind in cache.kinds}
        self.ports = ports = {id_: brief(p) for id_, p in self.before["Port"].items()}
        bound_here = (port.id for port in ports.values() if host in port.bound_to)
        self.local = {*parts.ledger.ports, *bound_here}
        self.own = [ports[id_] for id_ in sorted(self.local & ports.keys())]
        self.networks = {port.network_id for port in self.own}
        self.groups = {id_ for port in self.own for id_ in port.groups}
        cached = self.before["SecurityGroupRule"].values()
        rules = [rule for rule in cached if rule.security_group_id in self.groups]
        #: Each with the ethertype for which a rule admits it.
        self.remote = {(r.remote_group_id, r.ethertype) for r in rules}
        self.remote_groups = {id_ for id_, _ethertype in self.remote if id_}
        named = (getattr(rule, "remote_address_group_id", None) for rule in rules)
        self.address_groups = set(filter(None, named))
        #: Neutron's mapping to a local VLAN, by the id of each tunnelled network.
        self.tunnelled = {
            id_: mapping
            for id_, mapping in releases.local_vlans(parts.agent.vlan_manager)
            if mapping.network_type in parts.agent.tunnel_types
        }


@dataclasses.dataclass
class Memory:
    """What the checks keep from one comparison to the next."""

    comparisons: int = 0
    #: For each busy network that has been passed over, the time to ask from.
    behind: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: By a trunk's parent, the subports that differed, and those to be bound.
    trunks: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: The hosts whose endpoints need not be asked for, and the tunnels that cannot be
    #: those of any other new host.
    unlisted_hosts: set[str] = dataclasses.field(default_factory=set)
    old_tunnels: set[str] = dataclasses.field(default_factory=set)
    #: What is left for the loop to do. One that returns False comes again.
    chores: list[Callable[[], object]] = dataclasses.field(default_factory=list)


class Survey(Needs):
    #: The comparison before this one has seen every change that is stamped earlier.
    since: datetime.datetime | None = None

    def __init__(self, parts: Parts, after_loss: bool, memory: Memory) -> None:
        super().__init__(parts)
        self.parts, self.cache, self.memory = parts, parts.cache, memory
        self.after_loss, self.on_loop = after_loss, memory.chores.append
        memory.comparisons += 1
        #: Once is enough, since the server then calls every host.
        self.list_endpoints = functools.lru_cache(None)(parts.client.list_endpoints)
        #: What this comparison has put into the cache, by id. None is a deletion.
        self.taken: dict[str, Any] = {}

    def in_turn(self, items: Collection[str], count: int) -> set[str]:
        """Each comparison gets the next few."""
        ordered, start = sorted(items), self.memory.comparisons * count
        return {ordered[i % len(items)] for i in range(start, start + count) if items}

    def is_settled(self, port: Any) -> bool:
        """No push about it has come during this comparison."""
        return port is self.taken.get(port.id, self.before["Port"].get(port.id))

    def apply(self, kind: str, found: Mapping[str, Any]) -> Check:
        """Of two objects with one revision, a push that has come meanwhile wins."""
        cache, essence = self.cache, _KINDS[kind][1]
        for id_, new in found.items():
            old = cache.get(kind, id_)
            lead = new.revision_number - old.revision_number if old else 1
            is_untouched = old is self.before[kind].get(id_)
            if lead < 0 or cache.is_deleted(id_, kind) or not (lead or is_untouched):
                continue
            differs = not old or essence(old) != essence(new)
            if lead or differs:
                cache.push(kind, new, events.UPDATED)
                self.taken[id_] = new
            if differs and (old or self._should_have_heard(kind, new)):
                yield self.difference(kind, id_, "update")

    def delete(self, kind: str, id_: str) -> Check:
        if old := self.cache.get(kind, id_):
            self.cache.push(kind, old, events.DELETED)
            self.taken[id_] = None
            yield self.difference(kind, id_, "delete")

    def difference(self, kind: str, id_: str, change: str) -> Difference:
        word = _KINDS[kind][0]
        is_own = kind == "Port" and id_ in self.local
        reason = f"lost_{word}_{change}".replace(" ", "_")
        if kind == "Port" and not is_own:
            reason = "lost_remote_port"
        return Difference(reason, f"{word} {id_}", id_ if is_own else "")

    def _should_have_heard(self, kind: str, new: Any) -> bool:
        """The cache lacks much that nobody has asked for, and that is no loss."""
        listed = self.cache.has_listed
        if kind == "SecurityGroupRule":
            return listed(kind, "security_group_id", new.security_group_id)
        groups = self.remote_groups & set(getattr(new, "security_group_ids", ()))
        return listed(kind, "id", new.id) or any(
            listed(kind, "security_group_ids", group) for group in groups
        )


def _port(port: Any) -> Any:
    binding = Cache.binding_of(port)
    fields = "status", "admin_state_up", "device_owner", "mac_address", "qos_policy_id"
    host = binding and binding.host
    return (
        [getattr(port, field) for field in (*fields, "security_group_ids")],
        {str(ip.ip_address) for ip in port.fixed_ips},
        {(str(p.ip_address), p.mac_address) for p in port.allowed_address_pairs},
        getattr(port.security, "port_security_enabled", True),
        binding and (host, binding.vif_type, binding.vnic_type, binding.profile or {}),
        [segment[0] for on, segment in segments(port) if on == host],
    )


def _network(network: Any) -> Any:
    """Only the first segment's id can change, and others come and go with no push."""
    first = sorted(network.segments, key=lambda segment: segment.segment_index)[:1]
    return network.qos_policy_id, [segment.segmentation_id for segment in first]


#: Each type in words, and what flows and statuses depend on. A rule never changes.
_KINDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "Port": ("port", _port),
    "Network": ("network", _network),
    "AddressGroup": ("address group", lambda g: {str(a.address) for a in g.addresses}),
    "SecurityGroup": ("group", lambda group: getattr(group, "stateful", True)),
    "SecurityGroupRule": ("rule", lambda rule: None),
}
