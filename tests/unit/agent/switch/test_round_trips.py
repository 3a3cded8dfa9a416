"""ovs-vswitchd goes through all of its ports for each transaction and each message."""

from unittest import mock

import pytest
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_agent_extension_api

from tests.unit.agent.steps import (
    assert_sound,
    id_of,
    plug,
    running,
    set_ofport,
    unplug,
    update,
    update_by_api,
)


def plug_at_once(host, ofports):
    port_ids = [host.new_port() for _ in ofports]
    host.settle(4)
    rows = [plug(host, ofport, id_) for ofport, id_ in zip(ofports, port_ids)]
    host.settle(6)
    return rows


def before_the_extension(host, action):
    extension = host.extensions
    handle_port = extension.handle_port

    def act_and_handle(context, port):
        action(port["vif_port"])
        handle_port(context, port)

    extension.handle_port = act_and_handle


def test_a_plug_takes_one_transaction_to_close_its_row_and_one_to_open_it(host):
    running(host, 4)
    ovsdb = host.agent.int_br.ovsdb
    with mock.patch.object(ovsdb, "transaction", wraps=ovsdb.transaction) as counted:
        (row,) = plug_at_once(host, [5])
    assert counted.call_count == 2
    assert row.column("other_config")["tag"] == str(row.column("tag"))
    assert_sound(host)


def test_a_note_that_an_extension_removes_during_a_wiring_stays_removed(host):
    row = plug(host, 5)
    bridge = host.agent.int_br
    bridge.set_db_attribute("Port", row.name, "other_config", {"meter": "1"})
    removal = bridge.ovsdb.db_remove("Port", row.name, "other_config", "meter")
    before_the_extension(host, lambda _vif: removal.execute())
    host.settle(6)
    assert "net_uuid" in row.column("other_config")
    assert "meter" not in row.column("other_config")


def test_a_guest_that_starts_on_a_changed_segment_gets_the_new_one(host):
    network = host.server.network("provider", "vlan")
    row, old = running(host, 5, "provider"), network.segmentation_id
    set_ofport(host, row, -1)
    host.settle(6)
    host.stop_agent()
    network.segmentation_id = 2002
    update(host, row)
    host.start_agent()
    host.settle(20)
    set_ofport(host, row, 6)
    host.settle(6)
    assert row.column("other_config")["segmentation_id"] == "2002"
    assert not host.table.has(table=60, dl_vlan=old)


def test_a_row_that_is_replaced_as_its_guest_returns_gets_the_whole_filter(host):
    host.server.network("provider", "vlan")
    old = running(host, 5, "provider")
    whole = len(host.table.find(table=60))
    set_ofport(host, old, -1)
    host.settle(6)
    setup = host.agent.sg_agent.setup_port_filters

    def replace_the_row_first(*args):
        host.agent.sg_agent.setup_port_filters = setup
        unplug(host, old)
        host.deliver(host.ovsdb.insert(host.new_row(id_of(old), 6)))
        setup(*args)

    host.agent.sg_agent.setup_port_filters = replace_the_row_first
    set_ofport(host, old, 6)
    host.settle(10)
    assert len(host.table.find(table=60)) == whole


@pytest.fixture
def extensions_bridge(host):
    return ovs_agent_extension_api.OVSCookieBridge(host.agent.int_br)


def test_of_many_plugs_only_the_closing_takes_a_message_each(host, extensions_bridge):
    """Like QoS, the extension deletes the DSCP mark that a new port never had."""
    running(host, 4)
    before_the_extension(
        host, lambda vif: extensions_bridge.uninstall_flows(in_port=vif.ofport, reg2=0)
    )
    with mock.patch.object(host.table, "send", wraps=host.table.send) as send:
        plug_at_once(host, range(10, 25))
    kinds = [type(call.args[0]).__name__ for call in send.call_args_list]
    assert kinds.count("OFPFlowMod") == 15
    assert_sound(host)


def test_an_extensions_flow_outlives_the_empty_delete_before_it(
    host, extensions_bridge
):
    def mark(vif):
        extensions_bridge.uninstall_flows(in_port=vif.ofport, reg2=0)
        extensions_bridge.install_drop(priority=9, in_port=vif.ofport, reg2=0)

    before_the_extension(host, mark)
    plug_at_once(host, [5, 6])
    assert all(host.table.has(in_port=ofport, reg2=0) for ofport in (5, 6))


def test_an_extension_can_delete_a_flow_whose_add_timed_out(host, extensions_bridge):
    row, send = running(host, 5), host.table.send
    extensions_bridge.install_drop(priority=9, in_port=99, reg2=0)

    def too_late(*args, **kwargs):
        send(*args, **kwargs)
        raise RuntimeError("timed out")

    with mock.patch.object(host.table, "send", too_late), pytest.raises(RuntimeError):
        extensions_bridge.install_drop(priority=9, in_port=5, reg2=0)
    before_the_extension(
        host, lambda _: extensions_bridge.uninstall_flows(in_port=5, table_id=0, reg2=0)
    )
    update_by_api(host, row)
    host.settle(4)
    assert not host.table.has(in_port=5, reg2=0)
