"""A start asks the server about new guests at once, and little waits for that."""

from unittest import mock

import pytest

from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.ports.port import Admission
from tests.unit.agent.steps import (
    UNBOUND,
    all_flows,
    assert_sound,
    group_of_its_own,
    id_of,
    plug,
    running,
)


def test_a_new_guests_group_is_asked_for_at_once_and_it_is_wired_by_itself(host):
    group = group_of_its_own(host)
    old = running(host, 10, groups=(group,))
    host.stop_agent()
    new = plug(host, 5, host.new_port(groups=(group,)))
    host.start_agent()
    parts = host.agent._parts
    assert parts.cache.port(id_of(old)), "before the first iteration"
    assert parts.lookups.admit(id_of(new), set())[0] is Admission.OPEN
    if releases.numbers_conjunctions_anew():
        while not parts.ledger.ports[id_of(new)].wired:
            host.iterate()
        assert parts.ledger.ports[id_of(old)].admission is Admission.WAITING
    assert_sound(host)


def test_old_ports_are_not_looked_up_in_vain_while_a_new_guest_is_asked_for(host):
    if not releases.numbers_conjunctions_anew():
        pytest.skip("on Stein an earlier run's ports are wired together")
    groups = (host.server.create_group(),)
    old, disabled, cached = (running(host, n, groups=groups) for n in (10, 11, 12))
    host.stop_agent()
    new = plug(host, 5)
    host.tasks.stalled = True
    host.start_agent()
    host.server.update_port(id_of(disabled), admin_state_up=False)
    host.server.update_port(id_of(cached))  # As if a part of the answer had come.
    lookups = host.agent._parts.lookups
    with mock.patch.object(lookups, "admit", wraps=lookups.admit) as admit:
        host.iterate(3)
    assert {call[0][0] for call in admit.call_args_list} == {
        *map(id_of, (new, disabled))
    }
    assert host.verdict().is_fenced(disabled)
    assert not host.verdict().is_fenced(old)
    host.tasks.stalled = False
    assert_sound(host)


def test_the_flows_are_first_compared_when_a_new_guest_has_been_asked_for(host):
    running(host, 10)
    host.stop_agent()
    plug(host, 5)
    host.tasks.stalled = True
    host.start_agent()
    host.iterate(3)
    assert "compare the flows" not in host.agent._parts.jobs._jobs
    host.tasks.stalled = False
    host.settle(4)
    assert host.agent._loop.healer.compared_at > 0


def start_with_a_question_that_hangs(host):
    """All other threads run."""
    host.stop_agent()
    plug(host, 6, host.new_port(groups=(host.server.create_group(),)))
    host.tasks.stalled = True
    host.start_agent()
    (ask,) = [t for t in host.tasks._queue if "look ports up" in getattr(t, "args", ())]
    host.tasks._queue.remove(ask)
    host.tasks.stalled = False


def test_flows_are_healed_although_the_starts_question_hangs(host):
    start_with_a_question_that_hangs(host)
    host.settle(10)
    before = all_flows(host)
    host.table.run_ofctl("del-flows", ["-"], "table=60")
    assert all_flows(host) != before
    host.settle(10)
    assert all_flows(host) == before


def test_an_old_port_that_is_unbound_is_closed_while_the_start_asks(host):
    if not releases.numbers_conjunctions_anew():
        pytest.skip("on Stein an earlier run's ports are wired together")
    groups = (host.server.create_group(),)
    old = running(host, 10, groups=groups, device_owner="Octavia:health-mgr")
    start_with_a_question_that_hangs(host)
    host.server.update_port(id_of(old), bindings=UNBOUND)
    host.settle(10)
    assert host.verdict().is_fenced(old)
