"""What the flows provide for each ofport and each local VLAN."""

from __future__ import annotations

import collections
import re
from typing import NamedTuple

from neutron_ovs_fix.commands.audit.model.claims import Claim, Role, claims
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow, PortRef
from neutron_ovs_fix.commands.audit.model.snapshot import Bridge, Interface, Snapshot

# The steps of a port's packets through br-int, as bits: a host has millions of flows.
#: What it sends enters the firewall, and there is filtered or is trusted.
ENTRY, FILTERED, TRUSTED = 1, 2, 4
#: What is sent to a MAC is led to it, from another host and from this one.
DELIVERY, LOCAL_DELIVERY = 8, 16
#: It may send from a MAC: something, ARP, IP of either version, and IPv4.
SEND, SEND_ARP, SEND_IP, SEND_IPV4 = 32, 64, 128, 256
EGRESS_TRACKED, ACCEPTED, RECEIVE, INGRESS_TRACKED = 512, 1024, 2048, 4096
#: A rule of a security group allows something.
EGRESS_RULE, INGRESS_RULE = 8192, 16384
#: The agent has closed the port with a flow.
DROPPED = 32768
#: Without the openvswitch firewall: its MAC is checked, and a MAC passes the check.
MAC_CHECKED, MAC_PASSES = 65536, 131072

_FIRST_RULE_PRIORITY, _SEND_IP_PRIORITY = 70, 65
_DROP_PRIORITY, _MAC_CHECK_PRIORITY = 2, 9
_FLOOD = 22
_TO_THE_TUNNELS = "patch-tun"
_FWAAS = range(64, 70)
_NEXT_TABLE = re.compile(r"(?:resubmit\(,|goto_table:)(\d{1,3})\)?$")
_TUNNEL_ID = re.compile(r"tun_id=(0x[0-9a-f]+|0)\b")


class PortFlows:
    """The flows that name one ofport."""

    __slots__ = ("by_mac", "permitted", "steps", "vlan", "vlans")

    def __init__(self) -> None:
        self.steps = 0
        self.by_mac: dict[str, int] = {}
        #: The MACs from which it may send.
        self.permitted: set[str] = set()
        #: The local VLAN on which the firewall puts what it sends.
        self.vlan: int | None = None
        #: The local VLANs of its flows, by the MAC that they name.
        self.vlans: dict[str | None, set[int]] = {}


class Crossing(NamedTuple):
    """A flow that leads a network's traffic into a local VLAN, or out of it."""

    bridge: Bridge
    flow: DumpedFlow

    @property
    def segment(self) -> int | None:
        """The VNI or the provider's VLAN that it takes in."""
        tunnel = _TUNNEL_ID.search(self.flow.match)
        return int(tunnel[1], 0) if tunnel else self.flow.vlan


def is_a_default(flow: DumpedFlow) -> bool:
    return flow.priority < 4 and "," not in flow.match


def next_table(flow: DumpedFlow) -> int | None:
    found = _NEXT_TABLE.search(flow.action_text)
    return int(found[1]) if found else None


