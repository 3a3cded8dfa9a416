"""What the server has said about a port, from Neutron's cache of it."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, Collection, Mapping

from neutron.api.rpc.callbacks.consumer import registry as push_registry
from neutron.api.rpc.handlers import securitygroups_rpc
from neutron_lib.agent import topics

from neutron_ovs_fix.agent.jobs import SILENCE, NotYet
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.server.members import Members
from neutron_ovs_fix.agent.server.rpc import Rpc

#: The seconds that each call waits, after an outage. oslo.messaging lets up to 30 pass
#: between two of the server's tries to connect to the broker.
_KNOCKS = 2, 3, 4, 5, 6, 10, 30
_OWNERS = "network_id", "security_group_id"
_NO_ID = "00000000-0000-0000-0000-000000000000"


class ServerError(Exception):
    """The server has answered with an error, which says nothing about any port."""


def segments(port: Any) -> list[Any]:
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
        self._puller, self.kinds = self._cache._puller, self._cache.resource_types
        self._groups = securitygroups_rpc.SecurityGroupServerRpcApi(topics.PLUGIN)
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
            and segments(old) == segments(new)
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

    def get(self, kind: str, id_: str) -> Any:
        return self._cache._cache_by_type_and_id[kind].get(id_)

    def all(self, kind: str) -> dict[str, Any]:
        return dict(self._cache._cache_by_type_and_id[kind])

    def port(self, port_id: str) -> Any:
        return self._cache._cache_by_type_and_id["Port"].get(port_id)

    def ports(self) -> list[Any]:
        return list(self._cache._cache_by_type_and_id["Port"].values())

    def is_deleted(self, id_: str, kind: str = "Port") -> bool:
        return id_ in self._cache._deleted_ids_by_type[kind]

    def has_listed(self, kind: str, field: str, value: str) -> bool:
        """Has Neutron asked this, so that it relies on pushes from now on?"""
        return (kind, (field, (value,))) in self._cache._satisfied_server_queries

    @staticmethod
    def binding_of(port: Any) -> Any:
        bindings = getattr(port, "bindings", ())
        return next((b for b in bindings if b.status == "ACTIVE"), None)

    def active_binding(self, port_id: str) -> Any:
        return self.binding_of(self.port(port_id))

    def is_bound_here(self, port_id: str) -> bool:
        return bool(getattr(self.active_binding(port_id), "host", None) == self._host)

    def stays_here(self, port_id: str) -> bool:
        return self.is_bound_here(port_id) and not is_migrating(self.port(port_id))

    def is_guest(self, port_id: str) -> bool:
        """A guest's port is in use on one host alone. A router's may be on many."""
        owner = getattr(self.port(port_id), "device_owner", None)
        return (owner or "").startswith("compute:")

    def belongs_to_a_guest(self, port_id: str) -> bool:
        """A trunk's subport does too, but is bound to a migration's target early."""
        owner = getattr(self.port(port_id), "device_owner", None)
        return owner == "trunk:subport" or self.is_guest(port_id)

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

    def pull(self, kind: str, **query: Any) -> dict[str, Any]:
        """As the server has them, by id. Nothing is cached."""
        query = {k: v if isinstance(v, bool) else sorted(v) for k, v in query.items()}
        found = [] not in query.values() and self.bulk_pull(
            self._context, kind, filter_kwargs=query
        )
        return {each.id: each for each in found or ()}

    def describe_groups(self, port_ids: Collection[str]) -> Any:
        """The server's own account of these ports' rules and remote groups."""
        ask = self._groups.security_group_info_for_devices
        return self.call(ask, self._context, sorted(port_ids))

    def await_server(self) -> None:
        """A call is lost if it is made before the server is back on the broker too.

        And each timeout of an ordinary call doubles that of all later ones, for good.
        """
        query = {"resource_type": "Network", "filter_kwargs": {"id": [_NO_ID]}}
        for seconds in _KNOCKS:
            with contextlib.suppress(*SILENCE if seconds != _KNOCKS[-1] else ()):
                client = self._puller.client.prepare(timeout=seconds)
                client.call(self._context, "bulk_pull", version="1.0", **query)
                return

    def refresh(self, port_ids: list[str]) -> None:
        """Take what the server says of these ports as if it had pushed that."""
        cached = set(filter(self.port, port_ids))
        for port in self.pull("Port", id=port_ids).values():
            self._cache.record_resource_update(self._context, "Port", port)
            cached.discard(port.id)
        for port_id in cached:
            self._cache.record_resource_delete(self._context, "Port", port_id)

    # These change the cache

    def push(self, kind: str, resource: Any, event: str) -> None:
        push_registry.push(self._context, kind, [resource], event)

    def undelete(self, kind: str, id_: str) -> None:
        self._cache._deleted_ids_by_type[kind].discard(id_)

    def deleted(self) -> set[tuple[str, str]]:
        by_kind = self._cache._deleted_ids_by_type
        return {(kind, id_) for kind in by_kind for id_ in by_kind[kind].copy()}

    def keep_only(
        self, kind: str, ids: set[str], unchanged: Mapping[str, Any], is_due: bool
    ) -> None:
        """Drop what has none of these ids, as its own or as its network's or group's.

        Neutron hears nothing of this, and asks anew for what it wants. Only `unchanged`
        objects go, since a lookup may be loading the others.
        """
        queries = self._cache._satisfied_server_queries
        cached = self._cache._cache_by_type_and_id[kind]
        size = len(queries) + len(cached)
        for query in [query for query in queries.copy() if query[0] == kind]:
            # That one is asked at each push about an address group in the whole cloud.
            is_spared = query[-1][0] == "remote_address_group_id" and not is_due
            is_needed = any(ids.intersection(values) for _field, values in query[1:])
            if not (is_needed or is_spared):
                queries.discard(query)
        for id_ in unchanged.keys() - ids:
            each = unchanged[id_]
            owners = [getattr(each, field, None) for field in _OWNERS]
            owners += getattr(each, "security_group_ids", ())
            if ids.isdisjoint(owners) and cached.get(id_) is each:
                cached.pop(id_, None)
        if kind == "Port" and len(queries) + len(cached) != size:
            self._members.forget()
