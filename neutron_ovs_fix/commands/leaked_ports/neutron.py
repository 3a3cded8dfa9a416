"""What the command asks of Neutron."""

from __future__ import annotations

import collections
import functools
from typing import Iterable, Iterator, Sequence

import netaddr

from neutron_ovs_fix.commands.api.service import HttpError, Service, path_of
from neutron_ovs_fix.commands.leaked_ports.classifier import SUBPORT
from neutron_ovs_fix.commands.leaked_ports.records import (
    ROUTER_INTERFACES,
    AddressPair,
    Json,
    PortRecord,
)
from neutron_ovs_fix.commands.output.status import Failure

#: Keeps the URL within the 4 kB that uWSGI allows a request by default.
_IDS_PER_REQUEST = 50
FLOATING_IP = "a floating IP"
PORT_FORWARDING = "a port forwarding"


class Attachments:
    """The floating IPs and trunks that hang on ports. They bump no revision."""

    def __init__(self) -> None:
        #: By port ID.
        self._things: dict[str, set[str]] = collections.defaultdict(set)

    def add_floating_ip(self, floating_ip: Json, rules: Iterable[Json]) -> None:
        if floating_ip["port_id"]:
            self._things[floating_ip["port_id"]].add(FLOATING_IP)
        for rule in rules:
            self._things[rule["internal_port_id"]].add(PORT_FORWARDING)

    def add_trunk(self, trunk: Json) -> None:
        self._things[trunk["port_id"]].add("a trunk")
        for subport in trunk["sub_ports"]:
            self._things[subport["port_id"]].add(SUBPORT)

    def of(self, port: PortRecord) -> tuple[str, ...]:
        return tuple(sorted(self._things.get(port.id, ())))


