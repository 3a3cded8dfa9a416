"""Which local port, MAC and VLAN a flow of Neutron's is there for.

Only shapes that Neutron's agent writes make a claim. A flow for a remote port claims
just its local VLAN, and a flow in another program's table claims nothing.
"""

from __future__ import annotations

import enum
import re
from typing import Iterable, Iterator, NamedTuple, Sequence

from neutron_ovs_fix.flows.parser import Flow, PortRef


class Role(enum.Enum):
    INTEGRATION = "integration"
    TUNNEL = "tunnel"
    PHYSICAL = "physical"


class Claim(NamedTuple):
    #: A port on the integration bridge.
    port: PortRef | None = None
    #: Only a Neutron port has a flow like this: a NIC or a patch port does not.
    is_vif: bool = False
    #: The port's own, or that of one of its allowed address pairs.
    mac: str | None = None
    #: The flow lets the port send from this MAC, and from this address.
    permits: bool = False
    address: str | None = None
    vlan: int | None = None


# Neutron's tables. They are numbered alike in every release that has them.
_CLASSIFY, _CANARY, _TRANSIENT, _EGRESS_FILTER = 0, 23, 60, 71
_SPOOFING = {24, 25, _EGRESS_FILTER}
_METERS = {58, 59}
_RULES = {72, 82}
_DIRECT = {61, 62, 94}
_FIREWALL = {_EGRESS_FILTER, 73, 81, 91, 92, 93, 94, *_RULES}
_BY_MAC = {_TRANSIENT, 73, 77, 78, *_SPOOFING, *_METERS, *_DIRECT}
_DVR_TUNNELLED, _DVR_ROUTED, _DVR_ARP, _LOCAL_IP = 1, {1, 2}, {3, 4}, {30, 31}
_INTEGRATION = {_CLASSIFY, *_DVR_ROUTED, *_DVR_ARP, *_LOCAL_IP, *_BY_MAC, *_FIREWALL}
_FROM_TUNNEL, _TO_TUNNEL = {3, 4, 6}, {1, 20, 21, 22}
_PHYSICAL = {0, 1, 2}
# Priorities that tell shapes apart within a table.
_FROM_PHYSICAL, _TO_PHYSICAL, _DVR_DELIVERY = 3, 4, 20
_TO_QUEUE = 200
#: For a minimum bandwidth, the integration bridge marks packets with their ofport.
_MARKED = re.compile(r"\bpkt_mark=(0x[0-9a-f]{1,4}),reg4=0\b")

_SIGNATURES = {
    Role.INTEGRATION: {_CANARY, _TRANSIENT, _EGRESS_FILTER, 73, 81, 94, *_RULES},
    Role.TUNNEL: {10, 20, 22},
}


def roles(flows: Iterable[Flow]) -> set[Role]:
    """The bridges whose tables these flows are in. A physical one has none its own."""
    tables = {flow.table for flow in flows}
    return {role for role, own in _SIGNATURES.items() if own & tables}


def are_ovns(flows: Iterable[Flow]) -> bool:
    """OVN's first table puts the network into the metadata, unlike Neutron's."""
    return any(
        "->OXM_OF_METADATA[]" in flow.action_text or "->metadata" in flow.action_text
        for flow in flows
        if flow.table == _CLASSIFY
    )


def claims(role: Role, flows: Sequence[Flow]) -> Iterator[tuple[Flow, Claim]]:
    # Neutron gives every flow a cookie. A dump without any has had them cut off.
    cookies = any(flow.has_cookie for flow in flows)
    read = _READERS[role]
    for flow in flows:
        # What a bridge has learnt from traffic times out by itself.
        if flow.has_cookie == cookies and not flow.expires:
            claim = read(flow)
            if claim:
                yield flow, claim


def _integration(flow: Flow) -> Claim | None:
    table, actions = flow.table, flow.actions
    if table not in _INTEGRATION:
        return None
    if table == _CLASSIFY and flow.priority == _FROM_PHYSICAL and actions.vlan:
        return Claim(vlan=actions.vlan)
    if table in _DVR_ROUTED:
        routed = _unicast(flow.destination_mac)
        local = flow.vlan if table == _DVR_TUNNELLED else None
        return Claim(is_vif=True, mac=routed, vlan=local) if routed else None

    # The firewall keeps the ofport in reg5, and the local VLAN in reg6.
    register = flow.reg5 or actions.reg5
    delivery = actions.output if flow.destination_mac else None
    port = register or delivery or flow.in_port
    vlan = flow.reg6 or actions.reg6
    if table in _METERS or table in _DIRECT:
        vlan = vlan or flow.vlan or actions.vlan  # Elsewhere it may be a provider's.

    mac = None
    if table in _BY_MAC and (table, flow.priority) != (_TRANSIENT, _DVR_DELIVERY):
        mac = _unicast(flow.destination_mac) or flow.source_mac
    if not (port or mac or vlan):
        return None
    permits = table in _SPOOFING
    address = flow.source_address if permits else None
    return Claim(port, bool(register or mac), mac, permits, address, vlan)


def _unicast(mac: str | None) -> str | None:
    return None if mac is None or int(mac[:2], 16) & 1 else mac


def _tunnel(flow: Flow) -> Claim | None:
    if flow.table in _FROM_TUNNEL and flow.actions.vlan:
        return Claim(vlan=flow.actions.vlan)
    if flow.table in _TO_TUNNEL and flow.vlan:
        return Claim(vlan=flow.vlan)
    return None


def _physical(flow: Flow) -> Claim | None:
    marked = flow.priority == _TO_QUEUE and _MARKED.search(flow.match)
    if marked and flow.table == _CLASSIFY and "set_queue:" in flow.action_text:
        return Claim(port=int(marked[1], 16))
    translates = flow.priority == _TO_PHYSICAL and flow.in_port and flow.vlan
    return Claim(vlan=flow.vlan) if flow.table in _PHYSICAL and translates else None


_READERS = {
    Role.INTEGRATION: _integration,
    Role.TUNNEL: _tunnel,
    Role.PHYSICAL: _physical,
}
