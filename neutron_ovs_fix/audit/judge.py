"""What in a snapshot belongs to no live port."""

from __future__ import annotations

import collections
from typing import Hashable, Iterator, NamedTuple

from neutron_ovs_fix.audit.snapshot import Interface, QosRow, Snapshot
from neutron_ovs_fix.core.reading import DEAD_VLAN
from neutron_ovs_fix.flows.claims import Claim, Role, claims
from neutron_ovs_fix.flows.parser import Flow, PortRef

_TUNNELS = {"vxlan", "gre", "ip6gre", "geneve"}
_TRUNK_BRIDGE = "tbr-"
#: Patch ports that Neutron puts on its other bridges.
_NOT_ON_BR_INT = ("patch-int", "phy-", "tpt-", "spt-")
_NEUTRON_QOS = {"bandwidth_limit", "minimum_bandwidth"}


class StaleFlow(NamedTuple):
    bridge: str
    flow: Flow
    claim: Claim
    #: If false, it is only the flow's local VLAN that has no port.
    port_is_gone: bool

    @property
    def identity(self) -> Hashable:
        return self.bridge, self.flow.table, self.flow.match


class OrphanRow(NamedTuple):
    row: QosRow
    #: The name or ID of the port that it was made for.
    owner: str
    #: For a Queue, each QoS row that stays and lists it, with its number there.
    listed_in: tuple[tuple[str, str], ...]


class Leftovers(NamedTuple):
    flows: list[StaleFlow]
    rows: list[OrphanRow]
    stuck: list[Interface]
    #: Whether local VLANs could be judged.
    knows_vlans: bool

    def __bool__(self) -> bool:
        return bool(self.flows or self.rows or self.stuck)

    def also_in(self, earlier: Leftovers) -> Leftovers:
        flows = {stale.identity for stale in earlier.flows}
        rows = {orphan.row.uuid for orphan in earlier.rows}
        stuck = {interface.name for interface in earlier.stuck}
        return self._replace(
            flows=[stale for stale in self.flows if stale.identity in flows],
            rows=[orphan for orphan in self.rows if orphan.row.uuid in rows],
            stuck=[interface for interface in self.stuck if interface.name in stuck],
        )


def judge(snapshot: Snapshot) -> Leftovers:
    claimed = [
        (bridge, list(claims(bridge.role, bridge.flows))) for bridge in snapshot.bridges
    ]
    ports = _LivePorts(snapshot)
    for bridge, flows in claimed:
        if bridge.role is Role.INTEGRATION:
            for _flow, claim in flows:
                ports.learn(claim)
    vlans = ports.vlans()

    stale = {}  # Dumps of one bridge may overlap.
    for bridge, flows in claimed:
        for flow, claim in flows:
            gone = ports.is_gone(claim)
            unused = vlans is not None and claim.vlan not in vlans
            if gone or (unused and claim.port is None and claim.vlan):
                found = StaleFlow(bridge.name, flow, claim, gone)
                stale[found.identity] = found
    stuck = [
        interface
        for interface in snapshot.interfaces
        if interface.ofport == -1
        and interface.port_id
        and (
            _may_be_on(snapshot.integration_bridge, interface)
            or (interface.place.bridge or "").startswith(_TRUNK_BRIDGE)
        )
    ]
    rows = list(_orphans(snapshot))
    return Leftovers(list(stale.values()), rows, stuck, vlans is not None)


def _may_be_on(bridge: str, interface: Interface) -> bool:
    if interface.place.bridge:
        return interface.place.bridge == bridge
    return not (interface.type in _TUNNELS or interface.name.startswith(_NOT_ON_BR_INT))


