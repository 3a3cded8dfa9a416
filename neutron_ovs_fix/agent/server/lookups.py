"""Look a port up, and say whether it may pass traffic.

Neutron's cache asks the server for whatever it lacks, and blocks meanwhile. So the
loop looks a port up with that turned off. If something is missing, a job makes the
same lookups in earnest, and the loop tries again when it has finished.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from typing import Any, Callable

from oslo_log import log as logging

from neutron_ovs_fix.agent.jobs import SILENCE, Jobs, NotYet
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent
from neutron_ovs_fix.agent.ports.port import Admission
from neutron_ovs_fix.agent.server.cache import Cache, ServerError
from neutron_ovs_fix.agent.server.rpc import DEADLINE, Rpc

LOG = logging.getLogger(__name__)

#: As many as Neutron itself handles in one step.
PORTS_IN_A_CALL = 100
#: The kind of job.
LOOK_UP = "look ports up"
#: The key of the one that asks for new guests while the agent starts.
AHEAD = "ahead"


@dataclasses.dataclass
class Lookups:
    agent: NeutronAgent
    cache: Cache
    rpc: Rpc
    jobs: Jobs
    prepare_extensions: Callable[[Details], None]

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        #: The ports that have had a device here.
        self.plugged_before: set[str] = set()
        #: The ports to look up, and whether to pull each although it is cached.
        self._wanted: dict[str, bool] = {}
        #: Those of them that pass traffic meanwhile, on an earlier run's flows.
        self._put_off: set[str] = set()
        #: Until when each port that has returned waits for the server's confirmation.
        self._unconfirmed: dict[str, float] = {}
        #: The ports that have just been plugged, and have not been admitted yet.
        self._new: set[str] = set()
        self._errors: dict[str, Exception] = {}
        self._was_answered = True
        #: A call for many ports has timed out, perhaps because of its size.
        self._is_in_trouble = False

    def admit(self, port_id: str, groups_seen: set[Any]) -> tuple[Admission, Details]:
        """`groups_seen` spares the ports of one iteration the same lookups."""
        error = self._errors.pop(port_id, None)
        if not getattr(self.cache.port(port_id), "admin_state_up", True):
            return Admission.DISABLED, {}  # Whatever else is missing or fails.
        if port_id in self._unconfirmed:
            return Admission.WAITING, {}
        # Even an error other than a miss gets a second try, since Neutron's lookups
        # raise when a push changes the cache under them.
        with contextlib.suppress(Exception), self.rpc.deadline(0):
            return self._look_up(port_id, groups_seen)
        if error:
            LOG.error("Cannot look port %s up: %r", port_id, error)
            is_remote = isinstance(error, ServerError)
            return Admission.ERROR if is_remote else Admission.FAILED, {}
        self.fetch(port_id)
        return Admission.WAITING, {}

    def is_asking_ahead(self) -> bool:
        """Then any other question would only queue up behind the start's."""
        return AHEAD in self.jobs.keys(LOOK_UP)

    def may_need_the_server(self, port_id: str) -> bool:
        """Not if the cache shows that the port is refused, or is in no group."""
        cache = self.cache
        if not (port := cache.port(port_id)):
            return not cache.is_deleted(port_id)
        levels = port.binding_levels
        may_be_open = port.admin_state_up and levels and levels[-1].segment
        is_ours = may_be_open and not cache.is_guest_elsewhere(port_id)
        return bool(is_ours and port.security_group_ids)

    def knows_groups(self, port_id: str, groups_seen: set[Any]) -> bool:
        """Can the port's filter be made without the server? If not, it is asked."""
        try:
            with self.rpc.deadline(0):
                self._look_up_groups(port_id, groups_seen)
        except NotYet:
            if port_id not in self._errors:
                self.fetch(port_id)
                return False
        except Exception:
            LOG.debug("The firewall will meet this error too", exc_info=True)
        return True

    def _look_up(
        self, port_id: str, groups_seen: set[Any]
    ) -> tuple[Admission, Details]:
        details = self.agent.plugin_rpc.get_device_details(
            self.agent.context, port_id, self.agent.agent_id, self.agent.conf.host
        )
        admission = self._admission(port_id, details)
        if admission is Admission.OPEN:
            self._look_up_groups(port_id, groups_seen)
            self.prepare_extensions(details)
            self._new.discard(port_id)
        return admission, details

    def _look_up_groups(self, port_id: str, seen: set[Any]) -> None:
        groups = frozenset(getattr(self.cache.port(port_id), "security_group_ids", ()))
        if groups and groups not in seen and releases.has_firewall(self.agent.sg_agent):
            found = self.agent.sg_plugin_rpc.security_group_info_for_devices(
                self.agent.context, [port_id]
            )
            if found["devices"]:  # Neutron looks at no group of a port that it trusts.
                seen.add(groups)

    def _admission(self, port_id: str, details: Details) -> Admission:
        cache = self.cache
        if cache.port(port_id) is None:
            return Admission.DELETED if cache.is_deleted(port_id) else Admission.FOREIGN
        binding = cache.active_binding(port_id)
        # During a migration, Neutron describes the port to every host that asks. A
        # router's port stays in use here when a failover binds it elsewhere.
        is_target = details.get("migrating_to") == self.agent.conf.host
        if cache.is_guest_elsewhere(port_id) and not is_target:
            has_host = binding and binding.host
            return Admission.ELSEWHERE if has_host else Admission.UNBOUND
        if "port_id" in details:
            return Admission.OPEN if details["admin_state_up"] else Admission.DISABLED
        under_way = binding and binding.vif_type == "unbound" and binding.host
        return Admission.REBINDING if under_way else Admission.UNBOUND

    def fetch(self, port_id: str, even_if_cached: bool = False) -> None:
        with self._lock:
            self._wanted[port_id] = self._wanted.get(port_id) or even_if_cached

    def plugged(self, port_id: str, is_closed: bool, now: float) -> None:
        """Stock asks anew for a port that returns, which makes up for a lost push.

        A closed port waits for the answer, but only briefly: the server may be away.
        """
        if port_id in self.plugged_before and self.cache.port(port_id):
            self.fetch(port_id, even_if_cached=True)
            if is_closed and self._was_answered:
                self._unconfirmed[port_id] = now + DEADLINE
        self.plugged_before.add(port_id)
        self._new.add(port_id)

    def refused(self, port_id: str) -> None:
        """If somebody has just plugged it, perhaps a push has been lost."""
        if port_id in self._new:
            self._new.remove(port_id)
            self.fetch(port_id, even_if_cached=True)

    def pass_deadlines(self, now: float) -> bool:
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
            self.jobs.add(LOOK_UP, self._fetch_all)

    def forget(self, port_id: str) -> None:
        self._errors.pop(port_id, None)
        self._new.discard(port_id)
        deleted = filter(self.cache.is_deleted, self.plugged_before)
        self.plugged_before = self.plugged_before.difference(deleted)
        with self._lock:
            self._wanted.pop(port_id, None)

    # The job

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
                self.rpc.ended(answered=True)
            answered = self._fetch_these(wanted)
            self._is_in_trouble = False
        except SILENCE as error:
            LOG.warning(
                "The server does not answer, so %d ports wait for it: %r",
                len(self._wanted),
                error,
            )
        finally:
            self._was_answered = answered
            if not answered:
                self._unconfirmed.clear()
            self.rpc.ended(answered)

    def _fetch_these(self, wanted: dict[str, bool]) -> bool:
        """False if the server could not confirm a cached port, which stays wanted."""
        groups_seen: set[Any] = set()
        pulled = self._pull_together(
            [id_ for id_, again in wanted.items() if again or not self.cache.port(id_)]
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
        self.cache.refresh(port_ids)
        for port_id in port_ids:
            self._unconfirmed.pop(port_id, None)

    def _fetch(self, port_id: str, seen: set[Any]) -> None:
        """Neutron's lookups also raise when a push changes the cache under them."""
        for is_last_try in False, True:
            try:
                self.cache.load(port_id)
                self._look_up_groups(port_id, seen)
                self._look_up(port_id, seen)
                return
            except SILENCE:
                raise
            except Exception as error:
                if is_last_try:
                    self._errors[port_id] = error
