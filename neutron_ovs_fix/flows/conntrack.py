"""Ask Open vSwitch to flush connections, by its OpenFlow extensions.

Unlike conntrack(8) they reach both datapaths, finish before we go on, and need no root.
The layout is that of ovs/include/openflow/nicira-ext.h.
"""

from __future__ import annotations

import struct
from typing import Any

import netaddr
from os_ken.app.ofctl import exception as ofctl_exception
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

NX_VENDOR_ID = 0x2320
NXT_CT_FLUSH_ZONE = 29
NXT_CT_FLUSH = 32  # from OVS 3.1
ORIGINAL_TUPLE, ZONE = 0, 2
SOURCE, DESTINATION = 0, 1


def _property(kind: int, value: bytes) -> bytes:
    body = struct.pack("!HH", kind, 4 + len(value)) + value
    return body + bytes(-len(body) % 8)


class Conntrack:
    """Sends nothing unless `enabled`, and no message that OVS has refused before."""

    def __init__(self, bridge: Any, enabled: bool) -> None:
        self._bridge = bridge
        self._usable = {NXT_CT_FLUSH_ZONE, NXT_CT_FLUSH} if enabled else set()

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
        if kind not in self._usable:
            return
        datapath, _protocol, parser = self._bridge._get_dp()
        try:
            self._bridge._send_msg(
                parser.OFPExperimenter(datapath, NX_VENDOR_ID, kind, body)
            )
        except RuntimeError as error:
            if not isinstance(error.__context__, ofctl_exception.OFError):
                raise
            self._usable.remove(kind)
            LOG.warning(
                "Open vSwitch refused conntrack flush message %d, which will not be "
                "sent again. Before OVS 3.1 this is expected: a port's connections "
                "then go with the last port of its network, or when they time out.",
                kind,
            )
