"""One iteration, and the sleep after it."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from neutron_lib.callbacks import events, priority_group, registry
from oslo_log import log as logging

from neutron_ovs_fix.agent.control.commands import Control
from neutron_ovs_fix.agent.iteration.admit import admit
from neutron_ovs_fix.agent.iteration.apply import apply
from neutron_ovs_fix.agent.iteration.observe import Observer
from neutron_ovs_fix.agent.iteration.report import Reports
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.ports import planner
from neutron_ovs_fix.agent.ports.retry import QUICK_TRIES
from neutron_ovs_fix.agent.recovery import adoption, healer, restart, sweep, tags
from neutron_ovs_fix.agent.recovery.safeguard import Safeguard
from neutron_ovs_fix.agent.sync.agreement import Agreement
from neutron_ovs_fix.agent.telemetry.repairs import Repairs
from neutron_ovs_fix.agent.wiring import teardown
from neutron_ovs_fix.agent.wiring.l2population import Entries
from neutron_ovs_fix.agent.wiring.parts import Parts
from neutron_ovs_fix.agent.wiring.wiring import wire

LOG = logging.getLogger(__name__)


class Loop:
    #: Nothing could wake Neutron's own sleep, so we do the sleeping.
    neutrons_sleep = 0
    _busy = _failed = False

    def __init__(self, parts: Parts, entries: Entries, repairs: Repairs) -> None:
        agent, options = parts.agent, parts.agent.conf.ovs_fix
        adoption.adopt_rows(parts)
        self.parts, self.entries, self.safeguard = parts, entries, Safeguard(parts)
        self.observer, self.reports = Observer(parts), Reports(parts, repairs)
        self.restart = restart.Restart(parts)
        self.sweep = sweep.Sweep(parts, self.safeguard)
        self.tags = tags.Tags(parts, repairs, self.safeguard)
        self.agreement = Agreement(parts, entries, repairs)
        heals = healer.Healer(parts, repairs, self.safeguard)
        self.healer, self.metrics = heals if options.heal_interval else None, None
        self._gives_way_until = parts.jobs.clock() + QUICK_TRIES * parts.jobs.interval
        self.control = Control(
            parts, repairs, self.restart, self.sweep, heals, self.agreement
        )
        if options.metrics_file:
            # Only now is prometheus_client needed, which Neutron does not bring.
            from neutron_ovs_fix.agent.telemetry.metrics import Metrics

            self.metrics = Metrics(options.metrics_file, parts, repairs.counts)
        if parts.pacer.wakes:
            after_neutron = priority_group.PRIORITY_DEFAULT + 1
            patches.apply("agent", agent, self)
            for resource in agent.plugin_rpc.remote_resource_cache.resource_types:
                for event in (events.AFTER_UPDATE, events.AFTER_DELETE):
                    registry.subscribe(self._pushed, resource, event, after_neutron)

    def iterate(self) -> dict[str, set[str]]:
        """Returns the ports that it has worked on, in the form that Neutron logs."""
        parts, ledger, clock = self.parts, self.parts.ledger, self.parts.jobs.clock
        began_at, moves, changed = clock(), [], {}

        # 1. Snapshot. Without one, no row is touched.
        snapshot = self.observer.take_snapshot(began_at)
        with self.guard():
            self.control.take_orders()
        if self.restart.has_bridges:
            with self.guard():
                # What has failed before goes first, and remote groups' new members.
                parts.writer.commit()
                if snapshot:
                    self.safeguard.check(began_at)
                    self.tags.check(parts.replica.take_retagged(), snapshot, began_at)
            with self.guard():
                if snapshot:
                    moves = self.observer.observe(snapshot, clock())
                    with self.guard():
                        self.reports.compare_with_stock(moves, clock())

                # 2. Admit
                now = clock()
                details = admit(parts, now, bool(snapshot))

                # 3. Plan
                has_chains = parts.firewall.uses_chains
                plan = planner.plan(ledger, now, bool(snapshot), has_chains)
                changed = self._describe(plan)
                with self.guard():
                    self.control.history.planned(moves, plan)

                # 4. Apply
                if snapshot:
                    apply(parts, self.sweep, plan, details, self.control.quarantines)
                for batch in () if snapshot else plan.batches:
                    with self.control.quarantines.sparing(batch) as rest:
                        wire(parts, rest, {})
                if any(plan):
                    seconds = clock() - began_at
                    LOG.info("Iteration's ports processed in %.3f s", seconds)
            with self.guard():
                self._keep_up()

        # 5. Report
        with self.guard():
            if not self._failed and parts.replica.read() == ledger.snapshot:
                self.reports.correct(began_at)
            parts.reporter.send()
            parts.lookups.send()
            if self.metrics:
                self.metrics.agreed_at = self.agreement.agreed_at
                self.metrics.update(moves, began_at, bool(snapshot), clock())
            self.control.history.applied()
        self.control.iterated(bool(snapshot), self._failed)
        return changed

    def _keep_up(self) -> None:
        parts = self.parts
        self.restart.replay.finish()
        parts.jobs.poll()
        self.agreement.poll(now := parts.jobs.clock())
        if not parts.replica.read():
            return
        if not parts.flows.has_deletes():
            parts.vlans.drain()
        parts.tunnels.delete_again()
        # Its first comparison parses every flow, which would hold new guests up.
        gives_way = parts.lookups.is_asking_ahead() and now < self._gives_way_until
        if self.healer and not gives_way:
            self.healer.run_if_due()
        if parts.agent.l2_pop and self.sweep.stage is sweep.Stage.DONE:
            self.entries.review(parts.cache, parts.details, parts.tunnels)
        teardown.unlearn(parts, now)

    def _describe(self, plan: planner.Plan) -> dict[str, set[str]]:
        self._busy = bool(plan.batches or plan.release)
        due = {port_id for batch in plan.batches for port_id in batch.wire}
        updated = {port_id for port_id in due if self.parts.ledger.ports[port_id].wired}
        return {"added": due - updated, "updated": updated, "removed": {*plan.release}}

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """An exception would end Neutron's loop, and the agent with it."""
        try:
            yield
        except Exception:
            LOG.exception("Error while processing ports. The next iteration goes on")
            self._failed = True

    def sleep(self, elapsed: float) -> None:
        if self.parts.pacer.wakes:
            self.parts.pacer.wait(elapsed, self._busy, self._failed)
        self._busy = self._failed = False

    def _pushed(self, *_args: Any, **_kwargs: Any) -> None:
        """Every host hears of every port in the cloud. Wake only for our own."""
        agent, ours = self.parts.agent, self.parts.ledger.ports
        for port_id in filter(ours.__contains__, agent.activated_bindings.copy()):
            self.parts.pacer.wake_now(port_id)  # A migrated guest is dark meanwhile.
        pushed = agent.updated_ports | agent.deleted_ports | agent.deactivated_bindings
        if any(map(ours.get, pushed)) or agent.sg_agent.firewall_refresh_needed():
            self.parts.pacer.wake_soon()
