"""Real L3 and DHCP agents on two hosts, through agent restarts and a failover.

With -s it prints the figures, and with --agent=stock those of stock.
"""

import signal
import time
from types import SimpleNamespace

import pytest

from tests.sandbox import routing
from tests.sandbox.cloud import Cloud
from tests.sandbox.probes import STREAM_RULE, Probes
from tests.sandbox.processes import run, wait_for
from tests.scenarios.trial import eventually

MODES = {"legacy": {}, "ha": {"ha": True}, "distributed": {"distributed": True}}


@pytest.fixture(scope="module")
def site(request):
    cloud = Cloud(settings=routing.SERVER)
    api, hosts = cloud.api, [cloud.host(routing.HOST) for _ in range(2)]
    api.add_rule(cloud.security_group, **STREAM_RULE)
    for host in hosts:
        host.start(request.config.getoption("--agent"))
    l3 = [routing.ServiceAgent(host, "l3").start() for host in hosts]
    dhcp = routing.ServiceAgent(hosts[0], "dhcp").start()
    for agent in (*l3, dhcp):
        agent.wait_until_ready()
    red = api.network(cidr="198.18.0.0/16", dhcp=True)
    blue = api.network(cidr="198.19.0.0/16")
    outside = api.network("vlan", "100.64.0.0/16", **{"router:external": True})
    site = SimpleNamespace(
        api=api,
        hosts=hosts,
        l3=l3,
        networks=(red, blue),
        outside=outside,
        near=hosts[1].boot(red),
        far=hosts[0].boot(blue),
        closed=hosts[0].boot(blue, security_groups=[api.closed_group()]),
        stranger=hosts[0].boot(outside),
    )
    # Both hosts need both networks, or their floods would change with a router's ports.
    hosts[1].boot(blue)
    for guest in site.near, site.far, site.closed:
        gateway = guest.address.rsplit(".", 2)[0] + ".0.1"
        guest.ip(f"route add default via {gateway}")
    wait_for(lambda: gets_a_lease(site.near), "the DHCP agent's server")
    restart_agents(site)
    return site


def gets_a_lease(guest):
    client = "busybox udhcpc -i eth0 -s /bin/true -t 3 -T 1 -nq 2>&1"
    said = run("ip", "netns", "exec", guest.namespace, "sh", "-c", client, check=False)
    return f"lease of {guest.address} obtained" in said


def restart_agents(site):
    for host, guest in zip(site.hosts, (site.far, site.near)):
        host.agent.stop(signal.SIGKILL)
        host.start()
        host.wait_for_sweep(guest.id)
        host.agent.settle()


def rows_named(site, *prefixes):
    return [
        (host.switch, name)
        for host in site.hosts
        for name in host.switch.vsctl("list-ports", "br-int").split()
        if name.startswith(prefixes)
    ]


def delete_floating_gateways(site):
    """The L3 agent may keep this row of a distributed router, which then has flows."""
    for switch, name in rows_named(site, "fg-"):
        switch.vsctl("--if-exists", "del-port", name)


def delete_closed_rows(site):
    """A deleted port's row that the L3 agent keeps has a flow which closes it."""
    for switch, name in rows_named(site, "fg-", "qg-", "qr-", "sg-"):
        print(f"\nThe L3 agent has kept the row {name}")
        assert switch.vsctl("get", "Port", name, "tag").strip() == "4095"
        switch.vsctl("del-port", name)


def all_flows(site):
    return {f"{h.name} {flow}" for h in site.hosts for flow in h.switch.flows()}


def wait_for_answers(*pings):
    now = time.monotonic()
    for each in pings:
        wait_for(lambda each=each: each.last_answered > now, f"an answer: {each}", 180)


def seconds_dark(probes, site, action):
    """From one network to the other, and to the outside, while `action` runs."""
    pings = [probes.allowed(site.near, target) for target in (site.far, site.stranger)]
    wait_for_answers(*pings)
    before = [each.seconds_dark for each in pings]
    action()
    wait_for_answers(*pings)
    for each in pings:
        probes.stop(each)
    return [round(each.seconds_dark - was, 1) for each, was in zip(pings, before)]


def through(router, source, target):
    """The target of frames that the source gives to the router."""
    behind = SimpleNamespace(namespace=target.namespace, address=target.address)
    behind.mac, behind.add_namespace = router.mac_on(source.network), lambda: None
    return behind


@pytest.mark.parametrize("mode", MODES)
def test_a_router_through_restarts_and_a_failover(site, mode):
    before = all_flows(site)
    for guest in site.near, site.far, site.closed, site.stranger:
        guest.ip("neighbour flush all")
    router = routing.Router(
        site.api, site.l3, site.outside, site.networks, **MODES[mode]
    )
    with Probes() as probes:
        forbidden, control = (
            probes.forbidden(site.near, through(router, site.near, target))
            for target in (site.closed, site.far)
        )
        wait_for(router.leader, "the router to have a leader", 180, interval=0.5)
        seconds_dark(probes, site, lambda: [h.agent.settle() for h in site.hosts])
        stream = probes.stream(site.far, site.near)
        restart = seconds_dark(probes, site, lambda: restart_agents(site))
        now = time.monotonic()
        stream_lives = eventually(lambda: stream.advanced_since(now))
        probes.stop(stream)
        failover = seconds_dark(probes, site, router.fail_over)
        second_restart = seconds_dark(probes, site, lambda: restart_agents(site))
    has_lease = gets_a_lease(site.near)
    router.delete()
    delete_floating_gateways(site)
    if not eventually(lambda: all_flows(site) == before, 60, interval=1):
        delete_closed_rows(site)
        eventually(lambda: all_flows(site) == before, interval=1)
    after = all_flows(site)
    print(
        f"\n{mode}: dark for {restart} s in a restart, {failover} s in the failover,"
        f" {second_restart} s in a restart after it; {forbidden.passed()} forbidden"
        f" packets; {len(after - before)} flows left, {len(before - after)} lost"
    )
    assert control.passed(), "the forbidden pings' way does not lead through the router"
    assert forbidden.passed() == 0
    assert restart == second_restart == [0, 0]
    assert stream_lives
    assert has_lease
    rows = "--format=table", "--columns=name,ofport,external_ids", "list", "Interface"
    assert after == before, "\n".join(host.switch.vsctl(*rows) for host in site.hosts)
