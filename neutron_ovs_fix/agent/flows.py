"""Which flows each port depends on, and whether the switch has them."""

from __future__ import annotations

from typing import Any, Collection, ContextManager, Iterable

from neutron_ovs_fix.agent import owners
from neutron_ovs_fix.agent.cache import Details
from neutron_ovs_fix.agent.filters import Filters
from neutron_ovs_fix.agent.remote_groups import conjunctions
from neutron_ovs_fix.agent.routing import Routing
from neutron_ovs_fix.flows.table import Change, Owner
from neutron_ovs_fix.switch.bridge import Bridge
from neutron_ovs_fix.switch.writer import Writer


class Flows:
    def __init__(
        self,
        writer: Writer,
        integration: Bridge,
        filters: Filters | None,
        routing: Routing,
    ) -> None:
        self._writer, self._integration = writer, integration
        self._filters, self._routing = filters, routing

    def batch(self) -> ContextManager[Any]:
        """By the end of this block, the switch was given all that was asked for."""
        return self._writer.batch()

    def on_behalf_of(self, owner: Owner) -> ContextManager[Any]:
        return self._writer.on_behalf_of(owner)

    def rewriting(self, owner: Owner) -> ContextManager[Any]:
        return self._writer.rewriting(owner)

    def commit(self) -> None:
        self._writer.commit()

    def has_changes(self) -> bool:
        is_unwritten = self._filters and self._filters.groups.may_be_outdated
        return bool(is_unwritten) or self._writer.has_changes()

    def has_deletes(self) -> bool:
        """Is a flow that nobody wants any more perhaps still on the switch?"""
        return self.has_changes() and any(
            bridge.table.wide_deletes
            or not all(change.desired for change in bridge.changes().values())
            for bridge in self._writer.bridges.values()
        )

    def is_waiting(self, owner: Owner) -> bool:
        """Has the switch failed to take flows that the owner asked for earlier?"""
        bridges = self._writer.bridges.values()
        return any(bridge.is_failing for bridge in bridges) and (
            owner in self._writer.waiting_owners()
        )

    @property
    def is_a_bridge_away(self) -> bool:
        return any(bridge.is_away for bridge in self._writer.bridges.values())

    def incomplete(self, ports: Iterable[Details]) -> set[str]:
        """Those that lack their filter, their network's flows or a remote group's."""
        if not self.has_changes():
            return set()
        waiting, found = self._writer.waiting_owners(), self.exposed()
        if self._filters:
            changes = self._integration.changes().values()
            found |= self._filters.groups.incomplete(changes)
        return {
            port["port_id"]
            for port in ports
            if port["port_id"] in found
            or waiting & owners.needed_by(port["port_id"], port["network_id"])
        }

    def exposed(self) -> set[str]:
        """The ports whose filters may admit more than they should."""
        if not self.has_changes():
            return set()
        changes = self._integration.changes().values()
        found = {
            change.installed.owner.name
            for change in changes
            if change.installed and owners.is_filter(change.installed.owner)
            if _takes_away(change)
        }
        return found | self._filters.groups.exposed(changes) if self._filters else set()

    def release(self, port_ids: Collection[str]) -> None:
        """These ports pass no traffic, so whatever they still own is left over."""
        for port_id in port_ids:
            self._routing.release(port_id)
            if self._filters:
                self._filters.release(port_id)
        self._routing.release_unrouted()

    def forget_earlier_run(self) -> None:
        """No port runs on an earlier run's flows any more."""
        if self._filters:
            with self.batch():
                self._filters.groups.forget_earlier_run()


def _takes_away(change: Change) -> bool:
    """A flow that only joins more conjunctions admits all that it did before."""
    before, after = map(conjunctions, (change.installed, change.desired))
    if before:
        return not before <= after
    return not (
        change.desired
        and change.installed
        and change.desired.entry.same_effect(change.installed.entry)
    )
