"""What the planner decides, given rows and what the server has said."""

import pytest

from neutron_ovs_fix.agent.ports import planner
from neutron_ovs_fix.agent.ports.port import Admission, Need
from tests.unit.agent.ports.world import INTERVAL, World, wired_by


@pytest.fixture
def world():
    return World()


def test_a_new_row_is_fenced_and_wired_and_then_left_alone(world):
    row = world.add("a", 5)
    plan = world.iterate()
    assert (plan.fence, wired_by(plan)) == ([row], ["a"])
    assert not any(world.plan())


def test_a_port_without_its_device_is_parked_for_as_long_as_its_row_stays(world):
    row = world.boot("a", 5)
    parked = world.change(row, ofport=0)
    plan = world.iterate()
    assert (plan.release, plan.fence) == ({"a": row}, [parked])
    world.now += 3600
    assert not any(world.iterate())
    world.change(row, ofport=6)
    assert wired_by(world.iterate()) == ["a"]


def test_a_port_that_has_gone_loses_its_flows_at_once_and_its_vlan_later(world):
    row = world.boot("a", 5)
    world.delete(row)
    plan = world.iterate()
    assert (plan.release, plan.forget) == ({"a": row}, set())
    world.now += INTERVAL
    assert world.iterate().forget == {"a"}


def test_a_port_that_returns_within_an_interval_is_not_forgotten(world):
    world.delete(world.boot("a", 5))
    world.iterate()
    world.now += INTERVAL
    world.add("a", 6)
    plan = world.iterate()
    assert (plan.forget, wired_by(plan)) == (set(), ["a"])


def test_a_row_replaced_on_the_same_ofport_keeps_its_filter(world):
    world.delete(world.boot("a", 5))
    world.add("a", 5)
    plan = world.iterate()
    assert (plan.fence, plan.release, wired_by(plan)) == ([], {}, ["a"])


@pytest.mark.parametrize("fields", [{"ofport": 6}, {"ofport": 5, "mac": "another"}])
def test_a_row_replaced_by_a_different_one_is_fenced_meanwhile(world, fields):
    old = world.boot("a", 5)
    world.delete(old)
    new = world.add("a", **fields)
    plan = world.iterate()
    assert (plan.fence, plan.release, wired_by(plan)) == ([new], {"a": old}, ["a"])


@pytest.mark.parametrize("mac", ["another", ""])
def test_an_edited_attached_mac_changes_nothing_for_a_wired_port(world, mac):
    row = world.boot("a", 5)
    world.change(row, mac=mac, stamp=row.stamp)
    assert not any(world.iterate())


def test_a_row_that_loses_its_id_is_fenced(world):
    row = world.boot("a", 5)
    nameless = world.change(row, port_id="")
    plan = world.iterate()
    assert (plan.fence, plan.release) == ([nameless], {"a": row})


def test_of_two_live_rows_the_newer_is_wired_and_the_other_fenced(world):
    old = world.boot("a", 5)
    new = world.add("a", 6, name="aaa")
    assert old in world.iterate().fence
    assert world.ledger.ports["a"].installed == new
    world.delete(new)
    world.iterate()
    assert world.ledger.ports["a"].installed == old


@pytest.mark.parametrize("admission", [Admission.FOREIGN, Admission.WAITING])
def test_a_row_that_may_be_an_operators_own_is_not_fenced(world, admission):
    world.admissions["a"] = admission
    world.add("a", 5)
    world.add("", 6, mac="")
    assert not any(world.iterate())


def test_a_row_that_nova_has_named_is_fenced_before_the_server_has_answered(world):
    port_id = "03ee196c-fc0a-429c-b03a-2adab98b57a1"
    world.admissions[port_id] = Admission.WAITING
    row = world.add(port_id, 5, name="tap03ee196c-fc")
    plan = world.iterate()
    assert (plan.fence, plan.batches) == ([row], [])


@pytest.mark.parametrize("admission", [Admission.DISABLED, Admission.FOREIGN])
def test_a_wired_port_that_is_refused_is_fenced_and_released(world, admission):
    row = world.boot("a", 5)
    world.admissions["a"] = admission
    world.ledger.want(["a"], Need.UPDATE)
    plan = world.iterate()
    assert (plan.fence, plan.release, plan.batches) == ([row], {"a": row}, [])


@pytest.mark.parametrize("admission", [Admission.WAITING, Admission.FAILED])
def test_a_wired_port_without_a_admission_runs_on_and_gets_new_rules(world, admission):
    world.boot("a", 5)
    world.admissions["a"] = admission
    world.ledger.want(["a"], Need.UPDATE)
    world.ledger.want_refilter(["a"])
    plan = world.plan()
    assert (plan.fence, plan.release) == ([], {})
    assert plan.batches == [planner.Batch((), ("a",))]


def test_a_rebinding_port_is_given_an_interval(world):
    row = world.boot("a", 5)
    world.admissions["a"] = Admission.REBINDING
    world.ledger.want(["a"], Need.UPDATE)
    assert not any(world.iterate())
    world.now += INTERVAL
    assert world.iterate().fence == [row]


def test_a_port_that_waits_for_the_server_holds_up_no_other(world):
    world.admissions["a"] = Admission.WAITING
    world.add("a", 5)
    world.add("b", 6)
    assert wired_by(world.iterate()) == ["b"]
    del world.admissions["a"]
    world.ledger.stop_waiting()
    assert wired_by(world.iterate()) == ["a"]


def test_an_earlier_runs_ports_are_not_fenced_and_are_wired_together(world):
    rows = [world.add(f"p{n:02}", n + 1) for n in range(2 * planner.BATCH)]
    uuids = {row.uuid for row in rows}
    world.ledger.adopt(world.snapshot, claimed=uuids, running=uuids)
    world.admissions["p00"] = Admission.WAITING
    assert not any(world.iterate())
    del world.admissions["p00"]
    world.ledger.stop_waiting()
    plan = world.iterate()
    assert (plan.fence, len(plan.batches), len(wired_by(plan))) == ([], 1, len(rows))


@pytest.mark.parametrize(("one_batch", "sizes"), [(False, [10, 50, 5]), (True, [65])])
def test_new_ports_go_in_small_batches_if_the_firewall_allows(world, one_batch, sizes):
    for number in range(65):
        world.add(f"p{number}", number + 1)
    assert [len(batch.wire) for batch in world.plan(one_batch).batches] == sizes


def test_after_a_switch_restart_only_filtered_ports_are_fenced(world):
    guest, _router = world.boot("guest", 5), world.boot("router", 6)
    world.ledger.flows_lost(["guest"])
    plan = world.plan()
    assert (plan.fence, wired_by(plan)) == ([guest], ["router", "guest"])


def test_a_port_that_has_failed_goes_last_and_alone_and_keeps_its_need(world):
    world.boot("a", 5)
    world.boot("b", 6)
    world.ledger.flows_lost([])
    world.ledger.fail("a", world.now)
    assert wired_by(world.plan()) == ["b"]
    world.now += INTERVAL
    assert [batch.wire for batch in world.plan().batches] == [("b",), ("a",)]
    assert world.ledger.ports["a"].need is Need.REWIRE


def test_a_failed_teardown_is_retried_until_a_live_port_needs_its_place(world):
    row = world.boot("a", 5)
    world.delete(row)
    world.plan()
    world.ledger.release("a", row, failed=True, now=world.now)
    assert world.plan().release == {}
    world.now += INTERVAL
    assert world.plan().release == {"a": row}
    world.add("b", 5)
    plan = world.plan()
    assert (plan.release, plan.abandon, wired_by(plan)) == ({}, {"a"}, ["b"])
