"""On whose behalf Neutron's code writes flows."""

from __future__ import annotations

from neutron_ovs_fix.flows.table import Owner


def port(port_id: str) -> Owner:
    """The flows that the agent itself writes while wiring a port."""
    return Owner("port", port_id)


def extension_of(port_id: str) -> Owner:
    """As with stock, the port is opened even if the switch refuses these."""
    return Owner("an extension for port", port_id)


def extension_on(bridge: str) -> Owner:
    return Owner("an extension on bridge", bridge)


def is_extension(owner: Owner) -> bool:
    return owner in (extension_of(owner.name), extension_on(owner.name))


def filter_of(port_id: str) -> Owner:
    return Owner("the filter of port", port_id, is_whole=True)


def bypass_of(port_id: str) -> Owner:
    """The flows that lead a port without port security around the firewall."""
    return Owner("the unfiltered port", port_id, is_whole=True)


def routing_of(port_id: str) -> Owner:
    return Owner("the distributed routing of port", port_id, is_whole=True)


def network(network_id: str) -> Owner:
    return Owner("network", network_id)


def remote_groups(vlan: int) -> Owner:
    return Owner("the remote groups of local VLAN", str(vlan), is_whole=True)


def needed_by(port_id: str, network_id: str) -> set[Owner]:
    """A port is opened only when these have their flows, and its remote groups too."""
    own = port, filter_of, bypass_of, routing_of
    return {network(network_id), *(owner(port_id) for owner in own)}


def is_filter(owner: Owner) -> bool:
    return owner == filter_of(owner.name)


def port_id_of(owner: Owner) -> str | None:
    return owner.name if owner.kind.endswith("port") else None
