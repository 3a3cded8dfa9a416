"""Cut Neutron off from the machine, and connect it to the models."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from types import SimpleNamespace
from typing import Any
from unittest import mock

from os_ken.ofproto import ofproto_v1_3, ofproto_v1_3_parser
from oslo_config import cfg

from neutron_ovs_fix import stock

NATIVE = "neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native"
AGENT = f"{stock.AGENT_MODULE}.OVSNeutronAgent"
BR_INT = f"{NATIVE}.br_int.OVSIntegrationBridge"
MONITOR = "neutron.agent.common.ovsdb_monitor.SimpleInterfaceMonitor"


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


def connect(stack: contextlib.ExitStack, host: Any) -> dict[str, Any]:
    """Patch until the stack is closed. Returns the agent's bridge_classes."""
    _register_options()
    for group, name, value in (
        ("AGENT", "report_interval", 0),
        ("SECURITYGROUP", "firewall_driver", "openvswitch"),
    ):
        cfg.CONF.set_override(name, value, group)
        stack.callback(cfg.CONF.clear_override, name, group)

    def setup_rpc(agent: Any) -> None:
        agent.plugin_rpc = agent.sg_plugin_rpc = host.server
        agent.dvr_plugin_rpc = agent.state_rpc = agent.connection = mock.Mock()
        agent.context = None

    def nothing(*_args: Any, **_options: Any) -> None:
        pass

    datapath = SimpleNamespace(ofproto=ofproto_v1_3, ofproto_parser=ofproto_v1_3_parser)
    replacements = {
        f"{stock.AGENT_MODULE}.time": host.clock,
        "neutron_ovs_fix.agent.agent.time": host.clock,
        "neutron_ovs_fix.agent.sweep.time": host.clock,
        "neutron_ovs_fix.extras.agent.time": host.clock,
        "neutron_ovs_fix.extras.repairs.threading": mock.Mock(),  # no notifications
        "neutron_ovs_fix.extras.pacer.time": host.clock,
        "neutron_ovs_fix.extras.pacer.threading": SimpleNamespace(
            Lock=threading.Lock, Event=lambda: host.clock
        ),
        f"{AGENT}.setup_rpc": setup_rpc,
        f"{AGENT}.setup_integration_br": nothing,
        f"{AGENT}.setup_ancillary_bridges": lambda *_: [],
        f"{AGENT}._check_and_handle_signal": host.between_iterations,
        f"{BR_INT}._get_dp": lambda _: (datapath, ofproto_v1_3, ofproto_v1_3_parser),
        f"{BR_INT}._send_msg": host.table.send,
        f"{BR_INT}.run_ofctl": host.table.run_ofctl,
        f"{BR_INT}.check_canary_table": host.canary,
        f"{BR_INT}.add_protocols": nothing,
        f"{MONITOR}.is_active": lambda _: True,
        f"{MONITOR}.start": lambda *_, **__: host.deliver(host.ovsdb.initial()),
        f"{MONITOR}.stop": nothing,
        "eventlet.sleep": nothing,
        "neutron.agent.common.ovs_lib.BaseOVS.capabilities": {},
        "neutron.agent.common.ovs_lib.BaseOVS.config": {},
        "neutron.agent.common.ovs_lib.BaseOVS.get_bridges": lambda _: ["br-int"],
        "neutron.agent.common.utils.default_rp_hypervisors": nothing,
        "neutron.agent.linux.ip_conntrack.OvsIpConntrackManager": mock.Mock,
        "neutron.agent.linux.openvswitch_firewall.iptables.Helper": (
            lambda _bridge: mock.Mock()
        ),
        "neutron.agent.ovsdb.impl_idl.api_factory": lambda: host.ovsdb,
        "neutron.agent.ovsdb.native.helpers.enable_connection_uri": nothing,
        "neutron_lib.callbacks.registry._CALLBACK_MANAGER": None,
    }
    for target, replacement in replacements.items():
        # create: old releases lack some of these.
        stack.enter_context(mock.patch(target, replacement, create=True))
    bridge = importlib.import_module(f"{NATIVE}.br_int").OVSIntegrationBridge
    return {
        "br_int": functools.partial(bridge, os_ken_app=None),
        "br_phys": mock.Mock,
        "br_tun": mock.Mock,
    }
