"""`trace` on two real hosts, one of each agent, beside real connections."""

import os
import shlex
import sys
from unittest import mock

import pytest

from neutron_ovs_fix.cmd import cli
from neutron_ovs_fix.commands.audit.faults.firewalls import Firewalls
from neutron_ovs_fix.commands.output.status import Failure
from tests.functional.audit.test_healthy import plug_trunk
from tests.sandbox.audit import ask, command, trace
from tests.sandbox.processes import run, wait_for

HTTPS = ("--protocol", "tcp", "--port", "443")
OUTSIDE = "203.0.113.9"
#: Nothing listens, so a refusal shows that the packet has arrived.
CONNECT = """
import socket, sys
try: socket.create_connection((sys.argv[1], 443), 2)
except ConnectionRefusedError: print("arrived")
except OSError: pass
"""


def arrives(source, target):
    inside = "ip", "netns", "exec", source.namespace
    return "arrived" in run(*inside, sys.executable, "-Sc", CONNECT, target.address)


def results(traced):
    print(*traced.rows.values(), traced.stderr, sep="\n")
    return {step: row["Result"] for step, row in traced.rows.items() if row["Result"]}


@pytest.fixture(scope="module")
def ours(cloud):
    host = cloud.host().start("fix")
    yield host
    host.stop()


def follow(cure, host):
    """Make the rule that a trace has asked for, as the `openstack` command would."""
    *words, group = shlex.split(cure.partition(";")[0])
    assert words[:6] == [
        "openstack",
        "security",
        "group",
        "rule",
        "create",
        "--ingress",
    ]
    given = dict(zip(words[6::2], words[7::2]))
    return host.api.add_rule(
        group,
        ethertype=given["--ethertype"],
        protocol=given["--protocol"],
        port_range_min=given["--dst-port"],
        port_range_max=given["--dst-port"],
        remote_ip_prefix=given["--remote-ip"],
    )


def test_one_command_names_the_rule_that_is_needed_and_then_that_rule(ours):
    network = ours.api.network()
    a = ours.boot(network)
    b = ours.boot(network, security_groups=[ours.api.security_group()])
    traced = trace(ours, a.id, b.id, *HTTPS)
    assert (traced.status, arrives(a, b)) == (1, False)
    assert results(traced) == {
        **dict.fromkeys(("egress", "network"), "passed"),
        **dict.fromkeys(("ingress", "verdict"), "dropped"),
        "api": "agrees",
    }
    alone = trace(ours, a.name, b.address, *HTTPS, cloud=False)
    assert (alone.status, results(alone)["api"]) == (1, "not checked")
    assert f"{a.address}/32 GROUP" in alone.rows["verdict"]["Cure"]

    rule = follow(traced.rows["verdict"]["Cure"], ours)
    wait_for(lambda: arrives(a, b), "the new rule")
    for ends in ((a.id[:8], b.mac), (a.address, b.name)):
        traced = trace(ours, *ends, "--port=443")
        assert (traced.status, results(traced)["verdict"]) == (0, "delivered")
        assert traced.rows["ingress"]["Rule"] == rule
    alone = trace(ours, a.name, b.name, *HTTPS, cloud=False)
    assert (alone.status, results(alone)["verdict"]) == (0, "delivered")
    assert "tp_dst=443" in alone.rows["ingress"]["Detail"]

    assert trace(ours, OUTSIDE, b.id, *HTTPS).status == 1
    assert trace(ours, OUTSIDE, b.id).status == 0
    assert results(trace(ours, b.id, OUTSIDE, *HTTPS))["verdict"] == "passed here"


