"""The seams that we use, and every difference between releases.

Importing this module imports nothing from Neutron: see load_stock_entry().
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from importlib import metadata
from typing import Any, Callable, Iterator

STOCK_SCRIPT = "neutron-openvswitch-agent"
#: The newest major release that the tests run on.
NEWEST_TESTED = 29

_PACKAGE = "neutron.plugins.ml2.drivers.openvswitch.agent"
AGENT_MODULE = f"{_PACKAGE}.ovs_neutron_agent"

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
    f"{_PACKAGE}.openflow.native.br_int:OVSIntegrationBridge": {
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


def release() -> str:
    return metadata.version("neutron")


def is_newer_than_tested() -> bool:
    return int(release().partition(".")[0]) > NEWEST_TESTED


def load_stock_entry() -> Callable[[], Any]:
    """Import stock's main(). This picks eventlet or threads, so it must come first."""
    for entry in metadata.distribution("neutron").entry_points:
        if (entry.group, entry.name) == ("console_scripts", STOCK_SCRIPT):
            main: Callable[[], Any] = entry.load()
            # os-ken starts its ofctl service for the module that first imports it.
            importlib.import_module(f"{_PACKAGE}.openflow.native.ovs_oskenapp")
            return main
    raise ImportError(f"no console script {STOCK_SCRIPT}")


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


@contextlib.contextmanager
def agent_class(cls: type) -> Iterator[None]:
    """Point the global through which Neutron's main() builds its agent at `cls`."""
    module: Any = importlib.import_module(AGENT_MODULE)
    previous, module.OVSNeutronAgent = module.OVSNeutronAgent, cls
    try:
        yield
    finally:
        module.OVSNeutronAgent = previous


@functools.lru_cache(maxsize=None)
def ovs_constants() -> Any:
    """They moved to neutron-lib in 21."""
    module = importlib.import_module(AGENT_MODULE)
    return getattr(module, "ovs_const", None) or module.constants


def is_current(idl: Any) -> bool:
    """Is the replica connected, and loaded since it last connected?

    python-ovs has no public way to ask, and no "monitoring" state before 2.16.
    """
    pending = ("_server_schema", "_server_monitor", "_monitor")
    return bool(
        idl._session.is_connected()
        and idl._session.get_seqno() == idl._last_seqno
        and all(getattr(idl, f"{name}_request_id", None) is None for name in pending)
        and idl.state == getattr(idl, "IDL_S_MONITORING", idl.state)
    )


def restore_qos_flow(agent: Any) -> None:
    """After an OVS restart. Before 29 the extension writes it only at its start."""
    restore = getattr(agent.int_br, "set_queue_for_ingress_bandwidth_limit", None)
    manager = agent.ext_manager
    does_it_itself = hasattr(manager, "handle_switch_restart")
    if restore and "qos" in manager.names() and not does_it_itself:
        restore()


def forget_source_binding(agent: Any, port_id: str) -> None:
    """For a port that has just migrated to this host.

    29 takes the source's binding, now inactive, for the start of another migration.
    It then skips the port, which stays DOWN.
    """
    port = agent.plugin_rpc.remote_resource_cache.get_resource_by_id("Port", port_id)
    active = [b for b in port.bindings if b.status == "ACTIVE"] if port else []
    if any(binding.host == agent.conf.host for binding in active):
        port.bindings = active


def ports_bound_to(agent: Any) -> list[dict[str, Any]]:
    """The server's ordinary ports for this host. Stein cannot ask."""
    ask = getattr(agent.plugin_rpc, "get_ports_by_vnic_type_and_host", None)
    return list(ask(agent.context, "normal", agent.conf.host)) if ask else []
