"""What the openvswitch firewall forgets.

Connections and a network's shared flows are keyed by the local VLAN, which the next
network on the host inherits. After an OVS restart it forgets its ports too.
"""

from __future__ import annotations

import struct
from typing import Any, Iterable

import netaddr
from neutron.agent.common import ovs_lib
from os_ken.app.ofctl import exception as ofctl_exception
from oslo_log import log as logging
from oslo_utils import netutils

from neutron_ovs_fix.agent import compat

LOG = logging.getLogger(__name__)

# Open vSwitch's OpenFlow extensions (ovs/include/openflow/nicira-ext.h). Unlike
# conntrack(8) they reach both datapaths, finish before we go on, and need no root.
NX_VENDOR_ID = 0x2320
NXT_CT_FLUSH_ZONE = 29
NXT_CT_FLUSH = 32  # from OVS 3.1
ORIGINAL_TUPLE, ZONE = 0, 2
SOURCE, DESTINATION = 0, 1


def _property(kind: int, value: bytes) -> bytes:
    body = struct.pack("!HH", kind, 4 + len(value)) + value
    return body + bytes(-len(body) % 8)


class FirewallLeftovers:
    def __init__(self, driver: Any, bridge: Any, flush_conntrack: bool) -> None:
        self._driver = driver
        self._bridge = bridge
        # The iptables firewalls delete a port's connections themselves.
        self._applies = hasattr(driver, "conj_ip_manager")
        self._flush_zones = self._flush_ports = self._applies and flush_conntrack
        self._addresses: dict[str, list[str]] = {}
        #: Port id to the name of the driver's map that had it, and its record there.
        self._forgotten: dict[str, tuple[str, Any]] = {}

    def ovs_restarted(self) -> None:
        """Keep the driver's records: it may have written flows since the restart."""
        for name in ("ports", "unfiltered") if self._applies else ():
            for port_id, record in getattr(self._driver.sg_port_map, name).items():
                self._forgotten[port_id] = name, record

    def rewired(self) -> None:
        for port_id in list(self._forgotten):
            if self._knows(port_id):
                del self._forgotten[port_id]

    def recall(self, port_id: str) -> None:
        """Give a record back, so that the driver's own teardown finds the flows."""
        name, record = self._forgotten.pop(port_id, ("", None))
        if name and not self._knows(port_id):
            getattr(self._driver.sg_port_map, name)[port_id] = record

    def _knows(self, port_id: str) -> bool:
        known = self._driver.sg_port_map
        return port_id in known.ports or port_id in known.unfiltered

    def remember(self, vif: Any, fixed_ips: Iterable[dict[str, str]]) -> None:
        """Note a port's own addresses. Its address pairs may live on elsewhere."""
        if self._flush_ports:
            link_local = netutils.get_ipv6_addr_by_EUI64("fe80::/64", vif.vif_mac)
            addresses = [ip["ip_address"] for ip in fixed_ips]
            self._addresses[vif.vif_id] = [*addresses, str(link_local)]

    def port_left(self, port_id: str, vlan: int, lives_on: bool) -> None:
        """Flush a port's connections, unless it `lives_on`, here or on another host.

        If it does, its connections with the ports that stay are theirs too.
        """
        addresses = self._addresses.pop(port_id, [])
        if lives_on or not self._flush_ports:
            return
        claimed = {
            claim
            for port in self._driver.sg_port_map.ports.values()
            if port.vlan_tag == vlan and port.id != port_id
            for claim in (
                *port.fixed_ips,
                *(ip for _mac, ip in port.allowed_pairs_v4 | port.allowed_pairs_v6),
            )
        }
        for address in addresses:
            if not any(_covers(claim, address) for claim in claimed):
                self._flush_address(vlan, address)

    def vlan_freed(self, vlan: int) -> None:
        if not self._applies:
            return
        # The flows that match the members of remote security groups. Those that were
        # written during a port's update keep the driver's temporary cookie.
        constants = compat.ovs_constants()
        for table in (constants.RULES_EGRESS_TABLE, constants.RULES_INGRESS_TABLE):
            self._bridge.uninstall_flows(
                table_id=table, reg6=vlan, cookie=ovs_lib.COOKIE_ANY
            )
        self._driver.conj_ip_manager.conj_ids.pop(vlan, None)
        self._driver.conj_ip_manager.flow_state.pop(vlan, None)
        if self._flush_zones:
            self._flush_zones = self._send(NXT_CT_FLUSH_ZONE, struct.pack("!6xH", vlan))

    def _flush_address(self, vlan: int, address: str) -> None:
        packed = netaddr.IPAddress(address).ipv6().packed
        for end in (SOURCE, DESTINATION):
            self._flush_ports = self._flush_ports and self._send(
                NXT_CT_FLUSH,
                bytes(8)  # any protocol
                + _property(ORIGINAL_TUPLE, bytes(4) + _property(end, packed))
                + _property(ZONE, struct.pack("!H", vlan)),
            )

    def _send(self, kind: int, body: bytes) -> bool:
        """False if this OVS does not know the message."""
        datapath, _protocol, parser = self._bridge._get_dp()
        try:
            self._bridge._send_msg(
                parser.OFPExperimenter(datapath, NX_VENDOR_ID, kind, body)
            )
        except RuntimeError as error:
            if not isinstance(error.__context__, ofctl_exception.OFError):
                raise
            LOG.warning(
                "Open vSwitch refused conntrack flush message %d, which will not be "
                "sent again. Before OVS 3.1 this is expected: a port's connections "
                "then go with the last port of its network, or when they time out.",
                kind,
            )
            return False
        return True


def _covers(claim: str, address: str) -> bool:
    # Nearly all claims are single addresses, and parsing each would be slow.
    if "/" not in claim:
        return claim == address
    return netaddr.IPAddress(address) in netaddr.IPNetwork(claim)
