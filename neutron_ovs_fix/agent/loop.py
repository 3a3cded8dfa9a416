"""Fit the reconciler into Neutron's loop: when it runs, and what if it cannot."""

from __future__ import annotations

from typing import Any, Callable

from neutron_lib.callbacks import events, priority_group, registry
from oslo_log import log as logging

from neutron_ovs_fix.agent.reconciler import Reconciler
from neutron_ovs_fix.agent.repairs import Repairs, StockView
from neutron_ovs_fix.core.ledger import Need, Refilter
from neutron_ovs_fix.core.pacer import Pacer
from neutron_ovs_fix.core.planner import Plan
from neutron_ovs_fix.core.reading import Reading
from neutron_ovs_fix.core.repairs import Suspects
from neutron_ovs_fix.switch.replica import Replica

LOG = logging.getLogger(__name__)

#: Seconds without a reading before the first warning, and between later ones.
FIRST_WARNING, NEXT_WARNING = 10, 60


class Loop:
    def __init__(
        self,
        agent: Any,
        stock: Any,
        reconciler: Reconciler,
        replica: Replica,
        pacer: Pacer,
        repairs: Repairs,
    ) -> None:
        """`stock` is super() of the agent, which has Neutron's own methods."""
        self._agent, self._check_changed_vlans = agent, stock.check_changed_vlans
        self._reconciler, self._ledger = reconciler, reconciler.ledger
        self._replica, self._pacer, self._repairs = replica, pacer, repairs
        self._clock = reconciler.clock
        self._stock_view = StockView(agent)
        self._suspects = Suspects(self._ledger.interval)
        self._blindness = _Blindness()
        #: What this iteration has read, and what it is to do.
        self._reading: Reading | None = None
        self._plan: Plan | None = None
        self._began_at = 0.0
        self._busy = False
        #: The last iteration with work ended early, so the next one has work too.
        self._failed = False
        self._paced = agent.conf.ovs_fix.wake_on_change
        if self._paced:
            self._take_over_the_sleep()

    def _take_over_the_sleep(self) -> None:
        """Neutron sleeps for its polling_interval, and nothing can wake it."""
        self._agent.polling_interval = 0
        after_neutron = priority_group.PRIORITY_DEFAULT + 1
        for resource in self._agent.plugin_rpc.remote_resource_cache.resource_types:
            for event in (events.AFTER_UPDATE, events.AFTER_DELETE):
                registry.subscribe(self._pushed, resource, event, after_neutron)

    def _pushed(self, *_args: Any, **_kwargs: Any) -> None:
        """Every host hears of every port in the cloud. Wake only for our own."""
        agent, ours = self._agent, self._ledger.ports
        for port_id in filter(ours.__contains__, agent.activated_bindings.copy()):
            self._pacer.hurry(port_id)  # A migrated guest is dark until it is wired.
        pushed = agent.updated_ports | agent.deleted_ports | agent.deactivated_bindings
        if (
            any(map(ours.__contains__, pushed))
            or agent.sg_agent.firewall_refresh_needed()
        ):
            self._pacer.nudge()

    def guard(self, step: Callable[[], None]) -> None:
        """Neutron would answer an exception by wiring every port on the host again."""
        try:
            step()
        except Exception:
            LOG.exception("Error while processing ports. The next iteration goes on")
            self._failed = True

    # One iteration

    def has_work(self, neutron_has_updates: bool) -> bool:
        self._began_at = self._clock()
        reading = self._replica.read()
        self._blindness.note(reading is None, self._began_at)
        has_work = self._reconciler.has_work(reading or self._reconciler.reading)
        if reading is None:
            return self._rules_have_changed()
        return has_work or neutron_has_updates or self._failed

    def _rules_have_changed(self) -> bool:
        return self._agent.sg_agent.firewall_refresh_needed() or any(
            port.refilter is Refilter.DUE for port in self._ledger.ports.values()
        )

    def begin(self, polling_manager: Any, resync: bool, updated: set[str]) -> None:
        """Enter in the ledger what the server has pushed, and what the switch shows."""
        agent, reconciler = self._agent, self._reconciler
        deleted, agent.deleted_ports = agent.deleted_ports, set()
        self._ledger.want(updated | deleted, Need.UPDATE)
        if resync:
            reconciler.resync()
        self._failed = False
        self._reading = self._replica.read()
        if self._reading is None:
            return
        moves = reconciler.observe(self._reading)
        self._suspects.suspect(moves, self._reading, self._clock())

        def compare_with_stock() -> None:
            known = self._ledger.ports.keys() | self._suspects.ids()
            added, removed = self._stock_view.read(polling_manager, known)
            # Stock also tears a port down when the server says that it is deleted.
            self._suspects.noticed(added, removed | deleted, self._clock())
            # After a switch restart, Neutron would log each fence as a lost tag.
            if any(port.need < Need.REWIRE for port in self._ledger.ports.values()):
                reconciler.tags_changed(self._check_changed_vlans())

        self.guard(compare_with_stock)
        agent.int_br_device_count = sum(
            bool(p.row) for p in self._ledger.ports.values()
        )

    def plan(self) -> dict[str, set[str]]:
        """Make the plan, and return it in the form that Neutron logs."""
        if self._reading is None:
            self.guard(self._reconciler.refilter_only)
            return {}
        self._plan = plan = self._reconciler.plan()
        if not any(plan):
            # Only the sweep or a VLAN can be due, so Neutron need not process ports.
            self.carry_out()
        wire = {port_id for batch in plan.batches for port_id in batch.wire}
        updated = {port_id for port_id in wire if self._ledger.ports[port_id].wired}
        return {
            "added": wire - updated,
            "updated": updated,
            "removed": set(plan.release),
        }

    @property
    def has_reading(self) -> bool:
        return self._reading is not None

    @property
    def has_plan(self) -> bool:
        return self._plan is not None

    def carry_out(self) -> None:
        plan, self._plan = self._plan, None
        if plan:
            self._busy = bool(plan.batches or plan.release)
            self.guard(lambda: self._reconciler.carry_out(plan))

    def end(self) -> None:
        """Every iteration ends here, even one without work or without a switch."""
        reconciler = self._reconciler
        self._plan = None
        if not self._failed and self._replica.read() == reconciler.reading:
            for port_id, reason in self._suspects.confirm(self._began_at):
                self._repairs.record(port_id, reason)
            for port_id in reconciler.watch.correct(reconciler.right_status):
                self._repairs.record(port_id, "stale_status")
        reconciler.reporter.send()

    def sleep(self, elapsed: float) -> None:
        if self._paced:
            self._pacer.wait(elapsed, self._busy, self._failed)
        self._busy = False


class _Blindness:
    """Says so when the rows cannot be read. A short reconnect is no news."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._warn_at = 0.0

    def note(self, is_blind: bool, now: float) -> None:
        if self._since is None:
            if is_blind:
                self._since, self._warn_at = now, now + FIRST_WARNING
        elif not is_blind:
            if self._warn_at > self._since + FIRST_WARNING:
                LOG.info("OVSDB can be read again")
            self._since = None
        elif self._warn_at <= now:
            self._warn_at = now + NEXT_WARNING
            LOG.warning(
                "OVSDB has been unreadable for %d s, or lacks the integration bridge. "
                "No port is wired or removed until it is back.",
                now - self._since,
            )
