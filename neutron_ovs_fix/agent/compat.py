"""Every difference between releases.

Importing this module imports nothing from Neutron: see load_stock_entry().
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from importlib import metadata
from typing import Any, Callable, Iterator

STOCK_SCRIPT = "neutron-openvswitch-agent"
#: The newest major release that the tests run on.
NEWEST_TESTED = 29

PACKAGE = "neutron.plugins.ml2.drivers.openvswitch.agent"
AGENT_MODULE = f"{PACKAGE}.ovs_neutron_agent"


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
            importlib.import_module(f"{PACKAGE}.openflow.native.ovs_oskenapp")
            return main
    raise ImportError(f"no console script {STOCK_SCRIPT}")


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
