"""Tunnels and l2population's entries go with their reason, and others' stay."""

from types import SimpleNamespace

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.wiring.l2population import Heard, _ask
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from neutron_ovs_fix.commands.check.simulation.rows import Row
from neutron_ovs_fix.commands.check.simulation.server import REMOTE_ENDPOINT
from tests.unit.agent.steps import (
    ELSEWHERE,
    FLOODING,
    HERE,
    assert_sound,
    calls_of,
    id_of,
    running,
    update,
)

SOURCE = "192.0.2.9"
ROUTER = "network:router_interface_distributed"


def tell(host, port, *pairs, address=SOURCE, how="add"):
    segment = {"network_type": "vxlan", "segment_id": port.network.segmentation_id}
    entries = {port.network.id: {**segment, "ports": {address: list(pairs)}}}
    getattr(host.agent, f"{how}_fdb_entries")(None, fdb_entries=entries)


def has_tunnel(host, address):
    return any(r.options.get("remote_ip") == address for r in host.ovsdb.rows.values())


def list_host(host, name, address):
    """neutron-server lists one more host's tunnel, and the agent has heard that."""
    listed = host.server._on_tunnel_sync()
    listed["tunnels"].append({"host": name, "ip_address": address})
    host.server._on_tunnel_sync = lambda **_arguments: listed
    host.agent.plugin_rpc.list_endpoints("vxlan")


def questions_in(calls):
    """Each question about a network's suspects begins with its routers."""
    queries = [getattr(call, "filter_kwargs", {}) for call in calls]
    return sum(ROUTER in query.get("device_owner", ()) for query in queries)


@pytest.fixture
def arrived(host):
    """A guest has migrated here, and l2population has named its inactive binding."""
    row = running(host, 5, bindings=[Binding(HERE), Binding(ELSEWHERE, "INACTIVE")])
    port = host.server.ports[id_of(row)]
    return row, port


def test_the_entries_for_the_host_that_a_guest_has_left_go(host, arrived):
    _row, port = arrived
    before = dict(host.tables["br-tun"].flows)
    tell(host, port, FLOODING, [port.mac, port.address])
    assert has_tunnel(host, SOURCE)
    assert_sound(host)
    assert host.tables["br-tun"].flows == before
    assert not has_tunnel(host, SOURCE)


@pytest.mark.parametrize(
    "fields",
    [
        {"device_owner": "network:router_interface_distributed"},
        {"status": "ACTIVE", "address": ""},
    ],
    ids=["a distributed router", "a guest without an address"],
)
def test_a_host_with_a_port_that_has_no_entry_keeps_the_broadcasts(
    host, arrived, fields
):
    _row, port = arrived
    host.new_port(bindings=[Binding(ELSEWHERE)], **fields)
    tell(host, port, FLOODING, [port.mac, port.address])
    assert_sound(host)
    assert not host.tables["br-tun"].has(dl_dst=port.mac)
    assert has_tunnel(host, SOURCE)


def test_the_entry_for_a_guest_that_is_leaving_stays(host, arrived):
    row, port = arrived
    update(host, row, bindings=[Binding(HERE, profile={"migrating_to": ELSEWHERE})])
    tell(host, port, FLOODING, [port.mac, port.address])
    host.settle()
    assert host.tables["br-tun"].has(dl_dst=port.mac)


@pytest.mark.parametrize("with_mac", [False, True], ids=["broadcasts", "its MAC too"])
def test_entries_that_are_named_again_as_soon_as_they_have_gone_go_again(
    host, arrived, with_mac
):
    """Another network keeps the tunnel, so the entries come back just as they were."""
    _row, port = arrived
    list_host(host, "source", SOURCE)
    host.new_port("blue", bindings=[Binding(ELSEWHERE)], device_owner=ROUTER)
    tell(host, host.server.ports[id_of(running(host, 6, "blue"))], FLOODING)
    table = host.tables["br-tun"]
    before = dict(table.flows)
    pairs = [FLOODING] + [[port.mac, port.address]] * with_mac
    for _time in range(2):
        tell(host, port, *pairs)
        assert table.flows != before
        for _iteration in range(10):
            if table.flows != before:
                host.iterate()
        assert table.flows == before


