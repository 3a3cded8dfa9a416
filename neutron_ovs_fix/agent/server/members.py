"""Remember the addresses of each remote group's members, and always list them all.

For every filter that it writes, Neutron goes through all the ports in its cache and
parses each member's addresses. So one plug, or one new member, would cost more, the
larger the group.

It also lists only the ethertypes that the rules of the ports in hand refer to, and the
firewall takes that for the whole group. Ports that admit the other would lose it.
"""

from __future__ import annotations

import copy
from types import SimpleNamespace
from typing import Any, Dict, Set

from neutron_lib.callbacks import events, priority_group, registry

from neutron_ovs_fix.agent.neutron import patches

_ETHERTYPES = "IPv4", "IPv6"
#: By ethertype.
_Addresses = Dict[str, Set[Any]]
#: All that Neutron reads of a port when it lists a group's members.
_FIELDS = {"security_group_ids", "fixed_ips", "allowed_address_pairs", "mac_address"}
_ADDRESSES = "_ovs_fix_addresses"


def _nobody() -> _Addresses:
    return {kind: set() for kind in _ETHERTYPES}


class Members:
    """An answer is forgotten before Neutron hears of the change that outdates it."""

    def __init__(self, groups_rpc: Any, firewall: Any) -> None:
        self._rpc = groups_rpc
        self._known: dict[str, _Addresses] = {}
        # An ipset stays as it is when its ethertype is not listed.
        self._always = () if getattr(firewall, "enable_ipset", False) else _ETHERTYPES
        patches.apply("groups", groups_rpc, self)
        first = priority_group.PRIORITY_DEFAULT - 1  # Before Neutron.
        for resource in "Port", "SecurityGroup":
            registry.subscribe(self.forget, resource, events.AFTER_DELETE, first)

    def note_change(self, fields: set[str]) -> None:
        """The cache has just taken a resource that differs in these fields."""
        if _FIELDS & fields:
            self.forget()

    def forget(self, *_args: Any, **_kwargs: Any) -> None:
        # An answer that another thread is still working on goes into the old dict.
        self._known = {}

    def fill_in(self, _neutron: Any, context: Any, info: Any) -> Any:
        known, wanted = self._known, info["sg_member_ips"]
        new = {group: _nobody() for group in wanted.keys() - known.keys()}
        if new:
            cache = self._rpc.rcache
            cache._flood_cache_for_query("Port", security_group_ids=tuple(new))
            for port in list(cache._cache_by_type_and_id["Port"].values()):
                for group in new.keys() & port.security_group_ids:
                    for kind, address in self._addresses(context, port, group):
                        new[group][kind].add(address)
            known.update(new)
        for group, kinds in wanted.items():
            kinds.update({k: set(known[group][k]) for k in {*kinds, *self._always}})
        return info

    def _addresses(self, context: Any, port: Any, group: str) -> Any:
        """Have Neutron list a group as if this port were its only member.

        The answer is kept with the cached port, which each push replaces.
        """
        if _ADDRESSES not in vars(port):
            rpc, found = copy.copy(self._rpc), _nobody()
            rpc.rcache = SimpleNamespace(get_resources=lambda *_: [port])
            info = {"sg_member_ips": {group: found}}
            type(rpc)._get_security_group_member_ips(rpc, context, info)
            vars(port)[_ADDRESSES] = [(k, each) for k in found for each in found[k]]
        return vars(port)[_ADDRESSES]

    def fill_in_addresses(
        self, neutron: Any, context: Any, info: Any, wanted: Any
    ) -> Any:
        for kinds in wanted.values():
            kinds.update({kind: set() for kind in self._always})
        return neutron(context, info, wanted)
