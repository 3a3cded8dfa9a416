"""Make each port the owner of its filter in the openvswitch firewall."""

from __future__ import annotations

import functools
from typing import Any, Callable

from neutron_ovs_fix.agent import owners
from neutron_ovs_fix.agent.remote_groups import RemoteGroups
from neutron_ovs_fix.switch.writer import Writer


class _Undeferred:
    """The driver's queue would hide on whose behalf each flow was asked for."""

    def __init__(self, bridge: Any, apply_flows: Callable[[], None]) -> None:
        self.br, self.apply_flows = bridge, apply_flows
        self.delete_flows = bridge.delete_flows

    def add_flow(self, flow_group_id: Any = None, **flow: Any) -> None:
        self.br.add_flow(**flow)


class Filters:
    def __init__(self, driver: Any, writer: Writer, groups: RemoteGroups) -> None:
        self._driver, self._writer, self.groups = driver, writer, groups
        self._has_new_filters = False
        driver.int_br = _Undeferred(driver.int_br.br, self._apply_flows)
        wrappers: dict[str, Callable[..., None]] = {
            "_set_port_filters": self._write,
            "delete_all_port_flows": self._delete,
            "_initialize_egress_no_port_security": self._write_bypass,
            "_remove_egress_no_port_security": self._delete_bypass,
        }
        for name, wrapper in wrappers.items():
            setattr(driver, name, functools.partial(wrapper, getattr(driver, name)))
        driver._update_flows_for_port = self._replace

    def release(self, port_id: str) -> None:
        """Take whatever Neutron's teardown has left, or has not come to."""
        self._writer.release(owners.filter_of(port_id))
        self._writer.release(owners.bypass_of(port_id))
        self.groups.set_needs(port_id)

    def _apply_flows(self) -> None:
        """Next, the driver clears the connections that the old filters had refused."""
        if self._has_new_filters:
            self._has_new_filters = False
            self._writer.commit()

    def _write(self, neutron: Callable[[Any], None], port: Any) -> None:
        with self._writer.rewriting(owners.filter_of(port.id), mute_deletes=True):
            with self.groups.collecting(port.id):
                neutron(port)
            self._writer.release(owners.bypass_of(port.id))
            self._has_new_filters = True

    def _replace(self, port: Any, old_port: Any) -> None:
        """Neutron writes the filter twice, to leave no gap. A bundle leaves none."""
        self._driver._set_port_filters(port)

    def _delete(self, neutron: Callable[[Any], None], port: Any) -> None:
        """Neutron deletes by MAC too, and so would take an address pair's flows from
        another port that has the same pair."""
        with self._writer.rewriting(owners.filter_of(port.id), mute_deletes=True):
            neutron(port)
            self.groups.set_needs(port.id)

    def _write_bypass(
        self, neutron: Callable[..., None], port_id: str, *args: Any, **kwargs: Any
    ) -> None:
        with self._writer.rewriting(owners.bypass_of(port_id), mute_deletes=True):
            neutron(port_id, *args, **kwargs)

    _delete_bypass = _write_bypass