class Wiring:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        #: The rows of the integration bridge that have a device, or may yet get one.
        self.live = [
            interface
            for interface in snapshot.interfaces
            if interface.ofport != -1
            and interface.may_be_on(snapshot.integration_bridge)
        ]
        self._numbers = {i.name: i.ofport for i in self.live if i.ofport}
        #: The rows that the agent wires on the integration bridge, by ofport.
        self.wired = _neutrons(self.live)
        self.by_ofport: dict[PortRef, PortFlows] = collections.defaultdict(PortFlows)
        #: By local VLAN.
        self.ways_in: dict[int, list[Crossing]] = collections.defaultdict(list)
        self.ways_out: dict[int, list[Crossing]] = collections.defaultdict(list)
        #: By bridge and table: the flow that takes whatever no other does.
        self.defaults: dict[str, dict[int, DumpedFlow]] = {}
        #: Each bridge's flows that make a claim, and those claims in the same order.
        self.claimed: list[tuple[Bridge, list[DumpedFlow], list[Claim]]] = []
        for bridge in snapshot.bridges:
            self._read(bridge)
        own = self.defaults.get(snapshot.integration_bridge, {})
        self.has_firewall = snapshot.has_firewall
        if self.has_firewall is None:
            entries = (
                port_flows.steps & ENTRY for port_flows in self.by_ofport.values()
            )
            self.has_firewall = 71 in own or any(entries)
        #: The dump has the firewall's tables for rules, so each port has flows there.
        self.has_rule_tables = {72, 82} <= own.keys()

    def is_whole(self, bridge: str) -> bool:
        """Were all its flows read, so that something follows from one's absence?"""
        snapshot = self._snapshot
        dumps = [dump for dump in snapshot.bridges if dump.name == bridge]
        if not (snapshot.has_all_flows and any(dump.is_whole for dump in dumps)):
            return False
        # Flows without any table's last resort have been picked out by somebody.
        is_empty = not any(dump.flows for dump in dumps)
        return snapshot.is_live or is_empty or bool(self.defaults[bridge])

    def number(self, port: PortRef) -> PortRef:
        return self._numbers.get(port, port) if isinstance(port, str) else port

    def flows_at(self, interface: Interface) -> PortFlows:
        return self.by_ofport.get(interface.ofport or -1) or PortFlows()

    def vlan_of(self, interface: Interface) -> int | None:
        """The local VLAN that the port's own flows put it on, if they say."""
        port_flows = self.flows_at(interface)
        if port_flows.vlan or not interface.mac:
            return port_flows.vlan
        vlans = port_flows.vlans.get(interface.mac, set())
        return min(vlans) if len(vlans) == 1 else None

    def uplink(self, vlan: int) -> tuple[int | None, int | None]:
        """The ofport and the tag with which other hosts' packets come to br-int."""
        for way in self.ways_in.get(vlan, ()):
            port = self.number(way.flow.in_port or "")
            if way.bridge.role is Role.INTEGRATION and isinstance(port, int):
                return port, way.flow.vlan
        return self._numbers.get(_TO_THE_TUNNELS), vlan

    def is_wired(self, interface: Interface) -> bool:
        """Its ofport has flows that were written for it, not for an earlier port."""
        port_flows = self.flows_at(interface)
        return interface.mac in port_flows.by_mac or bool(port_flows.steps & TRUSTED)

    def _read(self, bridge: Bridge) -> None:
        defaults = self.defaults.setdefault(bridge.name, {})
        for flow in bridge.flows:
            if is_a_default(flow):
                defaults[flow.table] = flow
        flows, made = [], []
        for flow, claim in claims(bridge.role, bridge.flows):
            flows.append(flow)
            made.append(claim)
            if claim.port is not None and bridge.role is Role.INTEGRATION:
                self._add_port_flow(
                    flow, claim, self.by_ofport[self.number(claim.port)]
                )
            elif claim.vlan and not claim.mac:
                self._crossing(Crossing(bridge, flow), claim.vlan)
        self.claimed.append((bridge, flows, made))

    def _crossing(self, crossing: Crossing, vlan: int) -> None:
        role, flow = crossing.bridge.role, crossing.flow
        if role is Role.PHYSICAL or (role is Role.TUNNEL and flow.table == _FLOOD):
            self.ways_out[vlan].append(crossing)
        elif flow.actions.vlan == vlan:
            self.ways_in[vlan].append(crossing)

    @staticmethod
    def _add_port_flow(flow: DumpedFlow, claim: Claim, port_flows: PortFlows) -> None:
        step, mac = _step(flow), claim.mac
        port_flows.steps |= step
        if step & ENTRY:
            port_flows.vlan = claim.vlan
        if mac:
            port_flows.by_mac[mac] = port_flows.by_mac.get(mac, 0) | step
            if claim.permits:
                port_flows.permitted.add(mac)
        if claim.vlan:
            port_flows.vlans.setdefault(mac, set()).add(claim.vlan)


def _neutrons(live: list[Interface]) -> dict[PortRef, Interface]:
    # A trunk's parent is on a bridge of its own, and br-int has a patch port for it.
    trunks = {(i.id_or_start or "")[:10] for i in live if i.name.startswith("tpi-")}
    return {
        interface.ofport: interface
        for interface in live
        if interface.ofport
        and interface.is_neutrons
        and (
            interface.place.bridge
            or interface.name.startswith("tpi-")
            or (
                interface.bears_neutrons_mark
                and (interface.id_or_start or "")[:10] not in trunks
            )
        )
    }


def _step(flow: DumpedFlow) -> int:
    table = flow.table
    if table == 71:
        if not flow.source_mac:
            return 0
        if flow.priority == _SEND_IP_PRIORITY:
            return SEND | SEND_IP | (SEND_IPV4 if ",ip," in flow.match else 0)
        return SEND | SEND_ARP if ",arp," in flow.match else SEND
    if table == 81:
        return RECEIVE
    if table == 82:
        return (
            INGRESS_RULE if flow.priority >= _FIRST_RULE_PRIORITY else INGRESS_TRACKED
        )
    if table == 72:
        return EGRESS_RULE if flow.priority >= _FIRST_RULE_PRIORITY else EGRESS_TRACKED
    if table == 73:
        return LOCAL_DELIVERY if flow.destination_mac else ACCEPTED
    if table == 60 and flow.actions.reg5:
        if flow.destination_mac:
            return DELIVERY
        following = next_table(flow) or 0
        elsewhere = ENTRY if following in _FWAAS else 0
        return {71: ENTRY | FILTERED, 73: ENTRY | TRUSTED}.get(following, elsewhere)
    if table == 25:
        return MAC_PASSES
    if table == 0 and flow.match.count(",") == 1:
        if flow.priority == _DROP_PRIORITY and flow.action_text == "drop":
            return DROPPED
        if flow.priority == _MAC_CHECK_PRIORITY and next_table(flow) == 25:
            return MAC_CHECKED
    return 0