@pytest.mark.parametrize("end", ["it stays", "it is deleted"])
def test_the_broadcasts_that_a_migration_has_kept_go_at_its_end(host, arrived, end):
    _row, port = arrived
    list_host(host, "source", SOURCE)
    leaving = [Binding(HERE, profile={"migrating_to": ELSEWHERE})]
    other = running(host, 6)
    update(host, other, bindings=leaving)
    tell(host, port, FLOODING)
    calls = calls_of(host)
    host.settle(10)
    assert has_tunnel(host, SOURCE)
    assert questions_in(calls) == 1
    if end == "it stays":
        update(host, other, bindings=[Binding(HERE)])
    else:
        host.server.delete_port(id_of(other))
    host.settle(10)
    assert not has_tunnel(host, SOURCE)


@pytest.mark.parametrize("end", ["named", "deleted", "a deleted router"])
def test_the_broadcasts_that_a_port_without_an_entry_has_kept_go_later(
    host, arrived, end
):
    _row, port = arrived
    list_host(host, "source", SOURCE)
    fields = {"device_owner": ROUTER} if "router" in end else {"address": ""}
    far = host.new_port(bindings=[Binding(ELSEWHERE)], status="ACTIVE", **fields)
    # Or the tunnel's first MAC would be news enough.
    tell(host, port, ["fa:16:3e:99:00:01", "198.18.7.7"], address=REMOTE_ENDPOINT)
    tell(host, port, FLOODING)
    host.settle(10)
    assert has_tunnel(host, SOURCE)
    if end == "named":
        pair = [host.server.ports[far].mac, "198.18.7.8"]
        tell(host, port, pair, address=REMOTE_ENDPOINT)
    else:
        host.server.delete_port(far)
    host.settle(10)
    assert not has_tunnel(host, SOURCE)


def test_a_host_keeps_the_broadcasts_if_its_guests_entry_may_be_astray(host, arrived):
    """l2population names a port under its inactive binding too, and the last wins."""
    _row, port = arrived
    bindings = [Binding("source"), Binding(ELSEWHERE, "INACTIVE")]
    far = host.server.ports[host.new_port(bindings=bindings, status="ACTIVE")]
    calls = calls_of(host)
    for address in SOURCE, REMOTE_ENDPOINT:
        tell(host, port, FLOODING, [far.mac, far.address], address=address)
    host.settle(20)
    assert has_tunnel(host, SOURCE)
    assert questions_in(calls) == 1


@pytest.mark.parametrize("is_listed", [True, False], ids=["an old host", "a new host"])
def test_a_host_keeps_the_broadcasts_while_its_guests_entry_is_astray(
    host, arrived, is_listed
):
    """The inactive binding under which the guest was last named has been deleted."""
    _row, port = arrived
    if is_listed:
        list_host(host, "source", SOURCE)
    far = host.new_port(bindings=[Binding("source")], status="ACTIVE")
    pair = [host.server.ports[far].mac, host.server.ports[far].address]
    calls = calls_of(host)
    tell(host, port, FLOODING, *[pair] * (not is_listed))
    for _time in range(2):
        tell(host, port, FLOODING, pair, address=REMOTE_ENDPOINT)
    host.settle(20)
    assert has_tunnel(host, SOURCE)
    assert questions_in(calls) == 1


@pytest.mark.parametrize("is_last", [True, False], ids=["at once", "once it is right"])
def test_the_broadcasts_to_another_guests_deleted_binding_go(host, arrived, is_last):
    _row, port = arrived
    list_host(host, "far", "192.0.2.8")
    bindings = [Binding("far"), Binding("source", "INACTIVE")]
    far = host.server.ports[host.new_port(bindings=bindings, status="ACTIVE")]
    tell(host, port, ["fa:16:3e:99:00:01", "198.18.7.7"], address="192.0.2.8")
    tell(host, port, FLOODING, [far.mac, far.address])
    tell(host, port, [far.mac, far.address], address="192.0.2.8" if is_last else SOURCE)
    host.settle(10)
    assert has_tunnel(host, SOURCE)
    host.server.update_port(far.id, bindings=bindings[:1])
    if not is_last:
        host.settle(10)
        tell(host, port, [far.mac, far.address], address="192.0.2.8")
    host.settle(10)
    assert not has_tunnel(host, SOURCE)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_gateway_that_is_no_host_keeps_the_broadcasts(host, arrived, is_listed):
    """networking-l2gw names no MAC under its switch, and has no port there."""
    _row, port = arrived
    if is_listed:
        list_host(host, None, "192.0.2.77")
    tell(host, port, FLOODING, address="192.0.2.77")
    tell(host, port, FLOODING, [port.mac, port.address])
    host.settle(20)
    assert has_tunnel(host, "192.0.2.77")
    assert not has_tunnel(host, SOURCE)


