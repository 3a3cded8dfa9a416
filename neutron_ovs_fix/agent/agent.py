"""The one subclass of Neutron's agent. It decides nothing: it passes calls on."""

from __future__ import annotations

import functools
import itertools
import time
from typing import Any

from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_neutron_agent
from neutron_lib import constants
from oslo_config import cfg
from oslo_log import log as logging

from neutron_ovs_fix import background, options, stock
from neutron_ovs_fix.agent import assembly, bridge, compat, footprint, owners, seams
from neutron_ovs_fix.agent.compat import StockAgent
from neutron_ovs_fix.agent.l2population import Entries
from neutron_ovs_fix.agent.repairs import Repairs
from neutron_ovs_fix.agent.sweep import Stage
from neutron_ovs_fix.agent.tunnels import Tunnels, stop_flooding
from neutron_ovs_fix.core.ledger import Need
from neutron_ovs_fix.switch.writer import Writer

LOG = logging.getLogger(__name__)


class Agent(ovs_neutron_agent.OVSNeutronAgent):
    def __init__(
        self,
        bridge_classes: dict[str, Any],
        ext_manager: Any,
        conf: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        _log_release()
        conf = conf or cfg.CONF
        conf.register_opts(options.OPTIONS, options.GROUP)
        # Neutron's __init__ sets up the bridges, and starts its workers and its state
        # reports. So these have to come before it.
        footprint.quieten_idle_workers()
        footprint.shorten_privsep_log()
        interval, clock = conf.AGENT.polling_interval, time.monotonic
        self._repairs = Repairs(conf.host)
        self._pushes = background.Backlog("carry out a push", interval, clock)
        self._tunnels = Tunnels(self, self._pushes, clock)
        self._entries = Entries(self, self._pushes)
        writer = Writer(interval, clock)
        self._starting, self._handling_restart = True, False
        # Up to Neutron 24, __init__ looks up the global OVSNeutronAgent for its own
        # call to super(), so restore that meanwhile.
        with stock.agent_class(StockAgent), compat.reading_conjunction_ids_as_text():
            classes = bridge.replace_classes(bridge_classes, writer)
            super().__init__(classes, ext_manager, conf, *args, **kwargs)
        seams.require_attributes(self)
        early = assembly.Early(
            self._repairs, self._tunnels, self._entries, writer, self._pushes
        )
        self._reconciler, self._loop = assembly.assemble(self, super(), early, clock)
        self._starting = False

    @staticmethod
    def _get_ofport_moves(current: dict[str, int], previous: dict[str, int]) -> Any:
        """Going to ofport -1 is not a move (Neutron bug 1992109).

        The ledger decides what happens to such a port. This keeps Neutron's own list
        of updated ports, which it logs and counts, in agreement with that.
        """
        live = {k: n for k, n in current.items() if n != ovs_lib.INVALID_OFPORT}
        return StockAgent._get_ofport_moves(live, previous)

    # The server's pushes, which arrive on other threads

    def port_update(self, context: Any, **kwargs: Any) -> None:
        if self._starting or not self._loop.takes_as_echo(kwargs["port"]["id"]):
            super().port_update(context, **kwargs)

    def network_update(self, context: Any, **kwargs: Any) -> None:
        """Neutron asks the server here, and would not ask again."""
        push = functools.partial(super().network_update, context, **kwargs)
        network_id = kwargs["network"]["id"]

        def push_while_it_is_here() -> None:
            if network_id in self.vlan_manager.mapping:
                push()

        self._pushes.run(("network", network_id), push_while_it_is_here)

    def tunnel_update(self, context: Any, **kwargs: Any) -> None:
        if self.enable_tunneling:
            push = functools.partial(super().tunnel_update, context, **kwargs)
            self._tunnels.carry_out(
                kwargs.get("tunnel_type", ""), kwargs.get("tunnel_ip", ""), push
            )

    def tunnel_delete(self, context: Any, **kwargs: Any) -> None:
        address, delete = kwargs.get("tunnel_ip", ""), super().tunnel_delete

        def push() -> None:
            self._tunnels.retire(kwargs.get("tunnel_type", ""), address)
            delete(context, **kwargs)

        if self.enable_tunneling:
            self._tunnels.carry_out(kwargs.get("tunnel_type", ""), address, push)

    def fdb_add(self, context: Any, fdb_entries: Any) -> None:
        push = functools.partial(super().fdb_add, context)
        if self.enable_tunneling:
            self._tunnels.carry_out_entries(push, fdb_entries)

    def fdb_remove(self, context: Any, fdb_entries: Any) -> None:
        push = functools.partial(super().fdb_remove, context)
        if self.enable_tunneling:
            self._tunnels.carry_out_entries(push, fdb_entries)

    def add_fdb_flow(
        self, br: Any, port_info: Any, remote_ip: str, lvm: Any, ofport: int
    ) -> None:
        self._entries.heard(lvm, port_info, ofport, is_there=True)
        self._tunnels.heard_of_flooding(lvm.vlan, ofport)
        if port_info != constants.FLOODING_ENTRY and ofport not in lvm.tun_ofports:
            # The server says so only for a host's first ports, by its own count.
            super().add_fdb_flow(br, constants.FLOODING_ENTRY, remote_ip, lvm, ofport)
        super().add_fdb_flow(br, port_info, remote_ip, lvm, ofport)

    def del_fdb_flow(
        self, br: Any, port_info: Any, remote_ip: str, lvm: Any, ofport: int
    ) -> None:
        self._entries.heard(lvm, port_info, ofport, is_there=False)
        if port_info == constants.FLOODING_ENTRY and ofport not in lvm.tun_ofports:
            stop_flooding(self, lvm, {ofport})
        super().del_fdb_flow(br, port_info, remote_ip, lvm, ofport)

    # The switch has lost flows

    def setup_integration_br(self) -> None:
        groups = self.conf.SECURITYGROUP
        driver = (groups.firewall_driver or "") if groups.enable_security_group else ""
        if self._starting and driver and "noop" not in driver.lower():
            self.int_br.before_first_flow = functools.partial(
                assembly.close_rows_on_an_empty_switch, self.int_br
            )
        super().setup_integration_br()
        self.int_br.before_first_flow = None

    def setup_physical_bridges(self, bridge_mappings: dict[str, str]) -> None:
        """Neutron shuts br-int's end of a link only after it has opened the other."""
        for name in bridge_mappings.values():
            self.int_br.shut(compat.patch_ports(name)[0])
        super().setup_physical_bridges(bridge_mappings)

    def _handle_ovs_restart(self, polling_manager: Any) -> None:
        # Given the polling manager, Neutron would restart ovsdb-client to hear of all
        # rows again. The ledger has no need of that, and guests are waiting.
        neutron = functools.partial(super()._handle_ovs_restart, None)

        def set_bridges_up() -> None:
            neutron()
            compat.restore_qos_flow(self)

        self._handling_restart = True
        self._loop.recover(set_bridges_up)
        self._handling_restart = False

    def _reconfigure_physical_bridges(self, bridges: list[str]) -> Any:
        """After a reconnect to OVSDB, Neutron takes every bridge for a new one."""
        intact = {
            br.br_name
            for br in self.phys_brs.values()
            if br.br_name in bridges and br.is_intact()
        }
        bridges = [
            name for name in bridges if name in self.added_bridges or name not in intact
        ]
        self._loop.guard(lambda: self._loop.bridges_made_anew(bridges))
        recreated = super()._reconfigure_physical_bridges(bridges)
        if recreated:
            self._reconciler.bridge_recreated()
        return recreated

    def _report_state(self) -> None:
        self.agent_state["configurations"]["repairs"] = dict(self._repairs.counts)
        if self._handling_restart:
            background.start(super()._report_state)  # No filter may wait for this.
        else:
            super()._report_state()

    # One iteration, in the order of Neutron's loop

    def check_ovs_status(self) -> Any:
        status = super().check_ovs_status()
        self._loop.has_switch = status != compat.CONSTANTS.OVS_DEAD
        is_unfinished = self._loop.has_switch and self._loop.is_recovering
        return compat.CONSTANTS.OVS_RESTARTED if is_unfinished else status

    def tunnel_sync(self) -> Any:
        if self._loop.is_replaying:
            return True  # Guests wait for this iteration, so do it in the next.
        must_retry = super().tunnel_sync()
        self._reconciler.sweep.knows_tunnels = not must_retry
        unmade = () if self.l2_pop else list(self.tun_br.unmade_tunnels)
        for address, kind in itertools.product(unmade, self.tunnel_types):
            again = functools.partial(
                self.tunnel_update, self.context, tunnel_ip=address, tunnel_type=kind
            )
            self._pushes.add(("tunnel", kind, address), again)
        return must_retry

    def _agent_has_updates(self, polling_manager: Any) -> bool:
        return self._loop.has_work(bool(super()._agent_has_updates(polling_manager)))

    def process_port_info(self, *args: Any) -> tuple[Any, ...]:
        """Begin the iteration. process_activated_bindings() fills in the ports."""
        named = compat.name_arguments(super().process_port_info, args)
        self._loop.begin(
            named["polling_manager"], named["sync"], named["updated_ports_copy"]
        )
        return {"current": set()}, {"current": set()}, 0, set()

    def check_changed_vlans(self) -> set[str]:
        """Do nothing for Neutron's events. Tags hears of each tag that changes."""
        return set()

    def process_deleted_ports(self, port_info: Any) -> None:
        """To the ledger, a delete is an update after which the port is refused."""

    def process_activated_bindings(self, port_info: Any, activated: set[str]) -> None:
        """Neutron has now handed over all that it has heard, so make the plan."""
        self._reconciler.ledger.want(activated, Need.WIRE)
        port_info.update(self._loop.plan())

    def update_stale_ofport_rules(self) -> Any:
        """This deletes the flows of ofports that have gone, so it needs a reading."""
        return super().update_stale_ofport_rules() if self._loop.has_reading else []

    def _port_info_has_changes(self, port_info: Any) -> bool:
        return self._loop.has_plan

    def process_network_ports(self, port_info: Any, provisioning_needed: bool) -> Any:
        """Returns the ports that Neutron should retry: none, since the ledger does."""
        self._loop.carry_out()
        return {"added": set(), "removed": set()}

    def treat_vif_port(self, vif_port: Any, *args: Any) -> Any:
        """Returns whether the port is to be opened."""
        neutron, owner = self._reconciler.neutron, owners.port(vif_port.vif_id)
        with neutron.failures.catching(owner.name), neutron.flows.on_behalf_of(owner):
            return super().treat_vif_port(vif_port, *args)
        return False

    def _set_port_vlan(self, port: Any, vlan: int) -> None:
        """Do nothing. From 21 on, Neutron opens the row here, before its filter."""

    @staticmethod
    def setup_arp_spoofing_protection(bridge: Any, vif: Any, details: Any) -> None:
        """Do nothing. Neutron asks for these flows when the rows are open already."""

    def _bind_devices(self, need_binding_ports: list[Any]) -> Any:
        neutron = self._reconciler.neutron
        for details in need_binding_ports if self.prevent_arp_spoofing else ():
            port_id, write = (
                details["port_id"],
                StockAgent.setup_arp_spoofing_protection,
            )
            owner = owners.filter_of(port_id)
            with neutron.failures.catching(port_id), neutron.flows.rewriting(owner):
                write(self.int_br, details["vif_port"], details)
        present = self._reconciler.wiring.open_rows(need_binding_ports)
        return super()._bind_devices(present)

    def cleanup_stale_flows(self) -> None:
        """The sweep chooses its own moment."""

    def _dispose_local_vlan_hints(self) -> None:
        """Up to 25, Neutron forgets an earlier run's VLANs after one iteration."""
        if self._reconciler.sweep.stage is Stage.DONE:
            super()._dispose_local_vlan_hints()

    def loop_count_and_wait(self, start_time: float, port_stats: Any) -> None:
        self._loop.guard(self._loop.end)
        super().loop_count_and_wait(start_time, port_stats)
        self._loop.sleep(elapsed=max(0.0, time.time() - start_time))


def _log_release() -> None:
    LOG.info("neutron-ovs-fix is running on Neutron %s", stock.release())
    if stock.is_newer_than_tested():
        LOG.warning(
            "Neutron %s is newer than any that neutron-ovs-fix was tested on. Its "
            "seams match, so going on.",
            stock.release(),
        )
