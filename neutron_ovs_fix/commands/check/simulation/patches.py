"""Cut Neutron off from the machine, and connect it to the models."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from types import SimpleNamespace
from typing import Any
from unittest import mock

from neutron.agent import rpc as agent_rpc
from neutron.api.rpc.callbacks.consumer import registry as push_registry
from neutron.api.rpc.handlers import securitygroups_rpc
from os_ken.ofproto import ofproto_v1_3, ofproto_v1_3_parser
from oslo_config import cfg

from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.simulation.models import Models
from neutron_ovs_fix.commands.check.simulation.openflow import Monitor
from neutron_ovs_fix.commands.check.simulation.ovsdb_api import Api
from neutron_ovs_fix.commands.check.simulation.resources import PHYSICAL_NETWORK

NATIVE = f"{stock.PACKAGE}.openflow.native"
AGENT = f"{stock.AGENT_MODULE}.OVSNeutronAgent"
BRIDGE = f"{NATIVE}.ovs_bridge.OVSAgentBridge"
MONITOR = "neutron.agent.common.ovsdb_monitor.SimpleInterfaceMonitor"
BRIDGE_CLASSES = {
    "br_int": "OVSIntegrationBridge",
    "br_phys": "OVSPhysicalBridge",
    "br_tun": "OVSTunnelBridge",
}


@functools.lru_cache(maxsize=None)
def _register_options() -> None:
    """What the agent's main() would register, as far as this release has it."""
    importlib.import_module(stock.AGENT_MODULE)
    common = importlib.import_module("neutron.common.config")
    getattr(common, "register_common_config_options", lambda: None)()
    service = importlib.import_module("neutron.conf.service")
    service.register_service_opts(service.RPC_EXTRA_OPTS, cfg.CONF)
    ml2 = importlib.import_module("neutron.conf.plugins.ml2.config")
    ml2.register_ml2_plugin_opts(cfg.CONF)


def connect(stack: contextlib.ExitStack, host: Models) -> dict[str, Any]:
    """Patch until the stack is closed. Returns the agent's bridge_classes."""
    _register_options()
    for group, name, value in (
        (None, "host", host.NAME),
        ("AGENT", "report_interval", 0),
        ("AGENT", "tunnel_types", ["vxlan"]),
        ("AGENT", "l2_population", True),
        ("OVS", "local_ip", "192.0.2.1"),
        ("OVS", "bridge_mappings", [f"{PHYSICAL_NETWORK}:br-phys"]),
        ("SECURITYGROUP", "firewall_driver", "openvswitch"),
    ):
        cfg.CONF.set_override(name, value, group)
        stack.callback(cfg.CONF.clear_override, name, group)
    replacements = {**_process(host), **_switch(host), **_server(host)}
    for target, replacement in replacements.items():
        # Old releases lack some of these attributes, so they may have to be created.
        stack.enter_context(mock.patch(target, replacement, create=True))
    app = SimpleNamespace(register_handler=_nothing, observe_event=_nothing)
    return {
        key: functools.partial(
            getattr(importlib.import_module(f"{NATIVE}.{key}"), name), os_ken_app=app
        )
        for key, name in BRIDGE_CLASSES.items()
    }


def isolate_callbacks(stack: contextlib.ExitStack) -> None:
    """What an agent subscribes to from now on is forgotten when the stack closes."""
    manager = "neutron_lib.callbacks.registry._CALLBACK_MANAGER"
    stack.enter_context(mock.patch(manager, None))
    stack.callback(push_registry.clear)


def _nothing(*_args: Any, **_options: Any) -> None:
    pass


def _process(host: Models) -> dict[str, Any]:
    """Time, threads, signals and other programs."""

    def execute(command: list[Any], *_args: Any, **_options: Any) -> str:
        host.commands.append([str(word) for word in command])
        return ""

    no_delay = SimpleNamespace(sleep=_nothing, time=host.clock.time)
    return {
        f"{stock.AGENT_MODULE}.time": host.clock,
        "neutron_ovs_fix.agent.agent.time": host.clock,
        "neutron_ovs_fix.agent.jobs.start": host.tasks.start,
        "neutron_ovs_fix.agent.ports.pacer.time": host.clock,
        "neutron_ovs_fix.agent.ports.pacer.threading": SimpleNamespace(
            Lock=threading.Lock, Event=lambda: host.clock
        ),
        f"{AGENT}._check_and_handle_signal": host.between_iterations,
        f"{stock.AGENT_MODULE}.systemd": SimpleNamespace(notify_once=_nothing),
        "neutron_ovs_fix.agent.sync.agreement.time": SimpleNamespace(
            sleep=lambda _seconds: host.server.send_pushes()
        ),
        "eventlet.sleep": _nothing,
        "neutron.agent.common.ovs_lib.time": no_delay,
        "neutron.agent.common.polling.time": no_delay,
        "neutron.agent.linux.openvswitch_firewall.firewall.time": no_delay,
        "neutron.agent.common.utils.default_rp_hypervisors": _nothing,
        "neutron.agent.common.utils.execute": execute,
        "neutron.agent.linux.utils.execute": execute,
        "neutron.agent.linux.ip_conntrack.OvsIpConntrackManager": mock.Mock,
        "neutron.agent.linux.openvswitch_firewall.iptables.Helper": (
            lambda _bridge: mock.Mock()
        ),
    }


