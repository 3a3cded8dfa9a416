"""One port's failure delays no other port, and is retried at a measured pace."""

import pytest

from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    assert_sound,
    id_of,
    on_call,
    plug,
    running,
    set_ids,
    set_ofport,
    statuses,
    unplug,
    update,
)


def test_tries_are_an_interval_apart_however_fast_the_loop_runs(host, monkeypatch):
    failing, tries = host.new_port(), []

    def handle_port(_context, port):
        if port["port_id"] == failing:
            tries.append(host.clock.now)
            raise RuntimeError("the extension is broken")

    monkeypatch.setattr(host.extensions, "handle_port", handle_port)
    plug(host, 5, failing)
    iterations, until = 0, host.clock.now + 40
    while host.clock.now < until:
        # Each row that comes and goes wakes the loop.
        stranger = host.new_row(failing, 6, name="stranger", bridge="br-other")
        stranger.external_ids = {"iface-id": f"stranger {iterations}"}
        host.ovsdb.insert(stranger)
        host.ovsdb.delete(stranger)
        host.iterate()
        iterations += 1
    assert iterations > 60
    assert len(tries) >= 6
    assert min(b - a for a, b in zip(tries, tries[1:])) >= 2


@pytest.mark.parametrize("port_security", [True, False])
@pytest.mark.parametrize("bad_first", [True, False])
def test_a_row_with_a_bad_mac_holds_up_no_other(host, port_security, bad_first):
    good = host.new_port() if not bad_first else None
    bad = host.new_row(host.new_port(port_security=port_security), 5)
    mac, bad.external_ids["attached-mac"] = bad.external_ids["attached-mac"], "no MAC"
    host.deliver(host.ovsdb.insert(bad))
    plug(host, 6, good)
    host.settle(2)
    assert host.dark() <= {id_of(bad)}
    plug(host, 7)
    host.settle(2)
    assert host.dark() <= {id_of(bad)}
    assert host.open_rows() == set()
    set_ids(host, bad, {"attached-mac": mac})
    host.settle(70)
    assert_sound(host)


def test_a_teardown_that_raises_holds_up_no_other_port(host):
    broken, other = running(host, 5), running(host, 6, "another")
    host.extensions.broken.add(id_of(broken))
    unplug(host, broken)
    unplug(host, other)
    plug(host, 7)
    host.settle(2)
    assert not host.dark()
    assert id_of(other) not in host.extensions.ofports
    host.extensions.broken.clear()
    assert_sound(host)


def test_a_teardown_that_always_raises_reports_down_once(host):
    row = running(host, 5)
    host.server.reports.clear()
    host.extensions.broken.add(id_of(row))
    unplug(host, row)
    host.settle(30)
    update(host, row, bindings=[Binding(ELSEWHERE)], status="ACTIVE")
    host.settle(200)
    assert statuses(host, row) == ["DOWN"]
    assert host.leftovers() == {"extension state"}


@pytest.mark.parametrize("same_port", [True, False])
def test_a_failed_teardown_does_not_harm_the_next_holder_of_its_number(host, same_port):
    broken = running(host, 5)
    host.extensions.broken.add(id_of(broken))
    if same_port:
        set_ofport(host, broken, -1)
        host.settle(4)
        set_ofport(host, broken, 5)
    else:
        unplug(host, broken)
        plug(host, 5)
    host.settle(2)
    assert not host.dark()
    host.extensions.broken.clear()
    for _ in range(70):
        host.iterate()
        assert not host.dark()


def test_a_refused_status_report_is_sent_again_and_delays_no_other(host):
    row = running(host, 5)
    host.server.refusing.add(id_of(row))
    unplug(host, row)
    plug(host, 6)
    host.settle(2)
    assert not host.dark()
    host.settle(30)
    assert host.problems() == {"leaves ACTIVE status"}
    host.server.refusing.clear()
    host.settle(62)
    assert host.problems() == set()


def test_a_row_that_is_deleted_in_mid_iteration_fails_no_other(host):
    doomed = plug(host, 5)
    plug(host, 6)
    on_call(host, "security_groups", lambda: unplug(host, doomed))
    host.iterate()
    assert doomed.uuid not in host.ovsdb.rows
    assert host.verdict().unwired() == set()
    assert_sound(host)
    assert "ACTIVE" not in statuses(host, doomed)
