"""Ports on a trunk's bridge or an ancillary one, whatever events were lost."""

import pytest
from neutron_lib.callbacks import events, registry

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.commands.check.simulation.host import Host
from tests.unit.agent.steps import (
    assert_sound,
    id_of,
    plug,
    running,
    set_ids,
    statuses,
    unplug,
)


def plug_parent(host, patch_port):
    """The guest's own row. The row on br-int is the patch port that leads to it."""
    return plug(host, 1, id_of(patch_port), name="tap-on-trunk", bridge="tbr-1")


def test_a_trunk_that_is_wired_before_its_tap_appears_is_never_down(host):
    patch_port = running(host, 5)
    host.server.reports.clear()
    plug_parent(host, patch_port)
    assert_sound(host)
    assert "DOWN" not in statuses(host, patch_port)


def test_a_trunk_parent_replugged_on_its_own_bridge_is_reported_again(host):
    patch_port = running(host, 5)
    parent = plug_parent(host, patch_port)
    host.settle()
    flows = set(host.table.flows)
    host.server.reports.clear()
    unplug(host, parent)
    plug_parent(host, patch_port)
    assert_sound(host)
    assert statuses(host, patch_port)[:2] == ["DOWN", "ACTIVE"]
    assert set(host.table.flows) == flows


def test_the_trunk_driver_hears_of_a_parent_whose_events_are_lost(host):
    heard = []

    def driver(_resource, _event, _trigger, payload=None, ovsdb_events=None):
        found = ovsdb_events or payload.latest_state
        heard.extend((kind, row["name"]) for kind in found for row in found[kind])

    registry.subscribe(driver, CONSTANTS.OVSDB_RESOURCE, events.AFTER_READ)
    parent = host.new_row(host.new_port(), 1, name="tap-on-trunk", bridge="tbr-1")
    host.ovsdb.insert(parent)
    host.settle()
    assert heard == [("added", "tbr-1")]
    set_ids(host, parent, {"trunk_id": "1", "bridge_name": "tbr-1"})
    host.settle()
    host.ovsdb.delete(parent)
    host.settle()
    assert heard == [("added", "tbr-1"), ("removed", "tap-on-trunk")]


@pytest.mark.parametrize("events_arrive", [True, False])
@pytest.mark.parametrize("refusals", [0, 20])
def test_an_ancillary_port_is_reported_and_not_touched(events_arrive, refusals):
    with Host(Agent, ancillary=True) as host:
        host.settle()
        port_id = host.new_port(device_owner="network:router_gateway")
        row = host.new_row(port_id, 5, bridge=host.ANCILLARY)
        for change in (host.ovsdb.insert, host.ovsdb.delete):
            line = change(row)
            if events_arrive:
                host.deliver(line)
            host.server.refusing.add(port_id)
            host.settle(refusals)
            host.server.refusing.clear()
            host.settle(62)
        assert statuses(host, row) == ["ACTIVE", "DOWN"]
        assert row.port == {}
        assert_sound(host)
