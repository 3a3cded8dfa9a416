"""The API's security groups, with the addresses that their rules stand for."""

from __future__ import annotations

import collections
from typing import Any, Iterable, Mapping, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.firewall import spans
from neutron_ovs_fix.commands.audit.firewall.spans import Span
from neutron_ovs_fix.commands.audit.read.cloud import Cloud, CloudPort, Revision

INGRESS, EGRESS = "ingress", "egress"
_GROUP, _ADDRESS_GROUP = "remote_group_id", "remote_address_group_id"


class Scope(NamedTuple):
    services: Span
    #: The addresses at the other end.
    peers: Sequence[Span]

    def has(self, peer: int, service: int) -> bool:
        return spans.has(self.services, service) and any(
            spans.has(span, peer) for span in self.peers
        )


class Rule(NamedTuple):
    id: str
    #: The name of its group.
    group: str
    direction: str
    version: int
    #: What it allows on every release, and the most that it allows on any.
    least: Scope
    most: Scope

    def __str__(self) -> str:
        return f"rule {self.id} of security group {self.group}"


class Group(NamedTuple):
    rules: list[Rule]
    is_stateful: bool
    #: Its own, and those of the address groups that it names.
    revisions: list[Revision]


class Rules:
    """The groups of some ports, as the API has them now."""

    def __init__(self, cloud: Cloud, ports: Iterable[CloudPort]) -> None:
        ids = sorted({group for port in ports for group in port.groups or ()})
        groups = list(cloud.having("/security-groups", "id", ids))
        rules = [rule for group in groups for rule in group["security_group_rules"]]
        remote, listed = (
            sorted({rule[key] for rule in rules if rule.get(key)})
            for key in (_GROUP, _ADDRESS_GROUP)
        )
        #: By the ID of a remote group or an address group, and the IP version.
        self._peers: dict[tuple[str, int], list[Span]] = collections.defaultdict(list)
        self._revisions: dict[str, Revision] = {}
        self.members = list(cloud.ports("security_groups", remote))
        for port in self.members:
            for group in port.groups or ():
                self._add_peers(group, (prefix for _mac, prefix in port.sources))
        for each in cloud.having("/address-groups", "id", listed):
            self._add_peers(each["id"], each["addresses"])
            self._revisions[each["id"]] = Revision.parse(each)
        self._groups = {
            group["id"]: self._group(group)
            for group in groups
            if all(map(self._is_understood, group["security_group_rules"]))
        }

    def groups_of(self, port: CloudPort) -> list[Group] | None:
        """None unless the API has shown them all."""
        if port.groups is None or not self._groups.keys() >= set(port.groups):
            return None
        return [self._groups[group] for group in port.groups]

    def _add_peers(self, group: str, prefixes: Iterable[str]) -> None:
        for span in map(spans.of_prefix, prefixes):
            self._peers[group, spans.version_of(span)].append(span)

    def _is_understood(self, rule: Mapping[str, Any]) -> bool:
        protocol, listed = rule["protocol"], rule.get(_ADDRESS_GROUP)
        is_known = not protocol or spans.protocol_number(str(protocol), 4) is not None
        return is_known and (not listed or listed in self._revisions)

    def _group(self, group: Mapping[str, Any]) -> Group:
        rules = sorted(group["security_group_rules"], key=lambda rule: str(rule["id"]))
        listed = filter(None, (rule.get(_ADDRESS_GROUP) for rule in rules))
        return Group(
            [self._rule(rule, group["name"] or group["id"]) for rule in rules],
            group.get("stateful", True),
            [Revision.parse(group), *(self._revisions[each] for each in listed)],
        )

    def _rule(self, rule: Mapping[str, Any], group: str) -> Rule:
        version = 6 if rule["ethertype"] == "IPv6" else 4
        anywhere, prefix = spans.ANYWHERE[version], rule["remote_ip_prefix"]
        fewest = most = [spans.of_prefix(prefix) if prefix else anywhere]
        remote = rule.get(_GROUP) or rule.get(_ADDRESS_GROUP)
        if remote:
            fewest = most = self._peers[remote, version]
        if rule.get(_GROUP) and anywhere in most:
            # A member has an address pair of /0. Older releases then admit everybody,
            # and newer ones only what has that member's MAC.
            fewest = [span for span in most if span != anywhere]
        narrow, wide = _services(rule, version)
        scopes = Scope(narrow, fewest), Scope(wide, most)
        return Rule(rule["id"], group, rule["direction"], version, *scopes)


def _services(rule: Mapping[str, Any], version: int) -> tuple[Span, Span]:
    """The least and the most that a firewall makes of a rule's protocol and ports."""
    first, last = rule["port_range_min"], rule["port_range_max"]
    if not rule["protocol"]:
        return spans.ANY_SERVICE, spans.ANY_SERVICE
    protocol = spans.protocol_number(str(rule["protocol"]), version)
    if not protocol:
        # For iptables, 0 is any protocol. For Open vSwitch it is one that nobody uses.
        return spans.NO_SERVICE, spans.ANY_SERVICE
    if first is None:
        span = spans.of_service(protocol)
    elif protocol == spans.ICMP[version]:
        span = spans.of_icmp(protocol, first, last)
    elif protocol in spans.WITH_PORTS and first and last:
        span = spans.of_service(protocol, first, last)
    else:
        # Open vSwitch cannot match the ports of DCCP or UDP-Lite.
        return spans.NO_SERVICE, spans.of_service(protocol)
    return span, span
