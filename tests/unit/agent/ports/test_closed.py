"""No packet passes that a port's rules, admin state or network forbid."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from neutron_ovs_fix.commands.check.simulation.rows import Row
from tests.unit.agent.steps import (
    ELSEWHERE,
    assert_sound,
    id_of,
    load_foreign_extension,
    plug,
    running,
    set_ids,
    set_ofport,
    statuses,
    unplug,
    update,
)


def open_at_any_write(host, monkeypatch):
    """A growing set of the rows that are open after any of the agent's writes."""
    seen = set()

    def watch(owner, name):
        write = getattr(owner, name)

        def write_and_look(*args, **options):
            result = write(*args, **options)
            seen.update(host.open_rows())
            return result

        monkeypatch.setattr(owner, name, write_and_look)

    watch(host.table, "run_ofctl")
    watch(host.table, "send")
    watch(host.ovsdb, "update_port")
    return seen


@pytest.mark.parametrize("port_security", [True, False])
@pytest.mark.parametrize("ofport", [5, 7])
def test_a_port_that_is_disabled_while_away_returns_closed(host, ofport, port_security):
    running(host, 4)
    row = running(host, 5, port_security=port_security)
    set_ofport(host, row, -1)
    host.settle()
    update(host, row, admin_state_up=False)
    host.settle()
    set_ofport(host, row, ofport)
    assert host.open_rows() == set()  # The fence is up before the agent has looked.
    assert_sound(host)
    assert statuses(host, row)[-1] == "DOWN"


def test_it_does_not_join_a_network_that_has_come_meanwhile(host):
    row = running(host, 5, "red")
    set_ofport(host, row, -1)
    update(host, row, admin_state_up=False)
    host.settle()
    running(host, 6, "blue")
    set_ofport(host, row, 5)
    assert_sound(host)
    assert not host.table.has(reg5=5)


@pytest.mark.parametrize("first_agent", [Agent, StockAgent])
def test_a_disabled_port_stays_closed_through_a_restart(bare_host, first_agent):
    host = bare_host
    host.start_agent(first_agent)
    running(host, 4)
    row = running(host, 5)
    update(host, row, admin_state_up=False)
    host.settle()
    host.start_agent(Agent)
    for _ in range(10):
        host.iterate()
        assert host.open_rows() == set()
    assert host.table.cookies() <= host.agent.int_br.reserved_cookies
    update(host, row, admin_state_up=True)
    assert_sound(host)


def test_a_port_that_was_disabled_while_no_agent_ran_is_closed(host):
    row = running(host, 5)
    host.stop_agent()
    update(host, row, admin_state_up=False)
    assert host.open_rows() == {row.name}
    host.start_agent()
    assert_sound(host)


@pytest.mark.parametrize(
    "change",
    [
        lambda host, row: update(host, row, admin_state_up=False),
        lambda host, row: update(host, row, bindings=[Binding(ELSEWHERE)]),
        lambda host, row: host.server.delete_port(id_of(row)),
    ],
    ids=["disabled", "bound elsewhere", "deleted"],
)
def test_a_live_row_whose_port_is_taken_away_is_fenced(host, change):
    row = running(host, 5)
    change(host, row)
    host.settle(4)
    assert host.verdict().is_fenced(row)
    assert not host.table.has(reg5=5)


def test_a_live_row_that_loses_its_port_id_is_fenced(host):
    running(host, 4)
    row = running(host, 5)
    port_id = id_of(row)
    set_ids(host, row, {"iface-id": None})
    assert_sound(host)
    assert host.verdict().is_fenced(row)
    set_ids(host, row, {"iface-id": port_id})
    assert_sound(host)


def test_an_operators_own_row_is_left_alone(host):
    row = Row("own", "monitoring", [9], {}, port={"tag": 300})
    host.deliver(host.ovsdb.insert(row))
    host.settle()
    host.start_agent()
    host.settle()
    assert row.port == {"tag": 300}
    assert not host.table.has(in_port=9)


def test_a_new_row_gets_its_tag_only_after_its_filter(host, monkeypatch):
    running(host, 4)
    seen = open_at_any_write(host, monkeypatch)
    plug(host, 5, port={"tag": 4095, "vlan_mode": "trunk", "trunks": 4095})
    assert_sound(host)
    assert seen == set()


