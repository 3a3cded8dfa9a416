"""Withdraw the entries that l2population has sent, and that it will never take back.

It names a migrating guest's inactive binding too, and says nothing when that has been
deleted. A host then sends its own guest's MAC away, and floods to a host without ports.
Such an entry is only a suspect until the server has listed the network's ports.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from typing import Any, Callable, Mapping, NamedTuple

import netaddr
from neutron_lib import constants

from neutron_ovs_fix import background
from neutron_ovs_fix.agent import compat, tunnels
from neutron_ovs_fix.agent.cache import Cache, Details, is_migrating

#: These need a host's broadcasts, although l2population names no MAC for them.
_ON_MANY_HOSTS = (
    constants.DEVICE_OWNER_DVR_INTERFACE,
    constants.DEVICE_OWNER_HA_REPLICATED_INT,
    constants.DEVICE_OWNER_ROUTER_SNAT,
)


class _Entry(NamedTuple):
    ofport: int
    #: One of l2population's pairs of MAC and address for each of the port's addresses.
    pairs: frozenset[Any]


@dataclasses.dataclass
class _Network:
    #: By MAC.
    entries: dict[Any, _Entry] = dataclasses.field(default_factory=dict)
    #: Counts the changes, so that an answer never undoes a newer push.
    version: int = 0
    #: The suspects of the last iteration, and those that the server was asked about.
    suspects: frozenset[Any] = frozenset()
    asked_about: frozenset[Any] = frozenset()
    #: The version at which it was asked, and the ports that it has listed.
    answer: tuple[int, list[Any]] | None = None


class Entries:
    """Pushes arrive on other threads than the loop's, even while Neutron starts."""

    def __init__(self, agent: Any, backlog: background.Backlog) -> None:
        self._agent, self._backlog = agent, backlog
        #: By Neutron's mapping of the network to its local VLAN.
        self._networks: weakref.WeakKeyDictionary[Any, _Network]
        self._networks = weakref.WeakKeyDictionary()

    def heard(self, mapping: Any, pair: Any, ofport: int, is_there: bool) -> None:
        network = self._networks.setdefault(mapping, _Network())
        network.version += 1
        if pair != constants.FLOODING_ENTRY:
            mac = netaddr.EUI(pair.mac_address).value
            pairs = network.entries.pop(mac, _Entry(0, frozenset())).pairs
            if is_there:
                network.entries[mac] = _Entry(ofport, pairs | {pair})

    def review(
        self, cache: Cache, seated: Mapping[str, Details], pushes: tunnels.Tunnels
    ) -> None:
        """Call this once an interval. A suspect must last from one call to the next."""
        own = {
            netaddr.EUI(details["mac_address"]).value
            for port_id, details in seated.items()
            if cache.is_bound_here(port_id) and not is_migrating(cache.port(port_id))
        }
        for network_id, mapping in compat.local_vlans(self._agent.vlan_manager):
            if mapping.network_type not in self._agent.tunnel_types:
                continue
            network = self._networks.setdefault(mapping, _Network())
            with pushes.pause() as is_paused:
                if is_paused and network.answer:
                    self._withdraw(mapping, network)
            entries = network.entries.copy()
            suspects = frozenset(
                [f"MAC {mac}" for mac in own & entries.keys()]
                + sorted(map(str, self._idle(mapping, entries)))
            )
            if suspects == network.suspects != network.asked_about:
                network.asked_about = suspects
                if suspects:
                    ask = functools.partial(cache.ports_of_network, network_id)
                    job = functools.partial(_ask, network, ask)
                    self._backlog.add(("ports of", network_id), job)
            network.suspects = suspects

    def _idle(self, mapping: Any, entries: Mapping[Any, _Entry]) -> set[int]:
        """The tunnels that get the network's broadcasts, and have none of its MACs."""
        flooded = tunnels.flood_list(self._agent, mapping)
        return flooded - {entry.ofport for entry in entries.values()}

    def _withdraw(self, mapping: Any, network: _Network) -> None:
        assert network.answer
        (version, ports), network.answer = network.answer, None
        if version != network.version:
            network.asked_about = frozenset()
            return
        agent, may_need_broadcasts = self._agent, not ports
        for port in ports:
            mac = netaddr.EUI(str(port.mac_address)).value
            hosts = {b.host for b in port.bindings if b.status == "ACTIVE"}
            if port.device_owner in _ON_MANY_HOSTS or is_migrating(port):
                may_need_broadcasts = True
            elif hosts != {agent.conf.host}:
                is_unnamed = port.status == "ACTIVE" and mac not in network.entries
                may_need_broadcasts |= is_unnamed
            elif entry := network.entries.get(mac):
                for pair in entry.pairs:
                    agent.del_fdb_flow(agent.tun_br, pair, None, mapping, entry.ofport)
        if not may_need_broadcasts:
            idle = self._idle(mapping, network.entries)
            tunnels.stop_flooding(agent, mapping, idle)
            for ofport in idle:
                agent.cleanup_tunnel_port(agent.tun_br, ofport, mapping.network_type)


def _ask(network: _Network, list_ports: Callable[[], list[Any]]) -> None:
    network.answer = network.version, list_ports()
