"""The console script, up to the point where it hands over to Neutron."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from neutron_lib import rpc

from neutron_ovs_fix import stock
from neutron_ovs_fix.agent import bridge, seams
from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.compat import StockAgent
from neutron_ovs_fix.agent.consumers import Consumers
from neutron_ovs_fix.simulation.host import Host
from tests.unit.agent.steps import plug

SCRIPT = """
import sys
from neutron_ovs_fix import stock
from neutron_ovs_fix.cmd import agent
sys.argv[0] = "/opt/bin/neutron-openvswitch-agent-fix"
load = stock.load_entry
def load_and_alter():
    load()
    module = sys.modules[stock.AGENT_MODULE]
    {alter}
    def stock_main():
        from neutron.agent.linux import iptables_manager
        from oslo_log import handlers
        print(module.OVSNeutronAgent.__module__, sys.argv[0],
              iptables_manager.binary_name, handlers._get_binary_name())
        return 7
    return stock_main
stock.load_entry = load_and_alter
sys.exit(agent.main())
"""


def run_entry(alter="pass"):
    command = [sys.executable, "-c", SCRIPT.format(alter=alter)]
    return subprocess.run(command, capture_output=True, text=True)


def test_neutrons_main_gets_our_class_under_stocks_name():
    done = run_entry()
    assert done.stdout.split() == [
        "neutron_ovs_fix.agent.agent",
        "/opt/bin/neutron-openvswitch-agent",
        "neutron-openvswi",
        "neutron-openvswitch-agent",
    ]
    assert done.returncode == 7


def test_a_missing_seam_stops_it_before_neutrons_main():
    done = run_entry("del module.OVSNeutronAgent.process_port_info")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Neutron {stock.release()}" in done.stderr
    assert "OVSNeutronAgent.process_port_info is missing" in done.stderr


def test_no_consumer_waits_for_another_to_close(monkeypatch):
    """One after another, their seconds would add up to the forced exit."""
    monkeypatch.setattr(
        rpc.Connection, "consume_in_threads", rpc.Connection.consume_in_threads
    )
    consumers, all_stopping, closed = Consumers(), threading.Barrier(6, timeout=30), []
    for _connection in range(2):
        connection = rpc.Connection()
        connection.servers = [
            SimpleNamespace(
                start=lambda: None,
                stop=all_stopping.wait,
                wait=lambda: closed.append(True),
            )
        ] * 3
        connection.consume_in_threads()
    consumers.close(wait=60)
    assert len(closed) == 6


def test_this_release_has_every_seam():
    assert seams.missing_seams() == []


def test_a_changed_signature_is_a_missing_seam(monkeypatch):
    monkeypatch.setattr(StockAgent, "treat_devices_removed", lambda self, ports, why: 0)
    assert seams.missing_seams() == [
        "OVSNeutronAgent.treat_devices_removed takes (ports why), not (devices)"
    ]


@pytest.mark.parametrize(
    "ours", [Agent, bridge.IntegrationBridge], ids=lambda cls: cls.__name__
)
def test_every_override_is_a_checked_seam(ours):
    *mixins, theirs = ours.__bases__
    overrides = {
        name
        for cls in (ours, *mixins)
        for name in vars(cls)
        if callable(getattr(ours, name)) and hasattr(theirs, name)
    }
    checked = seams.SEAMS[f"{theirs.__module__}:{theirs.__name__}"]
    assert overrides - {"__init__"} <= checked.keys()


def test_a_missing_attribute_is_a_refusal_before_any_port_is_touched(bare_host):
    row = plug(bare_host, 5)
    del bare_host.ovsdb.idl._last_seqno
    with pytest.raises(ValueError, match=r"lacks agent\.ovs\.\S+\._last_seqno"):
        bare_host.start_agent(Agent)
    assert row.port == {}


def test_steins_ovs_ofctl_driver_is_refused():
    with pytest.raises(ValueError, match="of_interface = native"):
        bridge.replace_classes(
            dict.fromkeys(("br_int", "br_phys", "br_tun"), object), None
        )


@pytest.mark.parametrize(("release", "warns"), [("29.1.0", False), ("99.0.0", True)])
def test_a_newer_release_warns_and_runs(monkeypatch, caplog, release, warns):
    monkeypatch.setattr(stock, "release", lambda: release)
    with Host(Agent) as host:
        host.boot(5)
        assert host.problems() == set()
    assert (f"Neutron {release} is newer" in caplog.text) == warns
