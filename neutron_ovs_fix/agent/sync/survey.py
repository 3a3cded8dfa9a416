"""What one comparison starts from, and how it applies an answer."""

from __future__ import annotations

import datetime
from typing import Any, Callable, Collection, Iterator, Mapping, NamedTuple, Optional

from neutron.api.rpc.callbacks import events

from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.server.cache import Cache, segments
from neutron_ovs_fix.agent.wiring.parts import Parts

#: Seconds by which a change may be stamped earlier than one that could be read before
#: it. That allows for long transactions, and for servers whose clocks differ.
SLACK = 30


class Difference(NamedTuple):
    reason: str
    subject: str
    port_id: str = ""


Check = Iterator[Optional[Difference]]


class Needs:
    """The ids of what this host depends on, by the cache."""

    def __init__(self, parts: Parts) -> None:
        cache, host = parts.cache, parts.agent.conf.host
        #: The cached objects, by type and id.
        self.before = {kind: cache.all(kind) for kind in cache.kinds}
        ports = self.before["Port"]
        self.local = set(parts.ledger.ports).union(
            id_ for id_, p in ports.items() if any(b.host == host for b in p.bindings)
        )
        self.own = [ports[id_] for id_ in sorted(self.local & ports.keys())]
        self.networks = {port.network_id for port in self.own}
        self.groups = {id_ for port in self.own for id_ in port.security_group_ids}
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


class Survey(Needs):
    #: The comparison before this one has seen every change that is stamped earlier.
    since: datetime.datetime | None = None

    def __init__(
        self,
        parts: Parts,
        after_loss: bool,
        number: int,
        on_loop: Callable[[Callable[[], object]], None],
    ) -> None:
        super().__init__(parts)
        self.parts, self.cache, self.on_loop = parts, parts.cache, on_loop
        self.after_loss, self._number = after_loss, number
        #: What this comparison has put into the cache, by id. None is a deletion.
        self.taken: dict[str, Any] = {}

    @property
    def changed(self) -> dict[str, Any]:
        """The filter for what is new. The server refuses it without the second key."""
        since = self.since and [f"{self.since:%Y-%m-%dT%H:%M:%SZ}"]
        return {"changed_since": since, "validate_filters": False} if since else {}

    def in_turn(self, items: Collection[str], count: int) -> set[str]:
        """Each comparison gets the next few."""
        ordered, start = sorted(items), self._number * count
        return {ordered[i % len(items)] for i in range(start, start + count) if items}

    def is_settled(self, port: Any) -> bool:
        """No push about it has come during this comparison."""
        return port is self.taken.get(port.id, self.before["Port"].get(port.id))

    def apply(self, kind: str, found: Mapping[str, Any]) -> Check:
        """Of two objects with one revision, a push that has come meanwhile wins."""
        cache, essence = self.cache, _ESSENCES[kind]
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
        word = _WORDS[kind]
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
        [level for level in segments(port) if level[0] == host],
    )


#: What the host's flows and statuses depend on. A rule never changes.
_ESSENCES: dict[str, Callable[[Any], Any]] = {
    "Port": _port,
    "Network": lambda n: (
        n.qos_policy_id,
        {s.id: s.segmentation_id for s in n.segments},
    ),
    "AddressGroup": lambda group: {str(entry.address) for entry in group.addresses},
    "SecurityGroup": lambda group: getattr(group, "stateful", True),
    "SecurityGroupRule": lambda rule: None,
}
_WORDS = {
    "Port": "port",
    "Network": "network",
    "AddressGroup": "address group",
    "SecurityGroup": "group",
    "SecurityGroupRule": "rule",
}


class Watermark:
    """The server's time of the last comparison, from its stamps and not our clock."""

    def __init__(self, now: float) -> None:
        self._since: datetime.datetime | None = None
        #: The newest stamp that is known, and since when.
        self._newest: datetime.datetime | None = None
        self._known_at = now

    def begin(
        self, ports: Mapping[str, Any], now: float
    ) -> tuple[datetime.datetime | None, Callable[[], None]]:
        """The time to ask from, and what to call if the comparison succeeds."""
        stamps = [self._newest, *(port.updated_at for port in ports.values())]
        newest, waited = max(filter(None, stamps), default=None), now - self._known_at

        def advance() -> None:
            if newest and newest != self._newest:
                since = newest - datetime.timedelta(seconds=SLACK)
                self._since = max(since, self._since or since)
                self._newest, self._known_at = newest, now
            elif newest and waited > SLACK:
                # Or the last ports to change would be sent again every time.
                self._since = newest + datetime.timedelta(seconds=1)

        at_the_start = newest and newest - datetime.timedelta(seconds=waited + SLACK)
        return self._since or at_the_start, advance
