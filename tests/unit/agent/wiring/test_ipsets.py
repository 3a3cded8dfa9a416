"""Whichever call of ipset fails, the set is right after the next update."""

from unittest import mock

import pytest
from neutron.agent.linux.ipset_manager import IpsetManager

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.agent.wiring.firewall import Firewall
from tests.convergence.netfilter import Netfilter

NAME = "NIPv4group"


def members(*numbers):
    """After Stein, each address comes with a MAC."""
    addresses = [f"198.18.0.{number}" for number in numbers]
    return [(a, None) for a in addresses] if stock.major_release() > 14 else addresses


@pytest.fixture
def kernel(bare_host, configure):
    """Neutron's manager of sets under our firewall, with a verb that can fail."""
    configure("oslo_concurrency", "disable_process_locking", True)
    kernel = Netfilter()
    kernel.failing = None

    def execute(command, process_input=None, check_exit_code=True, **_options):
        kernel.run(command, process_input)
        if command[1] == kernel.failing and check_exit_code:
            raise RuntimeError("It is carried out, but reported as failed")

    kernel.manager = IpsetManager(execute)
    driver = mock.Mock(spec=["ipset"], ipset=kernel.manager)
    Firewall(mock.Mock(firewall=driver), None, Jobs(2, lambda: 0))
    return kernel


@pytest.mark.parametrize("verb", ["restore", "swap"])
def test_a_member_that_leaves_before_the_retry_is_not_admitted(kernel, verb):
    kernel.manager.set_members("group", "IPv4", members(1))
    kernel.failing = verb
    with pytest.raises(RuntimeError):
        kernel.manager.set_members("group", "IPv4", members(1, 2, 3, 4, 5, 6))
    kernel.failing = None
    kernel.manager.set_members("group", "IPv4", members(1, 2))
    assert kernel.sets == {NAME: {"198.18.0.1/32", "198.18.0.2/32"}}


def test_an_earlier_runs_members_go_although_the_first_try_has_failed(kernel):
    kernel.sets[NAME], kernel.failing = frozenset({"198.18.0.9/32"}), "restore"
    with pytest.raises(RuntimeError):
        kernel.manager.set_members("group", "IPv4", members(1))
    kernel.failing = None
    kernel.manager.set_members("group", "IPv4", members(1))
    assert kernel.sets == {NAME: {"198.18.0.1/32"}}


def test_an_error_holds_the_chains_back_only_until_they_were_applied_once():
    driver = mock.MagicMock(
        spec=[
            "iptables",
            "defer_apply",
            "filter_defer_apply_on",
            "filter_defer_apply_off",
        ]
    )
    neutrons = driver.defer_apply
    Firewall(mock.Mock(firewall=driver), None, None)
    with pytest.raises(RuntimeError), driver.defer_apply():
        raise RuntimeError
    driver.filter_defer_apply_off.assert_not_called()
    with driver.defer_apply():
        pass
    driver.filter_defer_apply_off.assert_called_once()
    assert driver.defer_apply is neutrons
