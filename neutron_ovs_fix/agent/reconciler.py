"""One iteration: read the rows, judge the ports that are due, plan, and carry out."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Iterable

from neutron.agent.common import ovs_lib
from oslo_log import log as logging

from neutron_ovs_fix.agent import trunks as trunk_driver
from neutron_ovs_fix.agent.cache import Cache, Details
from neutron_ovs_fix.agent.status import Reporter, StatusWatch
from neutron_ovs_fix.agent.sweep import Sweep
from neutron_ovs_fix.agent.wiring import Adapters, Wiring
from neutron_ovs_fix.core import planner
from neutron_ovs_fix.core.ledger import Ledger, Move, Need, Refilter, Verdict
from neutron_ovs_fix.core.reading import Reading, Row
from neutron_ovs_fix.core.reports import Status
from neutron_ovs_fix.core.trunks import Trunks
from neutron_ovs_fix.switch import fence

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Reconciler:
    agent: Any
    ledger: Ledger
    cache: Cache
    neutron: Adapters
    wiring: Wiring
    drop_flows: fence.DropFlows
    reporter: Reporter
    watch: StatusWatch
    sweep: Sweep
    trunks: Trunks
    clock: Callable[[], float]
    #: The rows that the ledger was last compared with.
    reading: Reading
    #: Has something come up that should not wait for the rest of this iteration?
    is_hurried: Callable[[], bool]
    #: The ports that have a live row on an ancillary bridge.
    _ancillary: set[str] = dataclasses.field(default_factory=set)
    _details: dict[str, Details] = dataclasses.field(default_factory=dict)
    #: Ports that are new on a row, and so worth a second opinion if they are refused.
    _plugged: set[str] = dataclasses.field(default_factory=set)

    def has_work(self, reading: Reading) -> bool:
        now = self.clock()
        if self.neutron.questions.take_news() | self.cache.lose_patience(now):
            self.ledger.stop_waiting()
        return (
            (reading is not self.reading and reading != self.reading)
            or planner.has_work(self.ledger, now)
            or self.trunks.has_work(now)
            or self.sweep.has_work(now)
        )

    # Read

    def observe(self, reading: Reading) -> list[Move]:
        self.reading = reading
        moves = self.ledger.observe(reading, self.clock())
        for move in moves:
            if move.unplugs:
                self.reporter.down(move.port_id)
            if move.new:
                self._plugged.add(move.port_id)
            if move.new and (move.unplugs or not move.old):
                is_closed = not self.ledger.ports[move.port_id].keeps_seat
                self.cache.plugged(move.port_id, is_closed, self.clock())
        self._observe_trunks(reading)
        self._observe_ancillary_bridges(reading)
        return moves

    def _observe_trunks(self, reading: Reading) -> None:
        changes = self.trunks.observe(reading.trunks, self.clock())
        trunk_driver.tell_driver(self.agent, changes)
        for port_id, is_replug in changes.plugged.items():
            if is_replug:
                self.reporter.down(port_id)
            self.ledger.want([port_id], Need.WIRE)

    def _observe_ancillary_bridges(self, reading: Reading) -> None:
        """Neutron writes no flows for a port on such a bridge. It only reports it."""
        names = (bridge.br_name for bridge in self.agent.ancillary_brs)
        present = {id_ for name in names for id_ in reading.elsewhere.get(name, ())}
        for port_id in sorted(present - self._ancillary):
            self.reporter.up(port_id)
        for port_id in sorted(self._ancillary - present - self.ledger.ports.keys()):
            self.reporter.down(port_id)
            self.reporter.forget(port_id)
        self._ancillary = present

    def resync(self) -> None:
        """The server has taken this agent for dead, and may have missed reports."""
        self.ledger.want(self.ledger.ports, Need.UPDATE)
        for port_id in self._ancillary:
            self.reporter.up(port_id)

    def is_echo(self, port_id: str) -> bool:
        """Does this push only confirm our own report? It is called off the loop.

        An extension may wait for it: the server names only ACTIVE ports for a log.
        """
        port = self.ledger.ports.get(port_id)
        is_echo = self.cache.take_echo(port_id) and bool(port and port.wired)
        return is_echo and not self.neutron.extensions.others

    def echoed(self, port_ids: Iterable[str]) -> None:
        """Stock wires such a port again. All that matters of that is a second report.

        l2population passes over a port that is not ACTIVE yet, as when the first
        report comes before the DHCP agent's.
        """
        for port_id in port_ids if self.agent.l2_pop else ():
            port = self.ledger.ports.get(port_id)
            if port and port.wired and not port.need:
                self.reporter.up(port_id)

    def flows_lost(self, filters_too: bool) -> None:
        """Call this before a restarted switch gets flows that let tagged rows pass."""
        firewall, ports = self.neutron.firewall, self.ledger.ports
        filtered = set()
        if filters_too:
            filtered = firewall.filtered(ports)
            filtered.update(id_ for id_, port in ports.items() if port.inherited)
        self.ledger.flows_lost(filtered)
        self.neutron.vlans.flows_lost()
        self.neutron.extensions.flows_lost(ports)
        self.trunks.announce_again()
        if filters_too:
            rows = planner.rows_to_fence(self.ledger, self.reading)
            fence.close_rows(self.agent.int_br, [row.name for row in rows])
        # The driver is about to forget its ports, but may have written flows for some
        # since the restart.
        if filtered and firewall.has_flows():
            firewall.remove(filtered)

    def bridge_recreated(self) -> None:
        self.ledger.want(self.ledger.ports, Need.REWIRE)
        self.neutron.vlans.flows_lost()
        self.sweep.again()

    # Judge and plan

    def plan(self) -> planner.Plan:
        now, ports = self.clock(), self.ledger.restless()
        groups_seen: set[Any] = set()
        self._details = {}
        for port_id, port in ports.items():
            if port.is_due(now):
                self._judge(port_id, groups_seen, now)
        self._await_groups(groups_seen)
        self.cache.send()
        one_batch = self.neutron.firewall.uses_chains
        plan = planner.plan(self.ledger, self.reading, now, one_batch)
        if planner.awaits_start(self.ledger):
            for port in self.ledger.ports.values():
                port.waiting |= port.is_due(now)
                if port.refilter is Refilter.DUE:
                    port.refilter = Refilter.WAITING
        return plan

    def _judge(self, port_id: str, groups_seen: set[Any], now: float) -> None:
        port = self.ledger.ports[port_id]
        if port.gone_since is not None:
            port.need = Need.NOTHING
            return
        verdict, details = self.cache.judge(port_id, groups_seen)
        if verdict is Verdict.WAITING and port.inherited:
            self.cache.put_off(port_id)
        if verdict is Verdict.OPEN:
            details = self.neutron.vlans.on_current_segment(details)
            self._details[port_id] = details
            port.needs_new_seat |= port.wired and not self.wiring.can_update(details)
        known = bool(self.cache.port(port_id)) or self.cache.is_deleted(port_id)
        self.ledger.hear(port_id, verdict, known, now)
        if port.wired and verdict is not Verdict.OPEN and port.may_pass_traffic:
            # The update cannot be made yet, but it may have taken a rule away.
            self.ledger.want_refilter([port_id])
        if not port.row:
            self.watch.doubt(port_id)  # It may be ACTIVE from before the start.
            if verdict is Verdict.OPEN and self.cache.is_guest_elsewhere(port_id):
                # A row that has been wired, and has lost its tap, is an abort's.
                if not (port.seat and port.seat.uuid in self.reading.rows):
                    self._invite(port_id)
            elif verdict is not Verdict.WAITING and self.cache.is_guest(port_id):
                self.reporter.withdraw(port_id)
        elif not port.may_pass_traffic:
            self._refuse(port_id, port.row, verdict)

    def _invite(self, port_id: str) -> None:
        """It is migrating here, and libvirt makes its tap only when Nova has a report.

        The server passes that on, and leaves the status and l2population alone.
        """
        names = (r.name for r in self.ledger.fenced.values() if r.port_id == port_id)
        read = self.agent.int_br.db_get_val
        if any(read("Interface", n, "ofport", log_errors=False) == -1 for n in names):
            self.reporter.up(port_id)
        else:  # The row is not fenced yet, or may turn out to have a device to wire.
            self.ledger.want([port_id], Need.UPDATE)

    def _refuse(self, port_id: str, row: Row, verdict: Verdict) -> None:
        LOG.info("Port %r passes no traffic, because %s", port_id, verdict.value)
        self.reporter.down(port_id)
        if port_id in self._plugged:
            # Somebody has just plugged it, so perhaps a push has been lost.
            self._plugged.remove(port_id)
            self.cache.fetch(port_id, even_if_cached=True)
        if verdict is Verdict.FOREIGN and row.uuid not in self.ledger.claimed:
            # It may be an operator's own row. Do just what stock does with it.
            bridge = self.agent.int_br
            vif = ovs_lib.VifPort(row.name, row.ofport, port_id, row.mac, bridge)
            self.agent.port_dead(vif, log_errors=False)

    def _await_groups(self, groups_seen: set[Any]) -> None:
        self.ledger.want_refilter(self.neutron.firewall.take_changed())
        for port_id, port in self.ledger.restless().items():
            if port.refilter is Refilter.DUE and not self.cache.knows_groups(
                port_id, groups_seen
            ):
                port.refilter = Refilter.WAITING

    # Carry out

    def carry_out(self, plan: planner.Plan) -> None:
        self.reporter.send()
        self.drop_flows.remove_vacated(self.reading.rows)
        self._fence(plan.fence)
        for port_id in plan.abandon:
            LOG.error(
                "Gave up tearing down port %s: a live port needs its place", port_id
            )
            del self.ledger.leftovers[port_id]
        self.wiring.release(plan.release)
        for batch in plan.batches:
            if batch.can_wait and self.is_hurried():
                break
            self.wiring.wire(batch, self._details)
            self._plugged.difference_update(batch.wire)
        self._details = {}
        self._close_unfiltered()
        self.sweep.advance(self.clock(), self._close_unfiltered)
        with self.neutron.flows.batch():
            if not self.ledger.is_starting():
                self._forget(plan.forget)

    def refilter_only(self) -> None:
        """Apply changed rules even without a reading, since that touches no row."""
        self._await_groups(set())
        self.cache.send()
        ports = self.ledger.ports.items()
        due = tuple(id_ for id_, port in ports if port.refilter is Refilter.DUE)
        self.wiring.wire(planner.Batch((), due), {})

    def _close_unfiltered(self) -> None:
        self._fence(planner.rows_to_fence(self.ledger, self.reading))

    def _fence(self, rows: list[Row]) -> None:
        for row in rows:
            self.drop_flows.add(row)
        fence.close_rows(self.agent.int_br, [row.name for row in rows])
        for row in rows:
            self.ledger.claimed.add(row.uuid)
            self.ledger.fenced[row.uuid] = row

    def _forget(self, port_ids: set[str]) -> None:
        neutron = self.neutron
        neutron.firewall.remove(port_ids)
        for port_id in port_ids:
            neutron.vlans.let_go(port_id)
            neutron.extensions.forget(port_id)
            if self.cache.is_guest_elsewhere(port_id):
                self.reporter.withdraw(port_id)
            self.cache.forget(port_id)
            self.reporter.forget(port_id)
            self._plugged.discard(port_id)
            del self.ledger.ports[port_id]
        neutron.firewall.remove(neutron.vlans.review(self.ledger))

    def right_status(self, port_id: str) -> Status | None:
        """What the server should say of a port, or None if that is about to change."""
        port = self.ledger.ports.get(port_id)
        if port and port.wired:
            return None if port.need else Status.UP
        if port:
            return None if port.may_pass_traffic else Status.DOWN
        # Other kinds of port can be ACTIVE on this host without a row.
        needs_row = self.cache.is_guest(port_id)
        is_absent = not self.reading.is_elsewhere(port_id)
        return Status.DOWN if needs_row and is_absent else None
