"""The checks for the ways to other hosts: l2population's entries, tunnels, routers."""

from __future__ import annotations

import collections
import functools
from typing import Any, Iterator

from neutron_lib import constants

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.server.cache import Cache, is_migrating
from neutron_ovs_fix.agent.sync.members import SAMPLE
from neutron_ovs_fix.agent.sync.resources import BUSY
from neutron_ovs_fix.agent.sync.survey import Check, Difference, Survey
from neutron_ovs_fix.agent.wiring.l2population import ON_MANY_HOSTS, Entries, Heard

#: So often is l2population asked for one port's entry. It does not name every port.
_TRIES = 3
_SERVICES = constants.DEVICE_OWNER_DHCP, constants.DEVICE_OWNER_ROUTER_INTF


def entries(book: Entries, survey: Survey) -> Check:
    """The entries are compared with the cached ports, which the other checks confirm.

    To ask l2population itself makes the server list a network, and call every host.
    """
    agent, cache = survey.parts.agent, survey.cache
    # l2population has sent a network's entries by the time that a port is ACTIVE here.
    own = {p.network_id: p for p in survey.own if _host_of(p) == agent.conf.host}
    ids = own.keys() & survey.tunnelled if agent.l2_pop else set()
    networks = {id_: book.of(survey.tunnelled[id_]) for id_ in ids}
    earlier = {id_: heard.copy() for id_, heard in networks.items()}
    before = _by_mac(survey.before["Port"].values(), ids)
    unknown = {id_: earlier[id_].entries.keys() - before[id_] for id_ in ids}
    found, absent, budget = {}, collections.defaultdict(set), SAMPLE
    for id_ in sorted(ids, key=lambda n: (len(unknown[n]), n)):
        if not networks[id_].is_listed:  # That first list may have been lost.
            few = {"device_owner": _SERVICES} if len(unknown[id_]) > BUSY else {}
            ports = cache.pull("Port", network_id=[id_], **few)
            absent[id_] = unknown[id_] if ports and not few else set()
            found.update(ports)
        elif macs := survey.in_turn(unknown[id_], budget):
            budget -= len(macs)
            witness = mac_text(own[id_].mac_address)
            ports = cache.pull("Port", network_id=[id_], mac_address={*macs, witness})
            absent[id_] = macs if ports else set()
            found.update(ports)
    yield None

    yield from survey.apply("Port", found)
    for id_, ports in _by_mac(cache.ports(), ids).items():
        heard, mapping = networks[id_], survey.tunnelled[id_]
        heard.is_listed = True
        heard.were_active &= ports.keys()
        settled = {mac: port for mac, port in ports.items() if survey.is_settled(port)}
        absent[id_].update(m for m, p in before[id_].items() if p.id in survey.taken)
        stale = _stale(earlier[id_], heard, settled, absent[id_] - ports.keys())
        if stale.entries or stale.addresses:
            pushes = survey.parts.tunnels
            survey.on_loop(functools.partial(book.withdraw, mapping, stale, pushes))
        lacking = _lacking(survey, heard, settled)
        heard.asked = {mac: heard.asked.get(mac, 0) + 1 for mac in lacking}
        if any(tries <= _TRIES for tries in heard.asked.values()):
            _ask_for_entries(survey, id_)
        new = (mac for mac, tries in heard.asked.items() if tries == 1)
        for mac in sorted({*stale.entries, *stale.addresses.values(), *new}):
            yield Difference("lost_l2population_entry", f"MAC {mac} of network {id_}")


def _stale(earlier: Heard, now: Heard, ports: dict[str, Any], gone: set[str]) -> Heard:
    """What no port stands behind, and no push has touched during the comparison."""
    # A port gets its entry before it is ACTIVE, and must keep it meanwhile.
    down = {m for m, p in ports.items() if p.status == "DOWN" and m in now.were_active}
    return Heard(
        {
            mac: entry
            for mac, entry in earlier.entries.items()
            if (mac in gone or mac in down) and now.entries.get(mac) is entry
        },
        {
            address: mac
            for address, mac in earlier.addresses.items()
            if mac in ports and address not in _addresses(ports[mac])
            if now.addresses.get(address) == mac
        },
    )


