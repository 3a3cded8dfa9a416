"""Neutron's agent, told by the ledger what to wire and what to tear down."""

from __future__ import annotations

import time
from typing import Any

import oslo_messaging
from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_neutron_agent
from oslo_log import log as logging

from neutron_ovs_fix import options, stock
from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.bridge import IntegrationBridge
from neutron_ovs_fix.agent.firewall import FirewallLeftovers
from neutron_ovs_fix.agent.ledger import Ledger, Plug, Reading
from neutron_ovs_fix.agent.replica import Replica

LOG = logging.getLogger(__name__)
StockAgent = ovs_neutron_agent.OVSNeutronAgent


class Agent(ovs_neutron_agent.OVSNeutronAgent):
    _rewire = False  # OVS has lost its flows, and they are not all back yet.
    _unfinished = True  # The last iteration with work failed, or none has run.

    def __init__(self, bridge_classes: Any, *args: Any, **kwargs: Any) -> None:
        br_int = IntegrationBridge.replacing(bridge_classes["br_int"])
        with stock.agent_class(StockAgent):  # Through 24, its super() call names it.
            super().__init__({**bridge_classes, "br_int": br_int}, *args, **kwargs)
        self.conf.register_opts(options.OPTIONS, options.GROUP)
        self._interval = self.conf.AGENT.polling_interval
        self._ledger = Ledger(self._interval, time.monotonic)
        self._replica = Replica(self.ovs.ovsdb, self.int_br.br_name)
        self.int_br.following = self._ledger, self._replica
        self._firewall = FirewallLeftovers(
            self.sg_agent.firewall, self.int_br, self.conf.ovs_fix.flush_conntrack
        )

    @staticmethod
    def _get_ofport_moves(current: dict[str, int], previous: dict[str, int]) -> Any:
        """Going to ofport -1 is not a move (Neutron bug 1992109)."""
        live = {k: n for k, n in current.items() if n != ovs_lib.INVALID_OFPORT}
        return StockAgent._get_ofport_moves(live, previous)

    def _handle_ovs_restart(self, polling_manager: Any) -> None:
        self._rewire = True
        self._firewall.ovs_restarted()
        super()._handle_ovs_restart(polling_manager)
        compat.restore_qos_flow(self)

    # One iteration, in the order of Neutron's loop

    def _agent_has_updates(self, polling_manager: Any) -> bool:
        reading = self._replica.read()
        return reading is not None and bool(
            super()._agent_has_updates(polling_manager) or self._has_work(reading)
        )

    def _has_work(self, reading: Reading) -> bool:
        return self._unfinished or self._rewire or any(self._ledger.compare(reading))

    def _read(self) -> Reading:
        if reading := self._replica.read():
            return reading
        raise RuntimeError("OVSDB cannot be read: leaving all ports as they are")

    def process_port_info(
        self, start: float, polling_manager: Any, sync: bool, *args: Any
    ) -> tuple[Any, ...]:
        self._unfinished = True
        updated = set(args[-5])  # updated_ports_copy, before Neutron prunes it.
        self._read()
        info, ancillary, resyncs, not_ready = super().process_port_info(
            start, polling_manager, sync, *args
        )
        self._reading = self._read()
        self._plan = self._ledger.compare(self._reading)
        self._correct(info, updated, sync)
        # Neutron need only wait for rows on other bridges that still exist.
        not_ready = set(filter(self.ovs.port_exists, not_ready - self._reading.dead))
        return info, ancillary, resyncs, not_ready

    def _correct(self, info: Any, updated: set[str], sync: bool) -> None:
        """Put the plan in place of what the events said."""
        plan = self._plan
        staying = self._ledger.wired() - plan.release.keys()
        again = staying if sync or self._rewire else plan.retry | plan.announce
        info["added"] = plan.wire.keys() | again
        info["re_added"] = set(plan.announce)
        info["removed"] = set(plan.release)
        info["updated"] = updated.union(info.get("updated", ())) & staying
        info["current"] = {*self._ledger.entries, *plan.wire}

    def process_activated_bindings(self, port_info: Any, activated: set[str]) -> None:
        super().process_activated_bindings(port_info, activated)
        for port_id in activated:
            compat.forget_source_binding(self._server_port(port_id), self.conf.host)

    def process_network_ports(self, port_info: Any, provisioning_needed: bool) -> Any:
        stayed = self._make_room()  # Stock wires first, and so wipes the new flows.
        wired = self._ledger.wired()
        self.sg_agent.devices_to_refilter &= wired
        for port_id in stayed if self._rewire else ():
            # QoS, for one, does nothing for a port that it believes to be set up.
            self.ext_manager.delete_port(self.context, {"port_id": port_id})
        work = {key: port_info[key] & wired for key in ("added", "updated", "re_added")}
        failed = super().process_network_ports(
            {**work, "current": wired, "removed": set()},
            provisioning_needed or self._rewire,
        )
        for port_id in work["added"] | work["updated"]:
            self._ledger.after_attempt(port_id, port_id in failed["added"])
        return {"added": set(), "removed": set()}  # The ledger retries, not the loop.

    def update_retries_map_and_remove_devs_not_to_retry(self, *args: Any) -> Any:
        """The last call of an iteration that raised nothing."""
        self._succeeded()
        return super().update_retries_map_and_remove_devs_not_to_retry(*args)

    def _succeeded(self) -> None:
        self._firewall.rewired()
        self._unfinished = self._rewire = False

    # Teardown

    def _make_room(self) -> set[str]:
        """Release, then admit. Returns the ports that were there throughout."""
        release = self._plan.release
        # One that has failed before goes alone, so that it cannot hold up the rest.
        alone = {id_ for id_ in release if self._ledger.entries[id_].leaving}
        for batch in filter(None, [release.keys() - alone, *({id_} for id_ in alone)]):
            failed = self._tear_down({id_: release[id_] for id_ in batch})
            for port_id in batch:
                self._ledger.after_teardown(port_id, port_id in failed)
        stayed = self._ledger.wired()
        for port_id in self._ledger.admit(self._plan, self._reading):
            LOG.error("Gave up tearing down port %s: a live port waits for it", port_id)
        return stayed

    def _tear_down(self, plugs: dict[str, Plug]) -> Any:
        """Returns the ports for which it failed."""
        try:
            for port_id, plug in plugs.items():
                self._firewall.recall(port_id)
                if plug.name in self._reading.dead:
                    # If the device returns, its tag may be another network's by then.
                    dead_vlan = compat.CONSTANTS.DEAD_VLAN_TAG
                    self.int_br.set_db_attribute(
                        "Port", plug.name, "tag", dead_vlan, log_errors=False
                    )
            failed = self.treat_devices_removed(set(plugs))
            for plug in plugs.values():
                # Neutron does this only for a number that nobody has taken since.
                self.int_br.uninstall_flows(in_port=plug.ofport)
            return failed
        except oslo_messaging.MessagingException:
            raise  # No fault of these ports, and wiring would fail as well.
        except Exception:
            LOG.exception("Teardown of ports %s failed and will be retried", set(plugs))
            return set(plugs)

    def port_bound(self, port: Any, *args: Any) -> Any:
        self._firewall.port_bound(port, fixed_ips=args[4])
        return super().port_bound(port, *args)

    def port_dead(self, port: Any, *args: Any, **kwargs: Any) -> None:
        """Close a row that teardown has already put on the dead VLAN.

        Neutron writes no drop flow for such a row, and its firewall would still take
        the row's old local VLAN from other_config, although that may have gone to
        another network.
        """
        super().port_dead(port, *args, **kwargs)
        config = self.int_br.db_get_val("Port", port.port_name, "other_config") or {}
        bound, _vif, _network_id = self._get_port_lvm_and_vif(port.vif_id)
        if "tag" in config and not bound:
            self.int_br.drop_port(in_port=port.ofport)
            self.ovs.ovsdb.db_remove(
                "Port", port.port_name, "other_config", "tag"
            ).execute(check_error=True)

    def port_unbound(self, vif_id: str, *args: Any, **kwargs: Any) -> None:
        """Both ways out end here: a port leaves the bridge, or is deleted by API."""
        network, _vif, _network_id = self._get_port_lvm_and_vif(vif_id)
        if network:
            last = network.vif_ports.keys() == {vif_id}
            one_by_one = not last and not self._lives_on(vif_id)
            self._firewall.port_left(vif_id, network.vlan, flush=one_by_one)
            if last:
                self._firewall.vlan_freed(network.vlan)
        super().port_unbound(vif_id, *args, **kwargs)
        self._clean_network_ports(vif_id)

    def _lives_on(self, port_id: str) -> bool:
        """Replugged or migrating? Then its connections are its peers' too."""
        port = self._server_port(port_id)
        if not port:
            return False
        return port_id in self._plan.wire or any(
            b.host not in ("", self.conf.host) or (b.profile or {}).get("migrating_to")
            for b in port.bindings
        )

    def _server_port(self, port_id: str) -> Any:
        return self.plugin_rpc.remote_resource_cache.get_resource_by_id("Port", port_id)
