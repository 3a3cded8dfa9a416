"""A quarantined port stays closed, whatever happens to it, until it is released."""

import threading

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.control.server import Refusal
from neutron_ovs_fix.agent.iteration import loop
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.agent.wiring import teardown, wiring
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.sandbox.processes import wait_for
from tests.unit.agent.control.steps import control, listed, order
from tests.unit.agent.steps import (
    ELSEWHERE,
    assert_sound,
    group_of_its_own,
    id_of,
    plug,
    repairs,
    running,
    statuses,
    unplug,
    update,
    update_by_api,
)


def is_closed(host, row):
    """The firewall delivers whatever the tag, so its flows must be gone too."""
    return host.verdict().is_fenced(row) and not host.table.has(reg5=row.ofport[0])


def stays_closed(host, row, iterations=12):
    for _ in range(iterations):
        host.iterate()
        assert is_closed(host, row)


def quarantined(host, **fields):
    row = running(host, 5, **fields)
    assert order(host, "quarantine", row).status == 0
    assert is_closed(host, row)
    return row


@pytest.mark.parametrize("port_security", [True, False])
def test_it_is_closed_and_opened_without_the_server(host, port_security):
    other, row = running(host, 6), running(host, 5, port_security=port_security)
    host.server.away = True
    assert order(host, "quarantine", row).status == 0
    assert is_closed(host, row)
    assert host.verdict().is_wired(other)
    assert order(host, "release", row).status == 0
    assert host.verdict().is_wired(row)
    host.server.away = False
    host.settle(70)
    assert_sound(host)
    assert (repairs(host), host.ovsdb.external_ids) == ({}, {})


def test_it_is_reported_down_and_up_again(host):
    row = quarantined(host)
    host.settle()
    assert host.server.ports[id_of(row)].status == "DOWN"
    order(host, "release", row)
    assert_sound(host)
    assert [s for s in statuses(host, row) if s == "DOWN"] == ["DOWN"]


def test_no_push_and_no_resync_opens_it(host):
    group = group_of_its_own(host)
    row = quarantined(host, groups=(group,))
    host.server.add_rule(group, 22)
    for enabled in False, True:
        update(host, row, admin_state_up=enabled)
        stays_closed(host, row, 3)
    host.agent.fullsync = True
    order(host, "resync")
    stays_closed(host, row)


@pytest.mark.parametrize("pause", [0, 30])
def test_a_replug_does_not_open_it(host, pause):
    row = quarantined(host)
    unplug(host, row)
    host.settle(pause)
    stays_closed(host, plug(host, 9, id_of(row), name="any-name"))


def test_a_restart_of_the_switch_does_not_open_it(any_host):
    other, row = running(any_host, 6), quarantined(any_host)
    any_host.restart_ovs()
    stays_closed(any_host, row)
    assert any_host.verdict().is_wired(other)


def test_a_restart_of_the_agent_does_not_open_it_even_without_the_server(host):
    row = quarantined(host)
    host.stop_agent()
    unplug(host, row)
    row = plug(host, 9, id_of(row), name="any-name")
    host.start_agent()
    host.server.away = True
    stays_closed(host, row)
    unplug(host, row)
    stays_closed(host, row := plug(host, 10, id_of(row), name="another-name"))
    host.server.away = False
    host.settle(70)
    assert is_closed(host, row)
    assert order(host, "release", row).status == 0
    host.start_agent()
    assert_sound(host)


def test_stock_opens_it_and_ours_closes_it_again_before_its_first_iteration(host):
    running(host, 6)
    row = quarantined(host)
    host.start_agent(StockAgent)
    host.settle()
    assert host.verdict().is_wired(row)
    host.start_agent(Agent)
    assert is_closed(host, row)
    host.server.away = True
    stays_closed(host, row)


def test_what_the_first_release_with_quarantines_has_stored_is_read(bare_host):
    row = plug(bare_host, 5)
    bare_host.ovsdb.external_ids.update(
        {f"ovs_fix_quarantine_{id_of(row)}": "2026-12-31T07:10:02Z", "system-id": "x"}
    )
    bare_host.start_agent(Agent)
    stays_closed(bare_host, row)
    assert listed(bare_host, "quarantined") == {
        id_of(row): "since 2026-12-31T07:10:02Z"
    }


def test_it_is_shut_while_the_loop_is_stuck(host):
    row = running(host, 5)
    progress = control(host).quarantine(id_of(row))
    next(progress)
    host.tasks.run_pending()
    assert "not yet torn down" in next(progress)
    assert is_closed(host, row)
    assert list(host.ovsdb.external_ids) == [f"ovs_fix_quarantine_{id_of(row)}"]


def test_a_release_before_the_loop_has_noticed_rewires_it(host):
    row = running(host, 5)
    next(control(host).quarantine(id_of(row)))
    host.tasks.run_pending()
    assert order(host, "release", row).status == 0
    assert_sound(host)
    assert repairs(host) == {}


