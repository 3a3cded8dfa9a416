"""l2population's entries and the tunnels, when a push about them is lost."""

import dataclasses
from unittest import mock

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.sync import members
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    FLOODING,
    HERE,
    calls_of,
    repairs,
    running,
    unheard,
)
from tests.unit.agent.sync.conftest import UNNOTICED, compare, meanwhile, remote_port
from tests.unit.agent.wiring.test_tunnels import has_tunnel, tell

ENDPOINTS = [
    {"host": ELSEWHERE, "ip_address": "192.0.2.9"},
    {"host": "a-third-host", "ip_address": "192.0.2.10"},
]


@pytest.fixture
def host(bare_host, configure):
    configure("AGENT", "arp_responder", True)
    listed = [*bare_host.server._on_tunnel_sync()["tunnels"], *ENDPOINTS]
    bare_host.server._on_tunnel_sync = lambda **_: {"tunnels": listed}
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
    assert on_br_tun(host, "198.18.9.9")


def test_a_guest_that_is_not_active_yet_keeps_its_entry(host, far):
    port = remote_port(host, "network", status="DOWN")
    tell(host, port, [port.mac, port.address])
    host.settle(3 * UNNOTICED)
    assert on_br_tun(host, port.mac)
    assert repairs(host) == {}


def endpoint_of(host, port):
    flows = host.tables["br-tun"].flows
    (actions,) = (f.actions for key, f in flows.items() if ("dl_dst", port.mac) in key)
    ofport = int(actions.rpartition("output:")[2])
    rows = (row for row in host.ovsdb.rows.values() if row.bridge == "br-tun")
    return next(row.options["remote_ip"] for row in rows if row.ofport == [ofport])


def lists_asked_for(calls):
    """Each of these makes the server call every host."""
    return [
        call for call in calls if call.method in ("tunnel_sync", "update_device_list")
    ]


def test_a_missing_entry_is_made_from_what_the_agent_knows(host, far):
    with unheard(host):
        port = remote_port(host, "network")
    calls = calls_of(host)
    host.settle(3 * UNNOTICED)
    assert on_br_tun(host, port.mac) and on_br_tun(host, port.address)
    assert lists_asked_for(calls) == []
    assert repairs(host) == {"lost_l2population_entry": 1}


def test_the_entry_of_a_guest_that_has_moved_unheard_follows_it(host, far):
    host.server.update_port(far.id, bindings=[Binding("a-third-host")])
    host.settle(UNNOTICED)
    assert has_tunnel(host, "192.0.2.10")
    assert not has_tunnel(host, "192.0.2.9")


def test_a_migrating_guests_entry_is_left_to_l2population(host, far):
    source = Binding(ELSEWHERE, profile={"migrating_to": "a-third-host"})
    host.server.update_port(
        far.id, bindings=[source, Binding("a-third-host", "INACTIVE")]
    )
    tell(host, far, [far.mac, far.address], address="192.0.2.10")
    host.settle(2 * UNNOTICED)
    assert repairs(host) == {}


def test_a_host_that_has_got_a_new_endpoint_keeps_it(host, far):
    with mock.patch.dict(ENDPOINTS[0], ip_address="192.0.2.11"):
        tell(host, far, [far.mac, far.address], address="192.0.2.11")
        host.settle(2 * UNNOTICED)
    assert has_tunnel(host, "192.0.2.11")
    assert repairs(host) == {}


def test_a_missing_entry_does_not_lead_to_an_endpoint_that_is_retired(host, far):
    with mock.patch.dict(ENDPOINTS[1], ip_address="192.0.2.11"):
        host.agent.tunnel_delete(None, tunnel_ip="192.0.2.10", tunnel_type="vxlan")
        port = remote_port(host, "network", status="DOWN")
        moved = [Binding("a-third-host")]
        host.server.update_port(port.id, status="ACTIVE", bindings=moved)
        host.settle(2 * UNNOTICED)
    assert endpoint_of(host, port) == "192.0.2.11"


def test_an_endpoint_that_is_retired_during_the_comparison_gets_no_entry(host, far):
    port = remote_port(host, "network", status="DOWN")
    host.server.update_port(
        port.id, status="ACTIVE", bindings=[Binding("a-third-host")]
    )
    pull = host.server._on_bulk_pull

    def retire(**query):
        if list(query["filter_kwargs"].get("id", ())) == [port.id]:
            host.agent.tunnel_delete(None, tunnel_ip="192.0.2.10", tunnel_type="vxlan")
        return pull(**query)

    with mock.patch.object(host.server, "_on_bulk_pull", retire):
        assert compare(host) == []
    assert not has_tunnel(host, "192.0.2.10")


