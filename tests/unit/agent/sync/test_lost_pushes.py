"""Whichever push is lost, the host comes to be what a fresh agent makes of it."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.agent.neutron.process import Broker
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    assert_sound,
    id_of,
    repairs,
    running,
    statuses,
    unheard,
    without_cookies,
)
from tests.unit.agent.sync.conftest import UNNOTICED, remote_port, senders

#: Each changes the flows, and has the reason that it is counted for.
CHANGES = {
    "a rule is revoked": ("lost_rule_delete", lambda s, g: s.delete_rule(g.rule)),
    "a rule is added": ("lost_rule_update", lambda s, g: s.add_rule(g.group, 443)),
    "a member leaves": (
        "lost_remote_port",
        lambda s, g: s.update_port(g.members[0].id, groups=()),
    ),
    "a member is deleted": (
        "lost_remote_port",
        lambda s, g: s.delete_port(g.members[0].id),
    ),
    "a member joins": (
        "lost_remote_port",
        lambda s, g: s.update_port(g.outsider.id, groups=(g.clients,)),
    ),
    "a member gets a pair": (
        "lost_remote_port",
        lambda s, g: s.update_port(g.members[0].id, address_pairs=("198.18.9.0/24",)),
    ),
    "the guest leaves its group": (
        "lost_port_update",
        lambda s, g: s.update_port(g.id, groups=()),
    ),
    "the guest is disabled": (
        "lost_port_update",
        lambda s, g: s.update_port(g.id, admin_state_up=False),
    ),
    "the guest is bound elsewhere": (
        "lost_port_update",
        lambda s, g: s.update_port(g.id, bindings=[Binding(ELSEWHERE)], status="DOWN"),
    ),
    "the guest is deleted": ("lost_port_delete", lambda s, g: s.delete_port(g.id)),
}


def filters(host):
    return {flow for _bridge, flow in without_cookies(host) if "reg5=" in flow} | (
        senders(host)
    )


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_applied_and_counted_once(host, guest, change):
    (reason, make), before = CHANGES[change], filters(host)
    with unheard(host):
        make(host.server, guest)
    host.settle(UNNOTICED)
    healed = filters(host)
    assert healed != before
    host.settle(2 * UNNOTICED)
    assert repairs(host) == {reason: 1}
    assert host.open_rows() == set()
    host.start_agent()
    host.settle()
    assert filters(host) == healed


def reconnect(_host):
    Broker.queues_declared += 1


def revive(host):
    host.agent.fullsync = True


@pytest.mark.parametrize("sign", [reconnect, revive])
def test_a_sign_of_loss_makes_it_ask_at_once(host, guest, sign):
    agreed_at = host.agent._loop.agreement.agreed_at
    while host.agent._loop.agreement.agreed_at == agreed_at:
        host.iterate()
    with unheard(host):
        for name in "a rule is revoked", "a member leaves", "a member joins":
            CHANGES[name][1](host.server, guest)
    sign(host)
    host.settle(14)
    assert senders(host) == {guest.members[1].address, guest.outsider.address}
    assert repairs(host) == {"lost_rule_delete": 1, "lost_remote_port": 2}


def test_oslo_messaging_has_the_method_that_shows_a_new_connection():
    from oslo_messaging._drivers import impl_rabbit

    assert callable(impl_rabbit.Consumer.declare)


def test_a_status_that_was_set_wrong_unheard_is_corrected(host, guest):
    with unheard(host):
        host.server.update_port(guest.id, status="DOWN")
    host.settle(UNNOTICED)
    assert host.server.ports[guest.id].status == "ACTIVE"


def test_the_only_port_that_the_agent_knows_of_is_seen_to_be_deleted(host):
    host.server.network("copper", "vlan")
    row = running(host, 5, "copper")
    with unheard(host):
        host.server.delete_port(id_of(row))
    host.settle(UNNOTICED)
    assert repairs(host) == {"lost_port_delete": 1}
    assert not any("reg5=5" in flow for flow in filters(host))


def test_a_deleted_guest_that_is_a_member_itself_is_found_by_its_address(host, guest):
    rows = [running(host, n, groups=(guest.group, guest.clients)) for n in (6, 7, 8)]
    with unheard(host):
        for row in rows[:2]:
            host.server.delete_port(id_of(row))
    host.settle(UNNOTICED)
    assert repairs(host) == {"lost_port_delete": 2}


def test_a_member_that_joined_before_the_last_comparison_is_found(host, guest):
    with unheard(host):
        port = remote_port(host, groups=(guest.clients,))
    port.updated_at = guest.outsider.updated_at.replace(year=2000)
    host.settle(UNNOTICED)
    assert port.address in senders(host)


def test_a_change_that_a_slow_clock_has_stamped_is_found_in_the_end(host, guest):
    with unheard(host):
        host.server.update_port(guest.id, admin_state_up=False)
    port = host.server.ports[guest.id]
    port.updated_at = port.updated_at.replace(year=2000)
    host.settle(3 * UNNOTICED)
    assert statuses(host, guest.row)[-1] == "DOWN"


def test_a_port_that_was_wrongly_taken_for_deleted_returns(host, guest):
    host.agent.plugin_rpc.remote_resource_cache.record_resource_delete(
        None, "Port", guest.id
    )
    host.settle(4)
    assert not senders(host)
    host.settle(UNNOTICED)
    assert len(senders(host)) == 2
    assert_sound(host)


@pytest.mark.skipif(stock.major_release() < 18, reason="it has no address groups")
def test_an_address_group_loses_an_address(host):
    server, group = host.server, host.server.create_group()
    addresses = server.set_address_group("office", "198.18.7.1", "198.18.7.2")
    server.add_rule(group, 22, remote_address_group=addresses)
    running(host, 5, groups=(group,))
    with unheard(host):
        server.set_address_group("office", "198.18.7.1")
    host.settle(UNNOTICED)
    assert len(senders(host)) == 1
    assert repairs(host) == {"lost_address_group_update": 1}


def test_with_an_interval_of_0_it_is_as_with_stock(bare_host, configure):
    configure("ovs_fix", "sync_interval", 0)
    bare_host.start_agent(Agent)
    row = running(bare_host, 5)
    with unheard(bare_host):
        bare_host.server.update_port(id_of(row), admin_state_up=False)
    reconnect(bare_host)
    bare_host.settle(UNNOTICED)
    assert statuses(bare_host, row)[-1] == "ACTIVE"
