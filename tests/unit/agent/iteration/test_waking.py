"""What ends the agent's sleep, and what does not."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from tests.unit.agent.steps import assert_sound, plug, running, unplug, update


def sleep_after(host, action):
    """How long the agent sleeps if `action` happens as it ends an idle iteration."""
    host.settle()
    action()
    before = host.clock.now
    host.agent._loop.sleep(elapsed=0)
    return host.clock.now - before


def test_a_plug_ends_the_sleep(host):
    assert sleep_after(host, lambda: plug(host, 5)) < 0.1


def test_statistics_and_strangers_do_not(host):
    row = running(host, 5)
    row.statistics = {}
    stranger = host.new_row(host.new_port(), 6)
    stranger.external_ids = {}

    def noise():
        host.ovsdb.update(row, statistics={"rx_packets": 1})
        host.ovsdb.update(row, external_ids={**row.external_ids, "note": "x"})
        host.ovsdb.insert(stranger)

    assert sleep_after(host, noise) == pytest.approx(2)


def test_a_push_ends_the_sleep_only_if_the_port_is_here(host):
    def push(row):
        return lambda: update(host, row, address="198.18.9.9")

    here, elsewhere = running(host, 5), host.new_row(host.new_port(), 6)
    assert sleep_after(host, push(here)) < 0.1
    assert sleep_after(host, push(elsewhere)) == pytest.approx(2)


def test_a_new_rule_for_a_port_that_is_here_ends_the_sleep(host):
    ours, other = host.server.create_group(), host.server.create_group()
    running(host, 5, groups=(ours,))
    assert sleep_after(host, lambda: host.server.add_rule(ours, 22)) < 0.1
    assert sleep_after(host, lambda: host.server.add_rule(other, 22)) > 1.9


def test_the_servers_answer_ends_the_sleep_of_a_port_that_waits_for_it(bare_host):
    host, port_id = bare_host, bare_host.new_port()  # No agent has heard its push.
    host.start_agent(Agent)
    host.settle()
    plug(host, 5, port_id)
    before = host.clock.now
    host.iterate()
    assert host.dark() == {port_id}
    assert host.clock.now - before < 0.1


def test_an_option_restores_stocks_timing(bare_host, configure):
    configure("ovs_fix", "wake_on_change", False)
    bare_host.start_agent(Agent)
    bare_host.settle()
    plug(bare_host, 5)
    before = bare_host.clock.now
    bare_host.agent.loop_count_and_wait(before, {})
    assert bare_host.clock.now - before == pytest.approx(2)
    assert_sound(bare_host)


def test_a_loop_that_nothing_wakes_remembers_no_port_for_that(bare_host, configure):
    configure("ovs_fix", "wake_on_change", False)
    bare_host.start_agent(Agent)
    for ofport in range(5, 10):
        unplug(bare_host, running(bare_host, ofport))
    bare_host.settle(30)
    assert bare_host.agent._parts.pacer._by_port == {}
