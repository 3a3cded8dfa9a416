"""Follow what the server says about tunnels, and remove those of an earlier run."""

from __future__ import annotations

import collections
import contextlib
import re
import threading
from typing import Any, Callable, Iterator

from oslo_log import log as logging

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.openflow.flow import read_flow

LOG = logging.getLogger(__name__)

PUSH = "carry out a push"
_FLOOD_TABLE = releases.CONSTANTS.FLOOD_TO_TUN
_OUTPUT = re.compile(r"output:(\d+)")
Push = Callable[..., None]


class Tunnels:
    """Pushes arrive on other threads than the loop's, even while Neutron starts."""

    def __init__(self, agent: NeutronAgent, jobs: Jobs) -> None:
        self._agent, self.jobs, self._clock = agent, jobs, jobs.clock
        self._lock = threading.Lock()
        self._pushes = 0
        self._last_push = float("-inf")
        #: For each local VLAN, the tunnels that this run was told to flood to.
        self._flooded: dict[int, set[int]] | None = collections.defaultdict(set)

    def carry_out(
        self, push: Push, context: Any, tunnel: dict[str, str], retires: bool = False
    ) -> None:
        """Carry out a push about one host's tunnel, now or when that succeeds."""
        agent = self._agent
        kind, address = tunnel.get("tunnel_type", ""), tunnel.get("tunnel_ip", "")

        def job() -> None:
            # Neutron deletes the tunnel, and goes on flooding to its number. With
            # l2population the entries decide, since a live host's agent can be deleted.
            ofport = agent.tun_br_ofports.get(kind, {}).get(address)
            if retires and ofport and not agent.l2_pop:
                for _network_id, mapping in releases.local_vlans(agent.vlan_manager):
                    stop_flooding(agent, mapping, {ofport})
            self.attempt(address, push, context, **tunnel)

        if agent.enable_tunneling:
            self.jobs.run(PUSH, job, (kind, address))

    def attempt(self, address: str, push: Push, /, *args: Any, **kw: Any) -> None:
        unmade = self._agent.tun_br.unmade_tunnels
        unmade.discard(address)
        with self.hearing():
            push(*args, **kw)
        if address in unmade:
            raise RuntimeError(f"the tunnel to {address} has no ofport")

    @contextlib.contextmanager
    def pause(self) -> Iterator[bool]:
        """Yields False if a push is under way. Otherwise none begins in the block."""
        with self._lock:
            yield not self._pushes

    @contextlib.contextmanager
    def hearing(self) -> Iterator[None]:
        """A push is being carried out, and may make tunnel ports and flows."""
        with self._lock:
            self._pushes += 1
        try:
            yield
        finally:
            with self._lock:
                self._pushes -= 1
                self._last_push = self._clock()

    def heard_of_flooding(self, vlan: int, ofport: int) -> None:
        if (flooded := self._flooded) is not None:
            flooded[vlan].add(ofport)

    def quiet_since(self) -> float:
        """Silence is no answer about a network that had other hosts until now."""
        agent, flooded = self._agent, self._flooded
        may_wait = agent.l2_pop and agent.enable_tunneling and flooded is not None
        flows = agent.tun_br.dump_flows(_FLOOD_TABLE) if may_wait else ()
        flooding = {flow.match.get("vlan_vid", 0) & 0xFFF for flow in flows}
        in_use = {m.vlan for _id, m in releases.local_vlans(agent.vlan_manager)}
        is_unnamed = (flooding & in_use).difference(flooded or ())
        return self._clock() if self._pushes or is_unnamed else self._last_push

    def delete_again(self) -> None:
        bridge = self._agent.tun_br
        with self.pause() as is_paused:
            for name in list(bridge.undeleted_tunnels) if bridge and is_paused else ():
                bridge.delete_port(name)

    def remove_stale(self) -> bool:
        """Call this once the server has named the other hosts. False if it is busy.

        Neutron takes each network's flood list over from the earlier run, and never
        learns that a host left while no agent ran.
        """
        agent = self._agent
        with self.pause() as is_paused:
            if is_paused and agent.enable_tunneling and self._flooded is not None:
                known = {n for by in agent.tun_br_ofports.values() for n in by.values()}
                for _network_id, mapping in releases.local_vlans(agent.vlan_manager):
                    named = self._flooded.get(mapping.vlan) if agent.l2_pop else None
                    stale = flood_list(agent, mapping) - (named or known)
                    stop_flooding(agent, mapping, stale)
                for restored in releases.restored_flood_lists(agent):
                    restored.clear()
                _delete_ports(agent, known)
            if is_paused:
                self._flooded = None
            return is_paused


def flood_list(agent: NeutronAgent, mapping: Any) -> set[int]:
    """Neutron floods a new network to every tunnel, and does not note that."""
    place = f"table={_FLOOD_TABLE},priority=1,dl_vlan={mapping.vlan}"
    claim = agent.tun_br.flows.table.get(read_flow(place).key)
    written = _OUTPUT.findall(claim.flow.actions) if claim else ()
    return {*map(int, written), *mapping.tun_ofports.copy()}


def stop_flooding(agent: NeutronAgent, mapping: Any, ofports: set[int]) -> None:
    before = flood_list(agent, mapping)
    if before.isdisjoint(ofports):
        return
    mapping.tun_ofports -= ofports
    # A push on another thread may add to Neutron's own set until the flow is made.
    if rest := (agent.l2_pop and mapping.tun_ofports) or sorted(before - ofports):
        agent.tun_br.install_flood_to_tun(mapping.vlan, mapping.segmentation_id, rest)
    else:
        agent.tun_br.delete_flood_to_tun(mapping.vlan)


def _delete_ports(agent: NeutronAgent, known: set[int]) -> None:
    """Other programs, such as bagpipe, give their tunnels the names that Neutron does.

    So a tunnel stays if a flow of theirs names it, or if one of them may be running.
    """
    if agent.ext_manager.foreign:
        return
    columns = ["name", "type", "options", "ofport"]
    spared = {*known, *agent.tun_br.foreign_ofports}
    for row in agent.tun_br.get_ports_attributes("Interface", columns, if_exists=True):
        address = row["options"].get("remote_ip", "flow")
        if row["type"] not in agent.tunnel_types or address == "flow":
            continue
        if address in agent.tun_br_ofports[row["type"]] or row["ofport"] in [*spared]:
            continue
        if row["name"] == agent.get_tunnel_name(row["type"], agent.local_ip, address):
            LOG.info("Deleting tunnel port %s, which nothing needs", row["name"])
            agent.tun_br.delete_port(row["name"])
