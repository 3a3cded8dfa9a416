"""Which of a trunk's patch ports are deleted, on an ovsdb-server of the test's own."""

from types import SimpleNamespace

import pytest
from ovsdbapp.backend.ovs_idl import connection
from ovsdbapp.schema.open_vswitch import impl_idl

from neutron_ovs_fix.agent.switch import loose_ends
from tests.functional.agent.test_replica import database  # noqa: F401


@pytest.fixture
def bridge(database, monkeypatch):  # noqa: F811
    """A trunk's bridge has come back, but only its parent is joined to br-int again."""
    database.vsctl("add-br", "tbr-1")
    database.vsctl("add-port", "br-int", "tpi-guest")
    for on, name, peer in (
        ("br-int", "tpi-1", "tpt-1"),
        ("tbr-1", "tpt-1", "tpi-1"),
        ("br-int", "spi-2", "spt-2"),
    ):
        patch = "set", "Interface", name, "type=patch", f"options:peer={peer}"
        database.vsctl("add-port", on, name, "--", *patch)
    idl = connection.OvsdbIdl.from_server(database.remote, "Open_vSwitch")
    # ovsdbapp keeps one connection for each class.
    api = type("Api", (impl_idl.OvsdbIdl,), {})(connection.Connection(idl, timeout=30))
    # There is no ovs-vswitchd to wait for.
    monkeypatch.setattr(impl_idl.OvsVsctlTransaction, "post_commit", lambda *_: None)
    yield SimpleNamespace(ovsdb=api, br_name="br-int")
    api.ovsdb_connection.stop()


def test_only_a_patch_port_that_is_still_loose_is_deleted(bridge):
    loose_ends.delete(bridge, ["tpi-1", "spi-2", "spi-gone", "tpi-guest"])
    left = bridge.ovsdb.list_ports("br-int").execute(check_error=True)
    assert sorted(left) == ["old", "tpi-1", "tpi-guest"]
