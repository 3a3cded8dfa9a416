"""Flush connections. Every call blocks, so none belongs on the agent's loop.

A zone is a network's local VLAN: the openvswitch firewall numbers them alike.
"""

from __future__ import annotations

import logging
import struct
from typing import Any, Callable

import netaddr
from os_ken.app.ofctl import exception as ofctl_exception

LOG = logging.getLogger(__name__)

# The layout of the messages is that of ovs/include/openflow/nicira-ext.h.
NX_VENDOR_ID = 0x2320
NXT_CT_FLUSH_ZONE = 29
NXT_CT_FLUSH = 32  # from OVS 3.1 on
ORIGINAL_TUPLE, ZONE = 0, 2
SOURCE, DESTINATION = 0, 1


class KernelConntrack:
    """Runs conntrack(8), as Neutron's firewall does.

    A flush by OpenFlow would make ovs-vswitchd's main thread walk the kernel's whole
    table, and neither flows nor LACP would be served meanwhile.
    """

    def __init__(self, run_as_root: Callable[[list[str]], object]) -> None:
        self._run = run_as_root

    def flush_zone(self, zone: int) -> None:
        for version in (4, 6):
            self._delete(version, zone)

    def flush_address(self, zone: int, address: str) -> None:
        for end in ("-s", "-d"):
            self._delete(netaddr.IPAddress(address).version, zone, end, address)

    def _delete(self, version: int, zone: int, *match: str) -> None:
        self._run(["conntrack", "-D", "-f", f"ipv{version}", "-w", str(zone), *match])


def _property(kind: int, value: bytes) -> bytes:
    body = struct.pack("!HH", kind, 4 + len(value)) + value
    return body + bytes(-len(body) % 8)


class UserspaceConntrack:
    """Asks by OpenFlow, since that datapath's table is inside ovs-vswitchd."""

    def __init__(self, send: Callable[[int, int, bytes], Any]) -> None:
        """`send` takes a vendor, a kind and a body, and sends them to the switch."""
        self._send_message = send
        self._refused: set[int] = set()

    def flush_zone(self, zone: int) -> None:
        self._send(NXT_CT_FLUSH_ZONE, struct.pack("!6xH", zone))

    def flush_address(self, zone: int, address: str) -> None:
        packed = netaddr.IPAddress(address).ipv6().packed
        for end in (SOURCE, DESTINATION):
            self._send(
                NXT_CT_FLUSH,
                bytes(8)  # any protocol
                + _property(ORIGINAL_TUPLE, bytes(4) + _property(end, packed))
                + _property(ZONE, struct.pack("!H", zone)),
            )

    def _send(self, kind: int, body: bytes) -> None:
        if kind in self._refused:
            return
        try:
            self._send_message(NX_VENDOR_ID, kind, body)
        except RuntimeError as error:
            if not isinstance(error.__context__, ofctl_exception.OFError):
                raise
            self._refused.add(kind)
            LOG.warning(
                "Open vSwitch refused conntrack flush message %d, which will not be "
                "sent again. Before OVS 3.1 this is expected: a port's connections "
                "then go with the last port of its network, or when they time out.",
                kind,
            )
