"""The one subclass of Neutron's agent. It decides nothing: it passes calls on."""

from __future__ import annotations

import functools
import itertools
import time
import typing
from typing import Any

from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_neutron_agent
from neutron_lib import constants
from oslo_config import cfg
from oslo_log import log as logging

from neutron_ovs_fix.agent import jobs, options
from neutron_ovs_fix.agent.control import health
from neutron_ovs_fix.agent.extensions.manager import BRIDGE_OVERRIDES
from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.iteration.loop import Loop
from neutron_ovs_fix.agent.neutron import bridges, patches, releases, stock, tuning
from neutron_ovs_fix.agent.neutron.protocols import Stock
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.agent.neutron.tuning import Start
from neutron_ovs_fix.agent.ports.port import Need
from neutron_ovs_fix.agent.recovery import adoption
from neutron_ovs_fix.agent.recovery.sweep import Stage
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.agent.telemetry.repairs import Repairs
from neutron_ovs_fix.agent.wiring import wiring
from neutron_ovs_fix.agent.wiring.entry_pushes import EntryPushes
from neutron_ovs_fix.agent.wiring.l2population import Entries, Entry
from neutron_ovs_fix.agent.wiring.parts import Parts
from neutron_ovs_fix.agent.wiring.tunnels import PUSH, Tunnels, stop_flooding

LOG = logging.getLogger(__name__)

_BY_PHYSICAL_NETWORK = "phys_brs", "int_ofports", "phys_ofports"


