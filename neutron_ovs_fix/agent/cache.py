"""What the server has said about a port, from Neutron's cache of it.

Neutron's cache asks the server for whatever it lacks, and blocks meanwhile. So the
loop looks a port up with that turned off. If something is missing, a worker makes the
same lookups in earnest, and the loop tries again when it has finished.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, Dict, Iterator

import oslo_messaging
from oslo_log import log as logging

from neutron_ovs_fix import background
from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.members import Members
from neutron_ovs_fix.agent.questions import PATIENCE, SILENCE, NotYet, Questions
from neutron_ovs_fix.core.ledger import Verdict

LOG = logging.getLogger(__name__)

#: What Neutron's get_device_details() returns.
Details = Dict[str, Any]
#: As many as Neutron itself handles in one step.
PORTS_IN_A_CALL = 100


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
    def __init__(
        self,
        agent: Any,
        questions: Questions,
        prepare_extensions: Callable[[Details, Callable[..., Any]], None],
    ) -> None:
        self._plugin_rpc, self._groups_rpc = agent.plugin_rpc, agent.sg_plugin_rpc
        self._identity = agent.agent_id, agent.conf.host
        self._context, self._host = agent.context, agent.conf.host
        self._filters = compat.has_firewall(agent.sg_agent)
        self._questions, self._prepare_extensions = questions, prepare_extensions
        self._caller = threading.local()
        self._lock = threading.Lock()
        #: The ports to look up, and whether to pull each although it is cached.
        self._wanted: dict[str, bool] = {}
        #: Those of them that pass traffic meanwhile, on an earlier run's flows.
        self._put_off: set[str] = set()
        self._was_answered = True
        #: The ports that have had a device here. For those that have one again, the
        #: time until which they wait for the server to confirm what is cached.
        self._plugged_before: set[str] = set()
        self._unconfirmed: dict[str, float] = {}
        self._errors: dict[str, Exception] = {}
        #: A call for many ports has timed out, perhaps because of its size.
        self._is_in_trouble = False
        self._worker = background.Worker(self._fetch_all)

        self._cache = agent.plugin_rpc.remote_resource_cache
        self._puller, self._cache._puller = self._cache._puller, self
        # From 26 on, Neutron evicts a port that leaves this host. Its remote groups
        # are never queried again, so the port would drop out of them for good.
        self._cache.record_resource_remove = lambda *_args: None
        self._compare = self._cache._get_changed_fields
        self._members = Members(self._groups_rpc, agent.sg_agent.firewall)
        self._cache._get_changed_fields = self._note_change

    def _note_change(self, old: Any, new: Any) -> Any:
        changed = self._compare(old, new)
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
        return self._call(self._puller.bulk_pull, *args, **kwargs)

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if getattr(self._caller, "offline", False):
            raise NotYet
        try:
            return self._questions.ask(function, *args, **kwargs)
        except (NotYet, *SILENCE):
            raise
        except Exception as error:
            raise ServerError(repr(error)) from error

    @contextlib.contextmanager
    def _offline(self) -> Iterator[None]:
        self._caller.offline = True
        try:
            yield
        finally:
            self._caller.offline = False

    # What is cached. None of these asks the server.

    def port(self, port_id: str) -> Any:
        return self._cache._cache_by_type_and_id["Port"].get(port_id)

    def ports(self) -> list[Any]:
        return list(self._cache._cache_by_type_and_id["Port"].values())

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
        network = port and self._cache._cache_by_type_and_id["Network"].get(
            port.network_id
        )
        if (
            not network
            or not port.binding_levels
            or not port.binding_levels[-1].segment
        ):
            return None
        bound_to = port.binding_levels[-1].segment.id
        return next(
            (s.segmentation_id for s in network.segments if s.id == bound_to), None
        )

    # Looking ports up

    def judge(self, port_id: str, groups_seen: set[Any]) -> tuple[Verdict, Details]:
        """`groups_seen` spares the ports of one iteration the same lookups."""
        error = self._errors.pop(port_id, None)
        if not getattr(self.port(port_id), "admin_state_up", True):
            return Verdict.CLOSED, {}  # Whatever else is missing or fails.
        if port_id in self._unconfirmed:
            return Verdict.WAITING, {}
        # Even an error other than a miss gets a second try, since Neutron's lookups
        # raise when a push changes the cache under them.
        with contextlib.suppress(Exception), self._offline():
            return self._look_up(port_id, groups_seen)
        if error:
            LOG.error("Cannot look port %s up: %r", port_id, error)
            is_remote = isinstance(error, ServerError)
            return Verdict.ERROR if is_remote else Verdict.FAILED, {}
        self.fetch(port_id)
        return Verdict.WAITING, {}

    def knows_groups(self, port_id: str, groups_seen: set[Any]) -> bool:
        """Can the port's filter be made without the server? If not, it is asked."""
        try:
            with self._offline():
                self._look_up_groups(port_id, groups_seen)
        except NotYet:
            if port_id not in self._errors:
                self.fetch(port_id)
                return False
        except Exception:
            LOG.debug("The firewall will meet this error too", exc_info=True)
        return True

    def _look_up(self, port_id: str, groups_seen: set[Any]) -> tuple[Verdict, Details]:
        details = self._plugin_rpc.get_device_details(
            self._context, port_id, *self._identity
        )
        verdict = self._verdict(port_id, details)
        if verdict is Verdict.OPEN:
            self._look_up_groups(port_id, groups_seen)
            self._prepare_extensions(details, self._call)
        return verdict, details

    def _look_up_groups(self, port_id: str, seen: set[Any]) -> None:
        groups = frozenset(getattr(self.port(port_id), "security_group_ids", ()))
        if self._filters and groups and groups not in seen:
            found = self._groups_rpc.security_group_info_for_devices(
                self._context, [port_id]
            )
            if found["devices"]:  # Neutron looks at no group of a port that it trusts.
                seen.add(groups)

    def _verdict(self, port_id: str, details: Details) -> Verdict:
        port = self.port(port_id)
        if port is None:
            return Verdict.CLOSED if self.is_deleted(port_id) else Verdict.FOREIGN
        if "port_id" not in details:
            binding = self.active_binding(port_id)
            # A router's port stays in use here when a failover binds it elsewhere.
            stays = not self.is_guest_elsewhere(port_id)
            under_way = binding and binding.vif_type == "unbound" and binding.host
            if stays and under_way:
                return Verdict.REBINDING
            return Verdict.CLOSED
        # During a migration, Neutron describes the port to every host that asks.
        is_target = details.get("migrating_to") == self._host
        is_ours = is_target or not self.is_guest_elsewhere(port_id)
        return Verdict.OPEN if is_ours and details["admin_state_up"] else Verdict.CLOSED

    def fetch(self, port_id: str, even_if_cached: bool = False) -> None:
        with self._lock:
            self._wanted[port_id] = self._wanted.get(port_id) or even_if_cached

    def plugged(self, port_id: str, is_closed: bool, now: float) -> None:
        """Stock asks anew for a port that returns, which makes up for a lost push.

        A closed port waits for the answer, but only briefly: the server may be away.
        """
        if port_id in self._plugged_before and self.port(port_id):
            self.fetch(port_id, even_if_cached=True)
            if is_closed and self._was_answered:
                self._unconfirmed[port_id] = now + PATIENCE
        self._plugged_before.add(port_id)

    def lose_patience(self, now: float) -> bool:
        """True if a port is now to be judged by the cache alone."""
        overdue = [id_ for id_, at in list(self._unconfirmed.items()) if at <= now]
        for port_id in overdue:
            self._unconfirmed.pop(port_id, None)
        return bool(overdue)

    def put_off(self, port_id: str) -> None:
        """Let the other ports that are asked for be looked up, and wired, first."""
        with self._lock:
            self._put_off.add(port_id)

    def send(self) -> None:
        """Start on all that is wanted. Each iteration calls this, so it is retried."""
        if self._wanted:
            self._worker.run_soon()

    def forget(self, port_id: str) -> None:
        self._errors.pop(port_id, None)
        self._plugged_before -= {i for i in self._plugged_before if self.is_deleted(i)}
        with self._lock:
            self._wanted.pop(port_id, None)

    def load(self, port_id: str) -> None:
        """Have the port in the cache. This may wait for the server."""
        self._cache.get_resource_by_id("Port", port_id)

    def ports_now(self, **query: tuple[str, ...]) -> list[Any]:
        """As the server has them. This waits for it, and caches nothing."""
        return list(self.bulk_pull(self._context, "Port", filter_kwargs=query))

    # The worker

    def _fetch_all(self) -> None:
        if not self._wanted:
            return
        answered = False
        try:
            with self._lock:
                wanted = dict(self._wanted)
                put_off, self._put_off = self._put_off, set()
            first = [id_ for id_ in wanted if id_ not in put_off]
            # After silence no port goes first, since its lookup may be the cause.
            if self._was_answered and 0 < len(first) < len(wanted):
                self._fetch_these({id_: wanted.pop(id_) for id_ in first})
                self._questions.ended(answered=True)
            answered = self._fetch_these(wanted)
            self._is_in_trouble = False
        except oslo_messaging.MessagingException as error:
            LOG.warning(
                "The server does not answer, so %d ports wait for it: %r",
                len(self._wanted),
                error,
            )
        finally:
            self._was_answered = answered
            if not answered:
                self._unconfirmed.clear()
            self._questions.ended(answered)

    def _fetch_these(self, wanted: dict[str, bool]) -> bool:
        """False if the server could not confirm a cached port, which stays wanted."""
        groups_seen: set[Any] = set()
        pulled = self._pull_together(
            [id_ for id_, again in wanted.items() if again or not self.port(id_)]
        )
        is_whole = True
        for port_id, even_if_cached in wanted.items():
            with self._lock:
                # If this lookup times out, the next pass begins with another.
                if port_id not in self._wanted:
                    continue
                self._wanted[port_id] = self._wanted.pop(port_id)
            if even_if_cached and port_id not in pulled:
                try:
                    self._pull([port_id])
                except ServerError as error:
                    LOG.warning("Cannot confirm port %s: %s", port_id, error)
                    is_whole = False
                    continue
            self._fetch(port_id, groups_seen)
            with self._lock:
                if self._wanted.get(port_id) == even_if_cached:
                    del self._wanted[port_id]
        return is_whole

    def _pull_together(self, port_ids: list[str]) -> set[str]:
        """Neutron would ask for each port by itself, and so do we if this fails."""
        pulled: set[str] = set()
        if len(port_ids) < 2 or self._is_in_trouble:
            return pulled
        self._is_in_trouble = True
        for start in range(0, len(port_ids), PORTS_IN_A_CALL):
            some = port_ids[start : start + PORTS_IN_A_CALL]
            with contextlib.suppress(ServerError):
                self._pull(some)
                pulled.update(some)
        self._is_in_trouble = False
        return pulled

    def _pull(self, port_ids: list[str]) -> None:
        """Take what the server says of these ports as if it had pushed that."""
        cached = set(filter(self.port, port_ids))
        query = {"id": tuple(port_ids)}
        for port in self.bulk_pull(self._context, "Port", filter_kwargs=query):
            self._cache.record_resource_update(self._context, "Port", port)
            cached.discard(port.id)
        for port_id in cached:
            self._cache.record_resource_delete(self._context, "Port", port_id)
        for port_id in port_ids:
            self._unconfirmed.pop(port_id, None)

    def _fetch(self, port_id: str, seen: set[Any]) -> None:
        """Neutron's lookups also raise when a push changes the cache under them."""
        for is_last_try in False, True:
            try:
                self.load(port_id)
                self._look_up_groups(port_id, seen)
                self._look_up(port_id, seen)
                return
            except SILENCE:
                raise
            except Exception as error:
                if is_last_try:
                    self._errors[port_id] = error
