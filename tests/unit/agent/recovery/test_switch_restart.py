"""The replay after a restart of the switch."""

import contextlib

import pytest
from neutron_lib.callbacks import events, registry, resources
from oslo_config import cfg

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import releases
from tests.unit.agent.steps import (
    FLOODING,
    admitted,
    after_each_bundle,
    all_flows,
    assert_sound,
    group_of_its_own,
    id_of,
    running,
    set_ofport,
    statuses,
)


def test_the_flows_come_back_from_memory_with_the_server_away(host):
    host.server.network("blue", "vlan")
    running(host, 5, "red")
    running(host, 6, "blue")
    before = all_flows(host)
    host.server.away = True
    host.restart_ovs()
    host.iterate()
    assert all_flows(host) == before
    assert host.server.kept_waiting == []


def test_nothing_forwards_by_a_rule_that_was_revoked_meanwhile(host):
    group = host.server.create_group()
    rule = host.server.add_rule(group, 22)
    running(host, 5, groups=(group,))
    host.restart_ovs()
    host.server.delete_rule(rule)
    host.table.runs.clear()
    host.iterate()
    *earlier, last = host.table.runs
    assert not any("table=0," in flow for run in earlier for _verb, flow in run)
    assert all("table=0," in flow for _verb, flow in last)
    assert not host.table.has(tcp_dst="0x0016")


def test_ports_that_have_swapped_numbers_are_not_replayed(host, caplog):
    caplog.set_level("INFO")
    first, second = running(host, 5), running(host, 6)
    host.restart_ovs()
    set_ofport(host, first, 6)
    set_ofport(host, second, 5)
    host.iterate()
    assert "Cannot replay the flows" in caplog.text
    assert host.open_rows() == set()
    assert_sound(host)


def test_a_driver_that_waits_for_the_restart_event_gets_it(host):
    heard = []
    running(host, 5)

    class VendorOVSFirewallDriver:
        def _init_firewall_callback(self, *_args, **_kwargs):
            heard.append(True)

    listener = VendorOVSFirewallDriver()._init_firewall_callback
    registry.subscribe(listener, resources.AGENT, events.OVS_RESTARTED)
    host.restart_ovs()
    assert_sound(host)
    assert heard == [True]


def test_a_patch_port_with_a_new_number_is_not_replayed(host):
    host.server.network("blue", "vlan")
    running(host, 5, "blue")
    patch = host.ovsdb.named()["phy-br-phys"]
    (old,) = patch.ofport
    host.restart_ovs()
    set_ofport(host, patch, 77)
    host.settle()
    physical = host.tables["br-phys"]
    assert physical.has(table=0, in_port=77)
    assert not physical.has(table=0, in_port=old)


def test_a_remote_group_admits_its_members_again(any_host):
    if not releases.numbers_conjunctions_anew():
        pytest.skip("Stein's firewall never writes these flows a second time")
    group = group_of_its_own(any_host)
    for ofport in (5, 6):
        running(any_host, ofport, groups=(group,))
    any_host.restart_ovs()
    assert_sound(any_host)
    assert len(admitted(any_host, 5)) == 2


@pytest.mark.parametrize("runs", range(1, 6))
def test_another_restart_at_any_step_of_the_replay_is_noticed(host, runs):
    running(host, 5)
    before, left = all_flows(host), [runs]

    def restart_once():
        left[0] -= 1
        if left[0] == 0:
            host.restart_ovs()

    host.restart_ovs()
    for table in host.tables.values():
        after_each_bundle(table, restart_once)
    host.settle(6)
    assert left[0] <= 0
    assert all_flows(host) == before


def test_a_bridge_that_is_missing_is_made_again_by_neutron(host, monkeypatch):
    running(host, 5)
    host.restart_ovs()
    tunnels = host.tables["br-tun"]
    monkeypatch.setattr(host.agent.tun_br.flows, "_ofctl", lambda *_args: None)
    monkeypatch.setattr(host.agent.tun_br, "create", lambda **_: monkeypatch.undo())
    assert_sound(host)
    assert tunnels.has(table=4, priority=1)


@pytest.mark.parametrize("word", ["tcp_dst=0x0016", "table=0,priority=0"])
def test_a_flow_that_is_rejected_in_the_replay_opens_no_port(host, word):
    group = host.server.create_group()
    host.server.add_rule(group, 22)
    running(host, 5, groups=(group,))
    host.restart_ovs()
    host.table.rejected.add(word)
    host.iterate()
    assert not host.table.has(table=0) or host.open_rows() == set()
    host.table.rejected.clear()
    assert_sound(host)
    assert host.table.has(reg5=5, tcp_dst="0x0016")
    assert host.table.has(table=0, priority=0)


