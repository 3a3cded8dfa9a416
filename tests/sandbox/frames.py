"""Single frames, made by hand, and what becomes of them."""

import contextlib
import os
import socket
import struct
import time

from tests.sandbox.namespaces import socket_in
from tests.sandbox.probes import ECHO_REQUEST, ETH_P_IP, _mac, _with_checksum

ETH_P_ALL, ETH_P_ARP, ETH_P_8021Q = 0x0003, 0x0806, 0x8100
#: Seconds after which a frame is taken for dropped.
PATIENCE = 0.25


def _exchange(sender, frame, receiver, is_wanted):
    kind = socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL)
    with contextlib.ExitStack() as stack:
        out, back = (
            stack.enter_context(socket_in(guest.namespace, *kind))
            for guest in (sender, receiver)
        )
        out.sendto(frame, ("eth0", 0))
        deadline = time.monotonic() + PATIENCE
        while (left := deadline - time.monotonic()) > 0:
            back.settimeout(left)
            with contextlib.suppress(socket.timeout):
                if is_wanted(seen := back.recv(256)):
                    return seen
    return None


def dscp_on_arrival(source, target, parent=None, vlan=None):
    """Of a new ping, or None if it does not arrive. A subport sends by its `parent`."""
    mark = os.urandom(10)
    icmp = _with_checksum(struct.pack("!Bxxx", ECHO_REQUEST) + mark + mark, 2)
    ip = struct.pack("!BxH4xBBxx", 0x45, 20 + len(icmp), 64, socket.IPPROTO_ICMP)
    ip += socket.inet_aton(source.address) + socket.inet_aton(target.address)
    tag = struct.pack("!HH", ETH_P_8021Q, vlan) if vlan else b""
    frame = _mac(target.mac) + _mac(source.mac) + tag + struct.pack("!H", ETH_P_IP)
    frame += _with_checksum(ip, 10) + icmp
    seen = _exchange(parent or source, frame, target, lambda seen: mark in seen)
    return seen and seen[15] >> 2


def arrives(source, target, **trunk):
    return dscp_on_arrival(source, target, **trunk) is not None


def is_resolved(source, address):
    """Does anybody answer an ARP request for this address?"""
    wanted = socket.inet_aton(address)
    frame = b"\xff" * 6 + _mac(source.mac)
    frame += struct.pack("!HHHBBH", ETH_P_ARP, 1, ETH_P_IP, 6, 4, 1)
    frame += _mac(source.mac) + socket.inet_aton(source.address) + bytes(6) + wanted
    return bool(_exchange(source, frame, source, lambda seen: seen[28:32] == wanted))
