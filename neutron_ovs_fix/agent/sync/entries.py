"""Compare l2population's entries with the cached ports, which other checks confirm.

l2population itself is not asked. Its list costs the server hosts times ports, and names
a migrating guest under both of its hosts.
"""

from __future__ import annotations

import functools
from typing import Any, Iterable

from neutron_lib import constants

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.sync.hosts import host_of
from neutron_ovs_fix.agent.sync.members import SAMPLE
from neutron_ovs_fix.agent.sync.resources import BUSY
from neutron_ovs_fix.agent.sync.survey import Check, Difference, Survey
from neutron_ovs_fix.agent.wiring.l2population import ON_MANY_HOSTS, Entries, Heard

#: One comparison asks about the ports of so many networks at most.
_NETWORKS = 5


def entries(book: Entries, survey: Survey) -> Check:
    ledger, cache = survey.parts.ledger, survey.cache
    # l2population has sent a network's entries by the time that a port is ACTIVE here.
    own = {
        port.network_id: port
        for port in survey.own
        if port.status == "ACTIVE"
        and getattr(ledger.ports.get(port.id), "wired", False)
    }
    ids = own.keys() & survey.tunnelled if survey.parts.agent.l2_pop else set()
    heard = {id_: book.of(survey.tunnelled[id_]) for id_ in ids}
    earlier = {id_: heard[id_].copy() for id_ in ids}
    before = _by_mac(survey.before["Port"].values(), ids)
    unknown = {id_: earlier[id_].entries.keys() - before[id_] for id_ in ids}
    for id_ in ids:
        if heard[id_].must_list is None:
            # The first list may have been lost. A large one shows that by itself.
            size = len(unknown[id_]) + len(before[id_])
            heard[id_].must_list = size <= BUSY or None
    open_ = (id_ for id_ in ids if heard[id_].must_list or unknown[id_])
    chosen = sorted(open_, key=lambda id_: (len(unknown[id_]), id_))[:_NETWORKS]
    answers = {i: _ask(survey, own[i], unknown[i], heard[i].must_list) for i in chosen}
    yield None

    for found, _absent in answers.values():
        yield from survey.apply("Port", found)
    for id_, ports in _by_mac(cache.ports(), ids).items():
        now, mapping = heard[id_], survey.tunnelled[id_]
        settled = {mac: port for mac, port in ports.items() if survey.is_settled(port)}
        gone = {mac for mac, port in before[id_].items() if port.id in survey.taken}
        gone.update(answers[id_][1] if id_ in answers else ())
        now.were_active &= ports.keys()
        stale = _stale(earlier[id_], now, settled, gone - ports.keys())
        if stale.entries or stale.addresses:
            pushes = survey.parts.tunnels
            survey.on_loop(functools.partial(book.withdraw, mapping, stale, pushes))
        added = _add_lacking(survey, now, mapping, settled)
        if now.must_list is None or id_ in answers:
            now.must_list = now.must_list is None and bool(added)
        for mac in sorted({*stale.entries, *stale.addresses.values(), *added}):
            yield Difference("lost_l2population_entry", f"MAC {mac} of network {id_}")


def _ask(
    survey: Survey, own: Any, unknown: set[str], whole: bool | None
) -> tuple[dict[str, Any], set[str]]:
    """Ports of the network, and the MACs that none has unless it is among those."""
    macs = unknown if whole else survey.in_turn(unknown, SAMPLE)
    # With a port of our own in it, the answer is never empty.
    some = {} if whole else {"mac_address": {*macs, mac_text(own.mac_address)}}
    found = survey.cache.pull("Port", network_id=[own.network_id], **some)
    return found, macs if found else set()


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


def _add_lacking(
    survey: Survey, heard: Heard, mapping: Any, ports: dict[str, Any]
) -> list[str]:
    """Returns the MACs of other hosts' ports whose entries were missing or wrong."""
    agent, client = survey.parts.agent, survey.parts.client
    hosts = {mac: host_of(port) for mac, port in ports.items() if port.fixed_ips}
    hosts = {
        m: host for m, host in hosts.items() if host not in (None, agent.conf.host)
    }
    heard.were_active.update(hosts)

    def lacks(mac: str) -> bool:
        host, entry, known = hosts[mac], heard.entries.get(mac), client.endpoints
        if ports[mac].device_owner in ON_MANY_HOSTS:  # It needs only the broadcasts.
            tunnel = agent.tun_br_ofports[mapping.network_type].get(known.get(host, ""))
            return tunnel not in mapping.tun_ofports
        if entry and host not in known and entry.endpoint not in known.values():
            known[host] = entry.endpoint
        is_whole = all(heard.addresses.get(a) == mac for a in _addresses(ports[mac]))
        return not (entry and is_whole and entry.endpoint == known.get(host))

    lacking = set(filter(lacks, hosts))
    # Unless another entry bears a host's endpoint out, it may have got a new one.
    doubted = {hosts[m] for m in lacking} - {hosts[m] for m in hosts.keys() - lacking}
    if doubted - survey.memory.hosts_without_endpoint:
        client.list_endpoints(mapping.network_type)
        survey.memory.hosts_without_endpoint |= doubted - client.endpoints.keys()
    added = [
        mac
        for mac in sorted(lacking)
        if hosts[mac] in client.endpoints and lacks(mac)
        if survey.cache.port(ports[mac].id) is ports[mac]
    ]
    for mac in added:
        is_named = ports[mac].device_owner not in ON_MANY_HOSTS
        pairs = [[mac, address] for address in _addresses(ports[mac]) if is_named]
        network = {
            "network_type": mapping.network_type,
            "segment_id": mapping.segmentation_id,
            "ports": {client.endpoints[hosts[mac]]: [constants.FLOODING_ENTRY, *pairs]},
        }
        agent.add_fdb_entries(agent.context, {ports[mac].network_id: network})
    return added


def _addresses(port: Any) -> set[str]:
    return {str(ip.ip_address) for ip in port.fixed_ips}


def _by_mac(ports: Iterable[Any], networks: set[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {id_: {} for id_ in networks}
    for port in ports:
        if port.network_id in found:
            found[port.network_id][mac_text(port.mac_address)] = port
    return found
