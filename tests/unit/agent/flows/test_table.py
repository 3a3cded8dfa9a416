import pytest

from neutron_ovs_fix.agent.flows.drift import Comparison
from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.flows.table import Table
from neutron_ovs_fix.openflow.flow import read_flow, read_selector

A, B = Owner(Kind.FILTER, "a"), Owner(Kind.FILTER, "b")
BRIDGE = Owner(Kind.BRIDGE, "br-int")
LEARN = "learn(table=20,hard_timeout=300,cookie=0x1)"


def flow(match, actions="drop", cookie=1, table=0):
    return read_flow(
        f"cookie={cookie},table={table},priority=5,{match},actions={actions}"
    )


def commit(table):
    """The lines that the switch would be given, which it then confirms."""
    for selector in table.wide_deletes:
        table.uninstall(selector)
    changes = table.changes()
    lines = [selector.delete_line() for selector in table.wide_deletes]
    table.wide_deletes.clear()
    table.confirm(changes)
    return lines + sorted(change.line() for change in changes.values())


@pytest.fixture
def table():
    table = Table()
    table.add(flow("in_port=1"), A)
    table.add(flow("in_port=2"), B)
    commit(table)
    return table


def test_a_flow_that_is_deleted_and_asked_for_again_is_not_written(table):
    table.delete(read_selector("cookie=1/-1,in_port=1", strict=False))
    table.add(flow("in_port=0x1"), A)
    assert commit(table) == []


def test_an_owner_takes_its_own_flows_and_no_others(table):
    table.release(A)
    assert commit(table) == [flow("in_port=1").delete_line()]


def test_a_shared_flow_goes_back_to_the_earlier_claim_and_ends_with_the_last(table):
    table.add(flow("in_port=1", "output:2"), B)
    assert commit(table) == [flow("in_port=1", "output:2").add_line()]
    table.release(B)
    assert commit(table) == [
        flow("in_port=1").add_line(),
        flow("in_port=2").delete_line(),
    ]
    table.release(A)
    assert commit(table) == [flow("in_port=1").delete_line()]
    assert len(table) == 0


def test_a_delete_spares_other_cookies(table):
    table.add(flow("arp,in_port=1", cookie=2), BRIDGE)
    table.delete(read_selector("cookie=2/-1,in_port=1", strict=False))
    assert commit(table) == []
    assert len(table) == 2


def test_a_delete_of_any_cookie_reaches_the_switch_and_later_flows_follow_it(table):
    selector = read_selector("in_port=1", strict=False)
    table.delete(selector)
    table.add(flow("in_port=1"), A)
    assert commit(table) == [selector.delete_line(), flow("in_port=1").add_line()]


def test_a_delete_from_a_table_that_learns_reaches_the_switch(table):
    table.add(flow("in_port=3", LEARN), BRIDGE)
    commit(table)
    selector = read_selector("cookie=1/-1,table=20,dl_vlan=7", strict=False)
    table.delete(selector)
    assert commit(table) == [selector.delete_line()]


def test_a_flow_that_was_written_directly_outlives_an_earlier_wide_delete(table):
    table.delete(read_selector("in_port=1", strict=False))
    table.add(flow("in_port=1"), BRIDGE)
    table.confirm([flow("in_port=1").key])
    assert commit(table)[-1] == flow("in_port=1").add_line()


def test_a_failed_write_is_undone_if_nobody_wants_its_flow_any_more(table):
    table.add(flow("in_port=3"), A)
    table.failed(change.flow for change in table.changes().values())
    table.delete(read_selector("cookie=1/-1,in_port=3", strict=False))
    assert commit(table) == [flow("in_port=3").delete_line()]


def test_a_flow_whose_delete_has_failed_is_written_when_it_is_wanted_again(table):
    table.release(A)
    table.failed(change.flow for change in table.changes().values())
    table.add(flow("in_port=1"), A)
    assert commit(table) == [flow("in_port=1").add_line()]


def compare(comparison, table, *lines, skip=()):
    return comparison.compare(comparison.read(lines), table, {1}, skip)


RIGHT = [f" cookie=0x1, priority=5,in_port={n} actions=drop" for n in (1, 2)]


@pytest.mark.parametrize(
    "line",
    [
        " cookie=0x7, priority=5,in_port=9 actions=drop",
        " priority=5,in_port=9 actions=drop",
        " cookie=0x1, table=20, hard_timeout=300, priority=1,in_port=9 actions=drop",
    ],
)
def test_learnt_flows_and_other_programs_are_no_drift(table, line):
    assert not any(compare(Comparison(), table, *RIGHT, line))


def test_missing_and_stray_flows_are_drift_unless_just_written(table):
    lines = RIGHT[0], " cookie=0x1, priority=5,in_port=9 actions=drop"
    drift = compare(Comparison(), table, *lines)
    assert [claim.owner for claim in drift.missing] == [B]
    assert [entry.match for entry in drift.stray] == ["in_port=9"]
    skip = {flow("in_port=2").key, flow("in_port=9").key}
    assert not any(compare(Comparison(), table, *lines, skip=skip))


def test_other_actions_are_certainly_drift_only_once_the_right_ones_were_seen(table):
    comparison, altered = Comparison(), RIGHT[1].replace("drop", "NORMAL")
    assert len(compare(comparison, table, RIGHT[0], altered).unsure) == 1
    assert not any(compare(comparison, table, *RIGHT))
    assert len(compare(comparison, table, RIGHT[0], altered).missing) == 1