def test_an_entry_that_is_still_to_be_announced_anew_overrules_no_other(host, far):
    second = remote_port(host, "network")
    tell(host, second, [second.mac, second.address])
    with mock.patch.dict(ENDPOINTS[0], ip_address="192.0.2.11"):
        tell(host, far, [far.mac, far.address], address="192.0.2.11")
        host.settle(2 * UNNOTICED)
    assert {endpoint_of(host, port) for port in (far, second)} == {"192.0.2.11"}


def test_a_port_on_another_segment_gets_no_entry(host, far):
    port = remote_port(host, "network", status="DOWN")
    port.network = dataclasses.replace(port.network, type="vlan")
    host.server.update_port(port.id, status="ACTIVE")
    host.settle(2 * UNNOTICED)
    assert not on_br_tun(host, port.mac)
    assert repairs(host) == {}


def test_an_entry_that_is_pushed_during_the_comparison_stays(host, far):
    pair = [far.mac, far.address]
    with meanwhile(lambda: tell(host, far, pair, address="192.0.2.10")):
        assert compare(host) == []
    assert endpoint_of(host, far) == "192.0.2.10"


def test_a_port_whose_deletion_is_unheard_does_not_get_its_entry_back(host, far):
    with unheard(host):
        host.server.delete_port(far.id)
    heir = remote_port(host, "network", address=far.address)
    tell(host, far, [far.mac, far.address], how="remove")
    tell(host, heir, [heir.mac, heir.address])
    with mock.patch.object(members, "_examine", lambda *_: ()):
        compare(host)
    assert not on_br_tun(host, far.mac)


def test_a_host_without_an_endpoint_is_asked_about_once(host, far):
    remote_port(host, "network", bindings=[Binding("no-tunnels")])
    calls = calls_of(host)
    host.settle(4 * UNNOTICED)
    assert len(lists_asked_for(calls)) == 1
    assert repairs(host) == {}


def test_the_host_of_an_ha_router_gets_the_broadcasts_and_no_entry(host, far):
    owner, bindings = (
        "network:ha_router_replicated_interface",
        [Binding("a-third-host")],
    )
    with unheard(host):
        port = remote_port(host, "network", device_owner=owner, bindings=bindings)
    host.settle(3 * UNNOTICED)
    assert has_tunnel(host, "192.0.2.10")
    assert not on_br_tun(host, port.mac)
    assert repairs(host) == {"lost_l2population_entry": 1}


def test_a_network_that_is_here_only_for_a_router_is_compared_too(host):
    owner = "network:router_interface_distributed"
    running(
        host, 5, device_owner=owner, bindings=[Binding(HERE, vif_type="distributed")]
    )
    port = remote_port(host, "network")
    host.settle(UNNOTICED)
    assert on_br_tun(host, port.mac)


def test_a_busy_network_is_caught_up_with_once_it_is_quiet(host, far):
    for _ in range(25):
        remote_port(host, "network", status="DOWN")
    with unheard(host):
        port = remote_port(host, "network")
    host.settle(4 * UNNOTICED)
    assert on_br_tun(host, port.mac)


def test_a_large_network_is_not_listed_if_its_entries_are_there(host):
    group = host.server.create_group()
    host.server.add_rule(group, 22, remote=group)
    running(host, 5, groups=(group,))
    ports = [remote_port(host, "network", groups=(group,)) for _ in range(30)]
    tell(host, ports[0], *([port.mac, port.address] for port in ports))
    calls = calls_of(host)
    host.settle(2 * UNNOTICED)
    queries = [set(getattr(call, "filter_kwargs", ())) for call in calls]
    assert {"network_id"} not in queries


def test_after_a_loss_all_the_deleted_guests_of_a_large_network_are_found(host, far):
    ports = [remote_port(host, "network") for _ in range(40)]
    tell(host, far, *([port.mac, port.address] for port in ports))
    host.settle(2 * UNNOTICED)
    with unheard(host):
        for port in ports[::4]:
            host.server.delete_port(port.id)
    host.agent._loop.agreement.suspect()
    host.settle(14)
    assert [on_br_tun(host, port.mac) for port in ports] == [False, *[True] * 3] * 10


def test_a_networks_first_list_is_asked_for_again_if_it_is_lost(host):
    row = host.new_row(host.new_port(), 5)
    with mock.patch.object(host.agent, "add_fdb_entries"):
        host.deliver(host.ovsdb.insert(row))
        host.settle(6)
    assert not has_tunnel(host, "192.0.2.2")
    host.settle(UNNOTICED)
    assert has_tunnel(host, "192.0.2.2")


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
    host.agent._loop.agreement.suspect()
    host.settle(UNNOTICED)
    if is_heard:
        host.agent.tunnel_update(None, tunnel_ip="192.0.2.9", tunnel_type="vxlan")
    remote_port(host, "network")
    calls = calls_of(host)
    host.settle(3 * UNNOTICED)
    assert has_tunnel(host, "192.0.2.9")
    assert sum(call.method == "tunnel_sync" for call in calls) == (not is_heard)
    assert repairs(host) == ({} if is_heard else {"lost_host_update": 1})