class Neutron:
    def __init__(self, service: Service, admin: bool) -> None:
        self._api = service
        self._admin = admin

    @functools.cached_property
    def extensions(self) -> set[str]:
        return {item["alias"] for item in self._api.get("/extensions")["extensions"]}

    def outlines(self, project_id: str | None, *more: str) -> Iterator[Json]:
        """Every port, with only the fields that tell a suspect."""
        fields = ["id", "device_id", "device_owner", "network_id", *more]
        return self._api.listing("/ports", fields=fields, project_id=project_id)

    def ports(self, ids: Sequence[str]) -> Iterator[PortRecord]:
        """Those of the ports that still exist."""
        for start in range(0, len(ids), _IDS_PER_REQUEST):
            batch = ids[start : start + _IDS_PER_REQUEST]
            yield from map(PortRecord.parse, self._api.listing("/ports", id=batch))

    def show(self, port_id: str) -> Json | None:
        found = self._api.find(path_of("ports", port_id))
        return None if found is None else found["port"]

    def router_ids(self) -> set[str]:
        return {router["id"] for router in self._api.listing("/routers", fields="id")}

    def lacks_router(self, router_id: str) -> bool:
        return self._api.lacks("/routers", router_id)

    def agents(self) -> list[Json]:
        """Dead ones too. Neutron lists none to credentials that may not see them."""
        agents = list(self._api.listing("/agents", fields=["id", "agent_type", "host"]))
        if not agents:
            raise Failure("Neutron shows these credentials no agent at all.")
        return agents

    def bindings(self, port_id: str) -> list[Json] | None:
        """None if the port has gone, or has ceased to be a server's."""
        try:
            return list(
                self._api.get(path_of("ports", port_id, "bindings"))["bindings"]
            )
        except HttpError as error:
            if error.status in (400, 404) and port_id in error.json_text:
                return None
            raise

    def require_admin(self) -> None:
        """Neutron does not refuse a non-admin's listing. It shortens it."""
        if not self._is_admin():
            raise Failure(
                "Nova takes these credentials for an admin's but Neutron does not,"
                " so a scan would miss ports."
            )

    def _is_admin(self) -> bool:
        ports = self._api.get("/ports", limit=1)["ports"]
        if ports:
            return "binding:host_id" in ports[0]
        # An empty cloud, or only an empty view of it? Listing quotas takes an admin.
        return self._api.allows("/quotas")

    def address_pairs(self, network_id: str) -> list[AddressPair]:
        """Those of the network's ports that name a device or are bound to a host."""
        fields = ["id", "device_id", "binding:host_id", "allowed_address_pairs"]
        return [
            AddressPair(port["id"], netaddr.IPNetwork(pair["ip_address"]))
            for port in self._api.listing(
                "/ports", fields=fields, network_id=network_id
            )
            if port["device_id"] or port.get("binding:host_id")
            for pair in port.get("allowed_address_pairs", ())
        ]

    def attachments(self) -> Attachments:
        return self._attachments(None, self._floating_ips())

    def attachments_of(self, port: PortRecord) -> tuple[str, ...]:
        found = self._attachments(port.project_id, self._floating_ips_near(port))
        return found.of(port)

    def _attachments(
        self, trunks_project: str | None, floating_ips: Iterable[Json]
    ) -> Attachments:
        found = Attachments()
        if "trunk" in self.extensions:
            for trunk in self._api.listing("/trunks", project_id=trunks_project):
                found.add_trunk(trunk)
        for floating_ip in floating_ips:
            rules = floating_ip.get("port_forwardings", ())
            # An address alone does not tell the port: many networks have the same.
            if not all("internal_port_id" in rule for rule in rules):
                rules = self._api.listing(forwardings_path(floating_ip["id"]))
            found.add_floating_ip(floating_ip, rules)
        return found

    def _floating_ips(self, **query: str) -> Iterable[Json]:
        if "router" not in self.extensions:
            return ()
        return self._api.listing("/floatingips", **query)

    def _floating_ips_near(self, port: PortRecord) -> Iterable[Json]:
        """All that can lead to the port, without a listing of the whole cloud's.

        They can be another project's. No filter finds those that forward to a port,
        but they are on a router of its network.
        """
        interfaces = self._api.listing(
            "/ports",
            fields=["id", "device_id"],
            network_id=port.network_id,
            device_owner=ROUTER_INTERFACES,
        )
        routers = {interface["device_id"] for interface in interfaces}
        queries = [{"router_id": router} for router in routers if router]
        queries += [{"project_id": port.project_id}, {"port_id": port.id}]
        found = (item for query in queries for item in self._floating_ips(**query))
        return {item["id"]: item for item in found}.values()

    def floating_ips_of(self, port: PortRecord) -> list[Json]:
        return list(self._floating_ips(port_id=port.id))

    def port_forwardings_of(self, port: PortRecord) -> list[Json]:
        """Each rule in full, with the ID and the address of its floating IP."""
        return [
            {
                **rule,
                "floatingip_id": floating_ip["id"],
                "floating_ip_address": floating_ip["floating_ip_address"],
            }
            for floating_ip in self._floating_ips_near(port)
            if floating_ip.get("port_forwardings")
            for rule in self._api.listing(forwardings_path(floating_ip["id"]))
            if rule["internal_port_id"] == port.id
        ]

    def port_quota(self, project_id: str) -> tuple[int, int]:
        """Ports used and ports allowed, -1 for any number."""
        quota = self._api.get(path_of("quotas", project_id, "details"))["quota"]["port"]
        return int(quota["used"]), int(quota["limit"])

    def delete(self, port: PortRecord) -> None:
        self._api.send("DELETE", f"/ports/{port.id}", headers=unchanged(port))

    def delete_binding(self, port: PortRecord, host: str) -> None:
        self._api.send("DELETE", path_of("ports", port.id, "bindings", host))

    def detach(self, port: PortRecord, more: Json) -> None:
        cleared: Json = {"device_id": "", "device_owner": "", **more}
        if self._admin:
            cleared["binding:host_id"] = None
        self._api.send(
            "PUT", f"/ports/{port.id}", headers=unchanged(port), json={"port": cleared}
        )


def forwardings_path(floating_ip_id: str) -> str:
    return path_of("floatingips", floating_ip_id, "port_forwardings")


def unchanged(port: PortRecord) -> dict[str, str]:
    return {"If-Match": f"revision_number={port.revision}"}
