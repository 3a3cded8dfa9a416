"""The comparison harms no guest, accuses no push that comes, and spares the server."""

import itertools
from unittest import mock

import oslo_messaging
import pytest

from neutron_ovs_fix.agent.sync import agreement
from tests.unit.agent.steps import (
    all_flows,
    assert_sound,
    calls_of,
    plug,
    repairs,
    statuses,
    time_out,
    unheard,
)
from tests.unit.agent.sync.conftest import (
    UNNOTICED,
    compare,
    meanwhile,
    remote_port,
    senders,
)


def ports_sent(calls):
    pulls = (call for call in calls if getattr(call, "resource_type", "") == "Port")
    return sum(len(call.answer) for call in pulls)


def test_with_nothing_changed_few_ports_are_sent_and_nothing_is_written(host, guest):
    for ofport in range(10, 40):
        plug(host, ofport, host.new_port(groups=(guest.group, guest.clients)))
    host.settle(3 * UNNOTICED)
    calls, writes = calls_of(host), host.agent.int_br.flows.table.writes
    host.settle(300)
    comparisons = sum(call.method.startswith("security_group") for call in calls)
    assert 4 <= comparisons <= 6
    assert ports_sent(calls) <= 3 * comparisons
    assert {len(call.devices) for call in calls if hasattr(call, "devices")} == {2}
    assert host.agent.int_br.flows.table.writes == writes
    assert repairs(host) == {}


def test_what_a_busy_network_has_pushed_is_not_asked_for_again(host, guest):
    calls = calls_of(host)
    for _ in range(100):
        remote_port(host, "network", groups=(guest.clients,), status="DOWN")
        host.settle(1)
    assert ports_sent(calls) < 50


@pytest.mark.parametrize(
    "emptied",
    ["Port", "SecurityGroup", "devices", "Port devices Network SecurityGroup"],
)
def test_an_empty_answer_is_no_deletion(host, guest, emptied):
    before, answer = all_flows(host), host.server.call

    def call(context, method, **arguments):
        if "devices" in arguments and "devices" in emptied:
            return {"devices": {}, "sg_member_ips": {}}
        is_empty = arguments.get("resource_type") in emptied.split()
        return [] if is_empty else answer(context, method, **arguments)

    host.server.call = call
    host.settle(5 * UNNOTICED)
    assert all_flows(host) == before
    assert repairs(host) == {}


def test_an_error_in_one_check_holds_up_no_other_and_is_no_agreement(host, guest):
    def before_call(name):
        if name == "security_group_info_for_devices":
            raise oslo_messaging.RemoteError("DBError")

    host.server.before_call = before_call
    agreed_at = host.agent._loop.agreement.agreed_at
    with unheard(host):
        host.server.delete_rule(guest.rule)
    host.settle(UNNOTICED)
    assert repairs(host) == {"lost_rule_delete": 1}
    assert host.agent._loop.agreement.agreed_at == agreed_at
    assert len(senders(host)) == 2


def test_a_question_that_always_times_out_holds_up_no_revocation(host, guest):
    answer = host.server.call

    def call(context, method, **arguments):
        if "network_id" in arguments.get("filter_kwargs", ()):
            time_out()
        return answer(context, method, **arguments)

    host.server.call = call
    with unheard(host):
        host.server.delete_rule(guest.rule)
        host.server.update_port(guest.members[0].id, groups=())
    host.settle(UNNOTICED)
    assert repairs(host) == {"lost_rule_delete": 1, "lost_remote_port": 1}


def test_a_broker_that_keeps_failing_brings_few_comparisons(host, guest):
    calls = calls_of(host)
    for _ in range(60):
        host.agent._loop.agreement.suspect()
        host.settle(2)
    assert 3 <= sum(hasattr(call, "devices") for call in calls) <= 6


def test_a_stamp_from_the_future_hides_no_change(host, guest):
    guest.members[0].updated_at = guest.members[0].updated_at.replace(year=2999)
    host.agent._parts.cache.push("Port", guest.members[0].on_the_wire(), "updated")
    with mock.patch("neutron_ovs_fix.agent.sync.members.BACKSTOP", 0):
        host.settle(2 * UNNOTICED)
        with unheard(host):
            host.server.update_port(guest.id, admin_state_up=False)
        host.settle(UNNOTICED)
    assert statuses(host, guest.row)[-1] == "DOWN"


