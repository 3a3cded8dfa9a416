"""The scenarios, a flush and a short churn, on the kernel's datapath.

By default the scenarios are those marked for CI, and with --all-scenarios all of them.
"""

import time

import pytest

from tests.churn.findings import Result
from tests.churn.run import churn
from tests.functional.agent.test_scenarios import assert_holds
from tests.scenarios import registry
from tests.scenarios.stage import Stage

FIREWALLS = ("openvswitch", "iptables_hybrid")
#: As many connections as a busy guest has.
CONNECTIONS = 20000


def pytest_generate_tests(metafunc):
    if "scenario" in metafunc.fixturenames:
        everything = metafunc.config.getoption("--all-scenarios")
        chosen = [
            pytest.param(firewall, scenario.under(firewall), id=f"{firewall}-{name}")
            for firewall in FIREWALLS
            for name, scenario in registry.load().items()
            if scenario.applies(firewall) and (everything or scenario.ci)
        ]
        metafunc.parametrize(("firewall", "scenario"), chosen)


@pytest.fixture(scope="module")
def stages(cloud):
    """Gives a firewall's stage, and stops the other's host."""
    made = {firewall: Stage(cloud, firewall) for firewall in FIREWALLS}

    def only(firewall):
        for name in made.keys() - {firewall}:
            made[name].close()
        return made.get(firewall)

    yield only
    only(None)


def flush_of_a_large_table(trial):
    guest = trial.boot()
    zone = trial.switch.vsctl("get", "Port", guest.name, "tag")
    entries = (
        f"-I -p udp -s {guest.address} -d {trial.witness.address} --sport {1024 + n}"
        f" --dport 9 -w {zone} -t 3600\n"
        for n in range(CONNECTIONS)
    )
    trial.host.run("conntrack", "--load-file", "-", input="".join(entries))
    guest.unplug()
    trial.expect_status(guest, "DOWN")
    answers = []

    def left():
        started = time.monotonic()
        trial.switch.run("ovs-appctl", "version")
        took = time.monotonic() - started
        answers.append((int(trial.host.run("conntrack", "--count")), took))
        return answers[-1][0]

    assert left() >= CONNECTIONS, "an unplug alone has flushed its connections"
    trial.api.call("DELETE", f"ports/{guest.id}")
    trial.expect(lambda: left() < CONNECTIONS / 10, "its connections stay", 120)
    during = [took for count, took in answers if 0.1 < count / CONNECTIONS < 0.9]
    assert during, "ovs-vswitchd has not answered while the table was flushed"
    print(
        f"ovs-vswitchd answered in {answers[0][1]:.2f} s before the flush, and"
        f" {len(during)} times during it, in at most {max(during):.2f} s"
    )


def test_the_switch_answers_during_the_flush_of_a_large_table(stages, kind):
    assert_holds(stages("openvswitch"), registry.Scenario(flush_of_a_large_table), kind)


def test_scenario(stages, kind, firewall, scenario):
    assert_holds(stages(firewall), scenario, kind)


def test_churn(cloud, stages, kind):
    stages(None)
    with churn(cloud, kind, seed=1992109) as run:
        assert run.run(72, round_length=24, rounds_per_fault=1) == Result()
