"""What each comparison reads of every cached port.

The fields of Neutron's objects are slow to read, and its addresses to parse. To do that
anew each time would be most of what an idle agent does on a full host.
"""

from __future__ import annotations

import datetime
import functools
from typing import Any, NamedTuple, Tuple

import netaddr
from neutron_lib.utils import net

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.server.cache import Cache, is_migrating

#: An ethertype, and the first and last address.
Prefix = Tuple[str, int, int]
_BRIEF = "_ovs_fix_brief"


class Brief(NamedTuple):
    id: str
    network_id: str
    mac: str
    groups: frozenset[str]
    #: Of its addresses and its address pairs.
    prefixes: list[Prefix]
    is_trusted: bool
    updated_at: datetime.datetime | None
    #: The hosts of all its bindings, and the one on whose switch it is ACTIVE.
    bound_to: list[str]
    runs_on: str | None


def brief(port: Any) -> Brief:
    """It is kept with the cached port, which each push replaces."""
    found: Brief | None = vars(port).get(_BRIEF)
    if not found:
        entries = *port.fixed_ips, *port.allowed_address_pairs
        found = vars(port)[_BRIEF] = Brief(
            port.id,
            port.network_id,
            mac_text(port.mac_address),
            frozenset(port.security_group_ids),
            [prefix(str(entry.ip_address)) for entry in entries],
            net.is_port_trusted(port),
            port.updated_at,
            [binding.host for binding in port.bindings],
            _runs_on(port),
        )
    return found


@functools.lru_cache(maxsize=1 << 14)
def prefix(address: str) -> Prefix:
    network = netaddr.IPNetwork(address)
    return f"IPv{network.version}", network.first, network.last


def _runs_on(port: Any) -> str | None:
    binding = Cache.binding_of(port)
    is_plain = binding and binding.vif_type in ("ovs", "vhostuser")
    is_running = is_plain and port.status == "ACTIVE" and not is_migrating(port)
    return binding.host if is_running else None
