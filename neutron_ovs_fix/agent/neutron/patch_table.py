"""All that we replace, override or reach into in Neutron and its libraries.

patches.py applies this table and checks it, and docs/patches.md is made from it.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.neutron.stock import AGENT_MODULE, PACKAGE

_NATIVE = f"{PACKAGE}.openflow.native"


class Holder(NamedTuple):
    """A name that ends in ? is one that some releases lack."""

    #: Where to import it from, or the way to it from the running agent.
    path: str
    #: For each attribute that is replaced, what of ours takes its place, and why. A
    #: method of ours is given the one that it replaces as its first argument.
    replaced: Mapping[str, tuple[str, str]] = {}
    #: The methods that our subclass overrides, and those that we call, each with its
    #: parameters. "..." stands for any others.
    overridden: Mapping[str, str] = {}
    called: Mapping[str, str] = {}
    #: The other attributes that we use.
    used: str = ""


# fmt: off
TABLE = {
    "module": Holder(AGENT_MODULE, {
        "OVSNeutronAgent": ("Process.agent_class Start.agent_class", "main() builds our subclass"),
        "main": ("Process.main", "The process ends when the loop has"),
    }),
    "log": Holder("oslo_log.handlers", {
        "_get_binary_name": ("Process.binary_name", "The log keeps stock's name"),
    }),
    "connection": Holder("neutron_lib.rpc:Connection", {
        "consume_in_threads": ("Consumers.note", "A stop leaves no queue on the broker"),
    }),
    "queue": Holder("oslo_messaging._drivers.impl_rabbit:Consumer", {
        "declare?": ("Broker.declare", "A new connection is a sign of lost pushes"),
    }),
    "rabbit": Holder("oslo_messaging._drivers.impl_rabbit", used="rabbit_opts"),
    "workers": Holder("futurist._thread:ThreadWorker", {
        "MAX_IDLE_FOR?": ("IdleWorkers.poll", "Idle threads wake less often"),
    }),
    "transaction": Holder("ovsdbapp.backend.ovs_idl.transaction:Transaction", {
        "timeout_exceeded?": ("Transactions.give_way", "On Stein, a write that waits for OVSDB stops no other thread"),
    }),
    "ids": Holder("neutron.agent.linux.openvswitch_firewall.firewall:ConjIdMap", {
        "_init_max_id?": ("Start.last_conjunction", "A start does not decode every flow"),
    }),
    "class": Holder(f"{AGENT_MODULE}:OVSNeutronAgent", {
        "rpc_loop": ("Process.loop", "A fatal error ends the process, even if ovsdb-client does not stop"),
    }, overridden={
        "__init__": "bridge_classes ext_manager conf ...",
        "_agent_has_updates": "polling_manager",
        "_bind_devices": "need_binding_ports",
        "_dispose_local_vlan_hints?": "",
        "_get_ofport_moves": "current previous",
        "_handle_ovs_restart": "polling_manager",
        "_reconfigure_physical_bridges": "bridges",
        "_report_state": "",
        "_set_port_vlan?": "port vlan",
        "add_fdb_flow": "br port_info remote_ip lvm ofport",
        "check_changed_vlans": "",
        "check_ovs_status": "",
        "cleanup_stale_flows": "",
        "daemon_loop": "",
        "del_fdb_flow": "br port_info remote_ip lvm ofport",
        "fdb_add": "context fdb_entries",
        "fdb_remove": "context fdb_entries",
        "loop_count_and_wait": "start_time port_stats",
        "network_update": "context kwargs",
        "port_update": "context kwargs",
        "process_activated_bindings": "port_info activated_bindings_copy",
        "process_deleted_ports": "port_info",
        "process_network_ports": "port_info provisioning_needed",
        # Up to 22, ovs_restarted follows sync.
        "process_port_info": "start polling_manager sync ... updated_ports_copy "
            "consecutive_resyncs ports_not_ready_yet failed_devices "
            "failed_ancillary_devices",
        "rpc_loop": "polling_manager",
        "setup_arp_spoofing_protection": "bridge vif port_details",
        "setup_entry_for_arp_reply": "br action local_vid mac_address ip_address",
        "setup_integration_br": "",
        "setup_physical_bridges": "bridge_mappings",
        "setup_rpc": "",
        "treat_vif_port": "vif_port ...",
        "tunnel_delete": "context kwargs",
        "tunnel_sync": "",
        "tunnel_update": "context kwargs",
        "update_stale_ofport_rules": "",
    }, called={
        "_clean_network_ports": "port_id",
        "_get_port_lvm_and_vif": "vif_id ...",
        "cleanup_tunnel_port": "br tun_ofport tunnel_type",
        "get_port_stats": "port_info ancillary_port_info",
        "get_tunnel_name": "network_type local_ip remote_ip",
        "port_dead": "port log_errors",
        "port_unbound": "vif_id ...",
        "process_ports_events": "events registered_ports ancillary_ports "
            "old_ports_not_ready failed_devices failed_ancillary_devices ...",
        "provision_local_vlan": "net_uuid network_type physical_network segmentation_id",
        "treat_devices_removed": "devices",
    }),
    "br_int": Holder(f"{_NATIVE}.br_int:OVSIntegrationBridge", overridden={
        "_send_msg": "msg ...",
        "_send_msg_retry?": "app msg reply_cls reply_multi",
        "_set_egress_bw_limit_for_port": "port_name max_kbps max_burst_kbps ...",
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
        "install_dscp_marking_rule?": "port dscp_mark",
        "request_cookie": "",
        "run_ofctl": "cmd args process_input",
        "set_db_attribute": "table_name record column value ...",
        "setup_controllers": "conf",
        "setup_default_table": "...",
        "unset_cookie": "cookie",
    }, called={"_get_dp": "", "set_controller_field": "field value",
        "uninstall_flows": "table_id strict priority ..."}),
    "br_tun": Holder(f"{_NATIVE}.br_tun:OVSTunnelBridge", overridden={
        "add_tunnel_port": "port_name remote_ip ...",
        "delete_port": "port_name",
        "setup_default_table": "...",
    }),
    "br_phys": Holder(f"{_NATIVE}.br_phys:OVSPhysicalBridge", overridden={
        "setup_default_table": "",
    }),
    "monitor": Holder("neutron.agent.ovsdb.native.connection:OvsIdlMonitor", called={
        "notify": "event row ...",
    }),
    "callbacks": Holder("neutron_lib.callbacks.registry", called={
        "_get_callback_manager": "",
    }),
    "subscriptions": Holder("callbacks", used="_index"),
    "agent": Holder("agent", {
        "plugin_rpc": ("LoopClient", "Wiring does not wait for neutron-server"),
        "ext_manager": ("Extensions", "An extension's failure is its port's alone"),
        "polling_interval": ("Loop.neutrons_sleep", "A change wakes the loop"),
    }, used=" ".join(NeutronAgent.__annotations__) + " added_bridges agent_state iter_num "
        "prevent_arp_spoofing int_br._app int_br.reserved_cookies vlan_manager.add "
        "vlan_manager.mapping plugin_rpc.get_device_details plugin_rpc.tunnel_sync "
        "plugin_rpc.update_device_list"),
    "replica": Holder("agent.ovs.ovsdb", used="ovsdb_connection.lock idl_monitor.state "
        "idl_monitor._last_seqno idl_monitor._monitor_request_id idl_monitor._session "
        "idl_monitor.notify_handler idl_monitor.tables"),
    "cache": Holder("agent.plugin_rpc.remote_resource_cache", {
        "_puller": ("Cache", "A lookup on the loop does not wait for neutron-server"),
        "_get_changed_fields": ("Cache.note_change", "The echo of a report is known"),
        "record_resource_remove?": ("Cache.keep", "A port that leaves stays a member"),
    }, used="_cache_by_type_and_id _deleted_ids_by_type _satisfied_server_queries "
        "resource_types"),
    "groups": Holder("agent.sg_plugin_rpc", {
        "_get_security_group_member_ips": ("Members.fill_in", "Members are listed whole, once"),
        "_get_address_group_ips?": ("Members.fill_in_addresses", "Addresses are listed whole"),
    }, used="rcache._flood_cache_for_query"),
    "sg_agent": Holder("agent.sg_agent", {
        "remove_devices_filter": ("Firewall.remove_filters", "A parked port keeps its chains"),
        "security_groups_member_updated": ("Addresses.note_change", "A member's change touches no filter"),
        "refresh_firewall": ("Dependencies.refresh", "A rule's change makes only that rule's flows"),
        "firewall_refresh_needed": ("Addresses.has_news", "It still wakes the loop"),
    }, called={
        "setup_port_filters": "new_devices updated_devices",
        "_update_security_group_info": "security_groups security_group_member_ips",
    }, used="context devices_to_refilter firewall plugin_rpc"),
    "firewall": Holder("agent.sg_agent.firewall", {
        "int_br": ("Filters.bridge", "No queue hides a flow's owner"),
        "_set_port_filters": ("Filters.write", "A port owns its filter"),
        "_initialize_tracked_egress": ("Filters.write_once", "Each rule is written by itself"),
        "_initialize_tracked_ingress": ("Filters.write_once", "The same"),
        "_update_flows_for_port": ("Filters.replace", "A filter is written once"),
        "delete_all_port_flows": ("Filters.delete", "A shared address pair stays"),
        "_initialize_egress_no_port_security": ("Filters.write_bypass", "A port owns its bypass"),
        "_remove_egress_no_port_security": ("Filters.write_bypass", "The same"),
        "_cleanup_stale_sg": ("RemoteGroups.spare", "A group in use is not forgotten"),
    }, called={"add_flows_from_rules": "port"}, used="int_br.apply_flows int_br.br sg_port_map.get_sg sg_port_map.ports "
        "sg_port_map.unfiltered sg_to_delete"),
    "conjunctions": Holder("agent.sg_agent.firewall.conj_ip_manager", {
        "add": ("RemoteGroups.note_need", "Each port's remote groups are known"),
        "update_flows_for_vlan": ("RemoteGroups.outdate", "They are written once a batch"),
    }, used="conj_ids flow_state"),
    "conntrack": Holder("agent.sg_agent.firewall.ipconntrack", {
        "delete_conntrack_state_by_remote_ips": ("RefusedConnections.note", "conntrack runs only for a port that has a refused connection"),
    }),
    "iptables": Holder("agent.sg_agent.firewall", {
        "defer_apply": ("Firewall.defer_apply", "An error at a start deletes no chain"),
        "_update_ipset_members": ("Ipsets.update", "A set is filled anew after a failure"),
    }, used="devices_with_updated_sg_members filter_defer_apply_off filter_defer_apply_on"),
    "ipset": Holder("agent.sg_agent.firewall.ipset", {
        "_apply": ("Ipsets.run", "A failed delete of a member is tried again"),
    }, used="_refresh_set get_name ipset_sets"),
    "dvr": Holder("agent.dvr_agent", {
        "plugin_rpc": ("DvrClient", "A guest is routed while neutron-server is away"),
        "bind_port_to_dvr": ("Routing.bind", "A port owns its routing"),
    }, used="dvr_mac_address dvr_mac_address_update local_dvr_map local_ports registered_dvr_macs"),
    "qos": Holder("extension", {
        "_process_update_policy": ("Policies.note_push", "No push of a policy is lost"),
    }, used="policy_map.get_policy policy_map.get_port_policy policy_map.known_policies "
        "policy_map.qos_policy_ports policy_map.update_policy resource_rpc.pull "
        "resource_rpc.bulk_pull"),
    "local_ip": Holder("extension", {
        "add_local_ip_flows": ("LocalIp.add", "The flows return with their port"),
        "delete_local_ip_flows": ("LocalIp.remove", "They leave with it"),
    }, used="local_ip_updates"),
}
# fmt: on
