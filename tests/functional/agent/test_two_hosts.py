"""Two hosts, joined by VXLAN tunnels that l2population sets up."""

import signal

import pytest

from tests.sandbox.audit import expect_silent_audit
from tests.sandbox.bench import CLEAN, Bench, Trial
from tests.sandbox.guest import Guest
from tests.sandbox.processes import wait_for

L2POP = {
    "agent": {
        "l2_population": True,
        "arp_responder": True,
        "explicitly_egress_direct": True,  # It gives each port flows in table 94.
    }
}


@pytest.fixture(scope="module")
def hosts(cloud, kind):
    hosts = cloud.host(L2POP), cloud.host(L2POP)
    for host in hosts:
        host.agent.start(kind)
    yield [host.wait_until_ready() for host in hosts]
    for host in hosts:
        host.stop()


@pytest.fixture(scope="module")
def bench(hosts):
    return Bench(hosts[0])


@pytest.fixture(scope="module")
def far(hosts, bench):
    """A guest on the other host, on the bench's network."""
    far = hosts[1].boot(bench.network)
    wait_for(lambda: far.reaches(bench.witnesses[0]), "the tunnel")
    far.host.agent.wait_for_line("Cleaning stale br-tun flows")
    for host in hosts:
        host.agent.settle()
    return far


def mentions(host, guest):
    return {flow for flow in host.switch.flows() if guest.mac in flow}


def test_a_detach_is_forgotten_on_both_hosts(bench, far):
    trial = Trial(bench)
    far_flows = far.host.switch.flows()
    victim = trial.boot()
    wait_for(lambda: mentions(far.host, victim), "l2population's entries")
    assert far.reaches(victim)
    expect_silent_audit(far.host)
    victim.detach()
    assert trial.outcome() == CLEAN
    assert far.host.switch.flows() == far_flows


def test_a_late_delete_after_a_live_migration(bench, far):
    trial = Trial(bench)
    source = trial.boot()
    target = Guest(far.host, source.port)
    bindings = f"ports/{source.id}/bindings"

    # Nova's steps: bind the target, plug it, activate it, unplug the source.
    trial.api.create(bindings, "binding", host=far.host.name)
    trial.api.update_port(
        source.id, **{"binding:profile": {"migrating_to": far.host.name}}
    )
    target.plug()
    far.host.agent.settle()
    assert far.reaches(source)
    source.lose_device()
    trial.api.call("PUT", f"{bindings}/{far.host.name}/activate")
    trial.api.update_port(source.id, **{"binding:profile": {}})
    trial.expect_live(target)

    trial.host.switch.vsctl("--if-exists", "del-port", source.name)
    trial.agent.settle()
    trial.api.call("DELETE", f"{bindings}/{trial.host.name}")
    trial.expect_live(target)
    assert far.reaches(target)
    target.unplug()
    target.wait_for_status("DOWN")
    outcome = trial.outcome()
    assert outcome == CLEAN, str(outcome)


def test_a_swap_loses_no_ping_and_cures_the_host(bench, far, kind):
    host, agent = bench.host, bench.host.agent
    policy = host.api.qos_policy()
    stays = host.boot(bench.network, qos_policy_id=policy)
    wait_for(lambda: far.reaches(stays), "a first ping")
    agent.settle()
    trial = Trial(bench)
    with far.pinging(stays) as lost:
        agent.stop(signal.SIGKILL)
        host.start("stock")
        bench.swept()
    assert lost == []

    # No pings here: with a new monitor, stock 21 deletes and rewrites live flows.
    victim = trial.boot(alone=True, qos_policy_id=policy)
    with agent.paused():  # No release of stock hears of this one.
        since = agent.mark()
        agent.kill_monitor()
        victim.unplug()
    agent.wait_for_line(rf"(?s)Preparing filters .*?{stays.id}.*ports processed", since)
    agent.settle()
    assert any("table=94" in flow for flow in mentions(host, victim))

    with far.pinging(stays) as lost:
        agent.stop(signal.SIGKILL)
        host.start(kind)
        agent.wait_for_line("Cleaning stale br-tun flows")
        outcome = trial.outcome()
    assert outcome == CLEAN, str(outcome)
    assert lost == []
