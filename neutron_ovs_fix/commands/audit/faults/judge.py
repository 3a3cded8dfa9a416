"""What in a snapshot belongs to no live port, and which live ports it harms."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from typing import Container, Hashable, Iterable, Iterator, NamedTuple

from neutron_ovs_fix.commands.audit.model.claims import Claim, Role, proven_cookies
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow, PortRef
from neutron_ovs_fix.commands.audit.model.snapshot import (
    DEAD_VLAN,
    Interface,
    QosRow,
    Snapshot,
)
from neutron_ovs_fix.commands.audit.model.wiring import (
    EGRESS_TRACKED,
    FILTERED,
    INGRESS_TRACKED,
    TRUSTED,
    Wiring,
)

_NEUTRON_QOS = {"bandwidth_limit", "minimum_bandwidth"}
_CONJUNCTION = re.compile(r"(?:conj_id=|conjunction\()(\d+)")


class StaleFlow(NamedTuple):
    bridge: str
    flow: DumpedFlow
    claim: Claim
    #: If false, it is the flow's local VLAN that has no port, or none that needs it.
    port_is_gone: bool
    #: The live ports that get its traffic, or lose their own to it.
    victims: tuple[Interface, ...] = ()
    #: If false, it only looks like the agent's. An earlier run may have written it.
    has_agents_cookie: bool = False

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


def judge(snapshot: Snapshot, wiring: Wiring | None = None) -> Leftovers:
    stuck = [i for i in snapshot.interfaces if i.ofport == -1 and not i.is_stopped]
    if not snapshot.has_all_ports:
        return Leftovers([], [], stuck, knows_vlans=True)
    wiring = wiring or Wiring(snapshot)
    ports = _LivePorts(snapshot, wiring)
    vlans = ports.vlans()

    stale = {found.identity: found for found in _into_other_networks(wiring)}
    for bridge, flows, claims in wiring.claimed:
        for flow, claim in zip(flows, claims):
            gone = snapshot.has_ofports and ports.is_gone(claim)
            unused = vlans is not None and claim.vlan not in vlans
            if gone or (unused and claim.port is None and claim.vlan):
                victims = ports.victims(flow, claim) if gone else ()
                found = StaleFlow(bridge.name, flow, claim, gone, victims)
                stale[found.identity] = found  # Dumps of one bridge may overlap.
    if wiring.is_whole(snapshot.integration_bridge):
        unsettled = _vlans_without_all_filters(snapshot, wiring)
        for found in list(_unused_members(wiring, stale)):
            if found.claim.vlan not in unsettled:
                stale.setdefault(found.identity, found)
    stopped = [interface for interface in snapshot.interfaces if interface.is_stopped]
    waiting = {found.identity for found in waiting_for(stopped, stale.values())}
    cookies = {
        (bridge.name, cookie)
        for bridge in (snapshot.bridges if stale else ())
        for cookie in proven_cookies(bridge.role, bridge.flows)
    }
    left = [
        found._replace(has_agents_cookie=(found.bridge, found.flow.cookie) in cookies)
        for identity, found in stale.items()
        if identity not in waiting
    ]
    return Leftovers(left, list(_orphans(snapshot)), stuck, vlans is not None)


def waiting_for(
    rows: Iterable[Interface], flows: Iterable[StaleFlow]
) -> Iterator[StaleFlow]:
    """The flows that the guests of these rows have left, as far as they harm nobody.

    Stock keeps such a row's tag. If the device returns before the agent has noticed,
    only these flows keep unfiltered traffic from it.
    """
    guests = [row for row in rows if row.mac]
    macs = {row.mac for row in guests}
    gone = [stale for stale in flows if stale.port_is_gone] if guests else []
    ofports = {stale.claim.port for stale in gone if stale.claim.mac in macs}
    # No flow names the MAC of a port without port security, so any such may be theirs.
    vlans = {None, *(vlan for row in guests for vlan in row.place.vlans or ())}
    if not all(row.place.vlans for row in guests):
        vlans.update(stale.claim.vlan for stale in gone)
    others = {s.claim.port for s in gone if s.claim.mac or s.claim.vlan not in vlans}
    ofports |= {stale.claim.port for stale in gone} - others
    ofports -= {None, *(stale.claim.port for stale in gone if stale.victims)}
    # Some flows for their address pairs name no ofport.
    macs |= {s.flow.destination_mac for s in gone if s.claim.port in ofports} - {None}
    for stale in gone:
        port, mac = stale.claim.port, stale.claim.mac
        if port in ofports or (port is None and mac in macs):
            yield stale


def _into_other_networks(wiring: Wiring) -> Iterator[StaleFlow]:
    """Flows that lead an earlier network's traffic into a VLAN that is in use again."""
    members = collections.defaultdict(list)
    for interface in wiring.wired.values():
        place = interface.place
        if place.segment and place.tag and place.tag == place.noted_tag:
            members[place.tag].append(interface)
    for vlan, interfaces in members.items():
        own = {i.place.segment.number for i in interfaces if i.place.segment}
        ways = wiring.ways_in.get(vlan, [])
        # Without the right flow beside it, it may be the rows that are out of date.
        if any(way.segment in own for way in ways):
            victims = tuple(interfaces)
            for bridge, flow in (way for way in ways if way.segment not in own):
                yield StaleFlow(bridge.name, flow, Claim(vlan=vlan), False, victims)


