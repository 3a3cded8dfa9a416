"""Everything of Neutron's that the agent overrides, or reaches into.

The agent's script checks the methods before Neutron starts, and `check` reports the
same answer. Attributes exist only on live objects, so the agent checks those once
Neutron has built them, before it touches any port.

This module imports nothing from Neutron until it is asked to check.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import operator
from typing import Any

from neutron_ovs_fix.stock import AGENT_MODULE, PACKAGE, SCRIPT

_AGENT = f"{AGENT_MODULE}:OVSNeutronAgent"
_BRIDGE = f"{PACKAGE}.openflow.native.br_int:OVSIntegrationBridge"
#: What we override or call, with its parameters. "..." stands for any others.
SEAMS = {
    _AGENT: {
        "__init__": "bridge_classes ext_manager conf ...",
        "_agent_has_updates": "polling_manager",
        "_bind_devices": "need_binding_ports",
        "_clean_network_ports": "port_id",
        "_dispose_local_vlan_hints": "",
        "_get_ofport_moves": "current previous",
        "_get_port_lvm_and_vif": "vif_id ...",
        "_handle_ovs_restart": "polling_manager",
        "_port_info_has_changes": "port_info",
        "_reconfigure_physical_bridges": "bridges",
        "_report_state": "",
        "_set_port_vlan": "port vlan",
        "add_fdb_flow": "br port_info remote_ip lvm ofport",
        "check_changed_vlans": "",
        "check_ovs_status": "",
        "cleanup_stale_flows": "",
        "cleanup_tunnel_port": "br tun_ofport tunnel_type",
        "del_fdb_flow": "br port_info remote_ip lvm ofport",
        "fdb_add": "context fdb_entries",
        "fdb_remove": "context fdb_entries",
        "network_update": "context kwargs",
        "tunnel_delete": "context kwargs",
        "get_tunnel_name": "network_type local_ip remote_ip",
        "loop_count_and_wait": "start_time port_stats",
        "port_dead": "port log_errors",
        "port_unbound": "vif_id ...",
        "port_update": "context kwargs",
        "process_activated_bindings": "port_info activated_bindings_copy",
        "process_deleted_ports": "port_info",
        "process_network_ports": "port_info provisioning_needed",
        # Up to 22, ovs_restarted follows sync.
        "process_port_info": "start polling_manager sync ... updated_ports_copy "
        "consecutive_resyncs ports_not_ready_yet failed_devices "
        "failed_ancillary_devices",
        "process_ports_events": "events registered_ports ancillary_ports "
        "old_ports_not_ready failed_devices failed_ancillary_devices ...",
        "provision_local_vlan": "net_uuid network_type physical_network "
        "segmentation_id",
        "setup_arp_spoofing_protection": "bridge vif port_details",
        "setup_integration_br": "",
        "setup_physical_bridges": "bridge_mappings",
        "treat_devices_removed": "devices",
        "treat_vif_port": "vif_port ...",
        "tunnel_sync": "",
        "tunnel_update": "context kwargs",
        "update_stale_ofport_rules": "",
    },
    _BRIDGE: {
        "_get_dp": "",
        "_set_egress_bw_limit_for_port": "port_name max_kbps max_burst_kbps ...",
        "_send_msg": "msg ...",
        "_send_msg_retry": "app msg reply_cls reply_multi",
        "cleanup_flows": "",
        "clone": "",
        "db_get_val": "table record column ...",
        "drop_port": "in_port",
        "dump_flows": "table_id",
        "get_port_ofport": "port_name",
        "get_ports_attributes": "table columns ports ...",
        "get_vif_port_by_id": "port_id",
        "get_vif_port_to_ofport_map": "",
        "get_vifs_by_ids": "port_ids",
        "install_dscp_marking_rule": "port dscp_mark",
        "request_cookie": "",
        "run_ofctl": "cmd args process_input",
        "set_db_attribute": "table_name record column value ...",
        "setup_default_table": "...",
        "uninstall_flows": "table_id strict priority ...",
        "unset_cookie": "cookie",
    },
    f"{PACKAGE}.openflow.native.br_tun:OVSTunnelBridge": {
        "add_tunnel_port": "port_name remote_ip ...",
        "delete_port": "port_name",
        "setup_default_table": "...",
    },
    "neutron_lib.rpc:Connection": {"consume_in_threads": ""},
    "neutron.agent.ovsdb.native.connection:OvsIdlMonitor": {"notify": "event row ..."},
    "neutron_lib.callbacks:registry": {"_get_callback_manager": ""},
    "oslo_log:handlers": {"_get_binary_name": ""},
}
#: Overrides that are needed only on the releases which have the method.
OPTIONAL = {
    "_dispose_local_vlan_hints",
    "_send_msg_retry",
    "_set_port_vlan",
    "install_dscp_marking_rule",
}

#: The attributes that we read or replace, by the path from the agent to their owner.
ATTRIBUTES = {
    "": "_local_vlan_hints activated_bindings added_bridges agent_id "
    "agent_state ancillary_brs available_local_vlans "
    "bridge_mappings context deactivated_bindings deleted_ports enable_tunneling "
    "ext_manager int_br_device_count int_ofports l2_pop local_ip patch_int_ofport "
    "patch_tun_ofport phys_brs phys_ofports polling_interval prevent_arp_spoofing "
    "tun_br tun_br_ofports tunnel_types updated_ports",
    "dvr_agent": "bind_port_to_dvr dvr_mac_address local_dvr_map local_ports "
    "plugin_rpc registered_dvr_macs",
    "int_br": "_app reserved_cookies",
    "ovs.ovsdb.idl_monitor": "_last_seqno _monitor_request_id _session notify_handler "
    "state tables",
    "ovs.ovsdb.ovsdb_connection": "lock",
    "plugin_rpc": "get_device_details tunnel_sync update_device_list",
    "plugin_rpc.remote_resource_cache": "_cache_by_type_and_id _deleted_ids_by_type "
    "_get_changed_fields _puller get_resources resource_types",
    "sg_agent": "devices_to_refilter firewall",
    "sg_plugin_rpc": "_get_security_group_member_ips",
    "vlan_manager": "add mapping",
}
#: The same for the openvswitch firewall's driver, and for the QoS extension.
FIREWALL_ATTRIBUTES = {
    "": "_cleanup_stale_sg _initialize_egress_no_port_security "
    "_remove_egress_no_port_security _set_port_filters _update_flows_for_port "
    "delete_all_port_flows sg_to_delete",
    "int_br": "apply_flows br",
    "conj_ip_manager": "add conj_ids flow_state update_flows_for_vlan",
    "sg_port_map": "get_sg ports unfiltered",
}
QOS_ATTRIBUTES = {
    "": "_process_update_policy",
    "policy_map": "get_policy get_port_policy known_policies qos_policy_ports "
    "update_policy",
    "resource_rpc": "pull",
}


LOCAL_IP_ATTRIBUTES = {"": "add_local_ip_flows delete_local_ip_flows local_ip_updates"}


def require_attributes(agent: Any) -> None:
    """Raise the error that Neutron's main() logs before it exits 1."""
    missing = _missing_attributes("agent", agent, ATTRIBUTES)
    callbacks = _import_from(
        "neutron_lib.callbacks", "registry"
    )._get_callback_manager()
    missing += _missing_attributes("callbacks", callbacks, {"": "_index"})
    driver = agent.sg_agent.firewall
    if any(cls.__name__ == "OVSFirewallDriver" for cls in type(driver).__mro__):
        missing += _missing_attributes("firewall", driver, FIREWALL_ATTRIBUTES)
    if hasattr(driver, "ipset"):
        missing += _missing_attributes("firewall", driver, {"ipset": "_apply"})
    for name, wanted in ("qos", QOS_ATTRIBUTES), ("local_ip", LOCAL_IP_ATTRIBUTES):
        if name in agent.ext_manager.names():
            missing += _missing_attributes(name, agent.ext_manager[name].obj, wanted)
    if missing:
        raise ValueError(
            f"neutron-ovs-fix cannot run on this Neutron, which lacks "
            f"{', '.join(missing)}. No port was changed. Go back to {SCRIPT}."
        )


