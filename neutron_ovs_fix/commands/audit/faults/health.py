"""What a live port or a bridge lacks. Each check of a port is a method."""

from __future__ import annotations

import collections
from typing import Iterator, Optional, Union

from neutron_ovs_fix.commands.audit.faults.problems import (
    RESTART,
    NotChecked,
    Problem,
    Severity,
    of_row,
)
from neutron_ovs_fix.commands.audit.model import wiring as step
from neutron_ovs_fix.commands.audit.model.claims import Role
from neutron_ovs_fix.commands.audit.model.parser import PortRef
from neutron_ovs_fix.commands.audit.model.snapshot import (
    DEAD_VLAN,
    TUNNELS,
    Bridge,
    Interface,
    Segment,
    Snapshot,
)
from neutron_ovs_fix.commands.audit.model.wiring import Crossing, Wiring, next_table

#: None says that the check was made, and passed.
Outcome = Optional[Union[Problem, NotChecked]]

CLOSED = NotChecked(
    "rows that the agent has closed, as it does a disabled port's. Give --os-cloud"
)
_NO_TAGS = NotChecked("tags. Add `ovs-vsctl show` or `ovs-vsctl list Port`")
_PART = NotChecked("what ports lack, since only a part of the flows was read")
_DAMAGED = NotChecked("what ports lack, since their rows could not all be read")
_NO_OFPORTS = NotChecked("ports' flows. Add `ovs-ofctl show` of the integration bridge")
_LOST = NotChecked("each port's flows on a bridge that has lost its own")
_IPTABLES = NotChecked("filters, since the host does not use the openvswitch firewall")
_NO_SEGMENT = NotChecked("tunnel and physical flows. Add `ovs-vsctl list Port`")
_NO_BRIDGE = NotChecked("tunnel or physical flows of a bridge that was not dumped")

#: The steps that every filtered port has: by its own MAC, by its ofport, and those
#: that only a dump with the tables for rules can show.
_BY_MAC = {
    step.DELIVERY: "table 60, which takes in its traffic from other hosts",
    step.LOCAL_DELIVERY: "table 73, which takes in its traffic from this host",
    step.SEND: "table 71, which lets it send",
}
_BY_OFPORT = {step.RECEIVE: "table 81, which delivers to it"}
_TRACKING = {
    step.EGRESS_TRACKED: "table 72, which tracks what it sends",
    step.ACCEPTED: "table 73, which passes on what it sends",
    step.INGRESS_TRACKED: "table 82, which tracks what it receives",
}


