"""The cache holds what the host needs, however long it runs in a busy cloud."""

from unittest import mock

from neutron_ovs_fix.agent.sync import pruning
from tests.unit.agent.steps import (
    assert_sound,
    calls_of,
    id_of,
    repairs,
    running,
    unheard,
    unplug,
)
from tests.unit.agent.sync.conftest import UNNOTICED, remote_port, senders


def size(host):
    cache = host.agent.plugin_rpc.remote_resource_cache
    kept = *cache._cache_by_type_and_id.values(), *cache._deleted_ids_by_type.values()
    plugged = host.agent._parts.lookups.plugged_before
    return sum(map(len, (*kept, cache._satisfied_server_queries, plugged)))


def test_it_does_not_grow_with_what_comes_and_goes(host, guest):
    server = host.server

    def a_tenant_comes_and_goes(number):
        group = server.create_group()
        rule = server.add_rule(group, 22, remote=group)
        stays, goes = (remote_port(host, f"net{number}", groups=(group,)) for _ in "ab")
        row = running(host, 6, f"net{number}", groups=(group,))
        unplug(host, row)
        server.delete_port(id_of(row))
        server.delete_rule(rule)
        with unheard(host):
            server.delete_port(goes.id)
        server.update_port(stays.id, admin_state_up=False)

    with mock.patch.object(pruning, "LIFETIME", 100):
        host.agent._loop.agreement._pruner._expiry = 0
        host.settle(4 * UNNOTICED)
        before = size(host)
        for number in range(5):
            a_tenant_comes_and_goes(number)
        assert size(host) > before + 10
        host.settle(6 * UNNOTICED)
    assert size(host) == before
    assert len(senders(host)) == 2


def test_a_late_push_does_not_revive_a_deleted_port(host, guest):
    member = guest.members[0]
    host.server.delete_port(member.id)
    host.settle(600)
    host.server._push(member)
    host.settle(6)
    assert member.address not in senders(host)


def test_a_group_that_returns_to_the_host_has_none_of_its_revoked_rules(host, guest):
    server = host.server
    unplug(host, guest.row)
    server.delete_port(guest.id)
    host.settle(2 * UNNOTICED)
    with unheard(host):
        server.delete_rule(guest.rule)
    calls = calls_of(host)
    running(host, 5, groups=(guest.group,))
    assert len(senders(host)) == 2
    rules = host.agent._parts.cache.all("SecurityGroupRule")
    assert len(rules) == 1
    queries = [getattr(call, "filter_kwargs", {}) for call in calls]
    assert not any("security_group_ids" in query for query in queries)
    assert_sound(host)


def test_a_group_that_is_admitted_again_is_compared_again(host):
    server = host.server
    group, clients = server.create_group(), server.create_group()
    member = remote_port(host, "copper", groups=(clients,))
    rule = server.add_rule(group, 80, remote=clients)
    running(host, 5, "copper", groups=(group,))
    server.delete_rule(rule)
    host.agent._loop.agreement.suspect()
    host.settle(20)
    server.add_rule(group, 80, remote=clients)
    host.settle(6)
    assert senders(host) == {member.address}
    with unheard(host):
        server.update_port(member.id, groups=())
    with mock.patch("neutron_ovs_fix.agent.sync.members.BACKSTOP", 0):
        host.settle(UNNOTICED)
    assert senders(host) == set()


def test_a_stopped_guest_keeps_all_that_it_needs_to_start_in_an_outage(host, guest):
    unplug(host, guest.row)
    host.settle(3 * UNNOTICED)
    host.server.away = True
    host.deliver(host.ovsdb.insert(host.new_row(guest.id, 5)))
    host.settle(6)
    assert len(senders(host)) == 2
    assert repairs(host) == {}
