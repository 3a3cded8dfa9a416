"""Whose connections are flushed, and when. That they then go is tested on real OVS."""

import pytest
from os_ken.app.ofctl import exception

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.switch import conntrack
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    HERE,
    UNBOUND,
    assert_sound,
    flushes,
    id_of,
    plug,
    running,
    set_ofport,
    unplug,
    update,
)

ADDRESS = "198.18.9.9"


def flushed(host):
    return {address for _zone, address in flushes(host)}


def delete(host, row):
    unplug(host, row)
    host.server.delete_port(id_of(row))
    assert_sound(host)


def test_a_deleted_port_loses_its_connections_outside_the_switch(host):
    vlan = running(host, 4).column("tag")
    delete(host, running(host, 5, address=ADDRESS))
    assert flushes(host) == {(vlan, ADDRESS), (vlan, "fe80::f816:3eff:fe00:3")}
    assert host.table.other_messages == []


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("seconds", [0, 1, 600])
@pytest.mark.parametrize("what", ["device", "row"])
def test_a_port_that_comes_back_keeps_its_vlan_and_connections(
    host, what, seconds, alone
):
    if not alone:
        running(host, 4)
    row = running(host, 5)
    vlan = row.column("tag")
    if what == "device":
        set_ofport(host, row, -1)
    else:
        unplug(host, row)
    host.settle(seconds)
    if seconds:
        running(host, 9, "another")
    if what == "device":
        set_ofport(host, row, 6)
    else:
        row = plug(host, 6, id_of(row))
    assert_sound(host)
    assert (row.column("tag"), flushes(host)) == (vlan, set())


@pytest.mark.parametrize(
    ("network", "neighbour", "goes"),
    [
        ("network", {"address": ADDRESS}, False),
        ("network", {"address_pairs": [ADDRESS]}, False),
        ("network", {"address_pairs": ["198.18.9.1/24"]}, False),
        ("network", {"address_pairs": ["0.0.0.0/0"]}, False),
        ("network", {"port_security": False}, False),
        ("network", {"address_pairs": ["198.18.8.0/24"]}, True),
        ("network", {"address_pairs": ["::/0"]}, True),
        ("network", {"port_security": False, "device_owner": "network:dhcp"}, True),
        ("another", {"address_pairs": [ADDRESS]}, True),
        ("another", {"port_security": False}, True),
    ],
    ids=str,
)
def test_an_address_that_a_neighbour_may_use_stays(host, network, neighbour, goes):
    running(host, 4)
    running(host, 5, network, **neighbour)
    delete(host, running(host, 6, address=ADDRESS))
    assert (ADDRESS in flushed(host)) == goes


@pytest.mark.parametrize(
    ("bindings", "goes"),
    [
        (UNBOUND, True),
        ([Binding(HERE)], False),
        ([Binding(ELSEWHERE)], False),
        ([Binding(HERE, profile={"migrating_to": ELSEWHERE})], False),
    ],
    ids=["unbound", "stopped", "migrated", "migrating"],
)
def test_a_port_that_lives_on_keeps_its_connections(host, bindings, goes):
    running(host, 5)
    row = running(host, 6, address=ADDRESS)
    unplug(host, row)
    update(host, row, bindings=bindings)
    assert_sound(host)
    assert (ADDRESS in flushed(host)) == goes


@pytest.mark.parametrize("end", ["deleted", "unbound", "migrated"])
def test_a_vlan_is_free_only_once_its_connections_are_gone(host, end):
    row = running(host, 5)
    vlan = row.column("tag")
    unplug(host, row)
    assert_sound(host)
    assert vlan not in host.agent.available_local_vlans
    host.tasks.stalled = True
    if end == "deleted":
        host.server.delete_port(id_of(row))
    else:
        update(
            host, row, bindings=UNBOUND if end == "unbound" else [Binding(ELSEWHERE)]
        )
    host.settle()
    assert (flushes(host), vlan in host.agent.available_local_vlans) == (set(), False)
    host.tasks.stalled = False
    host.settle()
    assert flushes(host) == {(vlan, None)}
    assert vlan in host.agent.available_local_vlans


def test_stopped_guests_cannot_use_up_the_vlans(host):
    free = host.agent.available_local_vlans
    free.intersection_update(sorted(free)[:3])
    for number in range(5):
        row = running(host, 5, f"network {number}")
        assert not host.dark()
        unplug(host, row)
        host.settle(6)


def test_an_ovs_without_the_flush_by_address_is_asked_once(
    bare_host, configure, monkeypatch
):
    host, sent = bare_host, []
    configure("OVS", "datapath_type", "netdev")
    send = host.table.send

    def refuse(message, *args, **options):
        if type(message).__name__ == "OFPExperimenter":
            sent.append(message.exp_type)
            if message.exp_type == conntrack.NXT_CT_FLUSH:
                try:
                    raise exception.OFError(result="bad subtype")
                except exception.OFError:
                    raise RuntimeError("ofctl request error")  # noqa: B904 as Neutron
        return send(message, *args, **options)

    monkeypatch.setattr(host.table, "send", refuse)
    host.start_agent(Agent)
    for row in [running(host, ofport) for ofport in (5, 6, 7)]:
        delete(host, row)
    assert sent == [conntrack.NXT_CT_FLUSH, conntrack.NXT_CT_FLUSH_ZONE]
    assert flushes(host) == set()


def test_an_option_turns_flushing_off(bare_host, configure):
    host = bare_host
    configure("ovs_fix", "flush_conntrack", False)
    host.start_agent(Agent)
    rows = [running(host, ofport) for ofport in (5, 6)]
    vlan = rows[0].column("tag")
    for row in rows:
        delete(host, row)
    assert flushes(host) == set()
    assert vlan in host.agent.available_local_vlans


def test_a_vlan_goes_to_no_other_network_until_its_flush_has_succeeded(
    host, monkeypatch
):
    row = running(host, 5, "red")
    vlan = row.column("tag")
    with monkeypatch.context() as patch:
        patch.setattr("neutron.agent.linux.utils.execute", lambda *_a, **_kw: 1 / 0)
        unplug(host, row)
        host.server.delete_port(id_of(row))
        host.settle(30)
        assert vlan not in host.agent.available_local_vlans
    host.settle(62)
    assert (vlan, None) in flushes(host)
    assert vlan in host.agent.available_local_vlans


def test_a_host_on_which_no_flush_succeeds_does_not_run_out_of_vlans(host, monkeypatch):
    monkeypatch.setattr("neutron.agent.linux.utils.execute", lambda *_a, **_kw: 1 / 0)
    row = running(host, 5, "red")
    unplug(host, row)
    host.server.delete_port(id_of(row))
    host.settle()
    host.agent.available_local_vlans.clear()
    running(host, 6, "blue")
    assert host.dark() == set()


def test_a_failed_flush_is_not_made_up_for_once_the_guest_runs_again(host, monkeypatch):
    running(host, 4)
    row = running(host, 5)
    with monkeypatch.context() as patch:
        patch.setattr("neutron.agent.linux.utils.execute", lambda *_a, **_kw: 1 / 0)
        update(host, row, bindings=UNBOUND)
        host.settle(20)
        update(host, row, bindings=[Binding(host.NAME)])
        host.settle(4)
    host.settle(70)
    assert flushes(host) == set()
