"""Follow what the server says about tunnels, and remove those of an earlier run."""

from __future__ import annotations

import collections
import contextlib
import threading
from typing import Any, Callable, Iterator

from oslo_log import log as logging

from neutron_ovs_fix.agent import compat

LOG = logging.getLogger(__name__)


class Tunnels:
    """Pushes arrive on other threads than the loop's, even while Neutron starts."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._pushes = 0
        self._last_push = float("-inf")
        #: For each local VLAN, the tunnels that this run was told to flood to.
        self._flooded: dict[int, set[int]] | None = collections.defaultdict(set)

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
        flooded = self._flooded
        if flooded is not None:
            flooded[vlan].add(ofport)

    def quiet_since(self) -> float:
        return self._clock() if self._pushes else self._last_push

    def remove_stale(self, agent: Any) -> bool:
        """Call this once the server has named the other hosts. False if it is busy.

        Neutron takes each network's flood list over from the earlier run, and never
        learns that a host left while no agent ran.
        """
        with self._lock:
            if self._pushes:
                return False
            if agent.enable_tunneling and self._flooded is not None:
                known = {n for by in agent.tun_br_ofports.values() for n in by.values()}
                for mapping in compat.local_vlans(agent.vlan_manager):
                    named = self._flooded.get(mapping.vlan) if agent.l2_pop else None
                    _trim_flood_list(agent, mapping, named or known)
                _delete_ports(agent, known)
            self._flooded = None
            return True


def _trim_flood_list(agent: Any, mapping: Any, wanted: set[int]) -> None:
    if mapping.tun_ofports <= wanted:
        return
    mapping.tun_ofports &= wanted
    # Without l2population, a network floods to every tunnel of its type.
    everywhere = agent.tun_br_ofports.get(mapping.network_type, {}).values()
    ofports = mapping.tun_ofports if agent.l2_pop else sorted(everywhere)
    if ofports:
        agent.tun_br.install_flood_to_tun(
            mapping.vlan, mapping.segmentation_id, ofports
        )
    else:
        agent.tun_br.delete_flood_to_tun(mapping.vlan)


def _delete_ports(agent: Any, known: set[int]) -> None:
    """Only a row that has the name which Neutron would give it is Neutron's."""
    columns = ["name", "type", "options", "ofport"]
    for row in agent.tun_br.get_ports_attributes("Interface", columns, if_exists=True):
        address = row["options"].get("remote_ip", "flow")
        if row["type"] not in agent.tunnel_types or address == "flow":
            continue
        if address in agent.tun_br_ofports[row["type"]] or row["ofport"] in [*known]:
            continue
        if row["name"] == agent.get_tunnel_name(row["type"], agent.local_ip, address):
            LOG.info("Deleting tunnel port %s, which nothing needs", row["name"])
            agent.tun_br.delete_port(row["name"])
