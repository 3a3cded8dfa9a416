"""Tunnels that still carry a network's broadcasts to a host that has left it.

l2population tells of a departure only once, and stock does not ask again after a
restart. The switch alone cannot show this: a host that has only a distributed or a
standby router's port gets the broadcasts too, and has no other flow.
"""

from __future__ import annotations

import collections
import re
import shlex
from typing import Callable, Collection, Iterator

from neutron_ovs_fix.commands.audit.faults.problems import RESTART, Problem, Severity
from neutron_ovs_fix.commands.audit.model.claims import Role
from neutron_ovs_fix.commands.audit.model.snapshot import Interface, Snapshot
from neutron_ovs_fix.commands.audit.model.wiring import Crossing, Wiring

_UNICAST = 20
_OUTPUT = re.compile(r'output:"?([^,"]+)')


def problems(
    snapshot: Snapshot,
    wiring: Wiring,
    endpoints_of: Callable[[str], Collection[str] | None],
) -> Iterator[Problem]:
    """For a host that uses l2population.

    `endpoints_of` gives the tunnel addresses of the hosts that have a network's ports,
    or None if the cloud does not show them all.
    """
    segments = ((row.place.tag, row.place.segment) for row in wiring.wired.values())
    networks = {vlan: segment.network_id for vlan, segment in segments if segment}
    for vlan, (flood, tunnels) in _without_ports(snapshot, wiring).items():
        endpoints = endpoints_of(networks[vlan]) if vlan in networks else None
        if endpoints is None:
            continue
        gone = sorted({tunnel.remote_ip for tunnel in tunnels}.difference(endpoints))
        if gone:
            bridge = shlex.quote(flood.bridge.name)
            yield Problem(
                "stale_tunnel",
                Severity.LOW,
                networks[vlan],
                f"The broadcasts of network {networks[vlan]} still go to"
                f" {', '.join(gone)}, where it has no port.",
                f"{RESTART}; on stock, just before that: ovs-ofctl -O OpenFlow13"
                f" del-flows {bridge} table={flood.flow.table},dl_vlan={vlan}",
            )


def _without_ports(
    snapshot: Snapshot, wiring: Wiring
) -> dict[int, tuple[Crossing, list[Interface]]]:
    """By local VLAN: its flood flow, and those of its tunnels that lead to no MAC.

    So the cloud is asked nothing on most hosts.
    """
    tunnels = {
        key: row
        for row in snapshot.interfaces
        if row.remote_ip
        for key in (row.name, str(row.ofport))
    }
    in_use = collections.defaultdict(set)
    for bridge, flows, claims in wiring.claimed:
        for flow, claim in zip(flows, claims) if bridge.role is Role.TUNNEL else ():
            if flow.table == _UNICAST:
                in_use[claim.vlan].update(_OUTPUT.findall(flow.action_text))
    found = {}
    for vlan, ways in wiring.ways_out.items():
        for way in (way for way in ways if way.bridge.role is Role.TUNNEL):
            outputs = set(_OUTPUT.findall(way.flow.action_text)) - in_use[vlan]
            if outputs & tunnels.keys():
                found[vlan] = way, [tunnels[key] for key in outputs & tunnels.keys()]
    return found
