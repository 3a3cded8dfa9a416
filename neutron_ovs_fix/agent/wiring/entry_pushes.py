"""Carry out l2population's pushes, and try again each part of one that has failed."""

from __future__ import annotations

import functools
from typing import Any, Callable, Hashable

from neutron_lib import constants
from oslo_log import log as logging

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.wiring.l2population import Entries
from neutron_ovs_fix.agent.wiring.tunnels import PUSH, Push, Tunnels

LOG = logging.getLogger(__name__)


class EntryPushes:
    """A newer push replaces the parts that it is about, even during their first try."""

    def __init__(self, agent: NeutronAgent, tunnels: Tunnels, entries: Entries) -> None:
        self._agent, self._tunnels, self._entries = agent, tunnels, entries

    def carry_out(self, push: Push, context: Any, entries: Any, removes: bool) -> None:
        agent, jobs = self._agent, self._tunnels.jobs
        if not agent.enable_tunneling:
            return
        parts: dict[Hashable, Callable[[], None]] = {}
        addresses: dict[Hashable, str] = {}
        for id_, values in entries.items():
            for address, pairs in values["ports"].items():
                for pair in pairs if address != agent.local_ip else ():
                    floods = pair == constants.FLOODING_ENTRY
                    key = id_, pair, address if floods else ""
                    mac = mac_text(pair[0])
                    single = {id_: {**values, "ports": {address: [pair]}}}
                    addresses[key] = address
                    parts[key] = functools.partial(
                        self._tunnels.attempt, address, push, context, single
                    )
                    if not removes:
                        jobs.discard(PUSH, (id_, mac))
                    elif not floods and self._has_tunnel(address):
                        # Neutron would ignore a retry once the tunnel has gone.
                        later = functools.partial(self._later, id_, mac)
                        parts[key] = later(self._entries.drop_address, pair[1])
                        parts[id_, mac] = later(self._entries.drop_mac)
        with jobs.first_try(PUSH, parts) as failed:
            try:
                with self._tunnels.hearing():
                    push(context, entries)
            except Exception:
                LOG.exception("l2population's entries will be tried again")
            else:
                unmade = agent.tun_br.unmade_tunnels
                failed -= {key for key in parts if addresses.get(key) not in unmade}

    def _has_tunnel(self, address: str) -> bool:
        return any(
            address in ofports for ofports in self._agent.tun_br_ofports.values()
        )

    def _later(
        self, network_id: str, mac: str, drop: Callable[..., None], *args: str
    ) -> Callable[[], None]:
        def job() -> None:
            with self._tunnels.hearing():
                for id_, mapping in releases.local_vlans(self._agent.vlan_manager):
                    if id_ == network_id:
                        drop(mapping, mac, *args)

        return job
