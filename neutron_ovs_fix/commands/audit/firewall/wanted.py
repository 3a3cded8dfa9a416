"""What the API's settings forbid and require, as sets of packets."""

from __future__ import annotations

import itertools
from typing import Iterable, Iterator, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.firewall import regions, spans
from neutron_ovs_fix.commands.audit.firewall.regions import Axis, Box, Region
from neutron_ovs_fix.commands.audit.firewall.rules import Group, Rule, Scope
from neutron_ovs_fix.commands.audit.firewall.spans import ANY_SERVICE, ANYWHERE, Span
from neutron_ovs_fix.commands.audit.model.snapshot import Interface
from neutron_ovs_fix.commands.audit.read.cloud import CloudPort

#: No rule decides on neighbour and multicast discovery. Port 0 is left out because
#: Neutron drops it from a rule for all ports when it merges that with another.
_EXEMPT = [
    *(spans.of_icmp(spans.ICMP[6], kind) for kind in (*range(130, 137), 143)),
    *(spans.of_service(protocol, 0, 0) for protocol in spans.WITH_PORTS),
]
_LINK_LOCAL = spans.of_prefix("fe80::/64")


class Guest(NamedTuple):
    row: Interface
    port: CloudPort
    groups: list[Group]


class Wanted(NamedTuple):
    forbidden: Region
    #: What must pass, each with the rule that says so.
    required: Sequence[tuple[Box, Rule | None]] = ()


def _scopes(guests: Iterable[Guest]) -> Iterator[Scope]:
    groups = {id(group): group for guest in guests for group in guest.groups}
    for rule in (rule for group in groups.values() for rule in group.rules):
        yield from (rule.least, rule.most)


def spans_of(guests: Sequence[Guest]) -> tuple[list[Span], list[Span]]:
    """The addresses and the services that the axes for these guests must have."""
    scopes = list(_scopes(guests))
    peers = {id(scope.peers): scope.peers for scope in scopes}
    own = (spans.of_prefix(p) for guest in guests for _mac, p in guest.port.sources)
    return (
        [*ANYWHERE.values(), _LINK_LOCAL, *own, *itertools.chain(*peers.values())],
        [ANY_SERVICE, *_EXEMPT, *(scope.services for scope in scopes)],
    )


class Wishes:
    def __init__(self, addresses: Axis, services: Axis) -> None:
        self._addresses, self._services = addresses, services
        self._exempt = services.bits(_EXEMPT)
        self._judged = services.bits([ANY_SERVICE]) & ~self._exempt
        #: Many ports have the same groups, and many rules the same remote group.
        self._of_groups: dict[object, Wanted] = {}
        self._of_peers: dict[int, int] = {}

    def everything(self, version: int) -> Region:
        return {self._judged: self._addresses.bits([ANYWHERE[version]])}

    def all_passes(self, version: int) -> Wanted:
        return Wanted({}, [(self._from([ANYWHERE[version]]), None)])

    def of_sources(self, own: Sequence[Span], version: int) -> Wanted:
        allowed = self._from([*own, _LINK_LOCAL])
        forbidden = regions.outside(self.everything(version), allowed)
        return Wanted(forbidden, [(self._from(own), None)])

    def of_rules(self, guest: Guest, direction: str, version: int) -> Wanted:
        if not guest.port.secured:
            return self.all_passes(version)
        key = guest.port.groups, direction, version
        if key not in self._of_groups:
            forbidden, required = self.everything(version), []
            for rule in (rule for group in guest.groups for rule in group.rules):
                if (rule.direction, rule.version) == (direction, version):
                    forbidden = regions.outside(forbidden, self._box(rule.most))
                    required.append((self._box(rule.least), rule))
            self._of_groups[key] = Wanted(forbidden, required)
        return self._of_groups[key]

    def service_spans(self, services: int) -> list[Span]:
        """Without the holes that the exempt services leave in a wider span."""
        whole = self._services.spans(services | self._exempt)
        return [span for span in whole if self._services.bits([span]) & services]

    def _from(self, addresses: Sequence[Span]) -> Box:
        return self._addresses.bits(addresses), self._judged

    def _box(self, scope: Scope) -> Box:
        if id(scope.peers) not in self._of_peers:
            self._of_peers[id(scope.peers)] = self._addresses.bits(scope.peers)
        return self._of_peers[id(scope.peers)], self._services.bits([scope.services])
