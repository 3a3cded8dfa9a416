"""Sockets inside a network namespace, held by this process."""

import array
import ctypes
import fcntl
import socket
import struct

CLONE_NEWNET = 0x40000000
SIOCETHTOOL, ETHTOOL_STXCSUM = 0x8946, 0x17
_LIBC = ctypes.CDLL(None, use_errno=True)


def _enter(file):
    if _LIBC.setns(file.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), f"cannot enter {file.name}")


def socket_in(namespace, *kind):
    """A socket stays in the namespace that its thread was in when it was made."""
    with open("/proc/thread-self/ns/net") as home, open(
        f"/run/netns/{namespace}"
    ) as there:
        _enter(there)
        try:
            return socket.socket(*kind)
        finally:
            _enter(home)


def turn_off_checksum_offload(namespace, device):
    """The userspace datapath never completes a checksum that a veth has left open."""
    setting = array.array("I", [ETHTOOL_STXCSUM, 0])
    request = struct.pack("16sP16x", device.encode(), setting.buffer_info()[0])
    with socket_in(namespace) as handle:
        fcntl.ioctl(handle, SIOCETHTOOL, request)
