"""Give the flows for distributed routers their owners, since Neutron forgets some."""

from __future__ import annotations

from typing import Any

from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.switch.writer import Writer


class Routing:
    def __init__(self, dvr_agent: Any, writer: Writer) -> None:
        self._dvr_agent, self._writer = dvr_agent, writer
        patches.apply("dvr", dvr_agent, self)
        self._guests: set[str] = set()

    def bind(
        self, neutron: Any, vif: Any, mapping: Any, addresses: Any, device_owner: str
    ) -> None:
        owner = Owner(Kind.ROUTING, vif.vif_id)
        # A router's port also writes the flows of the guests that the server lists.
        # One that the server leaves out next time may still need them.
        is_router = (device_owner or "").startswith("network:router")
        scope = self._writer.on_behalf_of if is_router else self._writer.rewriting
        with scope(owner):
            neutron(vif, mapping, addresses, device_owner)
        if not is_router and vif.vif_id in self._dvr_agent.local_ports:
            self._guests.add(vif.vif_id)

    def release(self, port_id: str) -> None:
        self._writer.release(Owner(Kind.ROUTING, port_id))
        self._guests.discard(port_id)

    def release_unrouted(self) -> None:
        """A router takes its guests' flows along, but not those of address pairs."""
        routed, ports = self._dvr_agent.local_dvr_map, self._dvr_agent.local_ports
        for port_id in self._guests.intersection(ports):
            if not any(subnet in routed for subnet in ports[port_id].get_subnets()):
                self.release(port_id)
