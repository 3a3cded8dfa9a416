"""Tell the server each port's status, off the loop, and see that it stays right."""

from __future__ import annotations

import threading
from typing import Any, Callable, Iterable

from neutron.api.rpc.callbacks.consumer import registry as push_registry
from oslo_log import log as logging

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.ports.planner import BATCH
from neutron_ovs_fix.agent.ports.reports import Report, ReportQueue, Status
from neutron_ovs_fix.agent.server.cache import Cache, is_migrating

LOG = logging.getLogger(__name__)


class Reporter:
    def __init__(self, agent: NeutronAgent, cache: Cache, jobs: Jobs) -> None:
        self._client, self._context = agent.plugin_rpc, agent.context
        self._identity = agent.agent_id, agent.conf.host
        self._refresh_argument = releases.refresh_argument(agent.plugin_rpc)
        self._cache, self._jobs, self._clock = cache, jobs, jobs.clock
        self._lock = threading.Lock()
        self._queue = ReportQueue(jobs.interval)

    def up(self, port_id: str, refresh: bool = False) -> None:
        with self._lock:
            self._queue.up(port_id, refresh, is_routine=self._is_active(port_id))

    def correct_to_up(self, port_id: str) -> None:
        with self._lock:
            self._queue.correct_to_up(port_id)

    def down(self, port_id: str, again: bool = False) -> None:
        """Report the port down if it was up, by our last word or else by the cache."""
        with self._lock:
            if self._is_active(port_id) or self._queue.last_word(port_id):
                self._queue.down(port_id, again)

    def _is_active(self, port_id: str) -> bool:
        return getattr(self._cache.port(port_id), "status", None) == "ACTIVE"

    def withdraw(self, port_id: str) -> None:
        """Replace an unsent UP by a DOWN, which is not sent for a guest elsewhere."""
        if self.is_pending(port_id):
            self.down(port_id)

    def forget(self, port_id: str) -> None:
        with self._lock:
            self._queue.forget(port_id)

    def is_pending(self, port_id: str) -> bool:
        return port_id in self._queue

    def unsent(self) -> int:
        with self._lock:
            return len(self._queue)

    def is_refreshing(self) -> bool:
        with self._lock:
            return self._queue.is_refreshing()

    def send(self) -> None:
        """Start on what is due. Each iteration calls this, so failures are retried."""
        if self._take():
            self._jobs.add("report statuses", self._send_all)

    def _take(self) -> list[Report]:
        with self._lock:
            return self._queue.take(BATCH, self._clock())

    def _send_all(self) -> None:
        while batch := self._take():
            refused = self._send(batch)
            with self._lock:
                self._queue.settle(batch, refused, self._clock())

    def _send(self, batch: list[Report]) -> set[str]:
        """Returns the ports whose status the server has failed to set."""
        up = [
            report.port_id
            for report in batch
            if report.status is Status.UP
            and not (report.is_correction and self._is_migrating(report.port_id))
        ]
        down = [
            report.port_id
            for report in batch
            if report.status is Status.DOWN and not self._has_moved(report.port_id)
        ]
        if not up and not down:
            return set()
        refresh = {self._refresh_argument: any(report.refresh for report in batch)}
        answer = self._client.update_device_list(
            self._context, up, down, *self._identity, **refresh
        )
        LOG.info("Reported ports up %s and down %s", up, down)
        refused = {*answer["failed_devices_up"], *answer["failed_devices_down"]}
        if refused:
            LOG.error("The server could not set the status of ports %s", refused)
        return refused

    def _is_migrating(self, port_id: str) -> bool:
        """Nova would then take a change to ACTIVE for the target's word."""
        return is_migrating(self._cache.port(port_id))

    def _has_moved(self, port_id: str) -> bool:
        """Is the port deleted, or is it a guest's and bound elsewhere?

        A DOWN would then withdraw l2population's entries for a guest that runs.
        """
        cache = self._cache
        return cache.is_deleted(port_id) or cache.is_guest_elsewhere(port_id)


class StatusWatch:
    """Corrects a status that is wrong on the server although we have nothing to send.

    A report that has timed out can still be carried out, after a newer one. And a port
    that left while no agent ran was never reported at all.
    """

    def __init__(
        self, agent: NeutronAgent, cache: Cache, reporter: Reporter, jobs: Jobs
    ) -> None:
        self._agent, self._host, self._jobs = agent, agent.conf.host, jobs
        self._cache, self._reporter = cache, reporter
        #: Port id to the time at which to check it.
        self._rechecks: dict[str, float] = {}
        self._from_before_the_start: set[str] = set()
        # Neutron's own callbacks skip a push that equals the cached port. A slow server
        # sends just such a push when a late report has undone ours.
        push_registry.register(self._pushed, "Port")

    def _pushed(self, _context: Any, _kind: str, ports: Any, _event: str) -> None:
        for port in ports:
            bindings = port.bindings if "bindings" in port else ()
            if any(binding.host == self._host for binding in bindings):
                self.recheck(port.id)

    def recheck(self, port_id: str) -> None:
        """Check an interval from now, when the echo of our own report has arrived."""
        self._rechecks[port_id] = self._jobs.clock() + self._jobs.interval

    def search_for_absent_ports(self) -> None:
        self._jobs.add("find the ports that left before the start", self._search)

    def _search(self) -> None:
        for port_id in releases.active_ports(self._agent):
            self._cache.load(port_id)
            self._from_before_the_start.add(port_id)
            self._rechecks.setdefault(port_id, 0.0)

    def correct(self, right_status: Callable[[str], Status | None]) -> Iterable[str]:
        """Returns the ports that were ACTIVE because they left before the start."""
        now, stale = self._jobs.clock(), []
        for port_id, at in list(self._rechecks.items()):
            if self._reporter.is_pending(port_id):
                self.recheck(port_id)
            elif at <= now:
                del self._rechecks[port_id]
                is_old = port_id in self._from_before_the_start
                self._from_before_the_start.discard(port_id)
                if self._correct(port_id, right_status(port_id)) and is_old:
                    stale.append(port_id)
        return stale

    def _correct(self, port_id: str, right: Status | None) -> bool:
        """True if the port has been reported down."""
        port, binding = self._cache.port(port_id), self._cache.active_binding(port_id)
        if not (port and binding and binding.host == self._host):
            return False
        if port.status == "DOWN" and right is Status.UP:
            self._reporter.correct_to_up(port_id)
        elif port.status == "DOWN" and not right and self._cache.is_guest(port_id):
            # After a rollback, Neutron may finish with the port and report nothing.
            self.recheck(port_id)
        is_wrong = (
            right is Status.DOWN
            and port.status == "ACTIVE"
            and binding.vnic_type == "normal"
            and binding.vif_type in ("ovs", "vhostuser")
        )
        if is_wrong:
            self._reporter.down(port_id, again=True)
            self._reporter.forget(port_id)
        return bool(is_wrong)