def _missing_attributes(name: str, root: Any, wanted: dict[str, str]) -> list[str]:
    missing = []
    for owner, attributes in wanted.items():
        for attribute in attributes.split():
            path = f"{owner}.{attribute}".lstrip(".")
            try:
                operator.attrgetter(path)(root)
            except AttributeError:
                missing.append(f"{name}.{path}")
    return missing


def missing_seams() -> list[str]:
    """Each seam that the installed Neutron lacks, in words."""
    missing = []
    for path, functions in SEAMS.items():
        module, _, owner = path.partition(":")
        for name, expected in functions.items():
            try:
                function = getattr(_import_from(module, owner), name)
            except (ImportError, AttributeError):
                if name not in OPTIONAL:
                    missing.append(f"{owner}.{name} is missing")
                continue
            found = [p for p in inspect.signature(function).parameters if p != "self"]
            if not _fits(found, expected):
                missing.append(
                    f"{owner}.{name} takes ({' '.join(found)}), not ({expected})"
                )
    with contextlib.suppress(ImportError):
        main = getattr(importlib.import_module(AGENT_MODULE), "main", None)
        if not main or "OVSNeutronAgent" not in inspect.unwrap(main).__code__.co_names:
            missing.append("main() does not build the agent from OVSNeutronAgent")
    return missing


def _import_from(module: str, name: str) -> Any:
    return getattr(__import__(module, fromlist=[name]), name)


def _fits(parameters: list[str], pattern: str) -> bool:
    head, wildcard, tail = pattern.partition("...")
    first, last = head.split(), tail.split()
    if not wildcard:
        return parameters == first
    rest = parameters[len(first) :]
    return parameters[: len(first)] == first and rest[len(rest) - len(last) :] == last
