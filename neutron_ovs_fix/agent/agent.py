"""Neutron's agent, told by the ledger what to wire and what to tear down.

Each iteration of Neutron's own loop calls these, in this order:

_agent_has_updates     is there a difference between ledger and bridge?
process_port_info      put that difference in place of what the events said
process_network_ports  release the ports that left, then wire the ones that came
update_retries_map...  the iteration succeeded
loop_count_and_wait    sleep until there is a reason to go on
"""

from __future__ import annotations

import time
from typing import Any

import oslo_messaging
from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_neutron_agent
from neutron_lib.callbacks import events, priority_group, registry
from oslo_config import cfg
from oslo_log import log as logging

from neutron_ovs_fix import options
from neutron_ovs_fix.agent import compat, footprint
from neutron_ovs_fix.agent.bridge import IntegrationBridge
from neutron_ovs_fix.agent.firewall import FirewallLeftovers
from neutron_ovs_fix.agent.ledger import Ledger, Plan, Plug, Reading
from neutron_ovs_fix.agent.pacer import Pacer
from neutron_ovs_fix.agent.repairs import Repairs
from neutron_ovs_fix.agent.replica import Replica
from neutron_ovs_fix.agent.sweep import Sweep, report_absent_ports

LOG = logging.getLogger(__name__)
StockAgent = ovs_neutron_agent.OVSNeutronAgent


