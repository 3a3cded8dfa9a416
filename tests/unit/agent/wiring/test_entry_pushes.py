"""A push of l2population's fails, as when Neutron's wait for the switch times out."""

import itertools

import pytest

from neutron_ovs_fix.agent.agent import Agent
from tests.unit.agent.steps import FLOODING, id_of, running
from tests.unit.agent.wiring.test_tunnels import SOURCE, has_tunnel, tell

MAC, OTHER_MAC = "fa:16:3e:99:00:01", "fa:16:3e:99:00:02"
ADDRESS, OTHER_ADDRESS = "198.18.7.7", "198.18.7.8"
PAIR, OTHER_HOST = [MAC, ADDRESS], "192.0.2.10"


@pytest.fixture
def host(bare_host, configure):
    """It never compares with neutron-server, which would hide what a retry has done."""
    configure("AGENT", "arp_responder", True)
    configure("ovs_fix", "sync_interval", 0)
    bare_host.start_agent(Agent)
    bare_host.settle()
    return bare_host


@pytest.fixture
def guest(host):
    return host.server.ports[id_of(running(host, 5))]


def leads_to(host, mac):
    return host.tables["br-tun"].has(dl_dst=mac)


def is_answered(host, address):
    return address in host.tables["br-tun"].values("arp_tpa")


def time_out(host, monkeypatch, failing=(0,), meanwhile=lambda: None):
    """Neutron asks for its connection before it makes each flow."""
    connect, calls = host.agent.tun_br._get_dp, itertools.count()

    def connect_or_time_out():
        if next(calls) in failing:
            meanwhile()
            raise RuntimeError("Switch connection timeout")
        return connect()

    monkeypatch.setattr(host.agent.tun_br, "_get_dp", connect_or_time_out)
    return calls


@pytest.mark.parametrize("failing", [{0}, {1}, {2}, {3}, {0, 1}, {0, 2}, {0, 1, 2}])
@pytest.mark.parametrize("first", [ADDRESS, "2001:db8::7"])
def test_a_guest_that_has_gone_leaves_nothing_even_if_its_tunnel_goes_first(
    host, guest, monkeypatch, failing, first
):
    pairs = FLOODING, [MAC, first], [MAC, OTHER_ADDRESS]
    tell(host, guest, FLOODING, [OTHER_MAC, "198.18.7.9"], address=OTHER_HOST)
    tell(host, guest, *pairs)
    assert leads_to(host, MAC) and is_answered(host, OTHER_ADDRESS)
    calls = time_out(host, monkeypatch, failing)
    tell(host, guest, *pairs, how="remove")
    host.settle()
    assert next(calls) > max(failing)
    assert not leads_to(host, MAC) and not has_tunnel(host, SOURCE)
    assert not is_answered(host, ADDRESS) and not is_answered(host, OTHER_ADDRESS)
    assert leads_to(host, OTHER_MAC)


@pytest.mark.parametrize("when", ["while it hangs", "before its next try"])
@pytest.mark.parametrize(
    ("address", "mac", "ip"),
    [
        pytest.param(SOURCE, MAC, ADDRESS, id="it is back"),
        pytest.param(OTHER_HOST, MAC, ADDRESS, id="it has moved"),
        pytest.param(SOURCE, MAC, OTHER_ADDRESS, id="it has another address"),
        pytest.param(SOURCE, OTHER_MAC, ADDRESS, id="another has its address"),
    ],
)
def test_a_removal_that_has_failed_spares_what_a_newer_push_has_written(
    host, guest, monkeypatch, when, address, mac, ip
):
    def newer_push():
        monkeypatch.undo()
        tell(host, guest, FLOODING, [mac, ip], address=address)

    tell(host, guest, FLOODING, PAIR)
    if when == "while it hangs":
        time_out(host, monkeypatch, meanwhile=newer_push)
        tell(host, guest, FLOODING, PAIR, how="remove")
    else:
        time_out(host, monkeypatch, failing=range(100))
        tell(host, guest, FLOODING, PAIR, how="remove")
        newer_push()
    host.settle()
    assert leads_to(host, mac) and is_answered(host, ip) and has_tunnel(host, address)
    assert leads_to(host, MAC) == (mac == MAC)
    assert is_answered(host, ADDRESS) == (ip == ADDRESS)


def test_a_removal_still_holds_after_the_guest_has_come_to_this_host(
    host, guest, monkeypatch
):
    """Neutron ignores the entries of its own host."""
    tell(host, guest, FLOODING, PAIR)
    time_out(host, monkeypatch, failing=range(100))
    tell(host, guest, PAIR, how="remove")
    monkeypatch.undo()
    tell(host, guest, PAIR, address=host.agent.local_ip)
    host.settle()
    assert not leads_to(host, MAC)


@pytest.mark.parametrize("hosts", [(SOURCE, OTHER_HOST), (OTHER_HOST, SOURCE)])
def test_a_mac_that_is_named_under_two_hosts_goes_to_the_last(
    host, guest, monkeypatch, hosts
):
    """So it does with Neutron, when l2population names a migrating guest twice."""
    segment = {"network_type": "vxlan", "segment_id": guest.network.segmentation_id}
    ports = {address: [PAIR] for address in hosts}
    time_out(host, monkeypatch)
    host.agent.add_fdb_entries(None, {guest.network.id: {**segment, "ports": ports}})
    host.settle()
    last = host.agent.tun_br_ofports["vxlan"][hosts[-1]]
    (flow,) = host.tables["br-tun"].find(dl_dst=MAC)
    assert flow.actions.endswith(f"output:{last}")
