"""Fit the reconciler into Neutron's loop: when it runs, and what if it cannot."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Sequence

from neutron_lib.callbacks import events, priority_group, registry
from oslo_log import log as logging

from neutron_ovs_fix import background
from neutron_ovs_fix.agent import owners
from neutron_ovs_fix.agent.reconciler import Reconciler
from neutron_ovs_fix.agent.repairs import Repairs, StockView
from neutron_ovs_fix.agent.replay import Replay
from neutron_ovs_fix.agent.safeguard import Safeguard
from neutron_ovs_fix.agent.sweep import Stage
from neutron_ovs_fix.agent.tags import Tags
from neutron_ovs_fix.agent.tunnels import Tunnels
from neutron_ovs_fix.core.ledger import Need, Refilter
from neutron_ovs_fix.core.pacer import Pacer
from neutron_ovs_fix.core.planner import Plan
from neutron_ovs_fix.core.reading import Reading
from neutron_ovs_fix.core.repairs import Suspects
from neutron_ovs_fix.switch.bridge import SwitchAway
from neutron_ovs_fix.switch.healer import Healer
from neutron_ovs_fix.switch.replica import Replica

if TYPE_CHECKING:
    from neutron_ovs_fix.agent.metrics import Metrics

LOG = logging.getLogger(__name__)

#: Seconds without a reading before the first warning, and between later ones.
FIRST_WARNING, NEXT_WARNING = 10, 60


class Upkeep(NamedTuple):
    """What the loop attends to beside the ports. None if it is turned off."""

    tags: Tags
    safeguard: Safeguard
    tunnels: Tunnels
    replay: Replay
    backlogs: Sequence[background.Backlog]
    review_entries: Callable[[], None] | None
    healer: Healer | None
    metrics: Metrics | None


class Loop:
    def __init__(
        self,
        agent: Any,
        reconciler: Reconciler,
        replica: Replica,
        pacer: Pacer,
        repairs: Repairs,
        upkeep: Upkeep,
    ) -> None:
        self._agent, self._upkeep = agent, upkeep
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
        #: ovs-vswitchd answered at the beginning of this iteration.
        self.has_switch = True
        #: The switch has restarted, and its bridges are yet to be set up again.
        self.is_recovering = False
        self._filters_lost = self._has_given_up_replay = False
        self._busy = self._must_mend = False
        self._review_at = 0.0
        self._echoes: collections.deque[str] = collections.deque()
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

    def takes_as_echo(self, port_id: str) -> bool:
        """True if Neutron need not treat this push as an update of the port."""
        is_echo = self._reconciler.is_echo(port_id)
        if is_echo:
            self._echoes.append(port_id)
            self._pacer.nudge()
        return is_echo

    def guard(self, step: Callable[[], None]) -> None:
        """Neutron would answer an exception by wiring every port on the host again."""
        try:
            step()
        except Exception:
            LOG.exception("Error while processing ports. The next iteration goes on")
            self._failed = True

    # One iteration

    def recover(self, set_bridges_up: Callable[[], None]) -> None:
        """The switch has restarted. Each iteration calls this until it succeeds."""
        self.is_recovering = True
        if self._replica.read() is None:
            self._pacer.hurry()  # ovsdb-server has restarted too, and will soon answer.
        else:
            self.guard(lambda: self._recover(set_bridges_up))

    def _recover(self, set_bridges_up: Callable[[], None]) -> None:
        # Once a replay has written a part of the filters, the switch no longer tells.
        self._filters_lost |= self._reconciler.neutron.firewall.has_lost_its_flows()
        unfinished = "the last recovery was not finished"
        try:
            replays = self._upkeep.replay.begin(
                unfinished if self._has_given_up_replay else None
            )
        except SwitchAway as error:
            LOG.warning("The switch has gone again: %s", error)
            return
        if not replays:
            self._has_given_up_replay = True
            self._reconciler.flows_lost(self._filters_lost)
            set_bridges_up()
        self.is_recovering = self._filters_lost = self._has_given_up_replay = False

    def bridges_made_anew(self, names: list[str]) -> None:
        """Neutron is about to set up those of them that are its physical bridges."""
        for name in set(names).intersection(self._agent.bridge_mappings.values()):
            self._upkeep.replay.forget_lost_flows(name)

    @property
    def is_replaying(self) -> bool:
        return self.is_recovering or self._upkeep.replay.is_under_way

    def has_work(self, neutron_has_updates: bool) -> bool:
        self._began_at = self._clock()
        reading = self._replica.read()
        self._blindness.note(reading is None, self._began_at)
        if self.is_recovering:
            return False
        if reading is not None:
            self.guard(lambda: self._look_for_damage(reading))
        has_work = self._reconciler.has_work(reading or self._reconciler.reading)
        if reading is None:
            return self._rules_have_changed()
        return has_work or neutron_has_updates or self._failed or self._must_mend

    def _look_for_damage(self, reading: Reading) -> None:
        upkeep, now = self._upkeep, self._began_at
        if self._reconciler.neutron.flows.has_changes():
            self._reconciler.neutron.flows.commit()
        found = upkeep.safeguard.check(now)
        while upkeep.healer and upkeep.healer.contested:
            owner, pause = upkeep.healer.contested.popleft()
            if owners.is_filter(owner):
                reason = f"its filter does not last. It stays closed for {pause:.0f} s"
                found |= upkeep.safeguard.close(owner.name, now + pause, reason)
        changed = self._replica.take_retagged()
        self._must_mend = upkeep.tags.check(changed, reading, now) or found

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
        self._reading = None if self.is_recovering else self._replica.read()
        if self._reading is None:
            return
        moves = reconciler.observe(self._reading)
        self._suspects.suspect(moves, self._reading, self._clock())
        if self._upkeep.metrics:
            self._upkeep.metrics.observe(moves, self._began_at)

        def compare_with_stock() -> None:
            known = self._ledger.ports.keys() | self._suspects.ids()
            added, removed = self._stock_view.read(polling_manager, known)
            # Stock also tears a port down when the server says that it is deleted.
            self._suspects.noticed(added, removed | deleted, self._clock())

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
        reading, upkeep = self._replica.read(), self._upkeep
        if upkeep.metrics:
            upkeep.metrics.update(reading is not None, self._clock())
        if self.has_switch and not self.is_recovering:
            self.guard(upkeep.replay.finish)
            if reading is not None:
                self.guard(self._keep_flows_up)
            for backlog in upkeep.backlogs:
                backlog.poll()
        reconciler.cache.send()
        if not self._failed and reading == reconciler.reading:
            reconciler.echoed(
                [self._echoes.popleft() for _ in range(len(self._echoes))]
            )
            for port_id, reason in self._suspects.confirm(self._began_at):
                self._repairs.record(port_id, reason)
            for port_id in reconciler.watch.correct(reconciler.right_status):
                self._repairs.record(port_id, "stale_status")
        reconciler.reporter.send()

    def _keep_flows_up(self) -> None:
        reconciler, upkeep, now = self._reconciler, self._upkeep, self._clock()
        if not reconciler.neutron.flows.has_deletes():
            reconciler.neutron.vlans.drain()
        upkeep.tunnels.delete_again()
        if upkeep.healer:
            upkeep.healer.run_if_due()
        is_swept = reconciler.sweep.stage is Stage.DONE
        if upkeep.review_entries and is_swept and self._review_at <= now:
            self._review_at = now + self._ledger.interval
            upkeep.review_entries()

    def sleep(self, elapsed: float) -> None:
        if self._paced:
            self._pacer.wait(elapsed, self._busy, self._failed)
        else:
            self._pacer.skip_wait()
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
