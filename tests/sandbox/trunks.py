"""A guest whose port is a trunk's parent."""

from tests.sandbox.processes import wait_for

UNBOUND = {"binding:host_id": "", "device_owner": ""}


def tag(port, vlan):
    return {"port_id": port.id, "segmentation_type": "vlan", "segmentation_id": vlan}


def boot_trunk(host, tags):
    """The parent's guest, and the path of its ACTIVE trunk."""
    api = host.api
    parent = host.guest(api.network(), **UNBOUND)
    trunk = api.create("trunks", "trunk", port_id=parent.id, sub_ports=tags)
    port = api.update_port(
        parent.id, device_owner="compute:nova", **{"binding:host_id": host.name}
    )
    parent.bridge = port["binding:vif_details"]["bridge_name"]
    parent.add_device()
    host.switch.add_bridge(parent.bridge, *parent.row())
    path = f"trunks/{trunk['id']}"
    wait_for(lambda: api.get(path)["status"] == "ACTIVE", "the trunk")
    return parent, path
