"""What the API says of one packet at one of its ends."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from neutron_ovs_fix.commands.audit.firewall import spans
from neutron_ovs_fix.commands.audit.firewall.rules import EGRESS, INGRESS, Rules
from neutron_ovs_fix.commands.trace.ends import End
from neutron_ovs_fix.commands.trace.path import Packet


class Opinion(NamedTuple):
    #: None if the API was not asked, or does not settle it.
    allows: bool | None
    #: A whole sentence, or none.
    reason: str = ""
    #: The IDs of the rules that allow it.
    rules: tuple[str, ...] = ()
    #: The command that would make the API allow it.
    cure: str = ""


def of(end: End, direction: str, packet: Packet, rules: Rules | None) -> Opinion:
    port = end.port
    if not (port and rules):
        return Opinion(None)
    if not port.enabled:
        cure = f"openstack port set --enable {port.id}"
        return Opinion(False, f"Port {port.id} is disabled.", cure=cure)
    if not port.secured:
        return Opinion(True, "The port has no port security.")
    groups = rules.groups_of(port)
    if groups is None:
        return Opinion(None, "The API has not shown the port's security groups.")
    own = spans.of_prefix(end.address)[0]
    may_send = any(
        spans.has(spans.of_prefix(prefix), own) for _, prefix in port.sources
    )
    if direction == EGRESS and not may_send:
        cure = (
            f"openstack port set --allowed-address ip-address={end.address} {port.id}"
        )
        return Opinion(False, f"{end.address} is no address of the port.", cure=cure)

    peer = packet.source if direction == INGRESS else packet.destination
    point = spans.of_prefix(peer)[0], packet.service[0]
    candidates = [
        r for group in groups for r in group.rules if r.direction == direction
    ]
    fitting = [rule for rule in candidates if rule.least.has(*point)]
    if fitting:
        reason = f"It is allowed by {' and by '.join(map(str, fitting))}."
        return Opinion(True, reason, tuple(rule.id for rule in fitting))
    for rule in candidates:
        if rule.most.has(*point):
            reason = (
                f"Whether {rule} allows it depends on the firewall and its release."
            )
            return Opinion(None, reason, (rule.id,))
    way = "from" if direction == INGRESS else "to"
    reason = f"No {direction} rule of the port allows {packet} {way} {peer}."
    if not port.groups:
        cure = _new_rule(direction, packet, peer, "GROUP")
        cure += f"; openstack port set --security-group GROUP {port.id}"
        return Opinion(False, f"{reason} It has no security group.", cure=cure)
    return Opinion(
        False, reason, cure=_new_rule(direction, packet, peer, port.groups[0])
    )


def without_the_cloud(direction: str, packet: Packet) -> str:
    """The rule that a packet needs, if its port has none such."""
    peer = packet.source if direction == INGRESS else packet.destination
    return _new_rule(direction, packet, peer, "GROUP")


def _new_rule(direction: str, packet: Packet, peer: str, group: str) -> str:
    protocol = spans.NAMES.get(packet.protocol, str(packet.protocol))
    words = [
        *("openstack", "security", "group", "rule", "create", f"--{direction}"),
        *("--ethertype", f"IPv{packet.version}", "--protocol", protocol),
        *(("--dst-port", str(packet.port)) if packet.port else ()),
        *("--remote-ip", f"{peer}/{32 if packet.version == 4 else 128}", group),
    ]
    return shlex.join(words)
