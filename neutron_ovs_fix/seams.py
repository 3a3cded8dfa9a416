"""Does the installed Neutron have what our agent overrides and calls?

The agent's script asks before it starts, and `check` reports the answer.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
from typing import Any

from neutron_ovs_fix.stock import AGENT_MODULE, PACKAGE

#: What we override or call, with its parameters. "..." stands for any others.
SEAMS = {
    f"{AGENT_MODULE}:OVSNeutronAgent": {
        "__init__": "bridge_classes ext_manager conf ...",
        "_agent_has_updates": "polling_manager",
        "_clean_network_ports": "port_id",
        "_get_ofport_moves": "current previous",
        "_get_port_lvm_and_vif": "vif_id ...",
        "_handle_ovs_restart": "polling_manager",
        "_report_state": "",
        "cleanup_stale_flows": "",
        "loop_count_and_wait": "start_time port_stats",
        "port_bound": "port net_uuid network_type physical_network segmentation_id "
        "fixed_ips ...",
        "port_dead": "port ...",
        "port_unbound": "vif_id ...",
        # To 22, ovs_restarted follows sync.
        "process_port_info": "start polling_manager sync ... updated_ports_copy "
        "consecutive_resyncs ports_not_ready_yet failed_devices "
        "failed_ancillary_devices",
        "process_activated_bindings": "port_info activated_bindings_copy",
        "process_network_ports": "port_info provisioning_needed",
        "treat_devices_removed": "devices",
        "treat_devices_skipped": "devices",
        "update_retries_map_and_remove_devs_not_to_retry": "failed_devices "
        "failed_ancillary_devices failed_devices_retries_map",
    },
    f"{PACKAGE}.openflow.native.br_int:OVSIntegrationBridge": {
        "_get_dp": "",
        "_send_msg": "msg ...",
        "get_vif_port_by_id": "port_id",
        "get_vifs_by_ids": "port_ids",
        "uninstall_flows": "table_id ...",
        "unset_cookie": "cookie",
    },
    "neutron.agent.ovsdb.native.connection:OvsIdlMonitor": {"notify": "event row ..."},
    "oslo_log:handlers": {"_get_binary_name": ""},
}


def missing_seams() -> list[str]:
    """Each seam that the installed Neutron lacks, in words."""
    missing = []
    for path, functions in SEAMS.items():
        module, _, owner = path.partition(":")
        for name, expected in functions.items():
            try:
                function = getattr(_import_from(module, owner), name)
            except (ImportError, AttributeError):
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
