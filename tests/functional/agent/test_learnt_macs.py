"""A guest that sends while its row is closed must not stay in the switch's MAC table.

The switch would go on delivering to it for five minutes, whatever the row's VLANs are.
"""

import contextlib
import os
import socket
import struct
import threading

import pytest

from tests.sandbox.audit import ask
from tests.sandbox.bench import Bench
from tests.sandbox.namespaces import socket_in
from tests.sandbox.probes import Probes
from tests.sandbox.processes import wait_for

MOST_FRAMES = 1_000_000


@pytest.fixture(scope="module")
def bench(cloud, kind):
    """Beside iptables, the flows against spoofing outrank the fence's."""
    host = cloud.host({"securitygroup": {"firewall_driver": "iptables_hybrid"}})
    yield Bench(host.start(kind))
    host.stop()


@contextlib.contextmanager
def scanning(guest):
    """Each frame is for another MAC, so that none is in the datapath's cache."""
    mac = bytes.fromhex(guest.mac.replace(":", ""))
    arp = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 1)
    rest = mac + arp + mac + socket.inet_aton(guest.address) + bytes(10)
    done = threading.Event()

    def send():
        for _ in range(MOST_FRAMES):
            if done.is_set():
                return
            frames.sendto(b"\2" + os.urandom(5) + rest, ("eth0", 0))

    with socket_in(guest.namespace, socket.AF_PACKET, socket.SOCK_RAW, 0) as frames:
        thread = threading.Thread(target=send)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def gets_pings(guest, sender):
    guest.host.switch.run("ovs-appctl", "revalidator/purge")
    with Probes() as probes:
        pings = probes.forbidden(sender, guest)
        wait_for(lambda: pings.sent >= 10, "the pings to be sent")
    return bool(pings.passed())


def disable(guest):
    guest.host.api.update_port(guest.id, admin_state_up=False)


def quarantine(guest):
    assert ask(guest.host, "quarantine", guest.id)[0] == 0


@pytest.mark.parametrize("close", [disable, quarantine])
def test_a_busy_guest_receives_nothing_once_it_is_closed(bench, close):
    host, guest = bench.host, bench.host.boot(bench.network)
    witness = bench.witnesses[0]
    assert guest.reaches(witness)
    with scanning(guest):
        close(guest)
        guest.wait_for_status("DOWN")
    host.agent.settle()
    assert not gets_pings(guest, witness)


def test_a_mac_that_is_learnt_at_a_closed_row_is_cleared_later(bench, kind):
    """The entry is made by hand, since a revalidator makes one only now and then."""
    host, guest = bench.host, bench.host.boot(bench.network)
    witness = bench.witnesses[0]
    vlan = host.switch.vsctl("get", "Port", guest.name, "tag")
    disable(guest)
    guest.wait_for_status("DOWN")
    host.agent.stop()
    host.switch.run("ovs-appctl", "fdb/add", "br-int", guest.name, vlan, guest.mac)
    assert gets_pings(guest, witness)
    host.start(kind)
    wait_for(lambda: not gets_pings(guest, witness), "the guest to receive nothing")