def test_a_guest_with_the_mac_of_another_networks_keeps_its_entry(host, arrived):
    _row, port = arrived
    blue = host.server.ports[id_of(running(host, 6, "blue"))]
    host.new_port("blue", bindings=[Binding(ELSEWHERE)], device_owner=ROUTER)
    twin = host.new_port("blue", bindings=[Binding(ELSEWHERE)], status="ACTIVE")
    host.server.update_port(twin, mac=port.mac)
    tell(host, blue, FLOODING, [port.mac, host.server.ports[twin].address])
    host.settle(10)
    assert host.tables["br-tun"].has(dl_dst=port.mac)


def test_an_answer_is_dropped_with_the_news_that_it_must_not_undo():
    network = Heard(answer=["from before the push"], news={7})

    def pull(_kind, **_query):
        assert network.answer is None or network.news == {7}
        return {}

    _ask(SimpleNamespace(pull=pull), "network", network, ())
    assert network.answer == []


def test_a_hosts_next_guest_brings_the_broadcasts_back(host, arrived):
    _row, port = arrived
    tell(host, port, ["fa:16:3e:99:00:01", "198.18.7.7"])
    (flood,) = host.tables["br-tun"].find(table=22, priority=1)
    assert flood.actions.count("output") == 2


def test_a_retired_host_gets_no_more_broadcasts(bare_host, configure):
    host = bare_host
    configure("AGENT", "l2_population", False)
    host.start_agent(Agent)
    running(host, 5)
    before = dict(host.tables["br-tun"].flows)
    for push in host.agent.tunnel_update, host.agent.tunnel_delete:
        assert host.tables["br-tun"].flows == before or has_tunnel(host, SOURCE)
        push(None, tunnel_ip=SOURCE, tunnel_type="vxlan")
    assert host.tables["br-tun"].flows == before


def test_a_tunnel_that_could_not_be_made_is_made_later(host, arrived, monkeypatch):
    _row, port = arrived
    with monkeypatch.context() as patch:
        patch.setattr(host.agent.tun_br, "add_port", lambda *_args: -1)
        tell(host, port, FLOODING, ["fa:16:3e:99:00:01", "198.18.7.7"])
    host.settle(6)
    assert host.tables["br-tun"].has(dl_dst="fa:16:3e:99:00:01")


@pytest.mark.parametrize("sign", ["its flow", "its extension"])
def test_another_programs_tunnel_with_neutrons_name_stays(host, sign):
    running(host, 5)
    name = host.agent.get_tunnel_name("vxlan", host.agent.local_ip, SOURCE)
    options = {"remote_ip": SOURCE}
    host.ovsdb.insert(Row("evpn", name, [99], {}, "br-tun", "vxlan", options=options))
    if sign == "its flow":
        flow = "cookie=7,table=0,priority=1,in_port=99,actions=goto_table:4"
        host.tables["br-tun"].run_ofctl("add-flows", ["-"], flow)
    else:
        host.extensions.names = lambda: ["qos", "bagpipe_bgpvpn"]
    host.start_agent()
    host.settle()
    assert has_tunnel(host, SOURCE)


def test_a_host_without_tunnels_ignores_the_entries(bare_host, configure, caplog):
    configure("AGENT", "tunnel_types", [])
    bare_host.server.network("blue", "vlan")
    bare_host.start_agent(Agent)
    tell(bare_host, bare_host.server.ports[bare_host.new_port()], FLOODING)
    bare_host.settle()
    assert "again" not in caplog.text


def test_a_busy_network_with_routers_is_asked_about_once(host, arrived):
    _row, port = arrived
    list_host(host, "source", SOURCE)
    host.new_port(
        bindings=[Binding(ELSEWHERE)],
        device_owner=ROUTER,
    )
    tell(host, port, FLOODING)
    calls = calls_of(host)
    for number in range(20):
        pair = [f"fa:16:3e:99:01:{number:02x}", f"198.18.8.{number}"]
        tell(host, port, pair, address=REMOTE_ENDPOINT)
        host.settle(2)
    assert questions_in(calls) == 1