def _switch(host: Models) -> dict[str, Any]:
    api = Api(host.ovsdb, host.deliver)
    datapath = SimpleNamespace(ofproto=ofproto_v1_3, ofproto_parser=ofproto_v1_3_parser)

    def send(bridge: Any, *args: Any, **options: Any) -> Any:
        return host.tables[bridge.br_name].send(*args, **options)

    def run_ofctl(bridge: Any, command: str, *args: Any, **options: Any) -> str | None:
        if command == "dump-ports-desc":
            return "".join(
                f" {row.ofport[0]}({row.name[:15]}): addr:00:00:00:00:00:00\n"
                for row in host.ovsdb.rows.values()
                if row.bridge == bridge.br_name and row.has_device
            )
        return host.tables[bridge.br_name].run_ofctl(command, *args, **options)

    return {
        "neutron_ovs_fix.agent.switch.monitor.Monitor": (
            lambda bridge, _spawn: Monitor(host.tables[bridge])
        ),
        f"{BRIDGE}._get_dp": lambda _: (datapath, ofproto_v1_3, ofproto_v1_3_parser),
        f"{BRIDGE}._send_msg": send,
        "neutron.agent.common.ovs_lib.OVSBridge.run_ofctl": run_ofctl,
        f"{MONITOR}.is_active": lambda _: True,
        f"{MONITOR}.start": lambda *_, **__: host.deliver(host.ovsdb.initial()),
        f"{MONITOR}.stop": _nothing,
        "neutron.agent.ovsdb.impl_idl.api_factory": lambda: api,
        "neutron.agent.ovsdb.native.helpers.enable_connection_uri": _nothing,
    }


def _server(host: Models) -> dict[str, Any]:
    """Neutron's setup_rpc() runs, and the clients that it makes reach the model."""
    server = host.server
    real_details = agent_rpc.CacheBackedPluginApi.get_device_details
    shim = securitygroups_rpc.SecurityGroupServerAPIShim
    real_group_info = shim.security_group_info_for_devices

    def details(api: Any, context: Any, device: str, *args: Any, **options: Any) -> Any:
        server.before_call("details")
        if device in server.failing:
            raise RuntimeError(f"the details of {device} cannot be had")
        return real_details(api, context, device, *args, **options)

    def group_info(*args: Any, **options: Any) -> Any:
        server.before_call("security_groups")
        return real_group_info(*args, **options)

    def bulk_pull(context: Any, resource_type: str, filter_kwargs: Any) -> Any:
        """The objects are not serialized, which would double the time of a run."""
        arguments = {"resource_type": resource_type, "filter_kwargs": filter_kwargs}
        return server.call(context, "bulk_pull", **arguments)

    puller = SimpleNamespace(bulk_pull=bulk_pull, client=server)
    connection = SimpleNamespace(
        create_consumer=_nothing, consume_in_threads=_nothing, close=_nothing
    )
    handlers = "neutron.api.rpc.handlers"
    return {
        "neutron_lib.rpc.get_client": lambda *_args, **_options: server,
        "neutron_lib.rpc.Connection": lambda: connection,
        "neutron_lib.rpc.get_notifier": lambda *_: SimpleNamespace(info=_nothing),
        "neutron_lib.context.get_admin_context": _nothing,
        "neutron_lib.context.get_admin_context_without_session": _nothing,
        f"{handlers}.resources_rpc.ResourcesPullRpcApi": lambda: puller,
        f"{handlers}.securitygroups_rpc.{shim.__name__}."
        "security_group_info_for_devices": group_info,
        "neutron.agent.rpc.CacheBackedPluginApi.get_device_details": details,
    }