@pytest.mark.parametrize("kind", ["vxlan", "vlan"])
def test_each_host_does_its_half(stock, ours, kind):
    network = ours.api.network(kind)
    a = stock.host.boot(network)
    b = ours.boot(network, security_groups=[ours.api.security_group()])
    wait_for(lambda: a.reaches(b), "the hosts to reach each other")
    traced = trace(a.host, a.id, b.id, *HTTPS)
    assert (traced.status, results(traced)["egress"], arrives(a, b)) == (
        1,
        "passed",
        False,
    )

    rule = follow(traced.rows["verdict"]["Cure"], ours)
    wait_for(lambda: arrives(a, b), "the new rule")
    traced = trace(a.host, a.id, b.id, *HTTPS)
    assert (traced.status, results(traced)["verdict"]) == (0, "passed here")
    way = "the tunnel to 198.51.100." if kind == "vxlan" else "physnet"
    assert way in traced.rows["network"]["Detail"]
    assert f"is ACTIVE on {ours.name}" in traced.rows["verdict"]["Detail"]
    where, _, command = traced.rows["verdict"]["Cure"].partition(": ")
    assert where == f"run on {ours.name}"
    words = [w for w in shlex.split(command)[2:] if not w.startswith("--config-file")]
    there = trace(ours, *words)
    assert (there.status, results(there)["verdict"]) == (0, "passed here")
    assert there.rows["ingress"]["Rule"] == rule

    bridge, match = ("br-tun", "table=2") if kind == "vxlan" else ("br-phys", "table=0")
    flow = f"{match},priority=900,tcp"
    a.host.switch.run("ovs-ofctl", "add-flow", bridge, f"{flow},actions=drop")
    traced, has_arrived = trace(a.host, a.id, b.id, *HTTPS), arrives(a, b)
    a.host.switch.run("ovs-ofctl", "--strict", "del-flows", bridge, flow)
    assert (traced.status, results(traced)["network"], has_arrived) == (
        1,
        "dropped",
        False,
    )
    assert f"{bridge}'s flow {match}, priority=900" in traced.rows["verdict"]["Detail"]


def test_an_address_is_that_of_the_other_end_s_network(stock, ours):
    fixed = {"fixed_ips": [{"ip_address": "198.18.7.7"}]}
    network = ours.api.network()
    a, b = ours.boot(network), stock.host.boot(network, **fixed)
    ours.boot(ours.api.network(), **fixed)
    for ends in ((a.id, b.address), (b.address, a.id)):
        assert (
            f"port {b.id} on {b.host.name}"
            in trace(ours, *ends).rows["packet"]["Detail"]
        )


def test_a_trunk_a_port_without_security_and_a_stopped_guest(ours):
    network = ours.api.network()
    plain = ours.boot(network, port_security_enabled=False)
    parent, child = plug_trunk(ours, network)
    ours.api.update_port(child.id, security_groups=[ours.cloud.security_group])
    ours.api.update_port(parent.id, security_groups=[ours.cloud.security_group])
    wait_for(lambda: plain.reaches(parent), "the trunk's parent to answer")
    assert results(trace(ours, plain.id, child.id))["ingress"] == "passed"
    for ends in ((plain, parent), (parent, plain)):
        traced = trace(ours, *(end.id for end in ends))
        assert (results(traced)["verdict"], traced.status) == ("delivered", 0)
    assert (
        trace(ours, plain.id, parent.id, *HTTPS).status,
        arrives(plain, parent),
    ) == (1, False)
    plain.lose_device()
    traced = trace(ours, parent.id, plain.id)
    assert (traced.status, results(traced)["destination"]) == (1, "dropped")


@pytest.mark.parametrize(("kind", "without"), [("vxlan", 2), ("vlan", 0)])
def test_between_networks_it_looks_for_a_router(ours, kind, without):
    networks = [ours.api.network(kind) for _ in range(2)]
    a, b = map(ours.boot, networks)
    router = {"device_owner": "network:router_interface", "device_id": "r1"}
    for network in networks:
        traced = trace(ours, a.id, b.id)
        assert traced.status == without
        assert "No router of Neutron's joins" in traced.rows["verdict"]["Detail"]
        ours.api.create("ports", "port", network_id=network, **router)
    traced = trace(ours, a.id, b.id)
    assert (traced.status, results(traced)["verdict"]) == (0, "passed here")
    assert "Router r1 joins" in traced.rows["verdict"]["Detail"]


