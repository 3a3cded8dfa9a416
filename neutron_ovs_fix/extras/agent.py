"""The class that the script runs."""

from __future__ import annotations

import time
from typing import Any

from neutron_lib.callbacks import events, priority_group, registry
from oslo_config import cfg
from oslo_log import log as logging

from neutron_ovs_fix import stock
from neutron_ovs_fix.agent.ledger import Plug
from neutron_ovs_fix.agent.sweep import SweepingAgent
from neutron_ovs_fix.extras import footprint
from neutron_ovs_fix.extras.pacer import Pacer
from neutron_ovs_fix.extras.repairs import Repairs

LOG = logging.getLogger(__name__)


class FullAgent(SweepingAgent):
    _busy = False  # This iteration has processed ports.
    _early = False  # It began before the polling interval was over.

    def __init__(
        self,
        bridge_classes: dict[str, Any],
        ext_manager: Any,
        conf: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        LOG.info("neutron-ovs-fix is running on Neutron %s", stock.release())
        if stock.is_newer_than_tested():
            LOG.warning(
                "Neutron %s is newer than any that neutron-ovs-fix was tested on. Its "
                "seams match, so going on.",
                stock.release(),
            )
        # Neutron's __init__ starts the workers and the state reports.
        footprint.quieten_idle_workers()
        self._repairs = Repairs((conf or cfg.CONF).host)
        super().__init__(bridge_classes, ext_manager, conf, *args, **kwargs)
        self._pacer = Pacer(self._interval)
        self._replica.on_change = self._pacer.hurry
        if self.conf.ovs_fix.wake_on_change:
            self.polling_interval = 0  # The pacer sleeps instead.
            for resource in self.plugin_rpc.RESOURCE_TYPES:
                for event in (events.AFTER_UPDATE, events.AFTER_DELETE):
                    after_neutron = priority_group.PRIORITY_DEFAULT + 1
                    registry.subscribe(self._pushed, resource, event, after_neutron)

    # Speed

    def _pushed(self, *_args: Any, **_kwargs: Any) -> None:
        """Every host hears of every port in the cloud. Wake only for our own."""
        ours = self._ledger.entries.keys()
        for port_id in ours & set(self.activated_bindings):
            self._pacer.hurry(port_id)  # A migrated guest is dark until it is wired.
        pushed = self.updated_ports | self.deleted_ports | self.deactivated_bindings
        if ours & pushed or self.sg_agent.firewall_refresh_needed():
            self._pacer.nudge()

    def process_network_ports(self, port_info: Any, provisioning_needed: bool) -> Any:
        self._busy = True
        return super().process_network_ports(port_info, provisioning_needed)

    def update_retries_map_and_remove_devs_not_to_retry(self, *args: Any) -> Any:
        """An early iteration does not count as a try for a failed ancillary port."""
        update = super().update_retries_map_and_remove_devs_not_to_retry
        if not self._early:
            return update(*args)
        failed, _failed_ancillary, retries = args
        update(failed, {"added": set(), "removed": set()}, retries)
        return retries

    def loop_count_and_wait(self, start_time: float, port_stats: Any) -> None:
        elapsed = max(0.0, time.time() - start_time)
        if not self._unfinished:
            self._repairs.confirm(time.monotonic() - elapsed - self._interval / 2)
        super().loop_count_and_wait(start_time, port_stats)
        if self.conf.ovs_fix.wake_on_change:
            self._early = self._pacer.wait(elapsed, self._busy, self._unfinished)
        self._busy = False

    def _sweep(self) -> None:
        super()._sweep()
        footprint.return_free_memory()

    # Reports

    def _correct(self, info: Any, updated: set[str], sync: bool) -> None:
        self._noticed = set(info.get("added", ())), set(info.get("removed", ()))
        self._repairs.noticed(*self._noticed)
        super()._correct(info, updated, sync)
        # Neutron notices a removal only for a port in `current`.
        info["current"] |= self._repairs.suspects()

    def _make_room(self) -> set[str]:
        self._released: set[str] = set()
        stayed = super()._make_room()
        done = self._released | (self._ledger.wired() - stayed)
        self._repairs.suspect(self._plan, self._reading, done, time.monotonic())
        self._repairs.noticed(*self._noticed)
        return stayed

    def _tear_down(self, plugs: dict[str, Plug]) -> Any:
        failed = super()._tear_down(plugs)
        self._released |= plugs.keys() - failed
        return failed

    def _report_absent_ports(self) -> set[str]:
        absent = super()._report_absent_ports()
        for port_id in absent:
            self._repairs.record(port_id, "stale_status")
        return absent

    def _report_state(self) -> None:
        self.agent_state["configurations"]["repairs"] = dict(self._repairs.counts)
        super()._report_state()
