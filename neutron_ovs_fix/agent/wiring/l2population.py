"""The entries that l2population has sent, and those that it will never take back.

It names a migrating guest's inactive binding too, and says nothing when that has been
deleted. A host then sends its own guest's MAC away, and floods to a host without ports.
Such an entry is only a suspect until the server has listed the network's ports.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from typing import Any, Mapping, NamedTuple

from neutron.api.rpc.callbacks import events
from neutron.api.rpc.callbacks.consumer import registry as push_registry
from neutron_lib import constants

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent
from neutron_ovs_fix.agent.server.cache import Cache, is_migrating
from neutron_ovs_fix.agent.wiring import tunnels

#: These need a host's broadcasts, although l2population names no MAC for them.
ON_MANY_HOSTS = (
    constants.DEVICE_OWNER_DVR_INTERFACE,
    constants.DEVICE_OWNER_HA_REPLICATED_INT,
    constants.DEVICE_OWNER_ROUTER_SNAT,
)


class Entry(NamedTuple):
    ofport: int
    #: The address of the tunnel's other end.
    endpoint: str
    #: The MAC has been named under another tunnel too, and not removed in between.
    is_contested: bool = False


@dataclasses.dataclass
class Heard:
    """What is known of one network."""

    #: By MAC.
    entries: dict[str, Entry] = dataclasses.field(default_factory=dict)
    #: The MAC with which the ARP responder answers for each address.
    addresses: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The tunnels that pushes have named since the server was asked.
    news: set[int] = dataclasses.field(default_factory=set)
    #: The suspects of the last iteration, and whether to wait for no other answer.
    suspects: frozenset[Any] = frozenset()
    is_asked: bool = False
    answer: list[Any] | None = None
    #: Ports of the last answer that have kept suspects. It holds until one changes.
    watched: list[Any] = dataclasses.field(default_factory=list)
    #: The comparison with the server must list its ports. None before the first.
    must_list: bool | None = None
    #: The MACs whose ports have been ACTIVE since their entries were last removed.
    were_active: set[str] = dataclasses.field(default_factory=set)

    def copy(self) -> Heard:
        return Heard(self.entries.copy(), self.addresses.copy())


class Entries:
    """Pushes arrive on other threads than the loop's, even while Neutron starts."""

    def __init__(self, agent: NeutronAgent, jobs: Jobs) -> None:
        self._agent, self._jobs, self._review_at = agent, jobs, 0.0
        #: By Neutron's mapping of the network to its local VLAN.
        self._networks: weakref.WeakKeyDictionary[Any, Heard]
        self._networks = weakref.WeakKeyDictionary()
        #: The endpoints under which a MAC has been named.
        self._hosts: set[str] = set()
        push_registry.register(self._pushed, "Port")

    def of(self, mapping: Any) -> Heard:
        return self._networks.setdefault(mapping, Heard())

    def heard(self, mapping: Any, pair: Any, entry: Entry, is_there: bool) -> None:
        network = self.of(mapping)
        network.news.add(entry.ofport)
        if pair != constants.FLOODING_ENTRY and is_there:
            self._hosts.add(entry.endpoint)
            old = network.entries.get(mac := mac_text(pair.mac_address), entry)
            is_contested = old.is_contested or old.endpoint != entry.endpoint
            network.entries[mac] = entry._replace(is_contested=is_contested)
        elif pair != constants.FLOODING_ENTRY:
            network.entries.pop(mac_text(pair.mac_address), None)
            network.were_active.discard(mac_text(pair.mac_address))

    def heard_address(self, vlan: int, address: str, mac: str | None) -> None:
        for _id, mapping in releases.local_vlans(self._agent.vlan_manager):
            if mapping.vlan == vlan and mac:
                self.of(mapping).addresses[address] = mac_text(mac)
            elif mapping.vlan == vlan:
                self.of(mapping).addresses.pop(address, None)

    def _pushed(self, _context: Any, _kind: str, ports: Any, event: str) -> None:
        mappings = self._agent.vlan_manager.mapping
        for port in ports if event != events.DELETED and self._agent.l2_pop else ():
            if port.status == "ACTIVE" and port.network_id in mappings:
                for id_, mapping in releases.local_vlans(self._agent.vlan_manager):
                    if id_ == port.network_id:
                        self.of(mapping).were_active.add(mac_text(port.mac_address))

    def withdraw(self, mapping: Any, stale: Heard, pushes: tunnels.Tunnels) -> bool:
        """Remove those that no push has renewed since. False if one is under way."""
        network, mappings = (
            self.of(mapping),
            releases.local_vlans(self._agent.vlan_manager),
        )
        with pushes.pause() as is_paused:
            if is_paused and any(each is mapping for _id, each in mappings):
                macs = {
                    m for m, e in stale.entries.items() if network.entries.get(m) is e
                }
                self._remove(mapping, macs, stale.addresses)
            return is_paused

    def _remove(
        self, mapping: Any, macs: set[str], addresses: Mapping[str, str]
    ) -> None:
        for address, mac in list(self.of(mapping).addresses.items()):
            if mac in macs or addresses.get(address) == mac:
                self.drop_address(mapping, mac, address)
        for mac in macs:
            self.drop_mac(mapping, mac)

    def drop_mac(self, mapping: Any, mac: str) -> None:
        self._agent.tun_br.delete_unicast_to_tun(mapping.vlan, mac)
        self.of(mapping).entries.pop(mac, None)
        self.of(mapping).were_active.discard(mac)

    def drop_address(self, mapping: Any, mac: str, address: str) -> None:
        """Another MAC may have taken the address over, and must keep it."""
        if self.of(mapping).addresses.get(address, mac) == mac:
            where = self._agent.tun_br, "remove", mapping.vlan
            self._agent.setup_entry_for_arp_reply(*where, mac, address)

    def review(
        self, cache: Cache, details: Mapping[str, Details], pushes: tunnels.Tunnels
    ) -> None:
        """A suspect must last from one interval to the next."""
        if (now := self._jobs.clock()) < self._review_at:
            return
        self._review_at = now + self._jobs.interval
        own = {(p["network_id"], p["mac_address"]): id_ for id_, p in details.items()}
        for network_id, mapping in releases.local_vlans(self._agent.vlan_manager):
            if mapping.network_type not in self._agent.tunnel_types:
                continue
            network = self.of(mapping)
            with pushes.pause() as is_paused:
                if is_paused and network.answer is not None:
                    self._withdraw(mapping, network)
            entries = network.entries.copy()
            named = filter(own.__contains__, itertools.product([network_id], entries))
            guests = tuple(filter(cache.stays_here, (own[key] for key in named)))
            suspects = frozenset([*guests, *self._idle(mapping, entries)])
            changes = (self._has_changed(cache, p, network) for p in network.watched)
            if suspects != network.suspects or any(changes):
                network.suspects, network.watched = suspects, []
                network.is_asked = False
            elif suspects and not network.is_asked:
                network.is_asked = True
                job = functools.partial(_ask, cache, network_id, network, guests)
                self._jobs.add("list a network's ports", job, network_id)

    def _idle(self, mapping: Any, entries: Mapping[Any, Entry]) -> set[int]:
        """The tunnels that get the network's broadcasts, and have none of its MACs.

        One that ends at no host, as those of networking-l2gw do, never has a MAC.
        """
        agent = self._agent
        idle = tunnels.flood_list(agent, mapping) - {e.ofport for e in entries.values()}
        if idle:
            ends = agent.tun_br_ofports[mapping.network_type].copy()
            listed = agent.plugin_rpc.endpoints.copy()
            hosts = self._hosts.union(listed[host] for host in listed if host)
            idle -= {ends[address] for address in ends.keys() - hosts}
        return idle

    def _withdraw(self, mapping: Any, network: Heard) -> None:
        """An answer never undoes a newer push, and what goes can come back at once."""
        # The news first, since the next question drops the answer before the news.
        news, ports, network.answer = network.news.copy(), network.answer or [], None
        agent, may_need_broadcasts = self._agent, []
        for port in ports:
            mac = mac_text(port.mac_address)
            hosts = {b.host for b in port.bindings if b.status == "ACTIVE"}
            if port.device_owner in ON_MANY_HOSTS or is_migrating(port):
                may_need_broadcasts.append(port)
            elif hosts != {agent.conf.host}:
                if port.status == "ACTIVE" and not self._is_named(port, network):
                    may_need_broadcasts.append(port)
            elif entry := network.entries.get(mac):
                network.is_asked = False
                if entry.ofport not in news:
                    self._remove(mapping, {mac}, {})
        # Any one of them keeps the broadcasts, but a migration keeps its own MAC too.
        network.watched = [*may_need_broadcasts[:1], *filter(is_migrating, ports)]
        idle = self._idle(mapping, network.entries)
        if idle and ports and not may_need_broadcasts:
            network.is_asked = False
            idle -= news
            tunnels.stop_flooding(agent, mapping, idle)
            for ofport in idle:
                agent.cleanup_tunnel_port(agent.tun_br, ofport, mapping.network_type)

    def _is_named(self, port: Any, network: Heard) -> bool:
        """The entry of a port that has or had two hosts may lead to the wrong one."""
        entry = network.entries.get(mac_text(port.mac_address))
        if not entry or len(port.bindings) != 1 or is_migrating(port):
            return False
        known = self._agent.plugin_rpc.endpoints.get(port.bindings[0].host)
        return entry.endpoint == known if known else not entry.is_contested

    def _has_changed(self, cache: Cache, port: Any, network: Heard) -> bool:
        """A router's port changes with each of its hosts, which all would ask again."""
        if cache.is_deleted(port.id) or port.device_owner in ON_MANY_HOSTS:
            return cache.is_deleted(port.id)
        revision = getattr(cache.port(port.id), "revision_number", 0)
        return self._is_named(port, network) or revision > port.revision_number


def _ask(cache: Cache, network_id: str, network: Heard, guests: Any) -> None:
    """All of a large network's ports cost the server much, and routers settle it."""
    network.answer, network.news = None, set()
    ports = cache.pull("Port", network_id=[network_id], device_owner=ON_MANY_HOSTS)
    more = {"id": guests} if ports else {"network_id": [network_id]}
    network.answer = [*{**ports, **cache.pull("Port", **more)}.values()]
