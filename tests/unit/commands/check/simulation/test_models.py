"""The models behave as Open vSwitch does, and each verdict can fail."""

import pytest
from neutron.agent.common import ovs_lib
from ovsdbapp.backend.ovs_idl.idlutils import RowNotFound

from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.check.simulation.host import Host
from tests.unit.agent.steps import nearest_release, running, update


@pytest.fixture
def host():
    with Host(StockAgent) as host:
        host.server.network("provider", "vlan")
        yield host


@pytest.fixture
def bridge(host):
    return host.agent.int_br


def test_a_delete_takes_narrower_flows_unless_it_is_strict(host, bridge):
    bridge.install_drop(priority=2, in_port=9)
    bridge.install_drop(priority=3, in_port=9)
    bridge.add_flow(priority=2, in_port=9, dl_vlan="0x10", actions="normal")
    bridge.uninstall_flows(strict=True, priority=2, in_port=9)
    assert len(host.table.find(in_port=9)) == 2
    bridge.uninstall_flows(vlan_vid=0x1010)
    assert len(host.table.find(in_port=9)) == 1
    bridge.delete_flows(in_port=9)
    assert not host.table.has(in_port=9)


def test_a_delete_spares_other_cookies_unless_it_has_no_mask(host, bridge):
    bridge.add_flow(in_port=9, cookie=7, actions="drop")
    bridge.uninstall_flows(in_port=9)
    bridge.delete_flows(in_port=9)
    assert host.table.has(in_port=9)
    bridge.uninstall_flows(in_port=9, cookie=ovs_lib.COOKIE_ANY)
    assert not host.table.has(in_port=9)


def test_an_add_replaces_a_flow_whatever_its_cookie(host, bridge):
    bridge.add_flow(priority=2, in_port=9, cookie=7, actions="normal")
    bridge.drop_port(9)
    assert host.table.find(in_port=9) == [(bridge.default_cookie, "drop")]


def test_a_map_is_merged_and_a_transaction_is_all_or_nothing(host, bridge):
    row, api = running(host, 5), bridge.ovsdb
    bridge.set_db_attribute("Port", row.name, "other_config", {"note": "x"})
    api.db_remove("Port", row.name, "other_config", "tag").execute()
    assert {"note", "net_uuid"} <= row.column("other_config").keys()
    assert "tag" not in row.column("other_config")
    with pytest.raises(RowNotFound), api.transaction(check_error=True) as transaction:
        transaction.add(api.db_set("Port", row.name, ("tag", 77)))
        transaction.add(api.db_set("Port", "missing", ("tag", 77)))
    assert row.column("tag") != 77


@pytest.mark.parametrize(
    ("network", "harm"),
    [
        ("network", lambda host, row: host.ovsdb.update_port(row, tag=4095)),
        ("network", lambda host, row: host.ovsdb.update_port(row, vlan_mode="trunk")),
        ("network", lambda host, row: host.agent.int_br.drop_port(5)),
        ("network", lambda host, row: host.agent.int_br.delete_flows(reg5=5)),
        ("network", lambda host, row: host.agent.tun_br.uninstall_flows(table_id=4)),
        ("network", lambda host, row: host.agent.tun_br.uninstall_flows(table_id=22)),
        ("provider", lambda host, row: host.tables["br-phys"].flows.clear()),
    ],
)
def test_a_port_is_dark_if_any_part_of_its_path_is_missing(host, network, harm):
    row = running(host, 5, network)
    assert host.problems() == set()
    harm(host, row)
    assert host.problems() == {"a live port is not wired"}


def test_a_wired_port_with_the_wrong_status_is_told_apart(host):
    update(host, running(host, 5), status="DOWN")
    assert host.problems() == {"a live port stays DOWN"}


def test_a_row_is_open_until_it_has_a_whole_fence(host, bridge):
    row = running(host, 5)
    assert host.open_rows() == set()
    bridge.delete_flows(reg5=5)
    assert host.open_rows() == {row.name}
    host.ovsdb.update_port(row, tag=4095, vlan_mode="trunk", trunks=4095)
    assert host.open_rows() == {row.name}  # The firewall still takes its packets in.
    bridge.delete_flows(in_port=5)
    assert host.open_rows() == set()
    host.ovsdb.update_port(row, vlan_mode=[], trunks=[])
    assert host.open_rows() == {row.name}


@pytest.mark.parametrize(
    "leave",
    [
        lambda agent: agent.int_br.drop_port(9),
        lambda agent: agent.int_br.provision_local_vlan(65000, 7, 2000),
        lambda agent: agent.tun_br.provision_local_vlan("vxlan", 7, 2000),
        lambda agent: agent.tun_br.install_flood_to_tun(7, 2000, [65009]),
        lambda agent: agent.phys_brs["physnet"].provision_local_vlan(1, 7, 2000, False),
    ],
)
def test_a_flow_on_any_bridge_can_be_a_leftover(host, leave):
    assert host.problems() == set()
    leave(host.agent)
    assert host.problems() == {"leaves flows"}


@pytest.mark.parametrize(
    ("release", "nearest"),
    [("9.0", "14.4.2"), ("28.0.1", "28.0.1"), ("28.9", "28.0.1"), ("100.0", "29.0.0")],
)
def test_an_unrecorded_release_is_held_to_the_nearest_record(release, nearest):
    assert nearest_release(["29.0.0", "14.4.2", "28.0.1"], release) == nearest
