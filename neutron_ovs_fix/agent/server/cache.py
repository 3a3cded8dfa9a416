"""What the server has said about a port, from Neutron's cache of it."""

from __future__ import annotations

import threading
from typing import Any, Callable

from neutron_ovs_fix.agent.jobs import SILENCE, NotYet
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.server.members import Members
from neutron_ovs_fix.agent.server.rpc import Rpc


class ServerError(Exception):
    """The server has answered with an error, which says nothing about any port."""


def _segments(port: Any) -> list[Any]:
    """What matters in the binding levels, which differ in nearly every push."""
    fields = ("id", "network_type", "physical_network", "segmentation_id")
    return [
        (level.host, [getattr(level.segment, field, None) for field in fields])
        for level in port.binding_levels or ()
    ]


def is_migrating(port: Any) -> bool:
    """A second binding proves no migration: no push says that it has been deleted."""
    return any(
        binding.status == "ACTIVE" and "migrating_to" in (binding.profile or {})
        for binding in getattr(port, "bindings", ())
    )


class Cache:
    def __init__(self, agent: NeutronAgent, rpc: Rpc) -> None:
        self._context, self._host, self._rpc = agent.context, agent.conf.host, rpc
        self._caller = threading.local()
        self._members = Members(agent.sg_plugin_rpc, agent.sg_agent.firewall)
        self._cache = agent.plugin_rpc.remote_resource_cache
        self._puller = self._cache._puller
        patches.apply("cache", self._cache, self)

    def keep(self, _neutron: Any, *_args: Any) -> None:
        """A port's groups are never queried again, so it would drop out of them."""

    def note_change(self, neutron: Any, old: Any, new: Any) -> Any:
        changed = neutron(old, new)
        self._members.note_change(changed)
        is_echo = (
            changed - {"binding_levels"} == {"status"}
            and new.obj_name() == "Port"
            and new.status == "ACTIVE"
            and _segments(old) == _segments(new)
        )
        self._caller.echo = new.id if is_echo else None
        return changed

    def take_echo(self, port_id: str) -> bool:
        """Does the push that this thread carries out say only that it is ACTIVE?"""
        echo, self._caller.echo = getattr(self._caller, "echo", None), None
        return bool(echo == port_id)

    def bulk_pull(self, *args: Any, **kwargs: Any) -> Any:
        """Neutron's cache calls this when it lacks something."""
        return self.call(self._puller.bulk_pull, *args, **kwargs)

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return self._rpc.ask(function, *args, **kwargs)
        except (NotYet, *SILENCE):
            raise
        except Exception as error:
            raise ServerError(repr(error)) from error

    # What is cached. None of these asks the server.

    def port(self, port_id: str) -> Any:
        return self._cache._cache_by_type_and_id["Port"].get(port_id)

    def ports(self) -> list[Any]:
        return list(self._cache._cache_by_type_and_id["Port"].values())

    def rules(self) -> list[Any]:
        return list(self._cache._cache_by_type_and_id["SecurityGroupRule"].values())

    def is_deleted(self, port_id: str) -> bool:
        return port_id in self._cache._deleted_ids_by_type["Port"]

    def active_binding(self, port_id: str) -> Any:
        bindings = getattr(self.port(port_id), "bindings", ())
        return next((b for b in bindings if b.status == "ACTIVE"), None)

    def is_bound_here(self, port_id: str) -> bool:
        return bool(getattr(self.active_binding(port_id), "host", None) == self._host)

    def is_guest(self, port_id: str) -> bool:
        """A guest's port is in use on one host alone. A router's may be on many."""
        owner = getattr(self.port(port_id), "device_owner", None)
        return (owner or "").startswith("compute:")

    def is_guest_elsewhere(self, port_id: str) -> bool:
        return self.is_guest(port_id) and not self.is_bound_here(port_id)

    def segmentation_id(self, port_id: str) -> Any:
        """As the port's network has it. A change is pushed without the port."""
        port = self.port(port_id)
        networks = self._cache._cache_by_type_and_id["Network"]
        network = port and networks.get(port.network_id)
        if not (network and port.binding_levels and port.binding_levels[-1].segment):
            return None
        bound_to = port.binding_levels[-1].segment.id
        return {s.id: s.segmentation_id for s in network.segments}.get(bound_to)

    # These may wait for the server

    def load(self, port_id: str) -> None:
        """Have the port in the cache."""
        self._cache.get_resource_by_id("Port", port_id)

    def ports_now(self, **query: tuple[str, ...]) -> list[Any]:
        """As the server has them. Nothing is cached."""
        return list(self.bulk_pull(self._context, "Port", filter_kwargs=query))

    def refresh(self, port_ids: list[str]) -> None:
        """Take what the server says of these ports as if it had pushed that."""
        cached = set(filter(self.port, port_ids))
        for port in self.ports_now(id=tuple(port_ids)):
            self._cache.record_resource_update(self._context, "Port", port)
            cached.discard(port.id)
        for port_id in cached:
            self._cache.record_resource_delete(self._context, "Port", port_id)
