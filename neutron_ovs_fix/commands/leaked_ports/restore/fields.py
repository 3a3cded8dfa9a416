"""Which fields of a port to set, and when. Pure.

The lists name the exceptions. Any other field is set, so that one of an extension that
this code has never met is restored too, or else named.
"""

from __future__ import annotations

import json
from typing import Any, Iterator

import netaddr

from neutron_ovs_fix.commands.leaked_ports import unbinding
from neutron_ovs_fix.commands.leaked_ports.records import (
    Json,
    could_be_novas,
    parse_mac,
)

#: Neutron works these out, and no request sets them.
_DERIVED = (
    "id",
    "revision_number",
    "created_at",
    "updated_at",
    "status",
    "tenant_id",
    "binding:vif_type",
    "binding:vif_details",
    "dns_assignment",
    "ip_allocation",
    "qos_network_policy_id",
    "resource_request",
    "trunk_details",
)
#: What ties a port to its device, and what a detach clears.
DEVICE = ("device_id", "device_owner", "binding:host_id")
#: No port is made without these. With other addresses it would be another port, and
#: without its security groups Neutron would give it the default one.
_ESSENTIAL = (
    "project_id",
    "network_id",
    "mac_address",
    "fixed_ips",
    "security_groups",
    "name",
    "admin_state_up",
)
#: An update cannot set these, or an essential field can depend on them.
_BEST_AT_CREATION = (
    "hardware_offload_type",
    "device_profile",
    "propagate_uplink_status",
    "binding:vnic_type",
    "port_security_enabled",
    "device_owner",
)
_ONLY_AFTER_CREATION = ("tags", "data_plane_status")
#: Other fields add to the profile, and a bound port refuses some changes.
_LAST = ("binding:profile", "binding:host_id")
#: How Neutron's own MACs start, unless it is told otherwise.
_BASE_MAC = "fa163e"


def settable(port: Json) -> Json:
    """The fields of a port that a request can set, in the order to set them in."""
    fields = {name: value for name, value in port.items() if name not in _DERIVED}
    fields.setdefault("project_id", port.get("tenant_id"))
    if port.get("trusted") is not None and fields.get("binding:profile"):
        # Neutron shows this field in the profile too, but does not store it there.
        profile = fields["binding:profile"]
        fields["binding:profile"] = {k: profile[k] for k in profile if k != "trusted"}
    for name in _LAST:
        if name in fields:
            fields[name] = fields.pop(name)
    return fields


def without_server(port: Json) -> Json:
    """A new port that named the server would be a leak again, and Nova refuses it."""
    fields = settable(port)
    if not could_be_novas(fields["device_id"], fields["device_owner"]):
        return fields
    cleared = unbinding.changes(fields)
    if cleared and "device_mac_address" in (fields.get("binding:profile") or ()):
        # The MAC is that of a hypervisor's card, and an unbound port gives it up. The
        # new one follows from the old ID, so that a second run knows the port by it.
        fields["mac_address"] = str(parse_mac(_BASE_MAC + port["id"][-6:]))
    fields.update(cleared)
    # Nova sets the owner and the host together. A host without an owner is not its.
    dropped = DEVICE if fields["device_owner"] else ("device_id",)
    return {name: value for name, value in fields.items() if name not in dropped}


def creations(fields: Json) -> Iterator[Json]:
    """Requests to create the port, each to try if Neutron refuses the one before.

    A refusal does not say reliably which field it is about.
    """
    names = [
        name
        for name, value in fields.items()
        if name in _ESSENTIAL or not (is_empty(value) or name in _ONLY_AFTER_CREATION)
    ]
    essential = [name for name in names if name in _ESSENTIAL]
    early = [name for name in _BEST_AT_CREATION if name in names]
    attempts = [
        names,
        essential + early,
        *(essential + [name for name in early if name != out] for out in early),
        essential,
    ]
    for attempt in dict.fromkeys(map(frozenset, attempts)):
        yield {name: fields[name] for name in names if name in attempt}


def is_empty(value: Any) -> bool:
    return value in (None, "", [], {})


def same(name: str, one: Any, other: Any) -> bool:
    """Whether two values of a field are one value, however Neutron spells them."""
    return bool(_parse(name, one) == _parse(name, other))


def _parse(name: str, value: Any) -> Any:
    if is_empty(value):
        return None
    if name == "mac_address":
        return parse_mac(value)
    if name == "ip_address":
        return netaddr.IPNetwork(value)
    if name in ("fixed_ips", "allowed_address_pairs"):
        value = [{key: str(_parse(key, item[key])) for key in item} for item in value]
    if isinstance(value, list):
        # Neutron keeps the order of no list.
        return sorted(json.dumps(item, sort_keys=True) for item in value)
    return value
