"""What Neutron's code for distributed routers gets in place of its client."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Mapping

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.jobs import NotYet
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.neutron.protocols import Details
from neutron_ovs_fix.agent.server.rpc import Rpc


class DvrClient:
    """Answers for a guest's port from its details, where Neutron would ask the server.

    So a guest is parked and wired again while the server is away. And its teardown
    sees the address pairs that it was wired with, even if the port has been deleted.
    """

    def __init__(self, dvr_agent: Any, wired: Mapping[str, Details], rpc: Rpc) -> None:
        self._dvr_agent, self._wired, self._rpc = dvr_agent, wired, rpc
        self._client = dvr_agent.plugin_rpc
        patches.apply("dvr", dvr_agent, self)
        self.is_tearing_down = False
        # Pushes keep this set up to date. Neutron replaces it before it asks anew.
        self._known_macs = dvr_agent.registered_dvr_macs

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        if name.startswith("get_"):
            return functools.partial(self._rpc.ask, attribute)
        return attribute

    def get_dvr_mac_address_list(self, context: Any) -> Any:
        """Neutron asks this after a switch restart, and would die of a timeout."""
        macs = [*self._known_macs, self._dvr_agent.dvr_mac_address]
        self._known_macs = self._dvr_agent.registered_dvr_macs
        with contextlib.suppress(NotYet), self._rpc.deadline():
            return self._rpc.ask(self._client.get_dvr_mac_address_list, context)
        return [{"mac_address": str(mac)} for mac in macs]

    def list_macs(self, context: Any) -> Any:
        """This waits for the server."""
        return self._client.get_dvr_mac_address_list(context)

    def get_ports(self, context: Any, filters: dict[str, Any]) -> Any:
        port_ids = filters.get("id", ())
        if len(port_ids) != 1 or port_ids[0] not in self._wired:
            return self._rpc.ask(self._client.get_ports, context, filters=filters)
        if self.is_tearing_down and not self._has_router(port_ids[0]):
            return []  # Given address pairs but no router, Neutron's teardown raises.
        return [self._port(port_ids[0])]

    def get_ports_on_host_by_subnet(self, context: Any, host: str, subnet: str) -> Any:
        """A teardown asks this to spare the address pairs that other ports share."""
        if not self.is_tearing_down:
            call = self._client.get_ports_on_host_by_subnet
            return self._rpc.ask(call, context, host, subnet)
        return [
            self._port(port_id)
            for port_id, details in self._wired.items()
            if port_id in self._dvr_agent.local_ports
            and any(ip["subnet_id"] == subnet for ip in details["fixed_ips"])
        ]

    def _has_router(self, port_id: str) -> bool:
        subnets = self._dvr_agent.local_ports[port_id].get_subnets()
        return any(subnet in self._dvr_agent.local_dvr_map for subnet in subnets)

    def _port(self, port_id: str) -> dict[str, Any]:
        pairs = self._wired[port_id]["allowed_address_pairs"]
        return {
            "id": port_id,
            "allowed_address_pairs": [
                {
                    "ip_address": str(pair["ip_address"]),
                    "mac_address": mac_text(pair["mac_address"]),
                }
                for pair in pairs
            ],
        }
