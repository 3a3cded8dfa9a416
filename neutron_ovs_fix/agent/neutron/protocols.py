"""What we need of Neutron's agent. patches.py checks it at the start."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Dict, Protocol

if TYPE_CHECKING:
    from neutron_ovs_fix.agent.neutron import bridges

#: What Neutron's get_device_details() returns.
Details = Dict[str, Any]


class NeutronAgent(Protocol):
    agent_id: str
    conf: Any
    context: Any
    failed_report_state: bool
    # The bridges. The dicts are by the name of the physical network.
    int_br: bridges.IntegrationBridge
    tun_br: bridges.TunnelBridge
    phys_brs: dict[str, bridges.PhysicalBridge]
    bridge_mappings: dict[str, str]
    int_ofports: dict[str, int]
    phys_ofports: dict[str, int]
    ancillary_brs: list[Any]
    ovs: Any
    # The tunnels. Their ofports are by type, and then by remote address.
    enable_tunneling: bool
    l2_pop: bool
    local_ip: str
    patch_int_ofport: int
    patch_tun_ofport: int
    tun_br_ofports: dict[str, dict[str, int]]
    tunnel_types: list[str]
    get_tunnel_name: Callable[[str, str, str], str]
    add_fdb_entries: Callable[..., None]
    cleanup_tunnel_port: Callable[..., None]
    setup_entry_for_arp_reply: Callable[..., None]
    tunnel_update: Callable[..., None]
    # The local VLANs
    available_local_vlans: set[int]
    vlan_manager: Any
    _local_vlan_hints: dict[str, Any]
    provision_local_vlan: Callable[..., None]
    # The ports, and the ids of those that the server has pushed
    activated_bindings: set[str]
    deactivated_bindings: set[str]
    deleted_ports: set[str]
    updated_ports: set[str]
    int_br_device_count: int
    port_dead: Callable[..., None]
    port_unbound: Callable[[str], None]
    process_ports_events: Callable[..., Any]
    treat_devices_removed: Callable[[set[str]], object]
    _clean_network_ports: Callable[[str], None]
    _get_port_lvm_and_vif: Callable[[str], Any]
    # Its parts
    dvr_agent: Any
    ext_manager: Any
    plugin_rpc: Any
    sg_agent: Any
    sg_plugin_rpc: Any


class Stock(Protocol):
    """Neutron's own methods that we override with nothing, and call when we choose."""

    def cleanup_stale_flows(self) -> None: ...
    def process_network_ports(self, port_info: Any, provisioning: bool) -> Any: ...
    def update_stale_ofport_rules(self) -> Any: ...
