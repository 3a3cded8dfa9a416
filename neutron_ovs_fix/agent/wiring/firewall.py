"""The firewall, which is one of two kinds.

The openvswitch driver writes flows that name a port's ofport. The iptables drivers
write chains that name its device, and delete its connections along with them.
"""

from __future__ import annotations

import contextlib
from typing import Any, Collection, Iterable, Iterator

from neutron.agent.common import ovs_lib

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.neutron.bridges import IntegrationBridge
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.agent.wiring.ipsets import Ipsets


class Firewall:
    def __init__(self, sg_agent: Any, bridge: IntegrationBridge, jobs: Jobs) -> None:
        self._sg_agent, self._bridge = sg_agent, bridge
        self._driver = sg_agent.firewall
        self.uses_flows = hasattr(self._driver, "conj_ip_manager")
        self.uses_chains = hasattr(self._driver, "iptables")
        self._has_failed = self.is_tearing_down = False
        if self.uses_chains:
            patches.apply("sg_agent", sg_agent, self)
            self._first_apply = patches.apply("iptables", self._driver, self)
        if hasattr(self._driver, "ipset"):
            Ipsets(self._driver, jobs)

    @contextlib.contextmanager
    def defer_apply(self, _neutron: Any) -> Iterator[None]:
        """After an error Neutron applies what it has so far. Until it has succeeded
        once, that is no port at all, and every running guest would lose its chains."""
        self._driver.filter_defer_apply_on()
        yield
        self._first_apply.close()
        self._driver.filter_defer_apply_off()

    def remove_filters(self, neutron: Any, port_ids: Collection[str]) -> None:
        """A parked port keeps its chains. They name no ofport, so they harm nobody.

        Removing them would end the connections of a guest that is only suspended.
        """
        if not self.is_tearing_down:
            neutron(port_ids)

    def filtered(self, port_ids: Iterable[str]) -> set[str]:
        """Those of these ports that the driver holds a filter for."""
        # The openvswitch driver copies its `ports` each time. The noop one has None.
        holder = self._driver.sg_port_map if self.uses_flows else self._driver
        known = holder.ports or ()
        return {port_id for port_id in port_ids if port_id in known}

    def has_skipped(self, port_id: str) -> bool:
        """The driver silently skips a row that was replaced during its wiring."""
        if not self.uses_flows:
            return False
        known = self._driver.sg_port_map
        return port_id not in known.ports and port_id not in known.unfiltered

    def take_changed(self) -> set[str]:
        """The ports whose security groups have changed since the last call."""
        changed: set[str] = self._sg_agent.devices_to_refilter
        self._sg_agent.devices_to_refilter = set()
        return changed

    @contextlib.contextmanager
    def refiltering(self, port_ids: Collection[str]) -> Iterator[set[str]]:
        """Have Neutron's wiring refresh these filters too.

        Yields the set that it works on, to which pushes may add more ports. Neutron
        forgets them all if it raises.
        """
        due = self._sg_agent.devices_to_refilter
        due.update(self.filtered(port_ids))
        try:
            yield due
        finally:
            if self._sg_agent.devices_to_refilter is due:
                due.difference_update(port_ids)  # Neutron did not get that far.

    def has_lost_its_flows(self) -> bool:
        """Neutron also sees a restart if somebody deletes just its canary flow.

        Beside iptables, flows keep a guest from using another's MAC or address in ARP.
        """
        if self.uses_chains:
            flows = self._bridge.dump_flows(CONSTANTS.ARP_SPOOF_TABLE)
            return all(flow.priority for flow in flows)
        return self.uses_flows and all(flow.priority for flow in self.egress_flows())

    def egress_flows(self) -> Any:
        """The driver gives this table a flow of priority 0 when it starts."""
        return self._bridge.dump_flows(CONSTANTS.BASE_EGRESS_TABLE)

    def remove(self, port_ids: Collection[str]) -> None:
        """The driver forgets a port even if its chains cannot be deleted."""
        has_failed, self._has_failed = self._has_failed, True
        if filtered := self.filtered(port_ids):
            self._sg_agent.remove_devices_filter(filtered)
        elif has_failed and self.uses_chains:
            self._driver.filter_defer_apply_on()
            self._driver.filter_defer_apply_off()
        self._has_failed = False

    def vlan_freed(self, vlan: int) -> None:
        """Neutron would leave a remote group's flows to the VLAN's next network."""
        if self.uses_flows:
            for table in (CONSTANTS.RULES_EGRESS_TABLE, CONSTANTS.RULES_INGRESS_TABLE):
                # Those written during a port's update have a cookie of their own.
                self._bridge.uninstall_flows(
                    table_id=table, reg6=vlan, cookie=ovs_lib.COOKIE_ANY
                )
            self._driver.conj_ip_manager.conj_ids.pop(vlan, None)
            self._driver.conj_ip_manager.flow_state.pop(vlan, None)
