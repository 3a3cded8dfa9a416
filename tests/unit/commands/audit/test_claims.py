import pytest

from neutron_ovs_fix.commands.audit.model.claims import (
    Claim,
    Role,
    claims,
    proven_cookies,
    roles,
)
from neutron_ovs_fix.commands.audit.model.parser import parse
from tests.unit.commands.audit.hosts import HEALTHY, read

BRIDGES = {bridge.role: bridge.flows for bridge in read(HEALTHY[0]).bridges}


def test_a_bridge_is_known_by_its_tables():
    assert roles(BRIDGES[Role.INTEGRATION]) == {Role.INTEGRATION}
    assert roles(BRIDGES[Role.TUNNEL]) == {Role.TUNNEL}
    assert roles(BRIDGES[Role.PHYSICAL]) == set()


@pytest.mark.parametrize(
    ("role", "mark"),
    [
        (Role.TUNNEL, "table=20, priority=2,dl_vlan"),  # l2population's unicast
        (Role.TUNNEL, "table=21, priority=1,arp"),  # the ARP responder
        (Role.INTEGRATION, "nw_src=198.18.200.1 actions=conjunction"),  # a member
    ],
)
def test_a_flow_for_a_remote_port_claims_only_its_vlan(role, mark):
    found = [claim for flow, claim in claims(role, BRIDGES[role]) if mark in str(flow)]
    assert found
    assert all(claim.vlan and claim == Claim(vlan=claim.vlan) for claim in found)


@pytest.mark.parametrize(
    ("role", "text"),
    [
        # BGPVPN's, for a gateway and for its fallback.
        (Role.INTEGRATION, "table=94,priority=2,reg6=0x1,dl_dst={} actions=output:1"),
        (Role.INTEGRATION, "table=94,priority=3,dl_src={} actions=NORMAL"),
        (Role.INTEGRATION, "table=94,priority=12,reg6=0x1,dl_dst={} actions=output:99"),
        (Role.INTEGRATION, "table=25,priority=2,in_port=3,dl_src={} actions=NORMAL"),
        (Role.TUNNEL, "table=20,priority=5,dl_vlan=99,dl_dst={} actions=output:9"),
    ],
)
def test_a_flow_with_another_program_s_cookie_claims_nothing(role, text):
    flow = parse("cookie=0xbeef," + text.format("02:00:00:00:00:77"))
    assert flow not in dict(claims(role, [*BRIDGES[role], flow]))


def test_the_cookies_of_the_agent_its_firewall_and_its_qos_are_proven():
    flows = BRIDGES[Role.INTEGRATION]
    cookies = {flow.cookie for flow in flows}
    others = [flows[0]._replace(cookie=cookie, priority=7) for cookie in (0, 0xBEEF)]
    assert len(cookies) == 3
    assert proven_cookies(Role.INTEGRATION, [*flows, *others]) == cookies


def test_a_provider_s_vlan_is_not_taken_for_a_local_one():
    tags = {v for i in read(HEALTHY[0]).interfaces for v in i.place.vlans}
    assert {flow.vlan for flow in BRIDGES[Role.INTEGRATION]} - tags - {None, 4095}
    for role, flows in BRIDGES.items():
        assert {claim.vlan for _flow, claim in claims(role, flows)} <= {None, *tags}


@pytest.mark.parametrize(
    "change",
    [{"cookie": 0}, {"table": 0, "priority": 30}, {"table": 200}, {"expires": True}],
    ids=str,
)
def test_a_flow_that_neutron_does_not_keep_claims_nothing(change):
    flow = next(flow for flow in BRIDGES[Role.INTEGRATION] if flow.reg5)
    found = claims(Role.INTEGRATION, [flow, flow._replace(**change)])
    assert [claimant for claimant, _claim in found] == [flow]