def test_a_change_is_not_passed_over_after_a_comparison_that_failed(host, guest):
    with unheard(host):
        host.server.update_port(guest.id, admin_state_up=False)
    host.server.before_call = lambda name: name == "bulk_pull" and time_out()
    for _ in range(5):
        remote_port(host, groups=(guest.clients,))
        host.settle(60)
    host.server.before_call = lambda _name: None
    with mock.patch("neutron_ovs_fix.agent.sync.members.BACKSTOP", 0):
        host.settle(UNNOTICED)
    assert statuses(host, guest.row)[-1] == "DOWN"


def test_a_silent_server_is_asked_ever_less_often_and_never_by_the_loop(host, guest):
    calls, host.server.away = calls_of(host), True
    host.settle(600)
    times = sorted({call.at for call in calls})
    pauses = [later - earlier for earlier, later in zip(times, times[1:])]
    assert pauses[0] < 8
    assert min(pauses[4:]) > 45
    assert host.server.kept_waiting == []
    assert {call.filter_kwargs["id"][0][:8] for call in calls} == {"00000000"}
    host.server.away = False
    assert_sound(host)


def test_a_question_that_always_times_out_is_asked_seldom(host, guest):
    def before_call(name):
        if name == "security_group_info_for_devices":
            host.clock.now += 60
            time_out()

    calls, host.server.before_call = calls_of(host), before_call
    host.settle(1200)
    assert sum(hasattr(call, "devices") for call in calls) <= 6


def test_a_slow_server_gets_a_longer_rest(host, guest):
    def before_call(name):
        host.clock.now += 20 * (name == "security_group_info_for_devices")

    calls, host.server.before_call = calls_of(host), before_call
    host.settle(600)
    assert 2 <= sum(hasattr(call, "devices") for call in calls) <= 3


def test_hosts_do_not_ask_in_the_same_second(host):
    parts, times = host.agent._parts, []
    for number in range(600):
        with mock.patch.object(parts.agent.conf, "host", f"compute-{number}"):
            each = agreement.Agreement(parts, None, None)
        each.suspect()
        times.append(int(each._urgent_at - host.clock.now))
    assert max(len(list(same)) for _, same in itertools.groupby(sorted(times))) < 140


def test_a_push_that_is_only_on_its_way_is_no_repair(host, guest):
    host.server.slow_to_push = True
    host.server.delete_rule(guest.rule)
    host.server.add_rule(guest.group, 443)
    host.server.update_port(guest.id, address_pairs=("198.18.9.9",))
    host.server.update_port(guest.outsider.id, groups=(guest.clients,))
    host.server.delete_port(guest.members[0].id)
    host.server.slow_to_push = False
    assert compare(host) == []


def test_an_answer_never_undoes_a_newer_push(host, guest):
    with unheard(host):
        host.server.update_port(guest.id, address_pairs=("198.18.9.9",))
        short_lived = host.server.add_rule(guest.group, 443)

    def change_again():
        host.server.update_port(guest.id, address_pairs=())
        host.server.delete_rule(short_lived)
        host.server.add_rule(guest.group, 8080)
        remote_port(host, groups=(guest.clients,))

    with meanwhile(change_again):
        assert compare(host) == []
    host.settle()
    flows = str(all_flows(host))
    assert "198.18.9.9" not in flows
    assert len(senders(host)) == 3
    cached = host.agent._parts.cache.all("SecurityGroupRule").values()
    assert {rule.port_range_min for rule in cached} == {22, 80, 8080}


def test_a_push_with_the_same_revision_wins_too(host, guest):
    def change_without_a_new_revision():
        host.server.ports[guest.id].revision -= 1
        host.server.update_port(guest.id, admin_state_up=False)

    host.server.update_port(guest.id, address_pairs=("198.18.9.9",))
    with meanwhile(change_without_a_new_revision):
        assert compare(host) == []
    assert not host.agent._parts.cache.port(guest.id).admin_state_up
