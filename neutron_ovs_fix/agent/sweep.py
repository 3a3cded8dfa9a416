"""Delete the flows that bear an earlier run's cookie."""

from __future__ import annotations

import collections
import enum
import math
import re
from typing import Any, Callable, Iterable, Iterator, Sequence

from oslo_log import log as logging

from neutron_ovs_fix.agent import compat, footprint
from neutron_ovs_fix.agent.compat import CONSTANTS
from neutron_ovs_fix.agent.flows import Flows
from neutron_ovs_fix.agent.queues import EarlierQueues
from neutron_ovs_fix.agent.safeguard import Safeguard
from neutron_ovs_fix.agent.status import Reporter, StatusWatch
from neutron_ovs_fix.agent.tunnels import Tunnels
from neutron_ovs_fix.agent.vlans import Vlans
from neutron_ovs_fix.core.ledger import SLOW_RETRY_INTERVALS, Ledger, Port, Verdict
from neutron_ovs_fix.flows.commands import ALL_BITS, read_entry

LOG = logging.getLogger(__name__)

#: A guest is not given up for one error in wiring, which may not recur.
_TRIES = 2
_FILTER = re.compile(r"cookie=(\w+),.*\breg5=(\w+)")
_METER = re.compile(r"\bmeter:(\d+)")


class Stage(enum.Enum):
    PORTS = "br-int is swept when each port has had a try at new flows"
    SERVER = "the server must take our reports, and name the other hosts"
    ENTRIES = "the other bridges are swept when l2population has answered"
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
        flows: Flows,
        safeguard: Safeguard,
        tunnels: Tunnels,
        earlier_run: Sequence[str],
    ) -> None:
        """`earlier_run` has the lines of br-int's dump at the start."""
        self._agent, self._flows, self._tunnels = agent, flows, tunnels
        self._earlier_meters = _meters(earlier_run)
        #: The cookies of the earlier run's filters, by ofport.
        self._earlier_filters: dict[int, set[int]] = collections.defaultdict(set)
        for cookie, ofport in {
            m.groups() for m in map(_FILTER.search, earlier_run) if m
        }:
            if int(cookie, 0) not in agent.int_br.reserved_cookies:
                self._earlier_filters[int(ofport, 0)].add(int(cookie, 0))
        self._failing_since = math.inf
        self._earlier_queues = EarlierQueues(agent)
        self._bridge, self._cleanup_stale_flows = agent.int_br, cleanup_stale_flows
        self._ledger, self._vlans = ledger, vlans
        self._reporter, self._watch, self._safeguard = reporter, watch, safeguard
        self.stage = Stage.PORTS
        self.knows_tunnels = not agent.enable_tunneling
        self._entries_due = 0.0
        self._is_first = True
        self._there_at_the_start = set(ledger.ports)
        # An old flow still leads into its local VLAN, so no new network may have that
        # number until the sweep.
        self._withheld = vlans.withhold(_vlans_in_flows(agent))

    def again(self) -> None:
        """A physical bridge was made anew, and has a new cookie."""
        self.stage = Stage.PORTS

    def has_work(self, now: float) -> bool:
        return self._is_ready(now) or bool(self._outdated_filters())

    def _is_ready(self, now: float) -> bool:
        if self.stage is Stage.DONE or self._awaits_the_switch(now):
            return False
        if self.stage is Stage.PORTS:
            ports = self._ledger.ports.values()
            # The first new filter has then taken the others' chains or conjunctions.
            is_urgent = self._ledger.starts_together and any(p.wired for p in ports)
            return not any(_is_worth_waiting_for(port, is_urgent) for port in ports)
        if self.stage is Stage.SERVER:
            is_told = self.knows_tunnels and not self._reporter.is_refreshing()
            return is_told and not self._awaits_a_wiring()
        # In a busy cloud the pushes never stop, so a pause is not awaited for ever.
        interval, due = self._ledger.interval, self._entries_due
        quiet_at = self._tunnels.quiet_since() + interval
        return max(due, min(quiet_at, due + SLOW_RETRY_INTERVALS * interval)) <= now

    def _awaits_the_switch(self, now: float) -> bool:
        """An old flow does the work of one that the switch has yet to take."""
        if not self._flows.has_changes():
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

    def advance(self, now: float, close_unfiltered: Callable[[], None]) -> None:
        while self._is_ready(now):
            if self.stage is Stage.PORTS:
                self._sweep_ports(close_unfiltered)
                self.stage = Stage.SERVER
            elif self.stage is Stage.SERVER:
                LOG.info("Ports are wired and reported, after a start or a new bridge")
                self._entries_due = now + self._ledger.interval
                self._there_at_the_start.clear()
                self.stage = Stage.ENTRIES
            elif self._tunnels.remove_stale():
                self._sweep_the_rest()
                self.stage = Stage.DONE
            else:
                return
        with self._flows.batch():
            for ofport in self._outdated_filters():
                for cookie in self._earlier_filters[ofport]:
                    self._bridge.uninstall_flows(
                        cookie=cookie, cookie_mask=ALL_BITS, reg5=ofport
                    )
                del self._earlier_filters[ofport]

    def _sweep_ports(self, close_unfiltered: Callable[[], None]) -> None:
        for port_id, port in self._ledger.ports.items():
            if port.inherited:
                self._safeguard.close(port_id, 0.0, "it cannot be wired")
        close_unfiltered()
        self._bridge.cleanup_flows()
        self._earlier_filters.clear()
        self._flows.forget_earlier_run()
        self._delete_earlier_meters()
        self._earlier_queues.delete()

    def _delete_earlier_meters(self) -> None:
        """Their ports have left, or have lost their limit, while no agent ran."""
        if self._earlier_meters:
            for meter in self._earlier_meters - _meters(self._bridge.flows.dump()):
                LOG.info("Deleting meter %d, which no flow uses any more", meter)
                self._bridge.delete_meter(meter)
            self._earlier_meters = set()

    def _sweep_the_rest(self) -> None:
        self._cleanup_stale_flows()
        while self._withheld:
            self._vlans.give_back(self._withheld.pop())
        if self._is_first:
            self._watch.search_for_absent_ports()
            self._is_first = False
        footprint.return_free_memory()


def _meters(lines: Iterable[str]) -> set[int]:
    """Those of the flows in the tables that QoS has for rate limits."""
    return {
        int(found[1])
        for line in lines
        if "meter:" in line and (found := _METER.search(line))
        if read_entry(line).table in compat.METER_TABLES
    }


def _is_worth_waiting_for(port: Port, is_urgent: bool) -> bool:
    """Only an answer closes a guest that runs on an earlier run's flows."""
    if not port.inherited:
        return False
    if port.verdict is Verdict.OPEN:
        return port.retry.failures < (_TRIES if is_urgent else SLOW_RETRY_INTERVALS)
    return not port.retry.failures or not (is_urgent or port.verdict is Verdict.FAILED)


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
