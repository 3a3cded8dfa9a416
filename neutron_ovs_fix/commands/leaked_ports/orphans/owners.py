"""Ask the services whether what a port was made for still exists."""

from __future__ import annotations

import functools
from typing import NamedTuple

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.orphans.devices import (
    Device,
    Type,
    device_of,
    dhcp_key,
)
from neutron_ovs_fix.commands.leaked_ports.orphans.octavia import Octavia
from neutron_ovs_fix.commands.leaked_ports.records import Json, PortRecord, Server
from neutron_ovs_fix.commands.output.status import Failure

_OCTAVIAS = (Type.LOAD_BALANCER, Type.AMPHORA)


class Use(NamedTuple):
    #: Something is using the port, or that cannot be ruled out.
    possible: bool
    words: str
    server: Server | None = None


class Owners:
    """It remembers the answers. For fresh ones, make a new Owners."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._servers: dict[str, Server | None] = {}
        self._gone: dict[Device, bool] = {}
        self._listed: dict[Type, set[str]] = {}
        #: A question went unanswered because a cell of Nova is down.
        self.met_down_cell = False

    def is_listed(self, device: Device) -> bool:
        """One listing clears most devices of a type. Absence from it proves nothing."""
        if device.type not in self._listed:
            self._listed[device.type] = self._list(device.type)
        return device.id in self._listed[device.type]

    def is_gone(self, device: Device) -> bool:
        if device not in self._gone:
            self._gone[device] = self._prove_gone(device)
        return self._gone[device]

    def server(self, server_id: str) -> Server | None:
        if server_id not in self._servers:
            server = self._servers[server_id] = self._cloud.nova.find(server_id)
            self.met_down_cell |= server.in_down_cell if server else self._cell_down
        return self._servers[server_id]

    def of(self, port: PortRecord) -> Use:
        """What is using the port, of all that this command knows how to ask."""
        use = self._by_its_device(port)
        if use.possible or port.device_owner.startswith("network:"):
            return use
        user = self._octavia and self._octavia.load_balancer_on(port.id)
        if user:
            return Use(True, f"The load balancer {user} has its address on it.")
        return use

    def _by_its_device(self, port: PortRecord) -> Use:
        device = device_of(port.device_id, port.device_owner, port.name)
        if device and device.type is Type.SERVER:
            return self._by_its_server(port)
        if device is None and port.device_owner:
            return Use(True, f"Its owner, {port.device_owner}, may be using it.")
        if device is None and port.device_id:
            return Use(True, f"Its device, {port.device_id}, may be using it.")
        if device is None:
            return _unless_active(port, "It names no device and no owner.")
        name = f"{device.type.value} {device.id}"
        if device.type in _OCTAVIAS and self._octavia is None:
            return Use(True, f"It names the {name}, and the catalog has no Octavia.")
        if device.type is Type.DHCP_AGENT:
            name = "DHCP agent" + (f" on {port.host}" if port.host else "")
        if not self.is_gone(device):
            return Use(True, f"It belongs to the {name}, which exists.")
        if device.type in _OCTAVIAS:
            return _unless_active(port, f"Octavia no longer has its {name}.")
        # With its agent gone, nobody reports the port down, so ACTIVE means little.
        return Use(False, f"Neutron no longer has its {name}.")

    def _by_its_server(self, port: PortRecord) -> Use:
        server = self.server(port.device_id)
        if server is None and self._cell_down:
            return Use(True, "Its server may be in the cell that does not answer.")
        if server is None:
            return _unless_active(port, "Nova has no record of its server.")
        if server.in_down_cell:
            return Use(True, "Its server is in a cell that does not answer.")
        if server.deleted:
            return Use(False, "Nova shows its server as DELETED.", server)
        return Use(True, f"It belongs to a server that is {server.status}.", server)

    def _list(self, type_: Type) -> set[str]:
        if type_ is Type.ROUTER:
            return self._cloud.neutron.router_ids()
        if type_ is Type.LOAD_BALANCER:
            return self._require_octavia().load_balancer_ids()
        if type_ is Type.AMPHORA:
            return self._require_octavia().amphora_ids()
        if type_ is Type.DHCP_AGENT:
            dhcp = (a for a in self._agents if a["agent_type"] == "DHCP agent")
            return {dhcp_key(agent["host"]) for agent in dhcp}
        return {agent["id"] for agent in self._agents}

    def _prove_gone(self, device: Device) -> bool:
        if device.type is Type.ROUTER:
            return self._cloud.neutron.lacks_router(device.id)
        if device.type is Type.LOAD_BALANCER:
            return self._require_octavia().lacks_load_balancer(device.id)
        if device.type is Type.AMPHORA:
            return self._require_octavia().lacks_amphora(device.id)
        # A DHCP port has no agent's ID to ask for, so here the listing is the proof.
        return not self.is_listed(device)

    @functools.cached_property
    def _agents(self) -> list[Json]:
        return self._cloud.neutron.agents()

    @functools.cached_property
    def _cell_down(self) -> bool:
        return self._cloud.nova.has_down_cell()

    @functools.cached_property
    def _octavia(self) -> Octavia | None:
        service = self._cloud.catalog.octavia()
        return Octavia(service) if service else None

    def _require_octavia(self) -> Octavia:
        if self._octavia is None:
            raise Failure("Some ports look like Octavia's, but the catalog has none.")
        return self._octavia


def _unless_active(port: PortRecord, words: str) -> Use:
    if port.status == "ACTIVE":
        return Use(True, f"{words} But something has plugged it in, and may use it.")
    return Use(False, words)
