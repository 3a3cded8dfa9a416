"""Remember the addresses of each remote group's members, and always list them all.

For every filter that it writes, Neutron goes through all the ports in its cache and
parses each member's addresses. So one plug would cost more, the larger the group.

It also lists only the ethertypes that the rules of the ports in hand refer to, and the
firewall takes that for the whole group. Ports that admit the other would lose it.
"""

from __future__ import annotations

from typing import Any, Dict, Set

from neutron_lib.callbacks import events, priority_group, registry

from neutron_ovs_fix.agent.neutron import patches

_ETHERTYPES = "IPv4", "IPv6"
#: By ethertype.
_Addresses = Dict[str, Set[Any]]
#: All that Neutron reads of a port when it lists a group's members.
_FIELDS = {"security_group_ids", "fixed_ips", "allowed_address_pairs", "mac_address"}


class Members:
    """An answer is forgotten before Neutron hears of the change that outdates it."""

    def __init__(self, groups_rpc: Any, firewall: Any) -> None:
        self._known: dict[str, _Addresses] = {}
        # An ipset stays as it is when its ethertype is not listed.
        self._always = () if getattr(firewall, "enable_ipset", False) else _ETHERTYPES
        patches.apply("groups", groups_rpc, self)
        first = priority_group.PRIORITY_DEFAULT - 1  # Before Neutron.
        for resource in "Port", "SecurityGroup":
            registry.subscribe(self._forget, resource, events.AFTER_DELETE, first)

    def note_change(self, fields: set[str]) -> None:
        """The cache has just taken a resource that differs in these fields."""
        if _FIELDS & fields:
            self._forget()

    def _forget(self, *_args: Any, **_kwargs: Any) -> None:
        # An answer that another thread is still working on goes into the old dict.
        self._known = {}

    def fill_in(self, neutron: Any, context: Any, info: Any) -> Any:
        known, wanted = self._known, info["sg_member_ips"]
        new: dict[str, _Addresses] = {
            group: {kind: set() for kind in _ETHERTYPES}
            for group in wanted.keys() - known.keys()
        }
        if new:
            neutron(context, {"sg_member_ips": new})
            known.update(new)
        for group, kinds in wanted.items():
            kinds.update({k: set(known[group][k]) for k in {*kinds, *self._always}})
        return info

    def fill_in_addresses(
        self, neutron: Any, context: Any, info: Any, wanted: Any
    ) -> Any:
        for kinds in wanted.values():
            kinds.update({kind: set() for kind in self._always})
        return neutron(context, info, wanted)
