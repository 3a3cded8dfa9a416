"""Which local port, MAC and VLAN a flow of Neutron's is there for.

Only a flow that has both a cookie and a shape of the agent's makes a claim. A flow for
a remote port claims just its local VLAN.
"""

from __future__ import annotations

import enum
import re
from typing import Iterable, Iterator, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow, PortRef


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
_CLASSIFY, _FLOOD, _CANARY, _TRANSIENT, _EGRESS_FILTER = 0, 22, 23, 60, 71
_SPOOFING = {24, 25, _EGRESS_FILTER}
_METERS = {58, 59}
_RULES = {72, 82}
_DIRECT = {61, 62, 94}
_DHCP, _LOGGING = {77, 78}, {91, 92, 93}
_FIREWALL = {_EGRESS_FILTER, 73, 81, 94, *_LOGGING, *_RULES}
_BY_MAC = {_TRANSIENT, 73, *_DHCP, *_SPOOFING, *_METERS, *_DIRECT}
_DVR_TUNNELLED, _DVR_ROUTED, _DVR_ARP, _LOCAL_IP = 1, {1, 2}, {3, 4}, {30, 31}
_INTEGRATION = {_CLASSIFY, *_DVR_ROUTED, *_DVR_ARP, *_LOCAL_IP, *_BY_MAC, *_FIREWALL}
_FROM_TUNNEL, _TO_TUNNEL = {3, 4, 6}, {1, 20, 21, _FLOOD}
_PHYSICAL = {0, 1, 2}
# Priorities that tell shapes apart within a table.
_FROM_PHYSICAL, _TO_PHYSICAL, _DVR_DELIVERY = 3, 4, 20
_DROP, _MAC_CHECK, _ENTRY, _TO_QUEUE, _DSCP = 2, 9, 100, 200, 65535
#: The agent's priorities in the tables to which other projects add flows of their own.
_PRIORITIES = {
    _CLASSIFY: {_DROP, _FROM_PHYSICAL, 4, 5, 8, _MAC_CHECK, 10, _TO_QUEUE, _DSCP},
    _TRANSIENT: set(range(_ENTRY + 1)),
    **{table: {10, 12} for table in _DIRECT},
}
#: For a minimum bandwidth, the integration bridge marks packets with their ofport.
_MARKED = re.compile(r"\bpkt_mark=(0x[0-9a-f]{1,4}),reg4=0\b")

# Table 10 is no sign of a tunnel bridge: networking-sfc has one on br-int.
_SIGNATURES = {
    Role.INTEGRATION: {_CANARY, _TRANSIENT, _EGRESS_FILTER, 73, 81, 94, *_RULES},
    Role.TUNNEL: {20, _FLOOD},
}
#: The table whose default flow each run of the agent writes as it starts.
_STAMPED = {Role.INTEGRATION: _CANARY, Role.TUNNEL: _FLOOD, Role.PHYSICAL: _CLASSIFY}


def roles(flows: Iterable[DumpedFlow]) -> set[Role]:
    """The bridges whose tables these flows are in. A physical one has none its own."""
    tables = {flow.table for flow in flows}
    found = {role for role, own in _SIGNATURES.items() if own & tables}
    return found or ({Role.TUNNEL} if {4, 10} <= tables else set())


def are_ovns(flows: Iterable[DumpedFlow]) -> bool:
    """OVN's first table puts the network into the metadata, unlike Neutron's."""
    return any(
        "->OXM_OF_METADATA[]" in flow.action_text or "->metadata" in flow.action_text
        for flow in flows
        if flow.table == _CLASSIFY
    )


def stamps(role: Role, flows: Iterable[DumpedFlow]) -> set[int]:
    """The cookie of the agent's latest run on the bridge, if the flows show it."""
    table = _STAMPED[role]
    return {f.cookie for f in flows if f.table == table and f.priority == 0} - {0}


def proven_cookies(role: Role, flows: Sequence[DumpedFlow]) -> set[int]:
    """The cookies of the agent's latest run, and of Neutron's own extensions.

    An extension draws its cookie at random and notes it nowhere, and so does the
    firewall for each update. Such a cookie is known by having only their flows.
    """
    own = stamps(role, flows)
    rest = [flow for flow in flows if flow.cookie and flow.cookie not in own]
    others = {flow.cookie for flow in rest if not _is_an_extensions(flow)}
    return own | ({flow.cookie for flow in rest} - others)


def _is_an_extensions(flow: DumpedFlow) -> bool:
    table = flow.table
    if table == _CLASSIFY:
        is_dscp = flow.priority == _DSCP and "reg2=0" in flow.match
        return is_dscp or (flow.priority == _TO_QUEUE and "reg" in flow.match)
    if table in _RULES:
        return flow.action_text.endswith(",1/2)")  # A remote group's member.
    if table in _LOGGING:
        return "CONTROLLER" in flow.action_text
    return table in _METERS or table in _DHCP or table in _LOCAL_IP


def _is_typical(role: Role, flow: DumpedFlow) -> bool:
    """Does it begin a port's or a network's way, as only an agent's flow does?"""
    if role is not Role.INTEGRATION:
        enters = flow.table in _FROM_TUNNEL and flow.priority == 1
        return enters if role is Role.TUNNEL else flow.priority == _TO_PHYSICAL
    if flow.table == _TRANSIENT:
        return flow.priority == _ENTRY and bool(flow.actions.reg5)
    is_first = flow.table == _CLASSIFY and flow.in_port is not None
    return is_first and flow.priority in (_DROP, _FROM_PHYSICAL, _MAC_CHECK)


def claims(
    role: Role, flows: Sequence[DumpedFlow]
) -> Iterator[tuple[DumpedFlow, Claim]]:
    cookies = {flow.cookie for flow in flows}
    if stamps(role, flows):
        cookies = proven_cookies(role, flows)
        # An earlier run's flows serve their ports until the agent has swept them.
        rest = [flow for flow in flows if flow.cookie not in cookies]
        cookies.update(flow.cookie for flow in rest if _is_typical(role, flow))
    # Neutron gives every flow a cookie. A dump without any has had them cut off.
    cookies = cookies - {0} or {0}
    read = _READERS[role]
    for flow in flows:
        # What a bridge has learnt from traffic times out by itself.
        if flow.cookie in cookies and not flow.expires:
            claim = read(flow)
            if claim:
                yield flow, claim


def _integration(flow: DumpedFlow) -> Claim | None:
    table, actions = flow.table, flow.actions
    if table not in _INTEGRATION:
        return None
    if table in _PRIORITIES and flow.priority not in _PRIORITIES[table]:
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


def _tunnel(flow: DumpedFlow) -> Claim | None:
    if flow.table in _FROM_TUNNEL and flow.actions.vlan:
        return Claim(vlan=flow.actions.vlan)
    if flow.table in _TO_TUNNEL and flow.vlan:
        return Claim(vlan=flow.vlan)
    return None


def _physical(flow: DumpedFlow) -> Claim | None:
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