def test_it_names_a_quarantine(ours):
    network = ours.api.network()
    a, b = ours.boot(network), ours.boot(network)
    assert ask(ours, "quarantine", b.id)[0] == 0
    traced = trace(ours, a.id, b.id, *HTTPS)
    assert (traced.status, a.reaches(b)) == (1, False)
    assert f"{b.name} is quarantined" in traced.rows["verdict"]["Detail"]
    assert traced.rows["verdict"]["Cure"].endswith(f"agent release {b.id}")
    # A closed port has no flow that shows its address.
    traced = trace(ours, a.address, b.address, cloud=False)
    assert (traced.status, results(traced)["verdict"]) == (2, "unknown")
    assert b.name in traced.rows["verdict"]["Detail"]
    traced = trace(ours, a.name, b.name, cloud=False)
    assert (traced.status, "It is closed" in traced.stderr) == (2, True)


def test_it_does_not_advise_to_enable_a_disabled_port_that_receives(cloud):
    """Stock only keeps a disabled port from sending."""
    stock = cloud.host().start("stock")
    try:
        network = stock.api.network()
        a, b = stock.boot(network), stock.boot(network)
        stock.api.update_port(b.id, admin_state_up=False)
        b.wait_for_status("DOWN")
        traced = trace(stock, a.id, b.id)
    finally:
        stock.stop()
    assert results(traced)["ingress"] == "passed"
    assert traced.rows["verdict"]["Cure"].endswith("closes the port, or detach it")


def test_it_says_how_to_remove_somebody_s_own_flow(ours):
    network = ours.api.network()
    a, b = ours.boot(network), ours.boot(network)
    flow = f"table=82,priority=200,icmp,reg5={b.ofport},actions=drop"
    ours.switch.run("ovs-ofctl", "add-flow", "br-int", flow)
    traced = trace(ours, a.id, b.id)
    assert (traced.status, results(traced)["api"]) == (1, "disagrees")
    assert results(traced)["destination"] == "warning"
    assert "source" not in results(traced)
    assert not a.reaches(b)
    ours.switch.run(*shlex.split(traced.rows["verdict"]["Cure"].partition("then: ")[2]))
    assert (trace(ours, a.id, b.id).status, a.reaches(b)) == (0, True)


def test_it_says_so_if_the_api_fails_as_a_disagreement_is_examined(ours, capsys):
    network = ours.api.network()
    a, b = ours.boot(network), ours.boot(network)
    flow = f"table=82,priority=200,icmp,reg5={b.ofport},actions=drop"
    ours.switch.run("ovs-ofctl", "add-flow", "br-int", flow)
    call = command(ours, a.id, b.id, cloud=True, name="trace")
    fails = mock.patch.object(Firewalls, "outcomes", side_effect=Failure("It is away."))
    with fails, mock.patch.dict(os.environ, call["env"], clear=True):
        assert cli.main(call["args"][1:]) == 2
    assert "Not checked: security groups. It is away." in capsys.readouterr().err


def test_it_does_not_vouch_for_iptables(new_host):
    host = new_host({"securitygroup": {"firewall_driver": "iptables_hybrid"}})
    network = host.start("stock").api.network()
    a, b = host.boot(network), host.boot(network)
    traced = trace(host, a.id, b.id)
    assert (traced.status, results(traced)["verdict"]) == (2, "unknown")
    traced = trace(host, a.id, b.id, *HTTPS)
    assert (traced.status, results(traced)["ingress"]) == (1, "dropped")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["web-01", OUTSIDE], "not its server's name"),
        ([OUTSIDE, "203.0.113.10"], "Neither"),
        (["GUEST", "GUEST"], "the same port"),
        (["GUEST", "2001:db8::1"], "only IPv4"),
    ],
)
def test_it_says_why_it_cannot_tell(stock, words, cause):
    guest = stock.witnesses[0]
    traced = trace(guest.host, *(word.replace("GUEST", guest.id) for word in words))
    assert (traced.status, traced.rows) == (2, {})
    assert cause in traced.stderr
