"""Delete the flows that bear an earlier run's cookie."""

from __future__ import annotations

import collections
import enum
import math
import re
from typing import Iterator

from oslo_log import log as logging

from neutron_ovs_fix.agent.extensions.manager import KNOWN
from neutron_ovs_fix.agent.neutron import tuning
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.agent.ports import planner
from neutron_ovs_fix.agent.ports.port import Admission, Port
from neutron_ovs_fix.agent.ports.retry import SLOW_RETRY_INTERVALS
from neutron_ovs_fix.agent.recovery.safeguard import Safeguard
from neutron_ovs_fix.agent.wiring import teardown
from neutron_ovs_fix.agent.wiring.parts import Parts
from neutron_ovs_fix.openflow.flow import ALL_BITS, Selector, read_flow

LOG = logging.getLogger(__name__)

#: A guest is not given up for one error in wiring, which may not recur.
_TRIES = 2
#: With a word boundary in place of the look behind, it takes three times as long.
_FILTER = re.compile(r"cookie=(\w+),.*reg5=(?<!xreg5=)(\w+)")
#: The actions by which a flow hands a packet to an ofport's filter, or to the ofport.
_DELIVERY = re.compile(r"(\w+)->(?:reg5|NXM_NX_REG5)\b|output:(\d+)")


class Stage(enum.Enum):
    PORTS = "br-int is swept when each port has had a try at new flows"
    SERVER = "neutron-server must take our reports, and name the other hosts"
    ENTRIES = "the other bridges are swept when l2population has answered"
    DONE = "there is nothing to sweep"


