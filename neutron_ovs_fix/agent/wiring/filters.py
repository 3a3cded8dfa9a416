"""Make each port the owner of its filter in the openvswitch firewall."""

from __future__ import annotations

from typing import Any, Callable

from neutron_ovs_fix.agent.flows.messages import mac_text
from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.agent.wiring.remote_groups import RemoteGroups


class _Undeferred:
    """The driver's queue would hide on whose behalf each flow was asked for."""

    def __init__(self, bridge: Any, apply_flows: Callable[[], None]) -> None:
        self.br, self.apply_flows = bridge, apply_flows
        self.delete_flows = bridge.delete_flows

    def add_flow(self, flow_group_id: Any = None, **flow: Any) -> None:
        # The server keeps an address pair's MAC as it was typed. ovs-ofctl is strict.
        for key in flow.keys() & {"dl_src", "dl_dst", "arp_sha", "nd_tll"}:
            if str(flow[key]).count(":") < 5:
                flow[key] = mac_text(flow[key])
        self.br.add_flow(**flow)


class Filters:
    def __init__(self, driver: Any, writer: Writer, earlier_run: list[str]) -> None:
        self._driver, self._writer = driver, writer
        self.groups = RemoteGroups(driver, writer, earlier_run)
        self.bridge = _Undeferred(driver.int_br.br, self._apply_flows)
        self._has_new_filters = False
        patches.apply("firewall", driver, self)

    def release(self, port_id: str) -> None:
        """Take whatever Neutron's teardown has left, or has not come to."""
        self._writer.release(Owner(Kind.FILTER, port_id))
        self._writer.release(Owner(Kind.BYPASS, port_id))
        self.groups.set_needs(port_id)

    def _apply_flows(self) -> None:
        """Next, the driver clears the connections that the old filters had refused."""
        if self._has_new_filters:
            self._has_new_filters = False
            self._writer.commit()

    def write(self, neutron: Callable[[Any], None], port: Any) -> None:
        with self._writer.rewriting(Owner(Kind.FILTER, port.id), mute_deletes=True):
            with self.groups.collecting(port.id):
                neutron(port)
            self._writer.release(Owner(Kind.BYPASS, port.id))
            self._has_new_filters = True

    def replace(self, _neutron: Any, port: Any, old_port: Any) -> None:
        """Neutron writes the filter twice, to leave no gap. A bundle leaves none."""
        self._driver._set_port_filters(port)

    def delete(self, neutron: Callable[[Any], None], port: Any) -> None:
        """Neutron deletes by MAC too, and so would take an address pair's flows from
        another port that has the same pair."""
        with self._writer.rewriting(Owner(Kind.FILTER, port.id), mute_deletes=True):
            neutron(port)
            self.groups.set_needs(port.id)

    def write_bypass(
        self, neutron: Callable[..., None], port_id: str, *args: Any, **kwargs: Any
    ) -> None:
        with self._writer.rewriting(Owner(Kind.BYPASS, port_id), mute_deletes=True):
            neutron(port_id, *args, **kwargs)
