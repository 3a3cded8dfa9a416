"""Flush the connections that a port or a network has left, off the loop."""

from __future__ import annotations

from typing import Callable, Iterable

import netaddr

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.server.cache import Cache
from neutron_ovs_fix.agent.switch.conntrack import KernelConntrack, UserspaceConntrack
from neutron_ovs_fix.agent.wiring.firewall import Firewall

_FLUSH = "flush connections"


class Connections:
    def __init__(
        self, agent: NeutronAgent, firewall: Firewall, cache: Cache, jobs: Jobs
    ) -> None:
        self._cache, self._jobs = cache, jobs
        # The iptables firewalls flush for themselves.
        self._flushes = firewall.uses_flows and agent.conf.ovs_fix.flush_conntrack
        self._conntrack = (
            KernelConntrack(releases.run_conntrack)
            if agent.conf.OVS.datapath_type == "system"
            else UserspaceConntrack(agent.int_br.send_extension)
        )
        #: The local VLANs that wait for a flush, each with what is to follow it.
        self._unflushed: dict[int, Callable[[], None]] = {}

    def flush_port(
        self, port_id: str, network_id: str, vlan: int, addresses: Iterable[str]
    ) -> None:
        def flush() -> None:
            in_use = self._used_by_others(port_id, network_id)
            for address in addresses:
                if address not in in_use:
                    self._conntrack.flush_address(vlan, address)

        if self._flushes:
            self._jobs.add(_FLUSH, flush, (vlan, port_id))

    def keep(self, port_id: str, vlan: int) -> None:
        """The port runs again, so a flush that has failed must not be made up for."""
        self._jobs.discard(_FLUSH, (vlan, port_id))

    def flush_vlan(self, vlan: int, then: Callable[[], None]) -> None:
        def flush() -> None:
            self._conntrack.flush_zone(vlan)
            self._unflushed.pop(vlan, lambda: None)()

        if not self._flushes:
            then()
            return
        # A port's flush that has failed must not meet the VLAN's next network.
        for key in self._jobs.keys(_FLUSH):
            if key[0] == vlan:
                self._jobs.discard(_FLUSH, key)
        self._unflushed[vlan] = then
        self._jobs.add(_FLUSH, flush, (vlan, ""))

    def give_up_on_a_vlan(self) -> None:
        """No other is free. The one that has waited longest has fewest connections."""
        for vlan in list(self._unflushed)[:1]:
            self._jobs.discard(_FLUSH, (vlan, ""))
            self._unflushed.pop(vlan, lambda: None)()

    def _used_by_others(self, port_id: str, network_id: str) -> netaddr.IPSet:
        """Flushing such an address would break another guest's connections."""
        used = []
        for port in self._cache.ports():
            if port.network_id != network_id or port.id == port_id:
                continue
            is_secured = getattr(port.security, "port_security_enabled", True)
            if not is_secured and not (port.device_owner or "").startswith("network:"):
                # It may serve on any address, as keepalived does.
                return netaddr.IPSet(["0.0.0.0/0", "::/0"])
            for entry in (*port.fixed_ips, *port.allowed_address_pairs):
                used.append(str(entry.ip_address))
        return netaddr.IPSet(used)