class Sweep:
    """br-int goes first, because an old flow there may be a rule that was revoked."""

    def __init__(self, parts: Parts, safeguard: Safeguard) -> None:
        earlier_run, parts.earlier_run = parts.earlier_run, []
        agent, self._ledger = parts.agent, parts.ledger
        self._parts, self._safeguard = parts, safeguard
        self._leftovers = [
            cls.find_leftovers(agent, parts.jobs, earlier_run) for cls in KNOWN.values()
        ]
        #: The cookies of the earlier run's filters, by ofport.
        self._earlier_filters: dict[int, set[int]] = collections.defaultdict(set)
        matches = filter(None, map(_FILTER.search, earlier_run))
        for cookie, ofport in {match.groups() for match in matches}:
            if int(cookie, 0) not in agent.int_br.reserved_cookies:
                self._earlier_filters[int(ofport, 0)].add(int(cookie, 0))
        #: The lines of its flows that lead a MAC's packets to each ofport.
        self._earlier_deliveries: dict[int, set[str]] = collections.defaultdict(set)
        for line in (line for line in earlier_run if "dl_dst=" in line):
            for to_filter, to_row in _DELIVERY.findall(line):
                self._earlier_deliveries[int(to_filter or to_row, 0)].add(line)
        self._failing_since = math.inf
        self.stage = Stage.PORTS
        self.knows_tunnels = not agent.enable_tunneling
        self._entries_due = 0.0
        self._is_first = True
        self._there_at_the_start = set(parts.ledger.ports)
        # An old flow still leads into its local VLAN, so no new network may have that
        # number until the sweep.
        self._withheld = parts.vlans.withhold(_vlans_in_flows(agent))

    def again(self) -> None:
        """A physical bridge was made anew, and has a new cookie."""
        self.stage = Stage.PORTS

    def _is_ready(self, now: float) -> bool:
        if self.stage is Stage.DONE or self._awaits_the_switch(now):
            return False
        if self.stage is Stage.PORTS:
            ports = self._ledger.ports.values()
            # The first new filter has then taken the others' chains or conjunctions.
            is_urgent = self._ledger.starts_together and any(p.wired for p in ports)
            return not any(_is_worth_waiting_for(port, is_urgent) for port in ports)
        if self.stage is Stage.SERVER:
            is_told = (
                self.knows_tunnels and not self._parts.reporter.queue.is_refreshing()
            )
            return is_told and not self._awaits_a_wiring()
        # In a busy cloud the pushes never stop, so a pause is not awaited for ever.
        interval, due = self._ledger.interval, self._entries_due
        quiet_at = self._parts.tunnels.quiet_since() + interval
        return max(due, min(quiet_at, due + SLOW_RETRY_INTERVALS * interval)) <= now

    def _awaits_the_switch(self, now: float) -> bool:
        """An old flow does the work of one that the switch has yet to take."""
        if not self._parts.flows.has_changes():
            self._failing_since = math.inf
            return False
        self._failing_since = min(self._failing_since, now)
        return now < self._failing_since + SLOW_RETRY_INTERVALS * self._ledger.interval

    def _outdated_filters(self) -> set[int]:
        """A port that has to wait must not keep the others' revoked rules in place."""
        if self.stage is not Stage.PORTS:
            return set()
        inherited = [port for port in self._ledger.ports.values() if port.inherited]
        if not all(port.waiting or port.retry.at for port in inherited):
            return set()
        return self._earlier_filters.keys() - {p.row.ofport for p in inherited if p.row}

    def _awaits_a_wiring(self) -> bool:
        """On an empty switch no port is inherited, but each will need its tunnels."""
        ports = filter(None, map(self._ledger.ports.get, self._there_at_the_start))
        return any(
            port.may_pass_traffic and not port.wired and port.retry.failures < _TRIES
            for port in ports
        )

    def advance(self, now: float) -> None:
        while self._is_ready(now):
            if self.stage is Stage.PORTS:
                self._sweep_ports()
                self.stage = Stage.SERVER
            elif self.stage is Stage.SERVER:
                LOG.info("Ports are wired and reported, after a start or a new bridge")
                self._entries_due = now + self._ledger.interval
                self._there_at_the_start.clear()
                self.stage = Stage.ENTRIES
            elif self._parts.tunnels.remove_stale():
                self._sweep_the_rest()
                self.stage = Stage.DONE
            else:
                return
        self._delete_filters(self._outdated_filters())

    def make_way(self) -> None:
        """A guest may get another's ofport, but neither its rules nor its traffic."""
        ports, writer = self._ledger.dirty().values(), self._parts.writer
        closed = {port.row.ofport for port in ports if port.row and not port.is_running}
        for ofport in closed & self._earlier_deliveries.keys():
            for flow in map(read_flow, self._earlier_deliveries.pop(ofport)):
                if flow.cookie not in self._parts.agent.int_br.reserved_cookies:
                    place = flow.table, flow.priority, flow.match, flow.cookie
                    writer.delete(writer.integration, Selector(*place, ALL_BITS))
        if reused := closed & self._earlier_filters.keys():
            self._delete_filters(reused)

    def _delete_filters(self, ofports: set[int]) -> None:
        with self._parts.writer.batch():
            for ofport in ofports:
                for cookie in self._earlier_filters[ofport]:
                    self._parts.agent.int_br.uninstall_flows(
                        cookie=cookie, cookie_mask=ALL_BITS, reg5=ofport
                    )
                del self._earlier_filters[ofport]

    def _sweep_ports(self) -> None:
        for port_id, port in self._ledger.ports.items():
            if port.inherited:
                self._safeguard.close(port_id, 0.0, "it cannot be wired")
        teardown.close_rows(self._parts, planner.rows_to_fence(self._ledger))
        self._parts.agent.int_br.cleanup_flows()
        self._earlier_filters.clear()
        self._earlier_deliveries.clear()
        self._parts.flows.forget_earlier_run()
        for delete in self._leftovers:
            delete()

    def _sweep_the_rest(self) -> None:
        self._parts.stock.cleanup_stale_flows()
        while self._withheld:
            self._parts.vlans.give_back(self._withheld.pop())
        if self._is_first:
            self._parts.watch.search_for_absent_ports()
            self._is_first = False
        tuning.return_free_memory()


def _is_worth_waiting_for(port: Port, is_urgent: bool) -> bool:
    """Only an answer closes a guest that runs on an earlier run's flows."""
    if not port.inherited:
        return False
    if port.admission is Admission.OPEN:
        return port.retry.failures < (_TRIES if is_urgent else SLOW_RETRY_INTERVALS)
    return not port.retry.failures or not (
        is_urgent or port.admission is Admission.FAILED
    )


def _vlans_in_flows(agent: NeutronAgent) -> Iterator[int]:
    """The local VLANs into which flows lead from tunnels and physical networks."""
    flows = list(agent.int_br.dump_flows(CONSTANTS.LOCAL_SWITCHING))
    for kind in agent.tunnel_types:
        flows += agent.tun_br.dump_flows(CONSTANTS.TUN_TABLE[kind])
    for flow in flows:
        for instruction in flow.instructions:
            for action in getattr(instruction, "actions", ()):
                if getattr(action, "key", None) == "vlan_vid":
                    yield action.value & 0xFFF
