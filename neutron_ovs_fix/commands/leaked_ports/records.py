"""What Neutron says about a port and Nova about a server."""

from __future__ import annotations

import dataclasses
import re
from datetime import datetime, timezone
from typing import Any, Dict, NamedTuple

import netaddr

Json = Dict[str, Any]

UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UUID = re.compile(UUID)

#: Attributes that Nova leaves empty when it creates a port.
_USER_MARKS = {
    "name": "a name",
    "tags": "tags",
    "description": "a description",
    "allowed_address_pairs": "allowed address pairs",
    "extra_dhcp_opts": "DHCP options",
    "qos_policy_id": "a QoS policy",
    "trunk_details": "a trunk",
}
ROUTER_INTERFACES = (
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
)
_NOSTATE = 0
_ENDS_OF_A_MIGRATION = (
    "cancelled",
    "completed",
    "confirmed",
    "done",
    "error",
    "failed",
    "reverted",
)


def is_id(text: str) -> bool:
    return bool(_UUID.fullmatch(text))


def could_be_novas(device_id: str, device_owner: str) -> bool:
    """Whether a port with these may have been made for a Nova server."""
    novas_owner = not device_owner or device_owner.startswith("compute:")
    return novas_owner and is_id(device_id)


def parse_mac(text: str) -> netaddr.EUI:
    """Neutron keeps a MAC as its user spelt it, such as 02-BF-0A-00-00-64."""
    return netaddr.EUI(text, dialect=netaddr.mac_unix_expanded)


def _time(text: str | None) -> datetime | None:
    """Both services write UTC, with or without a Z and microseconds."""
    if not text:
        return None
    return datetime.fromisoformat(text[:19]).replace(tzinfo=timezone.utc)


@dataclasses.dataclass(frozen=True)
class PortRecord:
    id: str
    project_id: str
    network_id: str
    device_id: str
    device_owner: str
    mac: netaddr.EUI
    addresses: tuple[netaddr.IPAddress, ...]
    status: str
    #: Empty also for a member, from whom Neutron hides it.
    host: str
    revision: int | None
    created: datetime | None
    updated: datetime | None
    #: Signs that a user made or adopted the port, in words.
    marks: tuple[str, ...]
    name: str
    tags: frozenset[str]
    vnic_type: str
    #: Empty for a member too.
    vif_type: str

    @classmethod
    def parse(cls, port: Json) -> PortRecord:
        marks = [words for key, words in _USER_MARKS.items() if port.get(key)]
        if not port["admin_state_up"]:
            marks.append("its admin state down")
        vnic_type = port.get("binding:vnic_type", "normal")
        if not port["device_owner"]:
            if port.get("dns_name"):
                marks.append("a DNS name")
            if vnic_type != "normal":
                marks.append("a special VNIC type")
        return cls(
            id=port["id"],
            project_id=port["project_id" if "project_id" in port else "tenant_id"]
            or "",
            network_id=port["network_id"],
            device_id=port["device_id"],
            device_owner=port["device_owner"],
            mac=parse_mac(port["mac_address"]),
            addresses=tuple(
                sorted(netaddr.IPAddress(ip["ip_address"]) for ip in port["fixed_ips"])
            ),
            status=port["status"],
            host=port.get("binding:host_id") or "",
            revision=port.get("revision_number"),
            created=_time(port.get("created_at")),
            updated=_time(port.get("updated_at") or port.get("created_at")),
            marks=tuple(marks),
            name=port.get("name") or "",
            tags=frozenset(port.get("tags") or ()),
            vnic_type=vnic_type,
            vif_type=port.get("binding:vif_type") or "",
        )


class AddressPair(NamedTuple):
    """Addresses that a port may use beside its own."""

    port_id: str
    network: netaddr.IPNetwork


@dataclasses.dataclass(frozen=True)
class Server:
    id: str
    status: str
    project_id: str = ""
    created: datetime | None = None
    #: Set only for a DELETED server.
    deleted: datetime | None = None
    #: Nova is working on it, and may be in the middle of adding a port.
    busy: bool = False
    macs: frozenset[netaddr.EUI] = frozenset()
    #: Nova knows that it exists, and nothing more.
    in_down_cell: bool = False
    #: Empty for a member, and for a server that is on no hypervisor.
    host: str = ""
    #: Its hypervisor has reported no guest for it.
    unseen: bool = False

    @classmethod
    def parse(cls, server: Json) -> Server:
        if server["status"] == "UNKNOWN" and "name" not in server:
            return cls(server["id"], "UNKNOWN", in_down_cell=True)
        # "updated" is the deletion or later, so it errs on the safe side.
        ended = server.get("OS-SRV-USG:terminated_at") or server["updated"]
        return cls(
            id=server["id"],
            status=server["status"],
            project_id=server["tenant_id"],
            created=_time(server["created"]),
            deleted=_time(ended) if server["status"] == "DELETED" else None,
            busy=server["status"] == "BUILD"
            or bool(server.get("OS-EXT-STS:task_state")),
            macs=frozenset(
                parse_mac(address["OS-EXT-IPS-MAC:mac_addr"])
                for addresses in server["addresses"].values()
                for address in addresses
            ),
            host=server.get("OS-EXT-SRV-ATTR:host") or "",
            unseen=server.get("OS-EXT-STS:power_state") == _NOSTATE,
        )


@dataclasses.dataclass(frozen=True)
class Migration:
    status: str
    changed: datetime | None

    @classmethod
    def parse(cls, migration: Json) -> Migration:
        changed = _time(migration["updated_at"] or migration["created_at"])
        return cls(migration["status"], changed)

    @property
    def is_over(self) -> bool:
        """A resize that is "finished" is not: it can still be reverted."""
        return self.status in _ENDS_OF_A_MIGRATION
