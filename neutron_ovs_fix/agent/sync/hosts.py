"""The checks for the other hosts themselves: their tunnels, and their routers' MACs."""

from __future__ import annotations

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.sync.briefs import brief
from neutron_ovs_fix.agent.sync.survey import Check, Difference, Survey


def tunnels(survey: Survey) -> Check:
    """Without l2population, a host announces its tunnel once, when its agent starts.

    To ask for the list announces ours to every host. So that takes more new hosts than
    there have been new tunnels since the last sign of loss.
    """
    agent, memory = survey.parts.agent, survey.memory
    known = survey.parts.client.endpoints
    yield None
    if agent.l2_pop or not known:
        return
    ports = map(brief, survey.cache.ports())
    hosts = {p.runs_on for p in ports if p.runs_on and p.network_id in survey.tunnelled}
    new_hosts = hosts - {*known, *memory.unlisted_hosts}
    ends = {address for by in agent.tun_br_ofports.values() for address in by.copy()}
    new_ends = ends - {*known.values(), *memory.old_tunnels}
    explained = 0 if survey.after_loss else len(new_ends)
    must_ask = len(new_hosts - {agent.conf.host}) > explained
    for kind in agent.tunnel_types if must_ask else ():
        for address in survey.list_endpoints(kind) - {agent.local_ip}:
            if address not in agent.tun_br_ofports[kind]:
                agent.tunnel_update(agent.context, tunnel_ip=address, tunnel_type=kind)
                yield Difference("lost_host_update", f"the tunnel to {address}")
    memory.unlisted_hosts |= new_hosts
    if new_hosts or survey.after_loss:
        memory.old_tunnels = ends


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