def _unused_members(wiring: Wiring, stale: Container[Hashable]) -> Iterator[StaleFlow]:
    """Flows that list a remote group's addresses for rules that no live port has.

    An address and a port's rule meet in a conjunction, which the port's flow names.
    """
    for bridge, flows, claims in wiring.claimed:
        if bridge.role is not Role.INTEGRATION or not bridge.is_whole:
            continue
        in_use = {
            (wiring.by_ofport[wiring.number(claim.port)].vlan, number)
            for flow, claim in zip(flows, claims)
            if claim.port and ("conj_id=" in flow.match or ",2/2)" in flow.action_text)
            if (bridge.name, flow.table, flow.match) not in stale
            for number in _CONJUNCTION.findall(str(flow))
        }
        for flow, claim in zip(flows, claims):
            if claim.port is None and ",1/2)" in flow.action_text:
                numbers = _CONJUNCTION.findall(flow.action_text)
                if in_use.isdisjoint(itertools.product((None, claim.vlan), numbers)):
                    yield StaleFlow(bridge.name, flow, claim, False)


def _vlans_without_all_filters(snapshot: Snapshot, wiring: Wiring) -> set[int | None]:
    """A guest there is stopped, closed or broken, so its flows hide what it needs."""
    vlans: set[int | None] = set()
    for row in (row for row in snapshot.interfaces if row.is_a_guest):
        steps = wiring.flows_at(row).steps
        if not (
            steps & TRUSTED or (steps & EGRESS_TRACKED and steps & INGRESS_TRACKED)
        ):
            vlans.update(row.place.vlans or (), [wiring.vlan_of(row)])
    return vlans