class Agent(ovs_neutron_agent.OVSNeutronAgent):
    def __init__(
        self,
        bridge_classes: dict[str, Any],
        ext_manager: Any,
        conf: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        LOG.info("neutron-ovs-fix is running on Neutron %s", compat.release())
        if compat.is_newer_than_tested():
            LOG.warning(
                "Neutron %s is newer than any that neutron-ovs-fix was tested on. Its "
                "seams match, so going on.",
                compat.release(),
            )
        footprint.quieten_idle_workers()
        conf = conf or cfg.CONF
        conf.register_opts(options.OPTIONS, options.GROUP)
        self._interval = conf.AGENT.polling_interval
        self._repairs = Repairs(conf.host)
        br_int = IntegrationBridge.replacing(bridge_classes["br_int"])
        # Through 24, __init__ calls super(OVSNeutronAgent, self) by the global's name.
        with compat.agent_class(StockAgent):
            super().__init__(
                {**bridge_classes, "br_int": br_int}, ext_manager, conf, *args, **kwargs
            )
        self._ledger = Ledger(self._interval)
        self._pacer = Pacer(self._interval)
        self._sweep = Sweep(self._interval)
        self._replica = Replica(self.ovs.ovsdb, self.int_br.br_name, self._pacer.hurry)
        self.int_br.follow(self._ledger, self._replica.read)
        self._leftovers = FirewallLeftovers(
            self.sg_agent.firewall, self.int_br, conf.ovs_fix.flush_conntrack
        )
        #: OVS has lost its flows, and they are not all back yet.
        self._rewire = False
        #: The last iteration that had work did not get to its end, or none has yet.
        self._unfinished = True
        self._synced = self._busy = self._early = False
        if conf.ovs_fix.wake_on_change:
            self.polling_interval = 0  # The pacer sleeps instead.
            for resource in self.plugin_rpc.RESOURCE_TYPES:
                for event in (events.AFTER_UPDATE, events.AFTER_DELETE):
                    after_neutron = priority_group.PRIORITY_DEFAULT + 1
                    registry.subscribe(self._pushed, resource, event, after_neutron)

    @staticmethod
    def _get_ofport_moves(current: dict[str, int], previous: dict[str, int]) -> Any:
        """Going to ofport -1 is not a move (Neutron bug 1992109)."""
        live = {k: n for k, n in current.items() if n != ovs_lib.INVALID_OFPORT}
        return StockAgent._get_ofport_moves(live, previous)

    # One iteration

    def _agent_has_updates(self, polling_manager: Any) -> bool:
        reading = self._replica.read()
        now = time.monotonic()
        return reading is not None and bool(
            super()._agent_has_updates(polling_manager)
            or self._unfinished
            or self._rewire
            or self._ledger.compare(reading, now)
            or (self._sweep.due(now) and self._ledger.complete())
        )

    def process_port_info(
        self, start: float, polling_manager: Any, sync: bool, *args: Any
    ) -> tuple[Any, ...]:
        self._unfinished = True
        # Copied, because Neutron drops the ones that it believes to be gone.
        updated = set(args[-5])
        self._read_or_fail()
        info, ancillary, resyncs, not_ready = super().process_port_info(
            start, polling_manager, sync, *args
        )
        self._reading = reading = self._read_or_fail()
        self._plan = plan = self._ledger.compare(reading, time.monotonic())
        self._noticed = set(info.get("added", ())), set(info.get("removed", ()))
        self._repairs.noticed(*self._noticed)

        staying = self._ledger.wired() - plan.release.keys()
        again = staying if sync or self._rewire else plan.retry | plan.announce
        info["added"] = plan.wire.keys() | again
        info["re_added"] = set(plan.announce)
        info["removed"] = set(plan.release)
        info["updated"] = (updated | set(info.get("updated", ()))) & staying
        # Neutron reports a removal only for a port in `current`.
        info["current"] = {*self._ledger.entries, *plan.wire, *self._repairs.suspects()}
        # Neutron need only look after the rows on other bridges that still exist.
        not_ready = set(filter(self.ovs.port_exists, not_ready - reading.dead))
        return info, ancillary, resyncs, not_ready

    def _read_or_fail(self) -> Reading:
        reading = self._replica.read()
        if reading is None:
            raise RuntimeError("OVSDB cannot be read: leaving all ports as they are")
        return reading

    def process_activated_bindings(self, port_info: Any, activated: set[str]) -> None:
        super().process_activated_bindings(port_info, activated)
        for port_id in activated:
            compat.forget_source_binding(self, port_id)

    def process_network_ports(self, port_info: Any, provisioning_needed: bool) -> Any:
        self._busy = True
        plan, reading = self._plan, self._reading
        # Stock wires first, and so deletes a new holder's flows with the old one's.
        released = self._release(plan, reading)
        admitted, abandoned = self._ledger.admit(plan, reading)
        for port_id in abandoned:
            LOG.error("Gave up tearing down port %s: a live port waits for it", port_id)
        self._repairs.suspect(plan, reading, released | admitted, time.monotonic())
        self._repairs.noticed(*self._noticed)

        wired = self._ledger.wired()
        self.sg_agent.devices_to_refilter &= wired
        if self._rewire:
            # QoS, for one, does nothing for a port that it believes to be set up.
            for port_id in wired - admitted:
                self.ext_manager.delete_port(self.context, {"port_id": port_id})
        work = {
            "current": wired,
            "added": port_info["added"] & wired,
            "updated": port_info["updated"] & wired,
            "re_added": port_info["re_added"],
            "removed": set(),
        }
        failed = super().process_network_ports(
            work, provisioning_needed or self._rewire
        )
        for port_id in work["added"] | work["updated"]:
            ok = port_id not in failed["added"]
            self._ledger.attempted(port_id, ok, time.monotonic())
        return {"added": set(), "removed": set()}  # The ledger retries, not the loop.

    def update_retries_map_and_remove_devs_not_to_retry(
        self, failed: Any, failed_ancillary: Any, retries: Any
    ) -> Any:
        """The last call of an iteration that raised nothing."""
        # A port whose wiring has failed still runs on the flows of the earlier run.
        if self._ledger.complete():
            self._sweep_if_due()
        self._leftovers.rewired()
        self._unfinished = self._rewire = False
        self._synced = True
        if self._early:
            return retries  # Ancillary ports' tries are counted in iterations.
        return super().update_retries_map_and_remove_devs_not_to_retry(
            failed, failed_ancillary, retries
        )

    def _sweep_if_due(self) -> None:
        if self._sweep.due(time.monotonic()):
            super().cleanup_stale_flows()
            self.int_br.swept = True
            if not self._sweep.count:
                for port_id in report_absent_ports(self, self._replica.read):
                    self._repairs.record(port_id, "stale_status")
            self._sweep.done()
            footprint.return_free_memory()
        self._sweep.synced(time.monotonic())

    def loop_count_and_wait(self, start_time: float, port_stats: Any) -> None:
        elapsed = max(0.0, time.time() - start_time)
        if not self._unfinished:
            self._repairs.confirm(time.monotonic() - elapsed - self._interval / 2)
        super().loop_count_and_wait(start_time, port_stats)
        if not self._synced:
            # Only in iteration 0 does Neutron ask l2population for all its entries.
            self.iter_num = 0
        if self.conf.ovs_fix.wake_on_change:
            self._early = self._pacer.wait(elapsed, self._busy, self._unfinished)
        self._busy = False

    # Teardown

    def _release(self, plan: Plan, reading: Reading) -> set[str]:
        """Run Neutron's teardown. Returns the ports for which it succeeded."""
        # One that has failed before goes alone, so that it cannot hold up the rest.
        alone = {id_ for id_ in plan.release if self._ledger.entries[id_].leaving}
        batches = [plan.release.keys() - alone, *({port_id} for port_id in alone)]
        for batch in filter(None, batches):
            try:
                for port_id in batch:
                    self._park(plan.release[port_id], reading)
                    self._leftovers.recall(port_id)
                failed = self.treat_devices_removed(batch)
                for port_id in batch:
                    # Neutron does this only for a number that nobody has taken since.
                    self.int_br.uninstall_flows(in_port=plan.release[port_id].ofport)
            except oslo_messaging.MessagingException:
                raise  # No fault of these ports, and wiring would fail as well.
            except Exception:
                LOG.exception("Teardown of ports %s failed and will be retried", batch)
                failed = batch
            for port_id in batch:
                self._ledger.released(port_id, port_id not in failed, time.monotonic())
        return plan.release.keys() - self._ledger.entries.keys()

    def _park(self, plug: Plug, reading: Reading) -> None:
        """If the device returns, its old tag may belong to another network by then."""
        if plug.name in reading.dead:
            dead_vlan = compat.ovs_constants().DEAD_VLAN_TAG
            self.int_br.set_db_attribute(
                "Port", plug.name, "tag", dead_vlan, log_errors=False
            )

    def port_bound(self, port: Any, *args: Any) -> Any:
        self._leftovers.remember(port, fixed_ips=args[4])
        return super().port_bound(port, *args)

    def port_unbound(self, vif_id: str, *args: Any, **kwargs: Any) -> None:
        """Both ways out end here: a port leaves the bridge, or is deleted by API."""
        network, _vif, _network_id = self._get_port_lvm_and_vif(vif_id)
        if network:
            last = network.vif_ports.keys() == {vif_id}
            self._leftovers.port_left(
                vif_id, network.vlan, last or self._lives_on(vif_id)
            )
            if last:
                self._leftovers.vlan_freed(network.vlan)
        super().port_unbound(vif_id, *args, **kwargs)
        self._clean_network_ports(vif_id)

    def _lives_on(self, port_id: str) -> bool:
        """Is the port only being replugged, or moving to another host?"""
        port = self.plugin_rpc.remote_resource_cache.get_resource_by_id("Port", port_id)
        return bool(port) and (
            port_id in self._plan.wire
            or any(
                binding.host not in ("", self.conf.host)
                or (binding.profile or {}).get("migrating_to")
                for binding in port.bindings
            )
        )

    # Outside the iteration

    def cleanup_stale_flows(self) -> None:
        self._sweep.request()

    def _handle_ovs_restart(self, polling_manager: Any) -> None:
        self._rewire = True
        self._leftovers.ovs_restarted()
        super()._handle_ovs_restart(polling_manager)
        compat.restore_qos_flow(self)

    def _pushed(self, *_args: Any, **_kwargs: Any) -> None:
        """Every host hears of every port in the cloud. Wake only for our own."""
        ours = self._ledger.entries.keys()
        for port_id in ours & set(self.activated_bindings):
            self._pacer.hurry(port_id)  # A migrated guest is dark until it is wired.
        pushed = self.updated_ports | self.deleted_ports | self.deactivated_bindings
        if ours & pushed or self.sg_agent.firewall_refresh_needed():
            self._pacer.nudge()

    def _report_state(self) -> None:
        self.agent_state["configurations"]["repairs"] = dict(self._repairs.counts)
        super()._report_state()
