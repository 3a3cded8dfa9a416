"""Whichever call of ipset fails, the set is right after the next update."""

import contextlib
from unittest import mock

import pytest
from neutron.agent.linux.ipset_manager import IpsetManager
from neutron.agent.linux.iptables_firewall import IptablesFirewallDriver

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.agent.wiring.firewall import Firewall
from neutron_ovs_fix.agent.wiring.ipsets import Ipsets
from tests.convergence.netfilter import Netfilter

NAME = "NIPv4group"


def members(*numbers):
    """After Stein, each address comes with a MAC."""
    addresses = [f"198.18.0.{number}" for number in numbers]
    return [(a, None) for a in addresses] if stock.major_release() > 14 else addresses


@pytest.fixture
def kernel(bare_host, configure):
    """Neutron's own code for sets, with a verb that can fail."""
    configure("oslo_concurrency", "disable_process_locking", True)
    kernel = Netfilter()
    kernel.failing = None

    def execute(command, process_input=None, check_exit_code=True, **_options):
        kernel.run(command, process_input)
        if command[1] == kernel.failing and check_exit_code:
            raise RuntimeError("It is carried out, but reported as failed")

    driver = kernel.driver = IptablesFirewallDriver.__new__(IptablesFirewallDriver)
    driver.ipset, driver.ipconntrack = IpsetManager(execute), mock.Mock()
    driver.devices_with_updated_sg_members = {}
    Ipsets(driver, Jobs(2, lambda: 0))
    return kernel


def update(kernel, *numbers, failing=None):
    kernel.failing = failing
    with pytest.raises(RuntimeError) if failing else contextlib.nullcontext():
        kernel.driver._update_ipset_members("group", {"IPv4": members(*numbers)})


@pytest.mark.parametrize("verb", ["restore", "swap"])
def test_a_member_that_leaves_before_the_retry_is_not_admitted(kernel, verb):
    update(kernel, 1)
    update(kernel, 1, 2, 3, 4, 5, 6, failing=verb)
    update(kernel, 1, 2)
    assert kernel.sets == {NAME: {"198.18.0.1/32", "198.18.0.2/32"}}


def test_an_earlier_runs_members_go_although_the_first_try_has_failed(kernel):
    kernel.sets[NAME] = frozenset({"198.18.0.9/32"})
    update(kernel, 1, failing="restore")
    update(kernel, 1)
    assert kernel.sets == {NAME: {"198.18.0.1/32"}}


def test_the_retry_cuts_a_departed_members_connections(kernel):
    update(kernel, 1, 2)
    kernel.driver.devices_with_updated_sg_members["group"] = ["port"]
    update(kernel, 1, failing="del")
    update(kernel, 1)
    cut = kernel.driver.ipconntrack.delete_conntrack_state_by_remote_ips
    cut.assert_called_once_with(["port"], "IPv4", ["198.18.0.2"])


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
