"""Flows of a local VLAN that is in use, which serve none of its ports any more."""

import dataclasses

import pytest

from neutron_ovs_fix.commands.audit.faults import tunnels
from neutron_ovs_fix.commands.audit.model.wiring import Wiring
from tests.unit.commands.audit.hosts import (
    HEALTHY,
    add_flow,
    found_in,
    read,
    remove_flows,
)

MEMBER = (
    "cookie=0x1, table=82, priority=71,ct_state=+new-est,ip,reg6=0x1,nw_src=198.18.7.7"
)


@pytest.fixture
def snapshot():
    return read(HEALTHY[0])


def test_a_member_that_no_rule_refers_to_is_left_over(snapshot):
    add_flow(snapshot, f"{MEMBER} actions=conjunction(99,1/2)")
    (finding,) = found_in(snapshot)
    assert (finding.kinds, finding.vlans, len(finding.flows)) == (["vlan_flow"], [1], 1)
    assert str(finding.severity) == "low"


def test_one_rule_of_several_keeps_a_member_in_use(snapshot):
    add_flow(snapshot, f"{MEMBER} actions=conjunction(99,1/2),conjunction(19,1/2)")
    assert found_in(snapshot) == []


def test_a_partial_dump_says_nothing_of_members(snapshot):
    add_flow(snapshot, f"{MEMBER} actions=conjunction(99,1/2)")
    assert found_in(dataclasses.replace(snapshot, has_all_flows=False)) == []


def stale_tunnels(snapshot, endpoints_of):
    return list(tunnels.problems(snapshot, Wiring(snapshot), endpoints_of))


def test_the_cloud_is_not_asked_about_a_tunnel_that_leads_to_ports(snapshot):
    assert stale_tunnels(snapshot, pytest.fail) == []


def test_only_the_cloud_tells_that_a_host_has_left(snapshot):
    (address,) = {row.remote_ip for row in snapshot.interfaces} - {""}
    remove_flows(snapshot, lambda flow: flow.table == 20 and flow.vlan, "br-tun")
    (problem,) = stale_tunnels(snapshot, lambda _network: set())
    assert f"still go to {address}," in problem.detail
    assert problem.cure.endswith("del-flows br-tun table=22,dl_vlan=1")
    assert stale_tunnels(snapshot, lambda _network: {address}) == []
    assert stale_tunnels(snapshot, lambda _network: None) == []