@pytest.mark.parametrize("last_port", [False, True])
def test_an_entry_that_l2population_took_back_meanwhile_does_not_return(
    host, last_port
):
    """For a host's last port, the first thing that Neutron writes is the flood list."""
    network = host.server.ports[id_of(running(host, 5))].network
    mac, tunnels = "fa:16:3e:99:00:01", host.tables["br-tun"]

    def entries():
        ports = {"192.0.2.9": [FLOODING] * last_port + [[mac, "198.18.7.7"]]}
        segment = {"network_type": "vxlan", "segment_id": network.segmentation_id}
        return {network.id: {**segment, "ports": ports}}

    def disconnected(*_args, **_options):
        raise RuntimeError("the switch has gone")

    host.agent.add_fdb_entries(None, fdb_entries=entries())
    assert tunnels.has(dl_dst=mac)
    host.restart_ovs()
    tunnels.send = disconnected
    with contextlib.suppress(RuntimeError):
        host.agent.remove_fdb_entries(None, fdb_entries=entries())
    del tunnels.send
    assert_sound(host)
    assert not tunnels.has(dl_dst=mac)


def test_a_switch_that_has_lost_only_its_canary_is_not_replayed(host, caplog):
    """It forwards, so a new port could be open while its flows in table 0 wait."""
    caplog.set_level("INFO")
    running(host, 5)
    host.table.run_ofctl("del-flows", ["table=23"], None)
    host.iterate()
    assert "the switch is forwarding already" in caplog.text
    assert_sound(host)


def test_the_replay_waits_for_a_database_that_has_restarted_too(host, caplog):
    caplog.set_level("INFO")
    running(host, 5)
    before = all_flows(host)
    host.ovsdb.connected = False
    host.restart_ovs()
    host.settle(1)
    host.ovsdb.connected = True
    host.iterate()
    assert "Replayed" in caplog.text
    assert all_flows(host) == before


def test_a_physical_bridge_gets_its_controller_and_fail_mode_again(host, monkeypatch):
    ovsdb, set_up = host.agent.int_br.ovsdb, set()
    for name in "set_controller", "set_fail_mode":
        command = getattr(ovsdb, name)

        def note(bridge, *args, name=name, command=command):
            set_up.add((name, bridge))
            return command(bridge, *args)

        monkeypatch.setattr(ovsdb, name, note, raising=False)
    host.restart_ovs()
    assert_sound(host)
    assert set_up >= {("set_controller", "br-phys"), ("set_fail_mode", "br-phys")}


def test_a_recovery_whose_fence_fails_opens_nothing_and_is_finished_later(
    any_host, monkeypatch
):
    host = any_host
    first, second = running(host, 5), running(host, 6)
    host.restart_ovs()
    set_ofport(host, first, 6)
    set_ofport(host, second, 5)
    with monkeypatch.context() as patch:
        patch.setattr(host.ovsdb, "update_port", lambda *_args, **_columns: 1 / 0)
        host.settle(6)
        assert not host.table.has(table=0)
    assert_sound(host)


def test_a_reconnect_to_the_database_wires_no_port_again(host):
    row = running(host, 5)
    host.server.reports.clear()
    host.ovsdb.idl.new_bridges.append("br-phys")
    assert_sound(host)
    assert statuses(host, row) == []


@pytest.mark.parametrize("then", ["restart_ovs", "recreate_physical_bridge"])
def test_a_bridge_is_not_forgotten_when_another_is_made_anew(
    bare_host, configure, then
):
    """Up to 17, Neutron remembers only the bridges that it has set up last."""
    host = bare_host
    host.ovsdb.add_bridge("br-two")
    configure("OVS", "bridge_mappings", [*cfg.CONF.OVS.bridge_mappings, "two:br-two"])
    host.start_agent(Agent)
    running(host, 4)
    flows = len(host.tables["br-phys"].flows)
    host.tables["br-two"].restart()
    host.ovsdb.idl.new_bridges.append("br-two")
    host.settle()
    getattr(host, then)()
    assert_sound(host)
    assert len(host.tables["br-phys"].flows) == flows
