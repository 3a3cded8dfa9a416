"""Withdraw the entries that l2population has sent, and that it will never take back.

It names a migrating guest's inactive binding too, and says nothing when that has been
deleted. A host then sends its own guest's MAC away, and floods to a host without ports.
Such an entry is only a suspect until the server has listed the network's ports.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from typing import Any, Mapping, NamedTuple

from neutron_lib import constants

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent
from neutron_ovs_fix.agent.server.cache import Cache, is_migrating
from neutron_ovs_fix.agent.wiring import tunnels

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
    entries: dict[str, _Entry] = dataclasses.field(default_factory=dict)
    #: The tunnels that pushes have named since the server was asked.
    news: set[int] = dataclasses.field(default_factory=set)
    #: The suspects of the last iteration, and those that the server was asked about.
    suspects: frozenset[Any] = frozenset()
    asked_about: frozenset[Any] = frozenset()
    answer: list[Any] | None = None


class Entries:
    """Pushes arrive on other threads than the loop's, even while Neutron starts."""

    def __init__(self, agent: NeutronAgent, jobs: Jobs) -> None:
        self._agent, self._jobs, self._review_at = agent, jobs, 0.0
        #: By Neutron's mapping of the network to its local VLAN.
        self._networks: weakref.WeakKeyDictionary[Any, _Network]
        self._networks = weakref.WeakKeyDictionary()

    def heard(self, mapping: Any, pair: Any, ofport: int, is_there: bool) -> None:
        network = self._networks.setdefault(mapping, _Network())
        network.news.add(ofport)
        if pair != constants.FLOODING_ENTRY:
            mac = mac_text(pair.mac_address)
            pairs = network.entries.pop(mac, _Entry(0, frozenset())).pairs
            if is_there:
                network.entries[mac] = _Entry(ofport, pairs | {pair})

    def review(
        self, cache: Cache, details: Mapping[str, Details], pushes: tunnels.Tunnels
    ) -> None:
        """A suspect must last from one interval to the next."""
        if (now := self._jobs.clock()) < self._review_at:
            return
        self._review_at = now + self._jobs.interval
        own = {port["mac_address"]: port_id for port_id, port in details.items()}
        for network_id, mapping in releases.local_vlans(self._agent.vlan_manager):
            if mapping.network_type not in self._agent.tunnel_types:
                continue
            network = self._networks.setdefault(mapping, _Network())
            with pushes.pause() as is_paused:
                if is_paused and network.answer is not None:
                    self._withdraw(mapping, network)
            entries = network.entries.copy()
            named = (own[mac] for mac in own.keys() & entries.keys())
            here = filter(cache.is_bound_here, named)
            guests = tuple(id_ for id_ in here if not is_migrating(cache.port(id_)))
            suspects = frozenset([*guests, *self._idle(mapping, entries)])
            if suspects == network.suspects != network.asked_about:
                network.asked_about = suspects
                if suspects:
                    job = functools.partial(_ask, cache, network_id, network, guests)
                    self._jobs.add("list a network's ports", job, network_id)
            network.suspects = suspects

    def _idle(self, mapping: Any, entries: Mapping[Any, _Entry]) -> set[int]:
        """The tunnels that get the network's broadcasts, and have none of its MACs."""
        flooded = tunnels.flood_list(self._agent, mapping)
        return flooded - {entry.ofport for entry in entries.values()}

    def _withdraw(self, mapping: Any, network: _Network) -> None:
        """An answer never undoes a newer push."""
        ports, network.answer, news = network.answer or [], None, network.news.copy()
        agent, may_need_broadcasts = self._agent, not ports
        for port in ports:
            mac = mac_text(port.mac_address)
            hosts = {b.host for b in port.bindings if b.status == "ACTIVE"}
            if port.device_owner in _ON_MANY_HOSTS or is_migrating(port):
                may_need_broadcasts = True
            elif hosts != {agent.conf.host}:
                is_unnamed = port.status == "ACTIVE" and mac not in network.entries
                may_need_broadcasts |= is_unnamed
            elif (entry := network.entries.get(mac)) and entry.ofport in news:
                network.asked_about = frozenset()
            elif entry:
                for pair in entry.pairs:
                    agent.del_fdb_flow(agent.tun_br, pair, None, mapping, entry.ofport)
        if not may_need_broadcasts:
            idle = self._idle(mapping, network.entries)
            if idle & news:
                network.asked_about = frozenset()
            idle -= news
            tunnels.stop_flooding(agent, mapping, idle)
            for ofport in idle:
                agent.cleanup_tunnel_port(agent.tun_br, ofport, mapping.network_type)


def _ask(cache: Cache, network_id: str, network: _Network, guests: Any) -> None:
    """All of a large network's ports cost the server much, and routers settle it."""
    network.news = set()
    ports = cache.ports_now(network_id=(network_id,), device_owner=_ON_MANY_HOSTS)
    if not ports:
        ports = cache.ports_now(network_id=(network_id,))
    elif guests:
        ports += cache.ports_now(id=guests)
    network.answer = ports
