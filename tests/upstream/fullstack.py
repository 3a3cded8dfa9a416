"""Neutron's fullstack test of an agent's restart, with its body and assertions as is.

Upstream's environment needs systemd and a neutron-server script, which 29 does not
have. So the hosts and the guests are the private cloud's.
"""

import functools
import unittest
from types import SimpleNamespace

import testscenarios
import testtools
from neutron.tests.common import net_helpers
from neutron.tests.fullstack import test_connectivity
from neutron.tests.fullstack.resources import machine

from tests.sandbox.cloud import Cloud

_Upstream = test_connectivity.TestUninterruptedConnectivityOnL2AgentRestartOvs


@functools.lru_cache
def _hosts(kind):
    cloud = Cloud(l2population=False)
    return [cloud.host().start(kind) for _ in range(_Upstream.num_hosts)]


def _as_fixture(host):
    def restart():
        host.agent.stop()
        host.agent.start()

    return SimpleNamespace(
        restart=lambda executor: executor.submit(restart),
        process_fixture=SimpleNamespace(process_name=host.agent.name),
    )


def _as_machine(guest):
    return SimpleNamespace(
        namespace=guest.namespace,
        ip=guest.address,
        block_until_ping=functools.partial(net_helpers.assert_ping, guest.namespace),
    )


class Restart(_Upstream):
    agent = None

    def setUp(self):
        testtools.TestCase.setUp(self)
        self.hosts = _hosts(self.agent)
        fixtures = [SimpleNamespace(l2_agent=_as_fixture(h)) for h in self.hosts]
        self.environment = SimpleNamespace(hosts=fixtures)

    def _prepare_vms_in_single_network(self):
        network = self.hosts[0].api.network(self.network_type)
        guests = [host.boot(network) for host in self.hosts]
        return machine.FakeFullstackMachinesList(map(_as_machine, guests))


def load():
    return list(testscenarios.generate_scenarios(Restart("test_l2_agent_restart")))


def judge(test, agent):
    """Returns the verdict and its details."""
    test.agent, result = agent, unittest.TestResult()
    test.run(result)
    for _test, details in result.errors + result.failures + result.skipped:
        return "failed", details
    for host in test.hosts:
        log = host.wait_until_ready().agent.output()
        if ("neutron-ovs-fix is running" in log) != (agent == "fix"):
            return "failed", "the other agent ran"
    return "passed", ""
