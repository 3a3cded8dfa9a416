"""Write the flows again from memory when ovs-vswitchd has restarted.

Table 0 of the integration bridge, where every packet begins, is written last. Before
that the loop has one iteration to apply what it has heard meanwhile, so no port
forwards without its filter, or by a rule that was revoked while the switch was away.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any, Iterator

from oslo_log import log as logging

from neutron_ovs_fix.agent.flows.owners import OF_AN_EXTENSION
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.agent.ports.port import Need
from neutron_ovs_fix.agent.switch.bridge import SwitchAway
from neutron_ovs_fix.agent.wiring.parts import Parts
from neutron_ovs_fix.openflow.flow import Selector, read_flow

LOG = logging.getLogger(__name__)

_PORT = re.compile(r"^ *(\d+)\((.*)\): addr:", re.MULTILINE)
#: OpenFlow cuts a port's name to this length.
_NAME_LENGTH = 15
_CANARY = Selector(CONSTANTS.CANARY_TABLE, None, "")


class Replay:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._agent, self._ledger = parts, parts.agent, parts.ledger
        self._writer, self._integration = parts.writer, parts.writer.integration

    @property
    def is_under_way(self) -> bool:
        return self._integration.withholds_first_table

    def begin(self, obstacle: str | None) -> bool:
        """False if Neutron must set the bridges up, and every port be wired anew.

        Raises SwitchAway if the switch has gone again.
        """
        # The healer would take a bridge that has only its canary for one to refill.
        with self._integration.lock:
            for bridge in self._writer.bridges.values():
                bridge.start_afresh()
            try:
                obstacle = obstacle or self._obstacle() or self._write_all_but_table_0()
            except Exception as error:
                if self._agent.int_br.check_canary_table() == CONSTANTS.OVS_DEAD:
                    raise
                obstacle = str(error) or repr(error)
            if obstacle:
                self._give_up(obstacle)
            return not obstacle

    def _write_all_but_table_0(self) -> str | None:
        """Returns what has kept it from that."""
        integration = self._integration
        canary = integration.table.select(_CANARY)
        # It goes first and only once, so that the loop notices another restart.
        if not integration.send([flow.add_line() for flow in canary]):
            raise SwitchAway(f"{integration.name} does not take its canary flow")
        if renumbered := self._renumbered():
            return renumbered
        # A script that has restarted the switch may have set a bridge up anew. Either
        # call empties the bridge if it changes anything, so they go before the flows.
        agent = self._agent
        others: list[Any] = [agent.tun_br, *agent.phys_brs.values()]
        for other in filter(None, others):
            other.set_secure_mode()
            other.setup_controllers(agent.conf)
        integration.withholds_first_table = True
        for bridge in self._writer.bridges.values():
            with bridge.lock:
                for extension in self._parts.extensions.loaded.values():
                    port_ids = extension.before_replay(bridge.table)
                    self._parts.extensions.flows_lost(port_ids)
                    self._ledger.want(port_ids, Need.WIRE)
                bridge.table.lost_everything()
                if bridge is integration:
                    bridge.table.confirm(flow.key for flow in canary)
        self._writer.commit()
        owners = self._writer.waiting_owners()
        if waiting := [owner for owner in owners if owner.kind not in OF_AN_EXTENSION]:
            raise SwitchAway(f"the switch has not taken those of {min(waiting)}")
        return None

    def finish(self) -> None:
        if not self.is_under_way:
            return
        if self._agent.int_br.check_canary_table() != CONSTANTS.OVS_NORMAL:
            return
        self._integration.withholds_first_table = False
        self._writer.commit()
        flows = sum(len(bridge.table) for bridge in self._writer.bridges.values())
        LOG.info("Replayed %d flows", flows)
        if self._agent.l2_pop:
            self._ask_for_entries()

    def _give_up(self, obstacle: str) -> None:
        LOG.info("Cannot replay the flows, because %s", obstacle)
        self._integration.withholds_first_table = False
        for bridge in self._writer.bridges.values():
            self.forget_lost_flows(bridge.name)

    def forget_lost_flows(self, name: str) -> None:
        """The flows that are still there stay on record, until they are rewritten."""
        bridge, present = self._writer.bridges[name], set()
        with bridge.lock:
            with contextlib.suppress(SwitchAway):
                present = {read_flow(line).key for line in bridge.dump()}
            bridge.table.forget({c.flow.key for c in bridge.table} - present)
            bridge.start_afresh()
            if not present:
                bridge.table.untracked.clear()

    def _obstacle(self) -> str | None:
        if self._ledger.is_starting():
            return "some ports still ran on an earlier run's flows"
        if foreign := self._parts.extensions.foreign:
            return f"of the extensions {', '.join(foreign)}"
        if listeners := releases.other_restart_listeners():
            # Only the full recovery sends that event, since it resets the firewall.
            return f"{listeners[0]} must hear of the restart"
        if any(bridge.table.untracked for bridge in self._writer.bridges.values()):
            return "some of them could not be recorded"
        if self._agent.int_br.is_forwarding():
            # A port that is wired meanwhile would run without its flows in that table.
            return "the switch is forwarding already"
        return None

    def _renumbered(self) -> str | None:
        numbers = {
            name: {n: int(k) for k, n in _PORT.findall(bridge.ask("dump-ports-desc"))}
            for name, bridge in self._writer.bridges.items()
        }
        taken = {name: set(found.values()) for name, found in numbers.items()}
        for bridge, name, ofport, is_guest in self._ports_in_flows():
            number = numbers[bridge].get(name[:_NAME_LENGTH])
            has_gone = is_guest and number is None and ofport not in taken[bridge]
            if number != ofport and not has_gone:
                return f"{name!r} is no longer ofport {ofport} of {bridge}"
        return None

    def _ports_in_flows(self) -> Iterator[tuple[str, str, int, bool]]:
        """Each as its bridge, name and ofport, and whether the ledger follows it."""
        agent, integration = self._agent, self._integration.name
        for port in self._ledger.ports.values():
            if port.installed:
                yield integration, port.installed.name, port.installed.ofport, True
        for network, bridge in agent.bridge_mappings.items():
            inner, outer = releases.patch_ports(bridge)
            yield integration, inner, agent.int_ofports[network], False
            yield bridge, outer, agent.phys_ofports[network], False
        if agent.enable_tunneling:
            names, tunnels = agent.conf.OVS, agent.tun_br.br_name
            yield integration, names.int_peer_patch_port, agent.patch_tun_ofport, False
            yield tunnels, names.tun_peer_patch_port, agent.patch_int_ofport, False
            for kind, ofports in agent.tun_br_ofports.items():
                for address, ofport in ofports.copy().items():
                    name = agent.get_tunnel_name(kind, agent.local_ip, address)
                    yield tunnels, name, ofport, False

    def _ask_for_entries(self) -> None:
        """One of l2population's pushes may have met the switch while it was away."""
        one_of_each_network = {
            details["network_id"]: port_id
            for port_id, details in self._parts.details.items()
            if details["network_type"] in self._agent.tunnel_types
            and self._ledger.ports[port_id].wired
            and not self._ledger.ports[port_id].need
            and not details.get("migrating_to")
        }
        for port_id in one_of_each_network.values():
            self._parts.reporter.up(port_id, refresh=True)
