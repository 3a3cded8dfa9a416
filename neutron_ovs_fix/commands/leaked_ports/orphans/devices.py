"""Tell from a port's own fields what it was made for. Pure."""

from __future__ import annotations

import enum
import re
import uuid
from typing import NamedTuple

from neutron_ovs_fix.commands.leaked_ports.records import (
    ROUTER_INTERFACES,
    UUID,
    could_be_novas,
    is_id,
)

_ROUTER_OWNERS = (
    *ROUTER_INTERFACES,
    "network:router_gateway",
    "network:router_ha_interface",
    "network:router_centralized_snat",
)
#: The agent's key, the network and perhaps a segment. This leaves out the ports that
#: Neutron keeps for the next agent ("reserved_dhcp_port"), and OVN's ("ovnmeta-...").
_DHCP_DEVICE = re.compile(f"dhcp({UUID})-{UUID}(?:-.+)?")
_LOAD_BALANCER_DEVICE = re.compile(f"lb-({UUID})")
_OVN_VIP_NAME = re.compile(rf"ovn-lb-vip-(?:additional-\d+-)?({UUID})")
_AMPHORA_NAME = re.compile(f"octavia-lb-(?:vrrp|member)-({UUID})")


class Type(enum.Enum):
    SERVER = "server"
    ROUTER = "router"
    L3_AGENT = "L3 agent"
    DHCP_AGENT = "DHCP agent"
    LOAD_BALANCER = "load balancer"
    AMPHORA = "amphora"


class Device(NamedTuple):
    type: Type
    #: For a DHCP agent, this is dhcp_key() of its host.
    id: str


def device_of(device_id: str, device_owner: str, name: str) -> Device | None:
    if could_be_novas(device_id, device_owner):
        return Device(Type.SERVER, device_id)
    if device_owner in _ROUTER_OWNERS and is_id(device_id):
        return Device(Type.ROUTER, device_id)
    if device_owner == "network:floatingip_agent_gateway" and is_id(device_id):
        return Device(Type.L3_AGENT, device_id)
    if device_owner == "network:dhcp":
        return _matching(Type.DHCP_AGENT, _DHCP_DEVICE, device_id)
    if device_owner == "Octavia" and device_id:
        return _matching(Type.LOAD_BALANCER, _LOAD_BALANCER_DEVICE, device_id)
    # Nova clears the owner when it deletes an amphora, and only the name is left.
    # Older releases of Octavia's OVN provider never set more than the name.
    if device_owner in ("Octavia", "") and not device_id:
        amphora = _matching(Type.AMPHORA, _AMPHORA_NAME, name)
        return amphora or _matching(Type.LOAD_BALANCER, _OVN_VIP_NAME, name)
    return None


def _matching(type_: Type, pattern: re.Pattern[str], text: str) -> Device | None:
    match = pattern.fullmatch(text)
    return Device(type_, match[1]) if match else None


def dhcp_key(host: str) -> str:
    """How a DHCP agent names its host in the device ID of its ports."""
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, host.split(".")[0]))