def test_without_a_snapshot_a_new_rule_does_not_bring_its_filter_back(host):
    group = host.server.create_group()
    row = running(host, 5, groups=(group,))
    host.ovsdb.connected = False
    assert isinstance(order(host, "quarantine", row, 3), str)
    host.server.add_rule(group, 22)
    stays_closed(host, row)


def test_a_disabled_port_stays_closed_after_its_release(host):
    row = quarantined(host)
    update(host, row, admin_state_up=False)
    answer = order(host, "release", row)
    assert (answer.status, answer.rows) == (
        1,
        [(id_of(row), "parked", "it is disabled")],
    )
    assert is_closed(host, row)


def on_a_trunk(host, ofport, kind):
    """The two patch ports that Neutron makes. Returns the one on br-int."""
    port_id = host.new_port()
    plug(host, ofport, port_id, name=f"{kind}t-{port_id[:10]}", bridge="tbr-1")
    return plug(host, ofport, port_id, name=f"{kind}i-{port_id[:10]}")


def test_a_trunks_subports_are_closed_with_it_even_after_a_reboot(host):
    parent, subport = on_a_trunk(host, 5, "tp"), on_a_trunk(host, 6, "sp")
    tap = plug(host, 1, id_of(parent), name="tap", bridge="tbr-1")
    other = running(host, 7)
    assert order(host, "quarantine", subport).status == 0
    assert host.verdict().is_wired(parent)
    order(host, "release", subport)
    assert order(host, "quarantine", parent).status == 0
    assert [is_closed(host, row) for row in (parent, subport, other)] == [1, 1, 0]
    unplug(host, tap)
    stays_closed(host, subport)
    plug(host, 2, id_of(parent), name="tap", bridge="tbr-1")
    stays_closed(host, on_a_trunk(host, 8, "sp"))
    with pytest.raises(Refusal, match="trunk's parent"):
        order(host, "release", subport)
    order(host, "release", parent)
    host.settle()
    assert host.dark() == set()


def test_a_stopped_guest_can_be_quarantined_but_not_one_that_has_moved(host):
    stopped, moved = running(host, 5), running(host, 6)
    for row in stopped, moved:
        unplug(host, row)
    update(host, moved, bindings=[Binding(ELSEWHERE)])
    host.settle()
    with pytest.raises(Refusal, match="has no port"):
        order(host, "quarantine", moved)
    host.start_agent()
    assert order(host, "quarantine", stopped).status == 1
    stays_closed(host, plug(host, 5, id_of(stopped)))


def test_it_ends_when_the_port_is_deleted_and_has_left(host):
    row = quarantined(host)
    host.server.delete_port(id_of(row))
    stays_closed(host, row)
    assert host.ovsdb.external_ids
    unplug(host, row)
    assert_sound(host)
    assert host.ovsdb.external_ids == {}


def test_an_address_that_a_stopped_guest_has_too_closes_nobody(host):
    stopped = running(host, 5, address="198.18.7.7")
    running(host, 6, "another network", address="198.18.7.7")
    unplug(host, stopped)
    host.settle()
    with pytest.raises(Refusal, match="fits several ports"):
        next(control(host).quarantine("198.18.7.7"))


@pytest.mark.parametrize("step", ["close_rows", "wire"])
def test_an_iteration_that_was_planned_before_the_order_does_not_open_it(
    host, monkeypatch, step
):
    row, module = running(host, 5), wiring if step == "wire" else teardown
    real = getattr(module, step)

    def order_first(*arguments):
        monkeypatch.undo()
        next(control(host).quarantine(id_of(row)))
        host.tasks.run_pending()
        real(*arguments)

    monkeypatch.setattr(module, step, order_first)
    update_by_api(host, row)
    host.iterate()
    assert is_closed(host, row)


def test_its_row_is_fenced_while_the_loop_waits_for_ovs_ofctl(host):
    row = running(host, 5)
    next(control(host).quarantine(id_of(row)))
    jobs = threading.Thread(target=host.tasks.run_pending)
    with host.agent._parts.writer.integration.lock:
        jobs.start()
        wait_for(lambda: row.column("trunks") == 4095, "the fence", timeout=60)
    jobs.join()
    assert is_closed(host, row)


def test_nor_does_a_new_rule_that_was_planned_without_a_snapshot(host, monkeypatch):
    group = host.server.create_group()
    row, real = running(host, 5, groups=(group,)), loop.wire

    def order_first(*arguments):
        monkeypatch.undo()
        next(control(host).quarantine(id_of(row)))
        host.tasks.run_pending()
        real(*arguments)

    monkeypatch.setattr(loop, "wire", order_first)
    host.ovsdb.connected = False
    host.server.add_rule(group, 22)
    host.settle(6)
    assert not any(("reg5", "5") in key for key in host.table.flows)
