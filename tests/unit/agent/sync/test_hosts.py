"""l2population's entries and the tunnels, when a push about them is lost."""

from unittest import mock

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import FLOODING, calls_of, id_of, repairs, running, unheard
from tests.unit.agent.sync.conftest import UNNOTICED, remote_port
from tests.unit.agent.wiring.test_tunnels import has_tunnel, tell


@pytest.fixture
def host(bare_host, configure):
    configure("AGENT", "arp_responder", True)
    bare_host.start_agent(Agent)
    bare_host.settle()
    return bare_host


@pytest.fixture
def far(host):
    """A guest of another host, on the network of one that runs here."""
    running(host, 5)
    port = remote_port(host, "network")
    tell(host, port, FLOODING, [port.mac, port.address])
    host.settle(UNNOTICED)
    assert repairs(host) == {}
    host.server.refreshed.clear()
    return port


def on_br_tun(host, text):
    return any(text in str(key) for key in host.tables["br-tun"].flows)


@pytest.mark.parametrize("port_push_too", [False, True])
@pytest.mark.parametrize("end", ["is deleted", "stops"])
def test_the_entry_of_a_guest_that_has_gone_goes(host, far, end, port_push_too):
    with unheard(host) if port_push_too else mock.MagicMock():
        if end == "stops":
            host.server.update_port(far.id, status="DOWN")
        else:
            host.server.delete_port(far.id)
    assert on_br_tun(host, far.mac) and on_br_tun(host, far.address)
    host.settle(UNNOTICED)
    assert not on_br_tun(host, far.mac) and not on_br_tun(host, far.address)
    assert not has_tunnel(host, "192.0.2.9")
    assert repairs(host)["lost_l2population_entry"] == 1


def test_an_address_that_another_guest_has_taken_over_stays(host, far):
    host.server.delete_port(far.id)
    heir = remote_port(host, "network", address=far.address)
    tell(host, heir, [heir.mac, heir.address])
    host.settle(UNNOTICED)
    assert not on_br_tun(host, far.mac)
    assert on_br_tun(host, heir.mac) and on_br_tun(host, heir.address)


def test_an_address_that_a_guest_has_given_up_goes(host, far):
    before = far.address
    host.server.update_port(far.id, address="198.18.9.9")
    host.settle(UNNOTICED)
    assert not on_br_tun(host, before)
    assert host.server.refreshed


def test_a_guest_that_is_not_active_yet_keeps_its_entry(host, far):
    port = remote_port(host, "network", status="DOWN")
    tell(host, port, [port.mac, port.address])
    host.settle(3 * UNNOTICED)
    assert on_br_tun(host, port.mac)
    assert repairs(host) == {}


def test_a_missing_entry_is_asked_for_but_not_for_ever(host, far):
    with unheard(host):
        remote_port(host, "network")
    host.settle(UNNOTICED)
    assert host.server.refreshed
    host.settle(6 * UNNOTICED)
    assert len(host.server.refreshed) == 3
    assert repairs(host) == {"lost_l2population_entry": 1}


def test_a_guest_that_has_moved_unheard_is_asked_for(host, far):
    host.server.update_port(far.id, bindings=[Binding("a-third-host")])
    host.settle(UNNOTICED)
    assert host.server.refreshed


def test_a_networks_first_list_is_asked_for_again_if_it_is_lost(host):
    row = host.new_row(host.new_port(), 5)
    with mock.patch.object(host.agent, "add_fdb_entries"):
        host.deliver(host.ovsdb.insert(row))
        host.settle(6)
    assert not has_tunnel(host, "192.0.2.2")
    host.settle(UNNOTICED)
    assert has_tunnel(host, "192.0.2.2")
    assert host.server.refreshed[-1] == id_of(row)


@pytest.mark.parametrize("is_heard", [False, True])
def test_without_l2population_a_new_host_gets_its_tunnel(
    bare_host, configure, is_heard
):
    host = bare_host
    configure("AGENT", "l2_population", False)
    host.start_agent(Agent)
    running(host, 5)
    new = {"ip_address": "192.0.2.9", "host": "another-host"}
    listed = host.server._on_tunnel_sync()["tunnels"]
    host.server._on_tunnel_sync = lambda **_: {"tunnels": [*listed, new]}
    if is_heard:
        host.agent.tunnel_update(None, tunnel_ip="192.0.2.9", tunnel_type="vxlan")
    remote_port(host, "network")
    calls = calls_of(host)
    host.settle(3 * UNNOTICED)
    assert has_tunnel(host, "192.0.2.9")
    assert sum(call.method == "tunnel_sync" for call in calls) == (not is_heard)
    assert repairs(host) == ({} if is_heard else {"lost_host_update": 1})
