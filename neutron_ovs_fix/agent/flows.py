"""What wiring and teardown do with the flow table, or without one."""

from __future__ import annotations

import contextlib
from typing import Any, Collection, ContextManager, Protocol

from neutron_ovs_fix.agent import owners
from neutron_ovs_fix.agent.filters import Filters
from neutron_ovs_fix.agent.routing import Routing
from neutron_ovs_fix.flows.table import Owner
from neutron_ovs_fix.switch.writer import Writer


class Flows(Protocol):
    def batch(self) -> ContextManager[Any]:
        """By the end of this block, the switch has all that was asked for in it."""

    def on_behalf_of(self, owner: Owner) -> ContextManager[Any]: ...

    def confirm(self) -> set[str]:
        """Write now. Returns the ports whose flows the switch has rejected."""

    def release(self, port_ids: Collection[str]) -> None:
        """These ports have been torn down, so whatever they still own is left over."""

    def has_changes(self) -> bool:
        """Has an earlier batch failed to reach the switch?"""

    def forget_earlier_run(self) -> None:
        """No port runs on an earlier run's flows any more."""


class NeutronsOwnWay:
    """With the flow table turned off, each flow is written when it is asked for."""

    def batch(self) -> ContextManager[Any]:
        return contextlib.nullcontext()

    def on_behalf_of(self, owner: Owner) -> ContextManager[Any]:
        return contextlib.nullcontext()

    def confirm(self) -> set[str]:
        return set()

    def release(self, port_ids: Collection[str]) -> None:
        pass

    def has_changes(self) -> bool:
        return False

    def forget_earlier_run(self) -> None:
        pass


class ThroughTheWriter:
    def __init__(
        self, writer: Writer, filters: Filters | None, routing: Routing
    ) -> None:
        self._writer, self._filters, self._routing = writer, filters, routing

    def batch(self) -> ContextManager[Any]:
        if not self._writer.in_batch:
            self._writer.take_rejected()  # Those are logged, and of no port that waits.
        return self._writer.batch()

    def on_behalf_of(self, owner: Owner) -> ContextManager[Any]:
        return self._writer.on_behalf_of(owner)

    def confirm(self) -> set[str]:
        self._writer.commit()
        return set(filter(None, map(owners.port_id_of, self._writer.take_rejected())))

    def release(self, port_ids: Collection[str]) -> None:
        for port_id in port_ids:
            self._routing.release(port_id)
            if self._filters:
                self._filters.release(port_id)
        self._routing.release_unrouted()

    def has_changes(self) -> bool:
        return self._writer.has_changes()

    def forget_earlier_run(self) -> None:
        if self._filters:
            with self.batch():
                self._filters.groups.forget_earlier_run()
