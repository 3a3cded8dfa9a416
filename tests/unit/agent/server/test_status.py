"""What the agent reports, and which wrong statuses on the server it corrects."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.commands.check.simulation.host import Host
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    HERE,
    assert_sound,
    id_of,
    on_call,
    plug,
    repairs,
    running,
    set_ofport,
    statuses,
    time_out,
    unplug,
    update,
)


def changes(reports):
    """As in stock, each update of a wired port repeats its UP. That changes nothing."""
    return [b for a, b in zip([None, *reports], reports) if (a, b) != ("ACTIVE",) * 2]


def test_up_is_sent_only_when_the_port_is_wired(host):
    unwired = []
    on_call(host, "status", lambda: unwired.append(host.verdict().unwired()))
    plug(host, 5)
    assert_sound(host)
    assert unwired == [set()]


def test_a_plug_is_reported_no_more_often_because_its_event_comes_later(host):
    prompt = running(host, 4)
    late = host.new_row(host.new_port(), 5)
    line = host.ovsdb.insert(late)
    host.settle(6)
    host.deliver(line)
    assert_sound(host)
    assert statuses(host, late) == statuses(host, prompt)


@pytest.mark.parametrize("gap", [0, 1, 10])
def test_a_replug_is_one_down_and_then_up_because_nova_waits_for_it(host, gap):
    row = running(host, 5)
    host.server.reports.clear()
    unplug(host, row)
    host.settle(gap)
    plug(host, 5, id_of(row))
    assert_sound(host)
    assert changes(statuses(host, row)) == ["DOWN", "ACTIVE"]


def test_a_port_that_flaps_during_an_outage_costs_one_down(host):
    row = running(host, 5)
    host.server.reports.clear()
    host.server.away = True
    for ofport in (-1, 5) * 5:
        set_ofport(host, row, ofport)
        host.settle(3)
    host.server.away = False
    assert_sound(host)
    assert changes(statuses(host, row)) == ["DOWN", "ACTIVE"]


def test_a_guest_that_has_moved_is_not_reported_down(host):
    row = running(host, 5)
    update(host, row, bindings=[Binding(ELSEWHERE), Binding(HERE, "INACTIVE")])
    assert_sound(host)
    assert row.uuid not in host.ovsdb.rows  # Neutron removes the row of such a binding.
    assert "DOWN" not in statuses(host, row)


@pytest.mark.parametrize(("bound_to", "downs"), [(HERE, 1), (ELSEWHERE, 0)])
def test_a_subport_that_leaves_is_reported_down_unless_it_has_moved(
    host, bound_to, downs
):
    row = running(host, 5, device_owner="trunk:subport")
    update(host, row, bindings=[Binding(bound_to)])
    unplug(host, row)
    host.settle()
    assert statuses(host, row).count("DOWN") == downs


def test_a_restart_reports_nobody_down(host):
    row = running(host, 5)
    host.start_agent()
    host.settle()
    host.restart_ovs()
    assert_sound(host)
    assert "DOWN" not in statuses(host, row)


def test_a_row_whose_tag_is_changed_by_hand_is_wired_again(host):
    row = running(host, 5)
    host.ovsdb.update_port(row, tag=77)
    plug(host, 6)  # As in stock, tags are compared only in an iteration that has work.
    assert_sound(host)


# A status that is wrong although the agent has nothing to report


def reports_for(when, bridge=None, binding=(), **fields):
    """What is reported for a port that turns out to be ACTIVE without a row."""
    with Host(Agent if when == "pushed later" else None) as host:
        if host.agent:
            host.settle()
        bindings = [Binding(**{"host": HERE, **dict(binding)})]
        port_id = host.new_port(**{"status": "ACTIVE", "bindings": bindings, **fields})
        if bridge:
            plug(host, 5, port_id, bridge=bridge)
        if not host.agent:
            host.start_agent(Agent)
        host.settle()
        return [status for _id, status in host.server.reports], repairs(host)


@pytest.mark.parametrize("vif_type", ["ovs", "vhostuser"])
def test_a_port_that_left_before_the_start_is_reported_down(vif_type):
    found = reports_for("at the start", binding={"vif_type": vif_type})
    assert found == (["DOWN"], {"stale_status": 1})


def test_a_subport_that_left_before_the_start_is_reported_down():
    found = reports_for("at the start", device_owner="trunk:subport")
    assert found == (["DOWN"], {"stale_status": 1})


def test_a_port_that_is_pushed_as_active_without_a_row_is_reported_down():
    assert reports_for("pushed later") == (["DOWN"], {})


@pytest.mark.parametrize("when", ["at the start", "pushed later"])
@pytest.mark.parametrize(
    "fields",
    [
        {"binding": {"host": ELSEWHERE}},
        {"binding": {"status": "INACTIVE"}},
        {"binding": {"vif_type": "hw_veb"}},
        {"binding": {"vnic_type": "direct"}},
        {"status": "DOWN"},
        {"device_owner": "network:router_gateway"},
        {"device_owner": ""},
        {"bridge": "tbr-1"},
        {"bridge": "br-int"},
    ],
    ids=str,
)
def test_no_other_port_is_reported_down(when, fields):
    reports, _repairs = reports_for(when, **fields)
    assert "DOWN" not in reports


def test_of_several_listed_ports_only_the_absent_one_is_reported_down(bare_host):
    host = bare_host
    absent, trunk_parent, live = (host.new_port(status="ACTIVE") for _ in range(3))
    plug(host, 1, trunk_parent, bridge="tbr-1")
    plug(host, 5, live)
    host.start_agent(Agent)
    host.settle()
    assert [r for r in host.server.reports if r[1] == "DOWN"] == [(absent, "DOWN")]
    assert repairs(host) == {"stale_status": 1}


@pytest.mark.parametrize("timeouts", [0, 2])
def test_an_up_report_that_takes_effect_after_the_port_left_is_undone(host, timeouts):
    row = running(host, 5)
    unplug(host, row)
    host.settle()
    update(host, row, status="ACTIVE")
    on_call(host, "status", time_out, times=timeouts)
    assert_sound(host)


def test_its_push_outlives_a_disconnect_from_ovsdb(host):
    host.ovsdb.connected = False
    port_id = host.new_port(status="ACTIVE")
    host.settle()
    assert host.server.reports == []
    host.ovsdb.connected = True
    host.settle()
    assert host.server.reports == [(port_id, "DOWN")]


def undo_before_the_echo(host, row, status):
    """A late report undoes the agent's, and the only push equals the cached port."""
    host.server.slow_to_push = True
    host.settle(6)
    assert host.server.ports[id_of(row)].status != status
    update(host, row, status=status)
    host.server.slow_to_push = False
    host.server.send_pushes()


def test_a_late_down_is_undone_although_our_up_was_never_pushed(host):
    undo_before_the_echo(host, plug(host, 5), "DOWN")
    assert_sound(host)


@pytest.mark.parametrize("late_reports", [1, 2])
def test_a_late_up_is_undone_although_our_down_was_never_pushed(host, late_reports):
    row = running(host, 5)
    unplug(host, row)
    for _ in range(late_reports):
        undo_before_the_echo(host, row, "ACTIVE")
    assert_sound(host)


def test_a_repeated_push_of_the_right_status_costs_no_report(host):
    row = running(host, 5)
    host.server.reports.clear()
    update(host, row, status="ACTIVE")
    host.settle()
    assert host.server.reports == []


def test_a_port_that_is_plugged_after_its_push_is_not_reported_down(host):
    row = plug(host, 5, host.new_port(status="ACTIVE"))
    assert_sound(host)
    assert "DOWN" not in statuses(host, row)


def test_a_push_for_a_port_that_has_been_deleted_since_is_ignored(host):
    host.server.delete_port(host.new_port(status="ACTIVE"))
    host.settle()
    assert host.server.reports == []
