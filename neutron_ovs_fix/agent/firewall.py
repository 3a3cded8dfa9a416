"""What the openvswitch firewall forgets. The iptables ones clear up for themselves."""

from __future__ import annotations

from typing import Any

import netaddr
from neutron.agent.common import ovs_lib
from oslo_utils import netutils

from neutron_ovs_fix.agent.compat import CONSTANTS
from neutron_ovs_fix.flows.conntrack import Conntrack


class FirewallLeftovers:
    def __init__(self, driver: Any, bridge: Any, flush_conntrack: bool) -> None:
        self._driver, self._bridge = driver, bridge
        self._applies = hasattr(driver, "conj_ip_manager")
        self._flush = self._applies and flush_conntrack
        self._conntrack = Conntrack(bridge, self._flush)
        self._addresses: dict[str, list[str]] = {}
        self._forgotten: dict[str, tuple[str, Any]] = {}

    def ovs_restarted(self) -> None:
        """The driver now drops its ports, though it may have written flows since."""
        for name in ("ports", "unfiltered") if self._applies else ():
            for port_id, record in getattr(self._driver.sg_port_map, name).items():
                self._forgotten[port_id] = name, record

    def rewired(self) -> None:
        for port_id in list(filter(self._knows, self._forgotten)):
            del self._forgotten[port_id]

    def recall(self, port_id: str) -> None:
        """Give a dropped record back, so that the driver's teardown finds the flows."""
        name, record = self._forgotten.pop(port_id, ("", None))
        if name and not self._knows(port_id):
            getattr(self._driver.sg_port_map, name)[port_id] = record

    def _knows(self, port_id: str) -> bool:
        known = self._driver.sg_port_map
        return port_id in known.ports or port_id in known.unfiltered

    def port_bound(self, vif: Any, fixed_ips: Any) -> None:
        """Note its own addresses. Its address pairs may live on elsewhere."""
        if self._flush:
            link_local = netutils.get_ipv6_addr_by_EUI64("fe80::/64", vif.vif_mac)
            addresses = [ip["ip_address"] for ip in fixed_ips]
            self._addresses[vif.vif_id] = [*addresses, str(link_local)]

    def port_left(self, port_id: str, vlan: int, flush: bool) -> None:
        addresses = self._addresses.pop(port_id, [])
        if not flush or not addresses:
            return
        claims: set[str] = set()
        for port in self._driver.sg_port_map.ports.values():
            if port.vlan_tag == vlan and port.id != port_id:
                pairs = port.allowed_pairs_v4 | port.allowed_pairs_v6
                claims.update(port.fixed_ips, (ip for _mac, ip in pairs))
        ranges = netaddr.IPSet(c for c in claims if "/" in c)  # Parsing all is slow.
        for address in addresses:
            if address not in claims and address not in ranges:
                self._conntrack.flush_address(vlan, address)

    def vlan_freed(self, vlan: int) -> None:
        """It keys connections and remote-group flows, and goes to the next network."""
        if self._applies:
            for table in (CONSTANTS.RULES_EGRESS_TABLE, CONSTANTS.RULES_INGRESS_TABLE):
                # Those written during a port's update keep a temporary cookie.
                self._bridge.uninstall_flows(
                    table_id=table, reg6=vlan, cookie=ovs_lib.COOKIE_ANY
                )
            self._driver.conj_ip_manager.conj_ids.pop(vlan, None)
            self._driver.conj_ip_manager.flow_state.pop(vlan, None)
            self._conntrack.flush_zone(vlan)
