"""Every difference between releases."""

from __future__ import annotations

from typing import Any

from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_neutron_agent

#: They moved to neutron-lib in 21.
CONSTANTS = getattr(ovs_neutron_agent, "ovs_const", None) or ovs_neutron_agent.constants


def is_current(idl: Any) -> bool:
    """Connected, and loaded since? python-ovs has no public way to ask."""
    pending = ("_server_schema", "_server_monitor", "_monitor")
    return bool(
        idl._session.is_connected()
        and idl._session.get_seqno() == idl._last_seqno
        and all(getattr(idl, f"{name}_request_id", None) is None for name in pending)
        and idl.state == getattr(idl, "IDL_S_MONITORING", idl.state)  # from 2.16
    )


def restore_qos_flow(agent: Any) -> None:
    """Before 29 the extension does not rewrite it after an OVS restart."""
    restore = getattr(agent.int_br, "set_queue_for_ingress_bandwidth_limit", None)
    does_it_itself = hasattr(agent.ext_manager, "handle_switch_restart")
    if restore and "qos" in agent.ext_manager.names() and not does_it_itself:
        restore()


def forget_source_binding(port: Any, host: str) -> None:
    """29 takes it for the start of another migration, and leaves the port DOWN."""
    active = [b for b in port.bindings if b.status == "ACTIVE"] if port else []
    if any(binding.host == host for binding in active):
        port.bindings = active


def active_ports(agent: Any) -> set[str]:
    """Stein cannot ask."""
    ask = getattr(agent.plugin_rpc, "get_ports_by_vnic_type_and_host", None)
    ports = ask(agent.context, "normal", agent.conf.host) if ask else []
    return {port["id"] for port in ports if port["status"] == "ACTIVE"}
