"""The kernel datapath's flushes, on the real table of the sandbox's namespace."""

import re

import pytest

from neutron_ovs_fix.agent.switch.conntrack import KernelConntrack
from tests.sandbox import isolation
from tests.sandbox.processes import run

#: The zone, the client and the server of each connection.
ENTRIES = {
    (zone, client, server)
    for zone in ("7", "8")
    for client, server in (
        ("198.18.0.1", "198.18.0.2"),
        ("198.18.0.2", "198.18.0.1"),
        ("198.18.0.2", "198.18.0.3"),
        ("2001:db8::1", "2001:db8::2"),
    )
}


def entries():
    listing = "".join(run("conntrack", "-L", "-f", f) for f in ("ipv4", "ipv6"))
    found = re.findall(r"src=(\S+) dst=(\S+) .* zone=(\d+)", listing)
    return {(zone, client, server) for client, server, zone in found}


@pytest.fixture
def conntrack():
    isolation.require()
    for zone, client, server in ENTRIES - entries():
        run(
            *("conntrack", "-I", "-p", "udp", "-s", client, "-d", server, "-w", zone),
            *("--sport", "1000", "--dport", "2000", "-t", "600"),
        )
    assert entries() == ENTRIES
    return KernelConntrack(lambda command: run(*command, check=False))


@pytest.mark.parametrize("address", ["198.18.0.1", "2001:db8::2"])
def test_an_address_goes_from_its_own_zone_only(conntrack, address):
    conntrack.flush_address(7, address)
    assert entries() == {e for e in ENTRIES if not (e[0] == "7" and address in e)}


def test_a_zone_goes_whole(conntrack):
    conntrack.flush_zone(7)
    assert entries() == {entry for entry in ENTRIES if entry[0] == "8"}