class _LivePorts:
    """The integration bridge's ports, and what its flows add to their description."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._interfaces = [
            interface
            for interface in snapshot.interfaces
            if interface.ofport != -1
            and _may_be_on(snapshot.integration_bridge, interface)
        ]
        #: Our agent keeps a network's flows for as long as it has a parked port.
        self._held = set(filter(None, (i.place.held_vlan for i in snapshot.interfaces)))
        self._macs = {interface.mac for interface in self._interfaces}
        self._numbers = {i.name: i.ofport for i in self._interfaces if i.ofport}
        #: Each ofport's own MAC. It has several if the rows' bridges are unknown.
        self._own: dict[PortRef, set[str]] = {}
        for interface in self._interfaces:
            if interface.ofport:
                macs = self._own.setdefault(interface.ofport, set())
                macs.update(filter(None, [interface.mac]))
        self._permitted: dict[PortRef, set[str]] = collections.defaultdict(set)
        self._wired_on: dict[PortRef, set[int]] = collections.defaultdict(set)

    def _number(self, port: PortRef) -> PortRef:
        return self._numbers.get(port, port) if isinstance(port, str) else port

    def learn(self, claim: Claim) -> None:
        if claim.port is None:
            return
        port = self._number(claim.port)
        if claim.permits and claim.mac:
            self._permitted[port].add(claim.mac)
        if claim.vlan and (not claim.mac or claim.mac in self._own.get(port, ())):
            self._wired_on[port].add(claim.vlan)

    def is_gone(self, claim: Claim) -> bool:
        if claim.port is None:
            return claim.mac is not None and claim.mac not in self._macs
        port = self._number(claim.port)
        if isinstance(port, str):
            return False  # ovs-ofctl has a name only for a port that exists.
        if port not in self._own:
            return True
        own, permitted = self._own[port], self._permitted.get(port, set())
        if not claim.is_vif or claim.mac in own:
            return False
        # The number is in use, but perhaps no longer by the port of this flow.
        if not own or (permitted and own.isdisjoint(permitted)):
            return True
        # In a dump without the tables that permit them, an address pair cannot be told.
        return bool(claim.mac and self._permitted and claim.mac not in permitted)

    def vlans(self) -> set[int] | None:
        """The local VLANs in use, or None if a Neutron port's is unknown."""
        used = {DEAD_VLAN, *self._held}
        for interface in self._interfaces:
            vlans = interface.place.vlans
            if not vlans and interface.ofport in self._wired_on:
                vlans = frozenset(self._wired_on[interface.ofport])
            if vlans is None and interface.port_id:
                return None
            used.update(vlans or ())
        return used


def _orphans(snapshot: Snapshot) -> Iterator[OrphanRow]:
    live = [interface for interface in snapshot.interfaces if interface.ofport != -1]
    names = {name for i in live for name in (i.name, i.port_id)}
    attached = {interface.place.qos for interface in live}
    owners = {row.uuid: _owner(row) for row in snapshot.qos_rows}
    unowned = {id_ for id_, owner in owners.items() if owner and owner not in names}
    # One QoS row holds every port's minimum-bandwidth Queue, and names no port.
    orphans = {
        row.uuid: row
        for row in snapshot.qos_rows
        if row.uuid in unowned
        and row.uuid not in attached
        and (_is_for_one_port(row) or unowned.issuperset(row.queues.values()))
    }
    listings = collections.defaultdict(list)
    for row in snapshot.qos_rows:
        if row.uuid not in orphans:
            for number, queue in row.queues.items():
                listings[queue].append((row.uuid, number))
    for id_, row in orphans.items():
        yield OrphanRow(row, owners[id_], tuple(listings[id_]))


def _is_for_one_port(row: QosRow) -> bool:
    return row.external_ids.get("_type") == "bandwidth_limit"


def _owner(row: QosRow) -> str:
    """Whom Neutron made the row for. Empty for another's row, such as os-vif's."""
    ids = row.external_ids
    if row.table == "Queue":
        ours = "queue-num" in ids or "queue_type" in ids
    elif "_type" in ids:
        ours = ids["_type"] in _NEUTRON_QOS
    else:
        ours = ids.keys() == {"id"} and row.type in ("linux-htb", "egress-policer")
    return ids.get("port", ids.get("id", "")) if ours else ""
