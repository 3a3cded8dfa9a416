"""What Nova clears when it lets go of a port, so that another server can take it."""

from __future__ import annotations

from neutron_ovs_fix.commands.leaked_ports.records import Json, could_be_novas

#: Nova writes these into the binding profile. They name a device of one hypervisor.
_NOVAS_KEYS = (
    "allocation",
    "arq_uuid",
    "card_serial_number",
    "device_mac_address",
    "pci_slot",
    "pci_vendor_info",
    "pf_mac_address",
    "physical_network",
    "vf_num",
)


def changes(port: Json) -> Json:
    """The new values of the fields, beside the device and the host, that Nova set.

    A field that would not change is left out, as a request for it may take a right.
    """
    owner = port["device_owner"]
    # Nova sets them together with the owner. Without one, they are a user's.
    if not (owner and could_be_novas(port["device_id"], owner)):
        return {}
    profile = port.get("binding:profile") or {}
    rest = {key: value for key, value in profile.items() if key not in _NOVAS_KEYS}
    cleared: Json = {} if rest == profile else {"binding:profile": rest}
    if port.get("dns_name"):
        # Nova refuses a port whose DNS name is not the new server's host name.
        cleared["dns_name"] = ""
    return cleared