class Health:
    def __init__(self, snapshot: Snapshot, wiring: Wiring) -> None:
        self._snapshot, self._wiring = snapshot, wiring
        self._rows = {interface.name: interface for interface in snapshot.interfaces}
        self._dumps: dict[str, list[Bridge]] = collections.defaultdict(list)
        for bridge in snapshot.bridges:
            self._dumps[bridge.name].append(bridge)
        #: The bridges of which nothing was left out.
        self._whole = set(filter(wiring.is_whole, self._dumps))
        self._patches: dict[str | None, list[Interface]] = collections.defaultdict(list)
        for interface in snapshot.interfaces:
            if interface.type == "patch":
                self._patches[interface.place.bridge].append(interface)
        #: The integration bridge's, by name and by ofport.
        self._patch_at: dict[PortRef | None, Interface] = {
            key: patch
            for patch in self._patches[snapshot.integration_bridge]
            for key in (patch.name, patch.ofport or patch.name)
        }
        #: By local VLAN and segment.
        self._ways: dict[tuple[int, int | None], list[Crossing]] = {}
        for vlan, ways in wiring.ways_in.items():
            for way in ways:
                self._ways.setdefault((vlan, way.segment), []).append(way)
        self._gaps: dict[tuple[int, Segment], str | NotChecked | None] = {}
        self.lost = {problem.subject: problem for problem in self._lost_bridges()}
        self._tunnel_bridge = next(
            (bridge.name for bridge in snapshot.bridges if bridge.role is Role.TUNNEL),
            None,
        )
        self._tunnel_gap = self._gap_before_the_tunnels()

    def of_all_ports(self) -> Iterator[Problem | NotChecked]:
        yield from self.lost.values()
        if not self._snapshot.has_all_ports:
            yield _DAMAGED
            return
        if not self._snapshot.has_ofports:
            yield _NO_OFPORTS
        for row in self._wiring.live:
            is_wired = self._wiring.wired.get(row.ofport or -1) is row
            if is_wired or (row.is_neutrons and not self._snapshot.has_ofports):
                yield from filter(None, self._of_port(row))

    def _of_port(self, row: Interface) -> Iterator[Outcome]:
        yield self.tag(row)
        if row.is_open:
            filtered = self.filter(row)
            yield filtered
            if not isinstance(filtered, Problem):
                yield self.network(row)

    # Bridges

    def _lost_bridges(self) -> Iterator[Problem]:
        for name in sorted(self._whole):
            role = self._dumps[name][0].role
            lack = self._lack_of(name, role)
            if lack:
                detail = f"{name} has lost its flows: {lack}."
                if role is Role.INTEGRATION:
                    detail += f" Neutron's ports on it: {len(self._wiring.wired)}."
                # With a flow that passes all, the bridge forwards without a filter.
                is_open = role is Role.INTEGRATION and self._passes_all(name)
                severity = Severity.CRITICAL if is_open else Severity.HIGH
                yield Problem("lost_flows", severity, name, detail, RESTART)

    def _passes_all(self, name: str) -> bool:
        first = self._wiring.defaults[name].get(0)
        return first is not None and first.action_text == "NORMAL"

    def _lack_of(self, name: str, role: Role) -> str | None:
        defaults, dumps = self._wiring.defaults[name], self._dumps[name]
        links = (patch.name.startswith("phy-") for patch in self._patches[name])
        if role is Role.PHYSICAL and not any(links):
            return None  # It is not the agent's, as far as is known.
        if not any(dump.flows for dump in dumps):
            return "it has none"
        if role is not Role.INTEGRATION:
            is_bare = all(flow == defaults.get(0) for d in dumps for flow in d.flows)
            return "it has only a new bridge's" if is_bare else None
        if defaults.keys().isdisjoint({23, 60}):
            return "Neutron's tables are empty"
        needed, table = [0], 0
        while table in defaults and (next_table(defaults[table]) or 0) > table:
            table = next_table(defaults[table]) or 0
            needed.append(table)
        needed += [94] if {91, 93} <= defaults.keys() else []
        lacking = [table for table in needed if table not in defaults]
        return f"table {lacking[0]} lacks its default flow" if lacking else None

    def _why_not(self, bridge: str | None) -> NotChecked | None:
        """Why nothing follows from a flow's absence on this bridge."""
        if bridge not in self._dumps:
            return _NO_BRIDGE
        if bridge not in self._whole:
            return _PART
        return _LOST if bridge in self.lost else None

    def _why_not_its_flows(self) -> NotChecked | None:
        if not self._snapshot.has_ofports:
            return _NO_OFPORTS
        return self._why_not(self._snapshot.integration_bridge)

    # Ports

    def tag(self, row: Interface) -> Outcome:
        tag, noted = row.place.tag, row.place.noted_tag
        if tag is None:
            return _NO_TAGS
        if tag == DEAD_VLAN:
            is_dropped = self._wiring.flows_at(row).steps & step.DROPPED
            if is_dropped and not row.was_never_wired:
                return CLOSED
            if self._snapshot.integration_bridge not in self._whole:
                return _PART
            if self._snapshot.integration_bridge in self.lost and row.place.segment:
                return _LOST
            return on_the_dead_vlan(row)
        if not tag:
            detail = "has no tag, so it is on every local VLAN."
            return of_row(row, "wrong_tag", Severity.CRITICAL, detail)
        wired = self._wiring.vlan_of(row) if self._snapshot.has_all_flows else None
        if wired and wired != tag:
            detail = f"has tag {tag}, but its flows are for VLAN {wired}."
        elif noted and noted != tag:
            detail = f"has tag {tag}, but the agent has given it VLAN {noted}."
        else:
            return None
        return of_row(row, "wrong_tag", Severity.CRITICAL, detail, RESTART)

    def filter(self, row: Interface) -> Outcome:
        unknown = self._why_not_its_flows()
        if unknown:
            return unknown
        port_flows = self._wiring.flows_at(row)
        own = port_flows.by_mac.get(row.mac, 0) if row.mac else port_flows.steps
        if port_flows.steps & step.MAC_CHECKED:
            if not own & step.MAC_PASSES:
                return _lacks(row, "table 25, which lets it send from its MAC")
        elif port_flows.steps & step.DROPPED and row.place.tag is not None:
            detail = "is on a VLAN, but a flow in table 0 drops all that it sends."
            return of_row(row, "no_forwarding", Severity.HIGH, detail, RESTART)
        if not self._wiring.has_firewall:
            return _IPTABLES
        if port_flows.steps & step.DROPPED:
            return CLOSED
        if not port_flows.steps & step.ENTRY:
            if not row.is_a_guest:
                return None
            detail = "has no firewall: no flow leads what it sends into a filter."
            return of_row(row, "no_filter", Severity.CRITICAL, detail)
        if port_flows.steps & step.TRUSTED:
            passes = port_flows.steps & step.ACCEPTED
            return None if passes else _lacks(row, _TRACKING[step.ACCEPTED])
        return (
            self._filter_is_whole(row, own)
            if port_flows.steps & step.FILTERED
            else None
        )

    def _filter_is_whole(self, row: Interface, own: int) -> Outcome:
        port_flows = self._wiring.flows_at(row)
        if port_flows.by_mac and not own:
            detail = "has no firewall of its own: its ofport has another MAC's filter."
            return of_row(row, "no_filter", Severity.CRITICAL, detail)
        lacking = [words for bit, words in _BY_MAC.items() if not own & bit]
        needed = {**_BY_OFPORT, **(_TRACKING if self._wiring.has_rule_tables else {})}
        lacking += [
            words for bit, words in needed.items() if not port_flows.steps & bit
        ]
        if own & step.SEND_IPV4 and not own & step.SEND_ARP:
            lacking.append("table 71 that let it send ARP")
        if self._wiring.has_rule_tables and own & step.SEND and not own & step.SEND_IP:
            lacking.append("table 71 that let it send IP")
        if not lacking:
            return None
        problem = _lacks(row, "; and in ".join(lacking))
        if own & step.DELIVERY and own & step.LOCAL_DELIVERY:
            return problem
        # Traffic that no flow leads into the filter is switched to the port as it is.
        return problem._replace(kind="no_filter", severity=Severity.CRITICAL)

    def network(self, row: Interface) -> Outcome:
        """Can its traffic leave the host, and its network's come in?"""
        segment, vlan = row.place.segment, row.place.tag
        if not segment:
            return _NO_SEGMENT
        if not vlan or vlan != row.place.noted_tag:
            return None  # The check of its tag has found that.
        # All ports of a network have the same way out, so it is checked once.
        if (vlan, segment) not in self._gaps:
            self._gaps[vlan, segment] = self._gap(vlan, segment)
        gap = self._gaps[vlan, segment]
        if not isinstance(gap, str):
            return gap
        detail = f"is cut off from other hosts: {gap}."
        return of_row(row, "no_forwarding", Severity.HIGH, detail, RESTART)

    def _gap(self, vlan: int, segment: Segment) -> str | NotChecked | None:
        ways = self._ways_in(vlan, segment)
        if segment.type in ("vlan", "flat"):
            return self._why_not_its_flows() or self._physical_gap(vlan, ways)
        if segment.type not in TUNNELS:
            return None
        if self._tunnel_gap or ways:
            return self._tunnel_gap
        return (
            f"{self._tunnel_bridge} has no flow that leads {segment.type}"
            f" {segment.number} into local VLAN {vlan}"
        )

    def bridge_towards_others(self, row: Interface) -> str | None:
        """The tunnel or physical bridge through which its network leaves the host."""
        segment = row.place.segment
        if segment and segment.type in TUNNELS:
            return self._tunnel_bridge
        ways = self._ways_in(row.place.tag or 0, segment) if segment else []
        return self._beyond(self._links(ways))

    def _ways_in(self, vlan: int, segment: Segment) -> list[Crossing]:
        return self._ways.get((vlan, segment.number), [])

    def _links(self, ways: list[Crossing]) -> list[Interface]:
        """The integration bridge's patch ports at which these flows take traffic in."""
        return list(
            filter(None, (self._patch_at.get(way.flow.in_port) for way in ways))
        )

    def _beyond(self, links: list[Interface]) -> str | None:
        far_end = self._rows.get(links[0].peer) if links else None
        return far_end.place.bridge if far_end else None

    def _gap_before_the_tunnels(self) -> str | NotChecked | None:
        name = self._tunnel_bridge
        if name is None:
            return "there is no tunnel bridge" if self._snapshot.is_live else _NO_BRIDGE
        if self._why_not(name) or not self._knows_ports_of(name):
            return self._why_not(name)
        links = [patch for patch in self._patches[name] if self._is_linked(patch)]
        if not links:
            return f"no patch ports join {self._snapshot.integration_bridge} and {name}"
        flows = (flow for dump in self._dumps[name] for flow in dump.flows)
        taken = {flow.in_port for flow in flows if flow.table == 0}
        if all(
            link.ofport and taken.isdisjoint({link.name, link.ofport}) for link in links
        ):
            return f"{name} has no flow for what comes in at {links[0].name}"
        return None

    def _knows_ports_of(self, bridge: str) -> bool:
        own = self._rows.get(bridge)
        return bool(self._snapshot.has_all_ports and own and own.place.bridge)

    def _is_linked(self, patch: Interface) -> bool:
        return patch.ofport != -1 and (not patch.peer or patch.peer in self._rows)

    def _physical_gap(self, vlan: int, ways: list[Crossing]) -> str | NotChecked | None:
        bridge = self._snapshot.integration_bridge
        if not ways:
            return f"{bridge} has no flow that leads its network into local VLAN {vlan}"
        if not self._knows_ports_of(bridge):
            return _NO_BRIDGE
        links = self._links(ways)
        if not any(map(self._is_linked, links)):
            return f"no patch ports join {bridge} and its physical bridge"
        physical = self._beyond(links)
        out = self._wiring.ways_out.get(vlan, ())
        if self._why_not(physical) or any(way.bridge.name == physical for way in out):
            return self._why_not(physical)
        return f"{physical} has no flow that leads local VLAN {vlan} out"


def on_the_dead_vlan(row: Interface) -> Problem:
    detail = f"is on the dead VLAN, {DEAD_VLAN}, and passes nothing."
    cure = f"unless its port is disabled, unbound or deleted: {RESTART}"
    return of_row(row, "dead_vlan", Severity.HIGH, detail, cure)


def _lacks(row: Interface, where: str) -> Problem:
    return of_row(row, "no_forwarding", Severity.HIGH, f"lacks its flows in {where}.")
