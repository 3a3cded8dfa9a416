"""Hold local VLANs, and so connections, for ports that may come back.

Connections are tracked in a zone that has the number of the network's local VLAN.
That number passes through three stages on its way back to Neutron's pool:

in use    A port of the network is wired or parked. All its flows are there.
reserved  Its last row has gone, and the flows with it. But a port is still bound to
          this host, and if that returns, the network gets the same number again.
flushing  No such port is left. The number is free once its flows and its
          connections are known to be gone.
"""

from __future__ import annotations

import functools
from typing import Any, Iterable, Mapping, NamedTuple, Tuple

from neutron.agent.common import ovs_lib
from oslo_utils import netutils

from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent
from neutron_ovs_fix.agent.ports.ledger import Ledger
from neutron_ovs_fix.agent.ports.port import Admission
from neutron_ovs_fix.agent.server.cache import Cache
from neutron_ovs_fix.agent.switch.fence import Tagging
from neutron_ovs_fix.agent.wiring.connections import Connections
from neutron_ovs_fix.agent.wiring.firewall import Firewall

#: Reserved numbers are given up, oldest first, to keep this many free.
SPARE_VLANS = 64
#: A network's id, and its segmentation id as text.
Segment = Tuple[str, str]


class _Tenant(NamedTuple):
    """A port that has a claim on a local VLAN. It is not a Keystone project."""

    network_id: str
    vlan: int
    #: Its own addresses. Those of its address pairs may live on elsewhere.
    addresses: tuple[str, ...] = ()


def _placeholder(port_id: str) -> str:
    """Neutron reclaims a VLAN when its list of ports is empty, so we add this key."""
    return f"parked {port_id}"