def test_a_row_whose_mac_changes_and_changes_back_is_never_open(host, monkeypatch):
    row = running(host, 5)
    mac = row.external_ids["attached-mac"]
    seen = open_at_any_write(host, monkeypatch)
    for value in ("fa:16:3e:ff:ff:ff", mac):
        set_ids(host, row, {"attached-mac": value})
        host.settle(4)
    assert_sound(host)
    assert seen == set()


def test_a_row_whose_filter_the_switch_refuses_stays_closed(host):
    host.table.rejected.add("reg5=5")
    refused, other = plug(host, 5), plug(host, 6)
    host.settle(6)
    assert host.open_rows() == set()
    assert host.dark() == {id_of(refused)}
    assert (statuses(host, refused), statuses(host, other)[-1]) == ([], "ACTIVE")
    host.table.rejected.clear()
    assert_sound(host)


@pytest.mark.parametrize("agent_runs", [True, False])
def test_no_row_is_open_once_a_restarted_switch_forwards(host, monkeypatch, agent_runs):
    rows = [running(host, 5), running(host, 6, "another")]
    send, seen = host.table.send, set()

    def send_and_look(*args, **options):
        result = send(*args, **options)
        if host.table.has(table=60, priority=1) or host.table.has(table=60, priority=3):
            seen.update(host.open_rows())
        return result

    if not agent_runs:
        host.stop_agent()
    host.restart_ovs()
    assert host.open_rows() == {row.name for row in rows}
    monkeypatch.setattr(host.table, "send", send_and_look)
    if not agent_runs:
        host.start_agent()
    assert_sound(host)
    assert seen == set()


def test_a_fence_does_not_outlive_its_row(host):
    row = running(host, 5)
    update(host, row, admin_state_up=False)
    host.settle(4)
    unplug(host, row)
    running(host, 5, "another")
    assert_sound(host)


@pytest.mark.parametrize("secured", [True, False])
def test_a_row_is_fenced_while_its_port_security_is_switched(host, secured):
    row, fenced = running(host, 5, port_security=secured), []
    firewall = host.agent.sg_agent.firewall
    apply_flows = firewall.int_br.apply_flows
    firewall.int_br.apply_flows = lambda: (
        fenced.append(row.column("trunks") == 4095),
        apply_flows(),
    )
    update(host, row, port_security=not secured)
    host.iterate()
    assert set(fenced) == {True}
    assert_sound(host)


def replace_a_row_just_before_its_filter(host, secured):
    port_id = host.new_port(port_security=secured)
    old, new = plug(host, 5, port_id), host.new_row(port_id, 5)
    setup = host.agent.sg_agent.setup_port_filters

    def replace_the_row_first(*args):
        host.agent.sg_agent.setup_port_filters = setup
        host.deliver(host.ovsdb.delete(old), host.ovsdb.insert(new))
        setup(*args)

    host.agent.sg_agent.setup_port_filters = replace_the_row_first
    while host.agent.sg_agent.setup_port_filters is replace_the_row_first:
        host.iterate()
    return new


@pytest.mark.parametrize("secured", [True, False])
def test_a_row_that_is_replaced_just_before_its_filter_gets_that_filter(host, secured):
    new = replace_a_row_just_before_its_filter(host, secured)
    assert new.column("tag") not in ([], 4095)
    assert host.open_rows() == set()
    assert_sound(host)


@pytest.mark.parametrize("secured", [True, False])
def test_a_row_that_is_replaced_after_its_notes_is_not_opened(host, secured):
    """Neutron's firewall skips a row that lacks its notes, and reports no error."""
    load_foreign_extension(host)  # For it, other_config is written early.
    new = replace_a_row_just_before_its_filter(host, secured)
    assert host.open_rows() == set()
    if not hasattr(host.agent, "_add_port_tag_info"):  # That writes the notes again.
        assert new.column("tag") in ([], 4095)
        assert statuses(host, new) == []
    assert_sound(host)


def test_stock_opens_a_row_that_we_have_fenced(host):
    running(host, 4)
    row = running(host, 5)
    update(host, row, admin_state_up=False)
    host.settle()
    host.start_agent(StockAgent)
    host.settle()
    update(host, row, admin_state_up=True)
    host.settle()
    assert host.dark() == set()
