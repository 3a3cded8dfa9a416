"""The replica on real python-ovs, with an ovsdb-server of the test's own.

is_current() reads private fields of the library, which the simulation can only imitate.
The test runs the library's loop by hand, so that it sees every state in between.
"""

import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from ovs.db import idl as ovs_idl

from neutron_ovs_fix.agent.switch.replica import Replica, is_current
from tests.sandbox.processes import Daemon, run, wait_for
from tests.sandbox.switch import SCHEMA


class Database:
    def __init__(self, home):
        self.remote = f"unix:{home}/db.sock"
        run("ovsdb-tool", "create", home / "conf.db", SCHEMA)
        self._server = Daemon(
            "replica-ovsdb-server",
            *("ovsdb-server", home / "conf.db", f"--remote=p{self.remote}"),
            env={f"OVS_{kind}DIR": home for kind in ("RUN", "DB", "LOG", "SYSCONF")},
        )
        self.stop = self._server.stop

    def start(self):
        self._server.start()
        self.vsctl("--retry", "init")

    def vsctl(self, *words):
        run("ovs-vsctl", f"--db={self.remote}", "--no-wait", "--timeout=60", *words)

    def plug(self, name, ofport, bridge="br-int"):
        """Without ovs-vswitchd, the test sets the ofport itself."""
        self.vsctl(
            *("add-port", bridge, name, "--", "set", "Interface", name),
            *(f"ofport={ofport}", f"external_ids:iface-id={name}"),
            "external_ids:attached-mac=mac",
        )


class Idl(ovs_idl.Idl):
    """Like Neutron's, but without the thread that would call run() on a watcher."""

    def __init__(self, remote):
        schema = ovs_idl.SchemaHelper(SCHEMA)
        schema.register_all()
        super().__init__(remote, schema)
        self._watchers = []
        self.notify_handler = SimpleNamespace(watch_event=self._watchers.append)

    def notify(self, event, row, updates=None):
        for watcher in self._watchers:
            watcher.matches(event, row, updates)


@pytest.fixture
def database():
    # The path of a socket must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory() as home:
        database = Database(Path(home))
        try:
            database.start()
            database.vsctl("add-br", "br-int")
            database.plug("old", 5)
            yield database
        finally:
            database.stop()


@pytest.fixture
def idl(database):
    idl = Idl(database.remote)
    yield idl
    idl.close()


@pytest.fixture
def replica(idl):
    connection = SimpleNamespace(lock=threading.RLock())
    api = SimpleNamespace(idl_monitor=idl, ovsdb_connection=connection)
    return Replica(api, "br-int", wake=lambda port_id: None)


def ofports(replica):
    reading = replica.read()
    if reading is None:
        return None
    return {row.port_id: row.ofport for row in reading.rows.values() if row.port_id}


def readings_until(idl, replica, wanted):
    """What the replica shows after each step of the library, up to `wanted`."""
    seen = []

    def step():
        idl.run()
        seen.append(ofports(replica))
        return seen[-1] == wanted

    wait_for(step, f"the reading {wanted}", timeout=30, interval=0.005)
    return seen


def test_there_is_no_reading_until_all_rows_are_loaded(idl, replica):
    assert not is_current(idl)
    *before, _last = readings_until(idl, replica, {"old": 5})
    assert all(reading is None for reading in before)


def test_a_reading_follows_changes(database, idl, replica):
    readings_until(idl, replica, {"old": 5})
    database.plug("new", 6)
    database.vsctl("set", "Interface", "old", "ofport=-1")
    assert None not in readings_until(idl, replica, {"old": 0, "new": 6})
    database.vsctl("del-port", "old")
    assert None not in readings_until(idl, replica, {"new": 6})


def test_there_is_no_reading_from_a_disconnect_until_the_reload(database, idl, replica):
    readings_until(idl, replica, {"old": 5})
    database.stop()
    readings_until(idl, replica, None)
    database.start()
    database.vsctl("del-port", "old")
    database.plug("new", 6)

    # Go on only until the socket is connected again. The library has then sent a
    # request and still holds the old rows, which is the state that matters.
    def has_connected():
        idl._session.run()
        return idl._session.is_connected()

    wait_for(has_connected, "a new connection", timeout=30, interval=0.005)
    assert "old" in {row.name for row in idl.tables["Interface"].rows.values()}
    assert ofports(replica) is None
    *before, _last = readings_until(idl, replica, {"new": 6})
    assert all(reading is None for reading in before)


def test_a_reconnect_alone_is_no_change_to_a_row(database, idl, replica):
    """Otherwise the agent would take every port for replugged."""
    readings_until(idl, replica, {"old": 5})
    before = replica.read()
    database.stop()
    readings_until(idl, replica, None)
    database.start()
    readings_until(idl, replica, {"old": 5})
    assert replica.read() == before


def test_a_row_that_moves_to_another_bridge_leaves_the_reading(database, idl, replica):
    database.vsctl("add-br", "br-ex")
    readings_until(idl, replica, {"old": 5})
    database.vsctl("del-port", "old")
    database.plug("old", 5, bridge="br-ex")
    database.plug("new", 6)
    readings_until(idl, replica, {"new": 6})
    assert replica.read().elsewhere == {"br-ex": {"old"}}


def test_a_port_row_is_found_by_name_after_it_was_replaced(database, idl, replica):
    readings_until(idl, replica, {"old": 5})
    database.vsctl("del-port", "old", "--", "add-port", "br-int", "old", "tag=7")
    readings_until(idl, replica, {})
    found = replica.read_ports(["old", "missing"], ["name", "tag", "vlan_mode"])
    assert found == [{"name": "old", "tag": 7, "vlan_mode": []}]
