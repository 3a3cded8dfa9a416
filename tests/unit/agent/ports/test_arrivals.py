"""A guest migrates here, and libvirt makes its tap only when Nova has our report."""

import pytest
from packaging.version import Version

from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    HERE,
    assert_sound,
    id_of,
    plug,
    running,
    set_ofport,
    statuses,
    unplug,
    update,
)

pytestmark = pytest.mark.skipif(
    Version(stock.release()).major < 21,
    reason="by default, older releases describe no port to its target",
)


def migrating_to(target):
    source = Binding(ELSEWHERE, profile={"migrating_to": target})
    return [source, Binding(target, "INACTIVE")]


def arriving(host, ofport=-1):
    row = host.new_row(host.new_port(bindings=migrating_to(HERE), status="ACTIVE"), -1)
    row.ofport = [ofport] if ofport else []
    host.deliver(host.ovsdb.insert(row))
    host.settle()
    return row


def test_the_target_reports_up_before_there_is_a_tap(host):
    row = plug(host, -1, host.new_port(bindings=[Binding(ELSEWHERE)], status="ACTIVE"))
    host.settle()
    assert statuses(host, row) == []
    update(host, row, bindings=migrating_to(HERE))
    host.settle()
    assert statuses(host, row) == ["ACTIVE"]
    assert host.verdict().is_fenced(row)

    set_ofport(host, row, 5)
    update(host, row, bindings=[Binding(ELSEWHERE, "INACTIVE"), Binding(HERE)])
    assert_sound(host)
    assert "DOWN" not in statuses(host, row)


def test_a_second_try_with_a_new_row_gets_a_report_of_its_own(host):
    row = arriving(host)
    unplug(host, row)
    plug(host, -1, id_of(row))
    host.settle()
    assert statuses(host, row) == ["ACTIVE", "ACTIVE"]


def test_a_guest_that_leaves_and_returns_between_two_readings_is_reported(host):
    old = running(host, 5)
    update(host, old, bindings=[Binding(ELSEWHERE)])
    unplug(host, old)
    host.server.reports.clear()
    row = plug(host, -1, id_of(old))
    update(host, row, bindings=migrating_to(HERE), status="DOWN")
    host.settle()
    assert statuses(host, row) == ["ACTIVE"]


def test_the_report_waits_until_the_row_is_fenced(host, monkeypatch):
    def fail(_bridge, names):
        if names:
            raise RuntimeError("the transaction has failed")

    with monkeypatch.context() as patch:
        patch.setattr(fence, "close_rows", fail)
        row = arriving(host)
        assert statuses(host, row) == []
    host.settle(100)
    assert host.verdict().is_fenced(row)
    assert statuses(host, row) == ["ACTIVE"]


def test_a_row_that_may_yet_get_its_ofport_is_not_reported(host):
    """If it does, Nova must hear of it only once it is wired."""
    row = arriving(host, ofport=None)
    assert statuses(host, row) == []
    set_ofport(host, row, -1)
    host.settle()
    assert statuses(host, row) == ["ACTIVE"]


def test_the_loss_of_the_tap_in_an_abort_is_not_reported(host):
    row = arriving(host, ofport=5)
    before = statuses(host, row)
    set_ofport(host, row, -1)
    host.settle()
    assert statuses(host, row) == before


def test_an_unsent_report_goes_with_its_row(host):
    """Or Nova could take it for the word of a later migration's target."""
    port_id = host.new_port(bindings=migrating_to(HERE), status="ACTIVE")
    host.server.refusing.add(port_id)
    row = plug(host, -1, port_id)
    host.settle()
    unplug(host, row)
    host.settle()
    host.server.refusing.clear()
    host.settle(100)
    assert statuses(host, row) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"bindings": migrating_to("a third host")},
        {"bindings": [Binding(HERE)]},
        {"admin_state_up": False},
    ],
    ids=["another target", "bound here", "disabled"],
)
def test_an_unsent_report_goes_with_its_migration(host, fields):
    """With shared storage, Nova's rollback leaves the target's row."""
    port_id = host.new_port(bindings=migrating_to(HERE))
    host.server.refusing.add(port_id)
    row = plug(host, -1, port_id)
    host.settle()
    update(host, row, bindings=[Binding(ELSEWHERE)])
    host.settle()
    update(host, row, **fields)
    host.settle()
    host.server.refusing.clear()
    host.settle(100)
    assert "ACTIVE" not in statuses(host, row)


@pytest.mark.parametrize(
    "fields",
    [
        {"bindings": migrating_to("a third host")},
        {"bindings": migrating_to(HERE), "admin_state_up": False},
        {"bindings": [Binding(HERE, profile={"migrating_to": HERE})]},
        {"bindings": [Binding(ELSEWHERE)], "device_owner": "network:dhcp"},
    ],
    ids=["another target", "disabled", "already here", "no guest"],
)
def test_no_other_row_without_a_device_is_reported_up(host, fields):
    row = plug(host, -1, host.new_port(**fields))
    host.settle()
    assert "ACTIVE" not in statuses(host, row)
