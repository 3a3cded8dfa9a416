"""Changes to a running port, which must reach its flows and its extensions."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    HERE,
    assert_sound,
    id_of,
    plug,
    running,
    unplug,
    update,
)


def handled(host):
    """A growing list of the details that the extensions are given."""
    found, handle = [], host.extensions.handle_port
    host.extensions.handle_port = lambda *args: (found.append(args[1]), handle(*args))
    return found


@pytest.mark.skipif(stock.major_release() < 15, reason="Stein cannot change it")
def test_a_new_segmentation_id_leaves_no_way_in_from_the_old_vlan(host):
    network = host.server.network("blue", "vlan")
    running(host, 5, "blue")
    old, network.segmentation_id = network.segmentation_id, 2000
    host.server._on_get_network_details = lambda **_: {
        "id": network.id,
        "provider:network_type": "vlan",
        "provider:physical_network": "physnet",
        "provider:segmentation_id": 2000,
    }
    segment = network.segment()
    plain = network.on_the_wire

    def with_its_segment():
        resource = plain()
        resource.segments = [segment]
        return resource

    network.on_the_wire = with_its_segment
    host.server._push(network)
    assert_sound(host)
    assert not host.table.has(dl_vlan=old)


def test_a_port_with_a_leftover_binding_still_gets_its_updates(host):
    row = running(host, 5, bindings=[Binding(HERE), Binding(ELSEWHERE, "INACTIVE")])
    details = handled(host)
    update(host, row, address_pairs=("198.18.9.9",))
    assert_sound(host)
    assert [port["port_id"] for port in details] == [id_of(row)]


def test_an_extension_hears_when_its_port_becomes_active(bare_host):
    """The server leaves a port that still waits for DHCP out of a new log."""
    host = bare_host
    host.extensions.names = lambda: ["qos", "log"]
    host.start_agent(Agent)
    host.settle()
    take_report, host.server._take_report = host.server._take_report, lambda *_: None
    row = running(host, 5)
    details = handled(host)
    take_report(id_of(row), "ACTIVE")
    host.settle(4)
    assert [port["port_id"] for port in details] == [id_of(row)]


def test_an_extension_can_tell_a_replaced_row_from_a_departure(host):
    """FWaaS keeps a port's rules if it is given the row."""
    row, deleted = running(host, 5), []
    host.extensions.delete_port = lambda _context, port: deleted.append(port)
    unplug(host, row)
    plug(host, 5, id_of(row))
    host.settle()
    assert ["vif_port" in port for port in deleted] == [True]
