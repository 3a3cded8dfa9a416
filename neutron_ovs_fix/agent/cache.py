"""What the server has said about a port, from Neutron's cache of it.

Neutron's cache asks the server for whatever it lacks, and blocks meanwhile. So the
loop looks a port up with that turned off. If something is missing, a worker makes the
same lookups in earnest, and the loop tries again when it has finished.
"""

from __future__ import annotations

import contextlib
import threading
import uuid
from typing import Any, Callable, Dict, Iterator

import oslo_messaging
from oslo_log import log as logging

from neutron_ovs_fix import background
from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.members import Members
from neutron_ovs_fix.agent.questions import SILENCE, NotYet, Questions
from neutron_ovs_fix.core.ledger import Verdict

LOG = logging.getLogger(__name__)

#: What Neutron's get_device_details() returns.
Details = Dict[str, Any]
#: As many as Neutron itself handles in one step.
PORTS_IN_A_CALL = 100


def _segments(port: Any) -> list[Any]:
    """What matters in the binding levels, which differ in nearly every push."""
    fields = ("id", "network_type", "physical_network", "segmentation_id")
    return [
        (level.host, [getattr(level.segment, field, None) for field in fields])
        for level in port.binding_levels or ()
    ]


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
        self._members = Members(self._groups_rpc)
        self._cache._get_changed_fields = self._note_change

    def _note_change(self, old: Any, new: Any) -> Any:
        changed = self._compare(old, new)
        self._members.note_change(changed)
        is_echo = (
            changed - {"binding_levels"} == {"status"}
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
        return self._questions.ask(function, *args, **kwargs)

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
        # Even an error other than a miss gets a second try, since Neutron's lookups
        # raise when a push changes the cache under them.
        with contextlib.suppress(Exception), self._offline():
            return self._look_up(port_id, groups_seen)
        if error:
            LOG.error("Cannot look port %s up: %r", port_id, error)
            return Verdict.FAILED, {}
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

    def put_off(self, port_id: str) -> None:
        """Let the other ports that are asked for be looked up, and wired, first."""
        with self._lock:
            self._put_off.add(port_id)

    def send(self) -> None:
        """Start on all that has been asked for."""
        if self._wanted:
            self._worker.run_soon()

    def forget(self, port_id: str) -> None:
        self._errors.pop(port_id, None)
        with self._lock:
            self._wanted.pop(port_id, None)

    def load(self, port_id: str) -> None:
        """Have the port in the cache. This may wait for the server."""
        self._cache.get_resource_by_id("Port", port_id)

    # The worker

    def _fetch_all(self) -> None:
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
            self._fetch_these(wanted)
            answered, self._is_in_trouble = True, False
        except oslo_messaging.MessagingException as error:
            LOG.warning(
                "The server does not answer, so %d ports wait for it: %r",
                len(self._wanted),
                error,
            )
        finally:
            self._was_answered = answered
            self._questions.ended(answered)

    def _fetch_these(self, wanted: dict[str, bool]) -> None:
        groups_seen: set[Any] = set()
        self._load_together([id_ for id_ in wanted if not self.port(id_)])
        for port_id, even_if_cached in wanted.items():
            with self._lock:
                # If this lookup times out, the next pass begins with another.
                if port_id not in self._wanted:
                    continue
                self._wanted[port_id] = self._wanted.pop(port_id)
            self._fetch(port_id, even_if_cached, groups_seen)
            with self._lock:
                if self._wanted.get(port_id) == even_if_cached:
                    del self._wanted[port_id]

    def _load_together(self, port_ids: list[str]) -> None:
        """Neutron would ask for each port by itself, and so do we if this fails."""
        if len(port_ids) < 2 or self._is_in_trouble:
            return
        self._is_in_trouble = True
        for start in range(0, len(port_ids), PORTS_IN_A_CALL):
            some = tuple(port_ids[start : start + PORTS_IN_A_CALL])
            try:
                self._cache.get_resources("Port", {"id": some})
            except SILENCE:
                raise
            except Exception:
                LOG.debug("Looking the ports up one by one", exc_info=True)
        self._is_in_trouble = False

    def _fetch(self, port_id: str, even_if_cached: bool, seen: set[Any]) -> None:
        def look_up() -> None:
            if even_if_cached:
                for port in self._pull_port(port_id):
                    self._cache.record_resource_update(self._context, "Port", port)
            self.load(port_id)
            self._look_up_groups(port_id, seen)
            self._look_up(port_id, seen)

        try:
            look_up()
            return
        except SILENCE:
            raise
        except oslo_messaging.MessagingException:
            # It is this port's own fault only if the server can answer for another.
            self._pull_port(str(uuid.uuid4()))
        except Exception:
            LOG.debug("Looking port %s up once more", port_id, exc_info=True)
        try:
            look_up()
        except SILENCE:
            raise
        except Exception as error:
            self._errors[port_id] = error

    def _pull_port(self, port_id: str) -> Any:
        query = {"id": (port_id,)}
        return self._puller.bulk_pull(self._context, "Port", filter_kwargs=query)
