"""The writer's flows are stock's, and Prometheus can use the agent's metrics."""

import contextlib
import re
import time
from pathlib import Path

import pytest

from neutron_ovs_fix.agent.switch.bridge import Bridge
from neutron_ovs_fix.openflow.flow import read_flow
from tests.sandbox import oracle
from tests.sandbox.processes import STATE, run

HERE = Path(__file__).parent
ALERTS = HERE.parents[2] / "packaging/agent/alerts.yml"
METRICS = STATE / "agent.prom"


@pytest.fixture(scope="module")
def host(cloud):
    """A host that has only gained ports, of every kind that has flows of its own."""
    host = cloud.host(
        {
            "agent": {"l2_population": True, "arp_responder": True},
            "ovs_fix": {"metrics_file": METRICS, **oracle.COMPARING},
        }
    ).start("fix")
    api = cloud.api
    tunnelled, provider = api.network(), api.network("vlan")
    pair = {"ip_address": "198.18.255.250", "mac_address": "02:00:00:00:00:0b"}
    group = api.security_group(remote=True)
    guests = [
        host.guest(tunnelled, security_groups=[group]),
        host.guest(tunnelled, security_groups=[group], allowed_address_pairs=[pair]),
        host.guest(tunnelled, port_security_enabled=False),
        host.guest(provider, qos_policy_id=api.qos_policy()),
    ]
    for guest in guests:
        guest.plug().wait_for_status("ACTIVE")
    host.agent.settle()
    yield host
    host.stop()


def test_every_metric_that_an_alert_needs_is_written(host):
    written = host.agent.wait_for(
        lambda: 'state="wired"} 4.0' in METRICS.read_text() and METRICS.read_text(),
        "the metrics to count four wired ports",
    )
    run("promtool", "check", "metrics", input=written)
    needed = set(re.findall(r"neutron_ovs_fix_\w+", ALERTS.read_text()))
    assert needed
    assert needed <= set(re.findall(r"^\w+", written, re.MULTILINE))


def test_each_alert_fires_for_an_ill_host_and_none_for_a_well_one():
    assert "SUCCESS" in run("promtool", "test", "rules", HERE / "alert_cases.yml")


def test_a_flow_that_calls_a_port_by_its_name_is_written_too(host):
    def ofctl(command, arguments, text):
        with contextlib.suppress(RuntimeError):
            words = "ovs-ofctl", command, "br-named", *arguments
            return host.switch.run(*words, input=text)

    host.switch.add_bridge("br-named")
    host.switch.vsctl(
        *("add-port", "br-named", "named"),
        *("--", "set", "Interface", "named", "type=internal", "ofport_request=7"),
    )
    bridge = Bridge("br-named", ofctl, 1, time.monotonic)
    bridge.table.add(read_flow("table=1,actions=output:named"), bridge.owner)
    bridge.commit()
    written = bridge.dump("table=1")
    host.switch.vsctl("del-br", "br-named")
    assert [read_flow(line).actions for line in written] == ["output:7"]


def test_a_match_that_is_understood_keeps_its_key_when_the_switch_prints_it(tmp_path):
    """Or the healer would take the printed flow for a stray, and delete it."""
    matches = [f"dl_type={number}" for number in range(0x600, 0x10000)]
    matches += [f"{ip},nw_proto={n}" for ip in ("ip", "ipv6") for n in range(256)]
    matches += [f"in_port={number}" for number in (1, 0xFEFF, *range(0xFFF8, 0xFFFF))]
    matches += [f"ct_state={n}{mask}" for n in range(64) for mask in ("", "/63")]
    bits = [high << 12 | low for high in range(16) for low in (0, 5, 0xFFF)]
    matches += [f"vlan_tci={value & mask}/{mask}" for value in bits for mask in bits]
    path = tmp_path / "flows"
    path.write_text("".join(f"{match} actions=drop\n" for match in matches))
    printed = re.findall(" ADD (.*)", run("ovs-ofctl", "parse-flows", path))
    assert len(printed) == len(matches)
    pairs = zip(map(read_flow, matches), map(read_flow, printed))
    assert [(a, b) for a, b in pairs if a.is_understood and a.key != b.key] == []


def test_an_idle_hosts_flows_are_not_written_again_and_again(host):
    """The switch prints some in other words, and starts a flow's age at each write."""

    def youngest():
        bridges = "br-int", "br-tun", "br-phys"
        dump = "".join(host.switch.run("ovs-ofctl", "dump-flows", b) for b in bridges)
        flows = (line.partition(" actions=")[0] for line in dump.splitlines())
        lasting = "".join(flow for flow in flows if "_timeout=" not in flow)
        return min(map(float, re.findall(r"duration=([\d.]+)s", lasting)))

    goal = 5 * oracle.COMPARING["heal_interval"]
    host.agent.wait_for(lambda: youngest() > goal, "the flows to rest", interval=1)


def test_a_host_that_only_gained_ports_has_what_stock_writes(host):
    oracle.wait_for_comparison(host.agent)
    assert oracle.drift(host.agent, since=None) == []
    assert oracle.differences_from_a_fresh_agent(host, "stock") == ([], [])
