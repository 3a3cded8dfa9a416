"""A real server's life and its live migration, on our agent and on stock.

Stock is held only to the faults that the manual says it has.
"""

import contextlib
import re
from functools import partial
from importlib import metadata

import pytest
from packaging.version import Version

from tests.functional.hypervisor.life import (
    GONE,
    IDLE,
    MORE,
    MOVED,
    PARKED,
    WIRED,
    Life,
)
from tests.sandbox.processes import Daemon, wait_for
from tests.sandbox.switch import DATAPATH

#: QEMU receives a guest's memory here. A stall of its disk would hang QEMU's monitor.
MIGRATION = ("INPUT", "-p", "tcp", "--dport", "49152")
RELEASE = Version(metadata.version("neutron"))
#: Neutron asks os-vif to make the tap from 29 on, and only on the kernel's datapath.
TAP_MAKERS = ["libvirt"] + ["os-vif"] * (RELEASE.major >= 29 and DATAPATH == "system")


@pytest.fixture(params=TAP_MAKERS)
def tap_maker(request):
    return request.param


@pytest.fixture
def life(site, kind, tap_maker):
    site.prepare(kind, tap_maker)
    print(f"\n{kind}, and {tap_maker} makes the tap")
    with Life(site) as life:
        life.step("boot", life.server.boot, WIRED)
        details = site.api.get(f"ports/{life.port['id']}")["binding:vif_details"]
        assert details.get("ovs_create_tap", False) == (tap_maker == "os-vif")
        yield life


@contextlib.contextmanager
def recording(host, name):
    """Leaves among the logs what the agent's own ovsdb-client has printed meanwhile."""
    monitor = Daemon(
        f"{name}-{host.name}-events",
        *("ovsdb-client", "monitor", f"unix:{host.home}/db.sock", "Interface"),
        *("name,ofport,external_ids", "--format=json"),
    )
    monitor.start().wait_for(monitor.log.read_text, "the rows that are there")
    yield monitor.log
    monitor.stop()


def test_a_servers_life(site, life, kind, tap_maker):
    server, step = life.server, life.step
    # A tap of os-vif's outlives the guest's process.
    halted = PARKED if tap_maker == "libvirt" else IDLE
    second, parent, subport = (life.new_port() for _ in range(3))
    tag = {"port_id": subport["id"], "segmentation_type": "vlan", "segmentation_id": 7}
    site.api.create("trunks", "trunk", port_id=parent["id"], sub_ports=[tag])
    for name, ports in ("an interface", [second]), ("a trunk", [parent, subport]):
        step(
            f"attach {name}", partial(server.attach, ports[0]["id"]), MORE, ACTIVE=ports
        )
        step(
            f"detach {name}", partial(server.detach, ports[0]["id"]), WIRED, DOWN=ports
        )
    with recording(site.hosts[0], f"{kind}-{tap_maker}-life") as events:
        step("stop", server.stop, halted)
        step("start", server.start, WIRED)
        step("soft reboot", partial(server.reboot, "SOFT"), WIRED)
        step("hard reboot", partial(server.reboot, "HARD"), WIRED)
        step("suspend", server.suspend, halted)
        step("resume", server.resume, WIRED)
        step("rebuild", server.rebuild, WIRED)
        step("shelve", server.shelve, GONE)
        step("unshelve", server.unshelve, WIRED)
        step("delete", server.delete, GONE)
    if kind == "fix":
        life.assert_all_right()
    elif tap_maker == "libvirt" and RELEASE.major >= 29:
        for name in "stop", "suspend":
            assert life.outcomes[name].flows_left
            assert life.outcomes[name].wrong_statuses
        ofports = re.findall(rf'"delete","{life.tap}",(-?\d+)', events.read_text())
        for name, ofport in ("shelve", ofports[-2]), ("delete", ofports[-1]):
            # The userspace datapath can give a tap that has gone another ofport.
            is_provoked = DATAPATH == "system" or ofport == "-1"
            assert bool(life.outcomes[name].vlans_left) == is_provoked


@contextlib.contextmanager
def stalling(source, host):
    """Yields a function that says whether a migration to this host has stalled."""
    # Or the socket's buffer would take all of so small a guest.
    source.run("sysctl", "net.ipv4.tcp_wmem=4096 8192 8192")
    quota = "-m", "quota", "--quota", "10000"
    host.run("iptables", "-A", *MIGRATION, *quota, "-j", "ACCEPT")
    host.run("iptables", "-A", *MIGRATION, "-j", "DROP")
    try:
        yield lambda: re.search(r"-c [1-9]\d* \d+ -j DROP", host.run("iptables", "-vS"))
    finally:
        host.run("iptables", "-F", "INPUT")


def test_live_migration(site, life, kind, tap_maker):
    server, (first, second) = life.server, site.nodes

    def abort():
        with stalling(first.host, second.host) as has_stalled:
            server.begin_migration(second)
            server.wait_for_migration("running")
            wait_for(has_stalled, "the guest's memory to be on its way", interval=1)
            server.abort_migration()
        server.wait_for_rollback()
        assert server.node is first

    if (kind, tap_maker) == ("stock", "libvirt") and RELEASE.major >= 29:
        server.begin_migration(second)
        # Nova gives it the first of these, and the second after the rollback.
        server.wait_for_migration("error", "failed")
        assert "Timed out waiting for events" in first.compute.log.read_text()
        return

    name = f"{kind}-{tap_maker}-migration"
    with recording(first.host, name), recording(second.host, name):
        life.step("abort a migration", abort, WIRED)
        life.step("migrate", partial(server.migrate_live, second), MOVED)
        life.step("migrate back", partial(server.migrate_live, first), WIRED)
        life.step("delete", server.delete, GONE)
    if kind == "fix":
        life.assert_all_right()
    elif tap_maker == "os-vif":
        assert life.outcomes["migrate"].wrong_statuses
