"""Flush the connections that a port or a network has left, off the loop."""

from __future__ import annotations

import collections
import functools
from typing import Callable, Iterable

import netaddr
from oslo_log import log as logging

from neutron_ovs_fix import background
from neutron_ovs_fix.agent.cache import Cache
from neutron_ovs_fix.switch.conntrack import Conntrack

LOG = logging.getLogger(__name__)


class Connections:
    def __init__(self, conntrack: Conntrack | None, cache: Cache) -> None:
        """Without a `conntrack`, nothing is flushed."""
        self._conntrack, self._cache = conntrack, cache
        self._jobs: collections.deque[Callable[[], None]] = collections.deque()
        self._worker = background.Worker(self._run_jobs)

    def flush_port(
        self, port_id: str, network_id: str, vlan: int, addresses: Iterable[str]
    ) -> None:
        def flush(conntrack: Conntrack) -> None:
            in_use = self._used_by_others(port_id, network_id)
            for address in addresses:
                if address not in in_use:
                    conntrack.flush_address(vlan, address)

        if self._conntrack:
            self._add(functools.partial(flush, self._conntrack))

    def flush_vlan(self, vlan: int, then: Callable[[], None]) -> None:
        if self._conntrack:
            self._add(functools.partial(self._conntrack.flush_zone, vlan), then)
        else:
            then()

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

    def _add(self, *jobs: Callable[[], None]) -> None:
        self._jobs.extend(jobs)
        self._worker.run_soon()

    def _run_jobs(self) -> None:
        while self._jobs:
            try:
                self._jobs.popleft()()
            except Exception as error:
                LOG.warning(
                    "Could not flush connections, which will time out: %r", error
                )
