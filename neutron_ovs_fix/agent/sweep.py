"""Delete the flows that bear an earlier run's cookie."""

from __future__ import annotations

import enum
from typing import Any, Callable, Iterator

from oslo_log import log as logging

from neutron_ovs_fix.agent import footprint
from neutron_ovs_fix.agent.compat import CONSTANTS
from neutron_ovs_fix.agent.status import Reporter, StatusWatch
from neutron_ovs_fix.agent.vlans import Vlans
from neutron_ovs_fix.core.ledger import Ledger, Port, Verdict

LOG = logging.getLogger(__name__)


class Stage(enum.Enum):
    PORTS = "br-int is swept when each port has had a try at new flows"
    SERVER = "the server must take our reports, and name the other hosts"
    ENTRIES = "the other bridges are swept when l2population has had time to answer"
    DONE = "there is nothing to sweep"


class Sweep:
    """br-int goes first, because an old flow there may be a rule that was revoked."""

    def __init__(
        self,
        agent: Any,
        cleanup_stale_flows: Callable[[], None],
        ledger: Ledger,
        vlans: Vlans,
        reporter: Reporter,
        watch: StatusWatch,
    ) -> None:
        self._bridge, self._cleanup_stale_flows = agent.int_br, cleanup_stale_flows
        self._ledger, self._vlans = ledger, vlans
        self._reporter, self._watch = reporter, watch
        self.stage = Stage.PORTS
        self.knows_tunnels = not agent.enable_tunneling
        self._entries_due = 0.0
        self._is_first = True
        # An old flow still leads into its local VLAN, so no new network may have that
        # number until the sweep.
        self._withheld = vlans.withhold(_vlans_in_flows(agent))

    def again(self) -> None:
        """A physical bridge was made anew, and has a new cookie."""
        self.stage = Stage.PORTS

    def has_work(self, now: float) -> bool:
        if self.stage is Stage.PORTS:
            return not any(map(_has_a_try_left, self._ledger.ports.values()))
        if self.stage is Stage.SERVER:
            return self.knows_tunnels and not self._reporter.is_refreshing()
        return self.stage is Stage.ENTRIES and self._entries_due <= now

    def advance(self, now: float, close_unfiltered: Callable[[], None]) -> None:
        while self.has_work(now):
            if self.stage is Stage.PORTS:
                self._sweep_ports(close_unfiltered)
                self.stage = Stage.SERVER
            elif self.stage is Stage.SERVER:
                LOG.info("Ports are wired and reported, after a start or a new bridge")
                self._entries_due = now + self._ledger.interval
                self.stage = Stage.ENTRIES
            else:
                self._sweep_the_rest()
                self.stage = Stage.DONE

    def _sweep_ports(self, close_unfiltered: Callable[[], None]) -> None:
        """A port whose wiring has failed is not waited for. It loses its old filter."""
        for port_id, port in self._ledger.ports.items():
            if port.inherited:
                LOG.error("Closing port %s, because it cannot be wired", port_id)
                port.inherited = False
                self._reporter.down(port_id)
        close_unfiltered()
        self._bridge.cleanup_flows()

    def _sweep_the_rest(self) -> None:
        self._cleanup_stale_flows()
        while self._withheld:
            self._vlans.give_back(self._withheld.pop())
        if self._is_first:
            self._watch.search_for_absent_ports()
            self._is_first = False
        footprint.return_free_memory()


def _has_a_try_left(port: Port) -> bool:
    """A running guest is not closed for one error in wiring, which may not recur."""
    tries = 2 if port.verdict is Verdict.OPEN else 1
    return port.inherited and port.retry.failures < tries


def _vlans_in_flows(agent: Any) -> Iterator[int]:
    """The local VLANs into which flows lead from tunnels and physical networks."""
    flows = list(agent.int_br.dump_flows(CONSTANTS.LOCAL_SWITCHING))
    for kind in agent.tunnel_types:
        flows += agent.tun_br.dump_flows(CONSTANTS.TUN_TABLE[kind])
    for flow in flows:
        for instruction in flow.instructions:
            for action in getattr(instruction, "actions", ()):
                if getattr(action, "key", None) == "vlan_vid":
                    yield action.value & 0xFFF
