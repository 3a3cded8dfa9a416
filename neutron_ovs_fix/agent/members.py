"""Remember the addresses of each remote group's members.

For every filter that it writes, Neutron goes through all the ports in its cache and
parses each member's addresses. So one plug would cost more, the larger the group.
"""

from __future__ import annotations

from typing import Any, Dict, FrozenSet, Set, Tuple

from neutron_lib.callbacks import events, priority_group, registry

#: A group's id, and the ethertypes of the rules that refer to it.
_Question = Tuple[str, FrozenSet[str]]
#: By ethertype.
_Addresses = Dict[str, Set[Any]]
#: All that Neutron reads of a port when it lists a group's members.
_FIELDS = {"security_group_ids", "fixed_ips", "allowed_address_pairs", "mac_address"}


class Members:
    """An answer is forgotten before Neutron hears of the change that outdates it."""

    def __init__(self, groups_rpc: Any) -> None:
        self._known: dict[_Question, _Addresses] = {}
        self._ask_neutron = groups_rpc._get_security_group_member_ips
        groups_rpc._get_security_group_member_ips = self._fill_in
        before_neutron = priority_group.PRIORITY_DEFAULT - 1
        for resource in "Port", "SecurityGroup":
            registry.subscribe(
                self._forget, resource, events.AFTER_DELETE, before_neutron
            )

    def note_change(self, fields: set[str]) -> None:
        """The cache has just taken a resource that differs in these fields."""
        if _FIELDS & fields:
            self._forget()

    def _forget(self, *_args: Any, **_kwargs: Any) -> None:
        # An answer that another thread is still working on goes into the old dict.
        self._known = {}

    def _fill_in(self, context: Any, info: Any) -> Any:
        known, wanted = self._known, info["sg_member_ips"]
        questions = [(group, frozenset(kinds)) for group, kinds in wanted.items()]
        new: dict[_Question, _Addresses] = {
            q: {kind: set() for kind in q[1]} for q in questions if q not in known
        }
        if new:
            by_group = {group: found for (group, _kinds), found in new.items()}
            self._ask_neutron(context, {"sg_member_ips": by_group})
            known.update(new)
        for question in questions:
            for kind, addresses in known[question].items():
                wanted[question[0]][kind].update(addresses)
        return info