class Agent(ovs_neutron_agent.OVSNeutronAgent):
    def __init__(
        self,
        bridge_classes: dict[str, Any],
        ext_manager: Any,
        conf: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if stock.major_release() > stock.NEWEST_TESTED:
            LOG.warning(
                "Neutron %s is newer than any that neutron-ovs-fix was tested on. Its "
                "methods have not changed, so going on.",
                stock.release(),
            )
        conf = conf or cfg.CONF
        conf.register_opts(options.OPTIONS, options.GROUP)
        for key in options.unknown_keys(conf):
            LOG.warning("Ignoring %s, which is no option of neutron-ovs-fix", key)
        tuning.set_worker_poll()
        tuning.shorten_privsep_log()
        self._jobs = jobs.Jobs(conf.AGENT.polling_interval, time.monotonic)
        writer = Writer(self._jobs.interval, self._jobs.clock)
        self._repairs = Repairs(conf.host, self._jobs)
        self._tunnels = Tunnels(self, self._jobs)
        self._entries = Entries(self, self._jobs)
        self._pushes = EntryPushes(self, self._tunnels, self._entries)
        self._starting, start = True, Start()
        with patches.apply("module", None, start), patches.apply("ids", None, start):
            classes = bridges.replace_classes(bridge_classes, writer, BRIDGE_OVERRIDES)
            super().__init__(classes, ext_manager, conf, *args, **kwargs)
        patches.require(self)
        neutron = typing.cast(Stock, super())
        self._parts = Parts(self, neutron, writer, self._tunnels, start.earlier_run)
        self._loop = Loop(self._parts, self._entries, self._repairs)
        self._restart, self._sweep = self._loop.restart, self._loop.sweep
        self._starting = False

    def daemon_loop(self) -> None:
        if path := self.conf.ovs_fix.control_socket:
            self._loop.control.open(path)
        super().daemon_loop()

    def rpc_loop(self, polling_manager: Any) -> None:
        """Up to here, Neutron may still refuse to start, or wait for the server."""
        LOG.info(
            "neutron-ovs-fix is running on Neutron %(neutron)s "
            "(neutron-ovs-fix %(version)s)",
            health.VERSIONS,
        )
        super().rpc_loop(polling_manager)

    def setup_rpc(self) -> None:
        super().setup_rpc()
        if _has_firewall(self.conf):
            adoption.ask_ahead(self, self._jobs)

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
        port_id = kwargs["port"]["id"]
        if not self._starting and self._loop.reports.takes_as_echo(port_id):
            self._parts.pacer.wake_soon()
        else:
            super().port_update(context, **kwargs)

    def network_update(self, context: Any, **kwargs: Any) -> None:
        """Neutron asks the server here, and would not ask again."""
        push = functools.partial(super().network_update, context, **kwargs)
        network_id = kwargs["network"]["id"]

        def push_while_it_is_here() -> None:
            if network_id in self.vlan_manager.mapping:
                push()

        self._jobs.run(PUSH, push_while_it_is_here, network_id)

    def tunnel_update(self, context: Any, **kwargs: Any) -> None:
        self._tunnels.carry_out(super().tunnel_update, context, kwargs)

    def tunnel_delete(self, context: Any, **kwargs: Any) -> None:
        if not self._starting and self.l2_pop:  # The host may have a new address.
            self._parts.client.forget_endpoints({kwargs.get("tunnel_ip", "")})
        self._tunnels.carry_out(super().tunnel_delete, context, kwargs, retires=True)

    def fdb_add(self, context: Any, fdb_entries: Any) -> None:
        self._pushes.carry_out(super().fdb_add, context, fdb_entries, removes=False)

    def fdb_remove(self, context: Any, fdb_entries: Any) -> None:
        self._pushes.carry_out(super().fdb_remove, context, fdb_entries, removes=True)

    def add_fdb_flow(
        self, br: Any, port_info: Any, remote_ip: str, lvm: Any, ofport: int
    ) -> None:
        self._entries.heard(lvm, port_info, Entry(ofport, remote_ip), is_there=True)
        self._tunnels.heard_of_flooding(lvm.vlan, ofport)
        if port_info != constants.FLOODING_ENTRY and ofport not in lvm.tun_ofports:
            # The server says so only for a host's first ports, by its own count.
            super().add_fdb_flow(br, constants.FLOODING_ENTRY, remote_ip, lvm, ofport)
        super().add_fdb_flow(br, port_info, remote_ip, lvm, ofport)

    def del_fdb_flow(
        self, br: Any, port_info: Any, remote_ip: str, lvm: Any, ofport: int
    ) -> None:
        self._entries.heard(lvm, port_info, Entry(ofport, remote_ip), is_there=False)
        if port_info == constants.FLOODING_ENTRY and ofport not in lvm.tun_ofports:
            stop_flooding(self, lvm, {ofport})
        super().del_fdb_flow(br, port_info, remote_ip, lvm, ofport)

    def setup_entry_for_arp_reply(
        self, br: Any, action: str, vlan: int, mac: str, address: str
    ) -> None:
        self._entries.heard_address(vlan, address, mac if action == "add" else None)
        super().setup_entry_for_arp_reply(br, action, vlan, mac, address)

    # The switch has lost flows

    def setup_integration_br(self) -> None:
        if self._starting and _has_firewall(self.conf):
            self.int_br.before_first_flow = functools.partial(
                adoption.close_rows_on_an_empty_switch, self.int_br
            )
        super().setup_integration_br()
        self.int_br.before_first_flow = None

    def setup_physical_bridges(self, bridge_mappings: dict[str, str]) -> None:
        """Neutron shuts br-int's end of a link only after it has opened the other."""
        for name in bridge_mappings.values():
            self.int_br.shut(releases.patch_ports(name)[0])
        # Up to 17, it also forgets every bridge that it is not given.
        known = {name: dict(getattr(self, name, {})) for name in _BY_PHYSICAL_NETWORK}
        try:
            super().setup_physical_bridges(bridge_mappings)
        finally:
            for name, before in known.items():
                for network, value in before.items():
                    getattr(self, name).setdefault(network, value)

    def check_ovs_status(self) -> Any:
        status = super().check_ovs_status()
        self._restart.has_switch = status != releases.CONSTANTS.OVS_DEAD
        is_unfinished = self._restart.has_switch and self._restart.is_due
        return releases.CONSTANTS.OVS_RESTARTED if is_unfinished else status

    def _handle_ovs_restart(self, polling_manager: Any) -> None:
        self._restart.is_due = True
        if not self._parts.replica.read():
            self._parts.pacer.wake_now()  # ovsdb-server has restarted too.
            return
        # Given the polling manager, Neutron would restart ovsdb-client to hear of all
        # rows again. The ledger has no need of that, and guests are waiting.
        with self._loop.guard():
            self._restart.recover(functools.partial(super()._handle_ovs_restart, None))

    def _reconfigure_physical_bridges(self, bridges: list[str]) -> Any:
        """After a reconnect to OVSDB, Neutron takes every bridge for a new one."""
        new = [
            br.br_name
            for br in self.phys_brs.values()
            if br.br_name in bridges
            and (br.br_name in self.added_bridges or not br.is_intact())
        ]
        with self._loop.guard():
            for name in new:
                self._restart.replay.forget_lost_flows(name)
        recreated = super()._reconfigure_physical_bridges(new)
        if recreated:
            self._restart.bridge_recreated()
            self._sweep.again()
        return recreated

    def _report_state(self) -> None:
        reported = self.agent_state["configurations"]
        reported["repairs"] = dict(self._repairs.counts)
        if self._starting:
            reported["ovs_fix"] = health.STARTING
            super()._report_state()
            return
        reported["ovs_fix"] = self._loop.control.health.summary()
        report = self._loop.control.health.reporting()(super()._report_state)
        if self._restart.is_due:
            jobs.start(report)  # No filter may wait for this.
        else:
            report()

    def tunnel_sync(self) -> Any:
        if self._restart.is_due or self._restart.replay.is_under_way:
            return True  # Guests wait for this iteration, so do it in the next.
        must_retry = super().tunnel_sync()
        self._sweep.knows_tunnels = not must_retry
        unmade = () if self.l2_pop else list(self.tun_br.unmade_tunnels)
        for address, kind in itertools.product(unmade, self.tunnel_types):
            again = functools.partial(
                self.tunnel_update, self.context, tunnel_ip=address, tunnel_type=kind
            )
            self._jobs.add(PUSH, again, (kind, address))
        return must_retry

    # Neutron's own iteration only hands over what it has heard. Ours follows it.

    def _agent_has_updates(self, polling_manager: Any) -> bool:
        self._loop.reports.polling_manager = polling_manager
        can_act = self._restart.has_bridges and self._parts.replica.read()
        return bool(super()._agent_has_updates(polling_manager) and can_act)

    def process_port_info(
        self, _start: float, _manager: Any, sync: bool, *rest: Any
    ) -> Any:
        """Up to 22 it has a parameter more, before the last five."""
        self._parts.ledger.want(rest[-5], Need.UPDATE)
        if sync:
            self._loop.observer.resync()
        if sync and self.iter_num:  # The server has taken this agent for dead.
            self._loop.agreement.suspect()
        return {"current": set()}, {"current": set()}, 0, set()

    def process_deleted_ports(self, port_info: Any) -> None:
        """To the ledger, a delete is an update after which the port is refused."""
        while self.deleted_ports:
            port_id = self.deleted_ports.pop()
            self._parts.ledger.want([port_id], Need.UPDATE)
            self._loop.reports.deleted.add(port_id)

    def process_activated_bindings(self, port_info: Any, activated: set[str]) -> None:
        self._parts.ledger.want(activated, Need.WIRE)

    def check_changed_vlans(self) -> set[str]:
        return set()

    def update_stale_ofport_rules(self) -> list[str]:
        return []

    def process_network_ports(self, port_info: Any, provisioning_needed: bool) -> Any:
        return {"added": set(), "removed": set()}

    def cleanup_stale_flows(self) -> None:
        pass

    def _dispose_local_vlan_hints(self) -> None:
        """Up to 25, Neutron forgets an earlier run's VLANs after one iteration."""
        if self._sweep.stage is Stage.DONE:
            super()._dispose_local_vlan_hints()

    def loop_count_and_wait(self, start_time: float, port_stats: Any) -> None:
        changed = self._loop.iterate()
        super().loop_count_and_wait(start_time, self.get_port_stats(changed, {}))
        self._loop.sleep(elapsed=max(0.0, time.time() - start_time))

    # Neutron's wiring, which our iteration calls

    def treat_vif_port(self, vif_port: Any, *args: Any) -> Any:
        """Returns whether the port is to be opened."""
        with wiring.on_behalf_of(self._parts, vif_port.vif_id):
            return super().treat_vif_port(vif_port, *args)
        return False

    def _set_port_vlan(self, port: Any, vlan: int) -> None:
        """Do nothing. From 21 on, Neutron opens the row here, before its filter."""

    @staticmethod
    def setup_arp_spoofing_protection(bridge: Any, vif: Any, details: Any) -> None:
        """Do nothing. Neutron asks for these flows when the rows are open already."""

    def _bind_devices(self, need_binding_ports: list[Any]) -> Any:
        parts, write = self._parts, StockAgent.setup_arp_spoofing_protection
        for details in need_binding_ports if self.prevent_arp_spoofing else ():
            owner = Owner(Kind.FILTER, details["port_id"])
            with wiring.on_behalf_of(parts, owner.name), parts.writer.rewriting(owner):
                write(self.int_br, details["vif_port"], details)
        return super()._bind_devices(wiring.open_rows(parts, need_binding_ports))


def _has_firewall(conf: Any) -> bool:
    """Neutron has yet to load the driver."""
    groups = conf.SECURITYGROUP
    driver = groups.firewall_driver if groups.enable_security_group else None
    return "noop" not in (driver or "noop").lower()
