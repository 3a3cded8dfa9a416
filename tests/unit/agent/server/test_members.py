"""A remote group's members are listed once, and again after each change."""

from unittest import mock

import pytest

from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import ELSEWHERE, admitted, group_of_its_own, plug, running

FAR, OTHER = "198.18.9.1", "198.18.9.2"


def far_port(host, **fields):
    return host.new_port(bindings=[Binding(ELSEWHERE)], **fields)


def admitted_from_afar(host, ofport):
    return {net.partition("/")[0] for net in admitted(host, ofport)} & {FAR, OTHER}


def test_a_plug_does_not_go_through_the_members_again(host):
    group = group_of_its_own(host)
    far_port(host, groups=(group,), address=FAR)
    first, second, third = (host.new_port(groups=(group,)) for _ in range(3))
    plug(host, 5, first)
    plug(host, 6, second)
    host.settle(6)
    shim = host.agent.sg_plugin_rpc
    with mock.patch.object(
        shim, "_select_ips_for_remote_group", wraps=shim._select_ips_for_remote_group
    ) as walk:
        plug(host, 7, third)
        host.settle(6)
    assert admitted_from_afar(host, 7) == {FAR}
    assert not walk.called


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"address": OTHER}, {OTHER}),
        ({"address_pairs": (OTHER,)}, {FAR, OTHER}),
        ({"groups": ()}, set()),
        ("deleted", set()),
        ("another joins", {FAR, OTHER}),
    ],
)
def test_a_change_of_the_members_reaches_old_and_new_filters(host, change, expected):
    group = group_of_its_own(host)
    member = far_port(host, groups=(group,), address=FAR)
    later = host.new_port(groups=(group,))
    running(host, 5, groups=(group,))
    assert admitted_from_afar(host, 5) == {FAR}
    if change == "deleted":
        host.server.delete_port(member)
    elif change == "another joins":
        far_port(host, groups=(group,), address=OTHER)
    else:
        host.server.update_port(member, **change)
    host.settle(6)
    assert admitted_from_afar(host, 5) == expected
    plug(host, 6, later)
    host.settle(6)
    assert admitted_from_afar(host, 6) == expected


@pytest.mark.parametrize("kind", ["security group", "address group"])
def test_a_guest_that_admits_only_ipv6_takes_no_ipv4_member_from_another(host, kind):
    if kind == "security group":
        remote = {"remote": host.server.create_group()}
        host.new_port(groups=(remote["remote"],), address=FAR, address6="2001:db8::7")
    elif stock.major_release() >= 18:
        group = host.server.set_address_group("office", FAR, "2001:db8::7")
        remote = {"remote_address_group": group}
    else:
        pytest.skip("address groups came in 18")
    for ofport, ethertype in (5, "IPv4"), (6, "IPv6"):
        group = host.server.create_group()
        host.server.add_rule(group, 80, ethertype=ethertype, **remote)
        running(host, ofport, ethertype, groups=(group,))
    assert host.table.has(table=82, nw_src=f"{FAR}/32")
    assert host.table.has(table=82, ipv6_src="2001:db8::7/128")