def _lacking(survey: Survey, heard: Heard, ports: dict[str, Any]) -> Iterator[str]:
    """The MACs of other hosts' ports whose entries are missing, or may be wrong."""
    for mac, port in ports.items():
        host, entry = _host_of(port), heard.entries.get(mac)
        if port.device_owner in ON_MANY_HOSTS:
            # Nothing shows which hosts need broadcasts for it, but that it has changed.
            if port.id in survey.taken and port.id in survey.before["Port"]:
                yield mac
        elif host not in (None, survey.parts.agent.conf.host) and port.fixed_ips:
            heard.were_active.add(mac)
            if not entry or any(
                heard.addresses.get(a) != mac for a in _addresses(port)
            ):
                yield mac
            elif heard.hosts.setdefault(entry.endpoint, host) != host:
                del heard.hosts[entry.endpoint]  # One of two has moved, unheard.
                yield mac


def _host_of(port: Any) -> Any:
    """The host on whose switch the port is ACTIVE, if there is one."""
    binding = Cache.binding_of(port)
    is_plain = binding and binding.vif_type in ("ovs", "vhostuser")
    is_running = is_plain and port.status == "ACTIVE" and not is_migrating(port)
    return binding.host if is_running else None


def _addresses(port: Any) -> set[str]:
    return {str(ip.ip_address) for ip in port.fixed_ips}


def _by_mac(ports: Any, networks: set[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {id_: {} for id_ in networks}
    for port in ports:
        if port.network_id in found:
            found[port.network_id][mac_text(port.mac_address)] = port
    return found


def _ask_for_entries(survey: Survey, network_id: str) -> None:
    """The server sends them with its answer to a report, which must change nothing."""
    parts = survey.parts
    for port_id in (port.id for port in survey.own if port.network_id == network_id):
        port, host = (
            parts.ledger.ports.get(port_id),
            _host_of(parts.cache.port(port_id)),
        )
        is_idle = port and port.is_at_rest() and port_id not in parts.reporter.queue
        if is_idle and host == parts.agent.conf.host:
            parts.reporter.refresh(port_id)
            return


def tunnels(survey: Survey) -> Check:
    """Without l2population, a host announces its tunnel once, when its agent starts.

    To ask for the list announces ours to every host, so that takes an unknown host.
    """
    agent, client = survey.parts.agent, survey.parts.client
    yield None
    if agent.l2_pop or not client.tunnel_hosts:
        return
    ports = (p for p in survey.cache.ports() if p.network_id in survey.tunnelled)
    strangers = set(map(_host_of, ports)) - {
        None,
        agent.conf.host,
        *client.tunnel_hosts,
    }
    heard_of = {a for by in agent.tun_br_ofports.values() for a in by.copy()}
    is_explained = len(strangers) <= len(heard_of - client.tunnel_addresses)
    if not strangers or (is_explained and not survey.after_loss):
        return
    for kind in agent.tunnel_types:
        for address in client.list_tunnels(kind) - {agent.local_ip}:
            if address not in agent.tun_br_ofports[kind]:
                agent.tunnel_update(agent.context, tunnel_ip=address, tunnel_type=kind)
                yield Difference("lost_host_update", f"the tunnel to {address}")
    client.tunnel_hosts |= strangers


def routers(survey: Survey) -> Check:
    """The MACs of the other hosts' distributed routers. They change with the hosts."""
    agent = survey.parts.agent
    router, own = agent.dvr_agent, agent.dvr_agent.dvr_mac_address
    if not (own and survey.after_loss):
        return
    before = {own, *router.registered_dvr_macs}
    listed = survey.parts.dvr.list_macs(agent.context)
    yield None
    macs = {mac_text(entry["mac_address"]) for entry in listed}
    is_untouched = before == {own, *router.registered_dvr_macs}
    if mac_text(own) in macs and is_untouched and macs != set(map(mac_text, before)):
        router.dvr_mac_address_update(listed)
        yield Difference("lost_host_update", "the MACs of the distributed routers")