class _LivePorts:
    """The integration bridge's ports, and what its flows add to their description."""

    def __init__(self, snapshot: Snapshot, wiring: Wiring) -> None:
        self._snapshot, self._wiring = snapshot, wiring
        self._is_whole = wiring.is_whole(snapshot.integration_bridge)
        self._by_mac = {i.mac: i for i in wiring.wired.values() if i.mac}
        #: Each ofport's own MAC. It has several if the rows' bridges are unknown.
        self._holders: dict[PortRef, set[str]] = {}
        for interface in wiring.live:
            if interface.ofport:
                macs = self._holders.setdefault(interface.ofport, set())
                macs.update(filter(None, [interface.mac]))
        #: The ofports whose rows were given without their MACs.
        self._nameless = {i.ofport for i in wiring.live if not i.has_ids}
        self._has_permits = any(
            port_flows.permitted for port_flows in wiring.by_ofport.values()
        )
        #: The verdicts so far. A port has dozens of flows, and few different claims.
        self._verdicts: dict[Hashable, bool] = {}
        self._macs = {interface.mac for interface in wiring.live}
        for port, port_flows in wiring.by_ofport.items():
            self._macs.update(
                m for m in port_flows.by_mac if not self._is_gone(port, m, None)
            )
        self._macs.update(self._routed())

    def _routed(self) -> Iterator[str | None]:
        """DVR delivers to address pairs too, with flows that claim no MAC."""
        for _bridge, flows, claims in self._wiring.claimed:
            for flow, claim in zip(flows, claims):
                if not claim.is_vif and claim.port and not self.is_gone(claim):
                    yield flow.destination_mac

    def is_gone(self, claim: Claim) -> bool:
        if claim.port is None:
            if claim.mac is None or claim.mac in self._macs:
                return False
            # A row whose MAC is unknown may be the one, unless that left its ofport.
            return self._knows_all_macs or claim.mac in self._seated_macs
        port = self._wiring.number(claim.port)
        if port not in self._holders:
            return isinstance(port, int)  # ovs-ofctl names only a port that exists.
        if not claim.is_vif:
            return False
        key = port, claim.mac, claim.vlan
        if key not in self._verdicts:
            self._verdicts[key] = self._is_gone(*key)
        return self._verdicts[key]

    @functools.cached_property
    def _knows_all_macs(self) -> bool:
        rows = self._wiring.live
        return self._is_whole and all(i.has_ids or not i.is_neutrons for i in rows)

    @functools.cached_property
    def _seated_macs(self) -> set[str]:
        return {
            mac
            for port_flows in self._wiring.by_ofport.values()
            for mac in port_flows.by_mac
        }

    def _is_gone(self, port: PortRef, mac: str | None, vlan: int | None) -> bool:
        """The number may be in use, but no longer by the port of this flow."""
        if port not in self._holders:
            return isinstance(port, int)
        if not self._snapshot.has_all_flows:
            return False
        own, port_flows = self._holders[port], self._wiring.by_ofport[port]
        wired = self._wiring.wired.get(port)
        if wired and port_flows.vlan and wired.place.tag in (None, port_flows.vlan):
            # The port's way in is for one local VLAN, and this flow is for another.
            vlans = {vlan} if vlan else port_flows.vlans.get(mac, ()) if mac else ()
            if (
                vlans
                and port_flows.vlan not in vlans
                and (wired.place.tag or mac not in own)
            ):
                return True
        if mac in own:
            return False
        is_nameless = port in self._nameless
        if not (own or is_nameless):
            return True
        if mac and wired and wired.pairs is not None:
            return mac not in wired.pairs
        if not self._is_whole or (is_nameless and not port_flows.permitted):
            return False  # The flows that would show an address pair may be left out.
        if own and port_flows.permitted and own.isdisjoint(port_flows.permitted):
            return True
        is_its_own = (
            port_flows.steps & FILTERED and not port_flows.by_mac.keys().isdisjoint(own)
        )
        if is_its_own and not port_flows.permitted:
            return False  # It has lost the flows that would name its address pairs.
        # In a dump without the tables that permit them, an address pair cannot be told.
        return bool(mac and self._has_permits and mac not in port_flows.permitted)

    def victims(self, flow: DumpedFlow, claim: Claim) -> tuple[Interface, ...]:
        if claim.port is None:
            return ()
        holder = self._wiring.wired.get(self._wiring.number(claim.port))
        if holder:
            is_its_own = claim.mac is not None and claim.mac == holder.mac
            return () if is_its_own else (self._with_its_vlan(holder),)
        # The port has moved to another ofport, and its traffic goes to the old one.
        moved = self._by_mac.get(flow.destination_mac or "")
        is_diverted = moved and claim.vlan in (moved.place.vlans or {claim.vlan})
        return (moved,) if moved and is_diverted else ()

    def _with_its_vlan(self, row: Interface) -> Interface:
        vlan = self._wiring.vlan_of(row)
        if row.place.vlans or not vlan:
            return row
        return row._replace(place=row.place._replace(vlans=frozenset({vlan})))

    def vlans(self) -> set[int] | None:
        """The local VLANs in use, or None if a Neutron port's is unknown."""
        used = {DEAD_VLAN}
        for interface in self._snapshot.interfaces:
            # An agent keeps a network's flows for as long as it has a stopped guest.
            used.update(filter(None, [interface.place.held_vlan]))
            used.update(interface.place.vlans or () if interface.is_stopped else ())
        for interface in self._wiring.live:
            known = self._wiring.flows_at(interface).vlans
            flows = {*known.get(None, ()), *known.get(interface.mac, ())}
            vlans = interface.place.vlans
            if not vlans and flows:
                vlans = frozenset(flows)
            if vlans is None and (interface.port_id or interface.is_neutrons):
                return None
            used.update(vlans or ())
        return used


def _orphans(snapshot: Snapshot) -> Iterator[OrphanRow]:
    live = [i for i in snapshot.interfaces if i.ofport != -1 or i.is_stopped]
    names = {name for i in live for name in (i.name, i.port_id)}
    starts = {(i.id_or_start or "")[:10] for i in live if not i.has_ids}
    attached = {interface.place.qos for interface in live}
    owners = {row.uuid: _owner(row) for row in snapshot.qos_rows}
    unowned = {
        id_
        for id_, owner in owners.items()
        if owner and owner not in names and owner[:10] not in starts
    }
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