class Vlans:
    def __init__(
        self,
        agent: NeutronAgent,
        cache: Cache,
        firewall: Firewall,
        connections: Connections,
    ) -> None:
        self._agent, self._cache = agent, cache
        self._firewall, self._connections = firewall, connections
        self._free: set[int] = agent.available_local_vlans
        self._reserved: dict[Segment, int] = {}
        self._tenants: dict[str, _Tenant] = {}
        #: The ports that have a placeholder, with Neutron's mapping that it is in.
        self._parked: dict[str, tuple[Any, str]] = {}
        self._provisioned: set[int] = set()
        self._draining: list[int] = []

    def adopt(self, rows: Mapping[str, Tagging], live: Iterable[Tagging]) -> None:
        """Reserve the VLANs of an earlier run's parked ports. `rows` is by port id.

        Neutron itself restores only those of the `live` rows, which have an ofport and
        an open tag.
        """
        restored = {(t.network_id, t.segmentation_id): t.vlan for t in live}
        for port_id, tagging in rows.items():
            segment = tagging.network_id, tagging.segmentation_id
            if segment not in restored and tagging.vlan in self._free:
                self._free.remove(tagging.vlan)
                restored[segment] = self._reserved[segment] = tagging.vlan
            if tagging.vlan and restored.get(segment) == tagging.vlan:
                self._tenants[port_id] = _Tenant(tagging.network_id, tagging.vlan)

    def withhold(self, vlans: Iterable[int]) -> set[int]:
        """Keep these numbers from new networks. Returns those that were free."""
        free = self._free.intersection(vlans)
        self._free -= free
        return free

    def give_back(self, vlan: int) -> None:
        self._draining.append(vlan)

    def drain(self) -> None:
        """Call this only when the switch has confirmed every delete."""
        while self._draining:
            vlan = self._draining.pop()
            self._connections.flush_vlan(vlan, functools.partial(self._free.add, vlan))

    # Wiring

    def flows_lost(self) -> None:
        self._provisioned.clear()

    def on_current_segment(self, details: Details) -> Details:
        """A provider network can get another VLAN id while its ports are cached."""
        current = self._cache.segmentation_id(details["port_id"])
        # Before 21, a network's one mapping is found by any segmentation id.
        mapped = getattr(self.mapping_for(details), "segmentation_id", None)
        if current is None or mapped == details["segmentation_id"]:
            return details
        return {**details, "segmentation_id": current}

    def has_changed(self, details: Details) -> bool:
        """Does the port now belong on another local VLAN than it was wired on?"""
        tenant = self._tenants.get(details["port_id"])
        mapping = self.mapping_for(details)
        return tenant is not None and (mapping is None or mapping.vlan != tenant.vlan)

    def prepare(self, details: Details, again: bool) -> bool:
        """Provision the port's network if it lacks its flows. True if it did."""
        keys = "network_id", "network_type", "physical_network", "segmentation_id"
        network = [details[key] for key in keys]
        mapping = self.mapping_for(details)
        if mapping and mapping.vlan in self._provisioned and not again:
            return False
        segment = details["network_id"], str(details["segmentation_id"])
        if not mapping and segment in self._reserved:
            vlan = self._reserved.pop(segment)
            self._agent.vlan_manager.add(network[0], vlan, *network[1:])
        elif not mapping and not self._free:
            self._connections.give_up_on_a_vlan()
        try:
            self._agent.provision_local_vlan(*network)
        finally:
            self._hold(details["port_id"], self.mapping_for(details), network[0])
        self._provisioned.add(self.mapping_for(details).vlan)
        return True

    def bound(self, details: Details) -> None:
        """Neutron has put the port itself on its network's list."""
        port_id, mapping = details["port_id"], self.mapping_for(details)
        local = netutils.get_ipv6_addr_by_EUI64("fe80::/64", details["mac_address"])
        addresses = *(ip["ip_address"] for ip in details["fixed_ips"]), str(local)
        self._tenants[port_id] = _Tenant(details["network_id"], mapping.vlan, addresses)
        self._connections.keep(port_id, mapping.vlan)
        self.let_go(port_id)

    def vlan_of(self, port_id: str) -> int | None:
        return self._tenants[port_id].vlan if port_id in self._tenants else None

    def mapping_for(self, details: Details) -> Any:
        return releases.local_vlan(
            self._agent.vlan_manager, details["network_id"], details["segmentation_id"]
        )

    # Teardown

    def park(self, port_id: str) -> None:
        """Call this before Neutron's teardown, which then leaves the VLAN in use."""
        mapping, _vif, network_id = self._agent._get_port_lvm_and_vif(port_id)
        self._hold(port_id, mapping, network_id)

    def _hold(self, port_id: str, mapping: Any, network_id: str) -> None:
        if mapping is None:
            return
        if port_id in self._parked and self._parked[port_id][0] is not mapping:
            self.let_go(port_id)  # It has been bound to another segment.
        key = _placeholder(port_id)
        no_row = ovs_lib.VifPort(None, ovs_lib.INVALID_OFPORT, key, None, None)
        mapping.vif_ports[key] = no_row
        self._parked[port_id] = mapping, network_id

    def unlist(self, port_id: str) -> None:
        """Take the port off its network's list, if its teardown did not get there."""
        if port_id in self._parked:
            self._parked[port_id][0].vif_ports.pop(port_id, None)

    def let_go(self, port_id: str) -> None:
        """Remove the port's placeholder. With the last one, the network's flows go."""
        if port_id not in self._parked:
            return
        mapping, network_id = self._parked[port_id]
        key = _placeholder(port_id)
        if mapping.vif_ports.keys() <= {key}:
            self._firewall.vlan_freed(mapping.vlan)
        try:
            self._agent.port_unbound(key)
        finally:
            if key not in mapping.vif_ports:
                del self._parked[port_id]
            if not mapping.vif_ports:
                self._provisioned.discard(mapping.vlan)
                self._free.discard(mapping.vlan)
                self._reserved[network_id, str(mapping.segmentation_id)] = mapping.vlan

    def review(self, ledger: Ledger) -> list[str]:
        """Give up what is held for ports that will not return. Returns those ports."""
        ended = []
        gone = self._tenants.keys() - ledger.ports.keys()
        for port_id in sorted(gone | (self._tenants.keys() & ledger.dirty())):
            port = ledger.ports.get(port_id)
            if port and (port.installed or port.inherited):
                continue
            is_foreign = port and port.admission is Admission.FOREIGN
            is_freed = is_foreign or self._is_freed(port_id)
            if is_freed or (not port and self._has_moved(port_id)):
                self.let_go(port_id)
                tenant = self._tenants.pop(port_id)
                ended.append(port_id)
                # A guest that has migrated lives on, and its peers here share its
                # connections.
                if is_freed and tenant.vlan not in self._unwanted().values():
                    self._connections.flush_port(port_id, *tenant)
        for segment in self._unwanted() if self._reserved else ():
            self.give_back(self._reserved.pop(segment))
        for segment in list(self._reserved)[: max(0, SPARE_VLANS - len(self._free))]:
            vlan = self._reserved.pop(segment)
            self._tenants = {i: t for i, t in self._tenants.items() if t.vlan != vlan}
            self.give_back(vlan)
        return ended

    def _unwanted(self) -> dict[Segment, int]:
        wanted = {tenant.vlan for tenant in self._tenants.values()}
        return {key: vlan for key, vlan in self._reserved.items() if vlan not in wanted}

    def _is_freed(self, port_id: str) -> bool:
        """Has the server said that the port is deleted, or bound to no host?"""
        binding = self._cache.active_binding(port_id)
        return self._cache.is_deleted(port_id) or bool(
            binding and binding.vif_type == "unbound" and not binding.host
        )

    def _has_moved(self, port_id: str) -> bool:
        bindings = getattr(self._cache.port(port_id), "bindings", ())
        return all(binding.host != self._agent.conf.host for binding in bindings)
