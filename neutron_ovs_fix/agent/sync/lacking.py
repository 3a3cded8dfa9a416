"""Make the entries that l2population has sent for other hosts' ports, unheard.

l2population itself is not asked. Its list costs the server hosts times ports, and names
a migrating guest under both of its hosts.
"""

from __future__ import annotations

from typing import Any

from neutron_lib import constants

from neutron_ovs_fix.agent.server.cache import segments
from neutron_ovs_fix.agent.sync.briefs import brief
from neutron_ovs_fix.agent.sync.survey import Survey
from neutron_ovs_fix.agent.wiring.l2population import ON_MANY_HOSTS, Heard


def add(survey: Survey, heard: Heard, mapping: Any, ports: dict[str, Any]) -> list[str]:
    """`ports` are by MAC. Returns the MACs whose entries were missing or wrong."""
    agent, endpoints = survey.parts.agent, survey.parts.client.endpoints
    hosts = {mac: _host_on(mapping, port) for mac, port in ports.items()}
    hosts = {m: h for m, h in hosts.items() if h not in (None, agent.conf.host)}
    heard.were_active.update(hosts)
    entries = heard.entries.copy()

    def is_astray(mac: str) -> bool:
        """A new host's entry is right, unless it leads to one that we know."""
        found, known = entries[mac].endpoint, endpoints.get(hosts[mac])
        return found != known if known else found in endpoints.values()

    def lacks(mac: str) -> bool:
        if ports[mac].device_owner in ON_MANY_HOSTS:  # It needs only the broadcasts.
            tunnels = agent.tun_br_ofports[mapping.network_type]
            return tunnels.get(endpoints.get(hosts[mac], "")) not in mapping.tun_ofports
        is_whole = all(heard.addresses.get(a) == mac for a in addresses(ports[mac]))
        return mac not in entries or not is_whole or is_astray(mac)

    suspects = [mac for mac in sorted(hosts) if lacks(mac)]
    # What l2population has said is not overruled by an old list.
    doubted = {
        hosts[mac]
        for mac in suspects
        if hosts[mac] not in endpoints or (mac in entries and is_astray(mac))
    }
    if doubted - (survey.memory.unlisted_hosts - endpoints.keys()):
        survey.list_endpoints(mapping.network_type)
        survey.memory.unlisted_hosts |= doubted - endpoints.keys()
    suspects = [mac for mac in suspects if hosts[mac] in endpoints and lacks(mac)]
    # The entry may have gone with its port, and only the port's push have been lost.
    confirmed = survey.cache.pull("Port", id=[ports[mac].id for mac in suspects])
    added = []
    for mac in suspects:
        port, endpoint = confirmed.get(ports[mac].id), endpoints.get(hosts[mac])
        is_quiet = heard.entries.get(mac) is entries.get(mac)
        if port and endpoint and is_quiet and _host_on(mapping, port) == hosts[mac]:
            _push(agent, mapping, mac, port, endpoint)
            added.append(mac)
    return added


def addresses(port: Any) -> set[str]:
    return {str(ip.ip_address) for ip in port.fixed_ips}


def _host_on(mapping: Any, port: Any) -> Any:
    """The port's host, if it is reached over this segment of the network."""
    host = brief(port).runs_on if port.fixed_ips else None
    levels = [segment for on, segment in segments(port) if on == host] if host else []
    ours = [mapping.network_type, None, mapping.segmentation_id]
    return host if levels and levels[-1][1:] == ours else None


def _push(agent: Any, mapping: Any, mac: str, port: Any, endpoint: str) -> None:
    is_named = port.device_owner not in ON_MANY_HOSTS
    pairs = [[mac, address] for address in addresses(port) if is_named]
    network = {
        "network_type": mapping.network_type,
        "segment_id": mapping.segmentation_id,
        "ports": {endpoint: [constants.FLOODING_ENTRY, *pairs]},
    }
    agent.add_fdb_entries(agent.context, {port.network_id: network})
