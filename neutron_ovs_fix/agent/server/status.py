"""Tell the server each port's status, off the loop, and see that it stays right."""

from __future__ import annotations

from typing import Any, Callable, Iterable

from neutron.api.rpc.callbacks.consumer import registry as push_registry
from oslo_log import log as logging

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.ports.reports import Report, ReportQueue, Status
from neutron_ovs_fix.agent.server.cache import Cache, is_migrating

LOG = logging.getLogger(__name__)

#: So many reports go together, since the server takes them one after another.
_IN_A_CALL = 20


class Reporter:
    def __init__(self, agent: NeutronAgent, cache: Cache, jobs: Jobs) -> None:
        self._client, self._context = agent.plugin_rpc, agent.context
        self._identity = agent.agent_id, agent.conf.host
        self._refresh_argument = releases.refresh_argument(agent.plugin_rpc)
        self._cache, self._jobs, self._clock = cache, jobs, jobs.clock
        self.queue = ReportQueue(jobs.interval)

    def up(self, port_id: str, refresh: bool = False) -> None:
        self.queue.up(port_id, refresh, is_routine=self._is_active(port_id))

    def down(self, port_id: str, again: bool = False) -> None:
        """Report the port down if it was up, by our last word or else by the cache."""
        if self._is_active(port_id) or self.queue.last_word(port_id):
            self.queue.down(port_id, again)

    def _is_active(self, port_id: str) -> bool:
        return getattr(self._cache.port(port_id), "status", None) == "ACTIVE"

    def withdraw(self, port_id: str) -> None:
        """Replace an unsent UP by a DOWN, which is not sent for a guest elsewhere."""
        if port_id in self.queue:
            self.down(port_id)

    def send(self) -> None:
        """Start on what is due. Each iteration calls this, so failures are retried."""
        if self.queue.take(_IN_A_CALL, self._clock()):
            self._jobs.add("report statuses", self._send_all)

    def _send_all(self) -> None:
        while batch := self.queue.take(_IN_A_CALL, self._clock()):
            self.queue.settle(batch, self._send(batch), self._clock())

    def _send(self, batch: list[Report]) -> set[str]:
        """Returns the ports whose status the server has failed to set."""
        cache = self._cache
        # Nova would take a migrating port's change to ACTIVE for the target's word.
        up = [
            report.port_id
            for report in batch
            if report.status is Status.UP
            and not (report.is_correction and is_migrating(cache.port(report.port_id)))
        ]
        # A DOWN would withdraw l2population's entries for a guest that runs elsewhere.
        down = [
            id_
            for id_ in (r.port_id for r in batch if r.status is Status.DOWN)
            if not cache.is_deleted(id_)
            and (cache.is_bound_here(id_) or not cache.belongs_to_a_guest(id_))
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
        for port_id in releases.active_ports(self._agent, self._cache.pull):
            self._cache.load(port_id)
            self._from_before_the_start.add(port_id)
            self._rechecks.setdefault(port_id, 0.0)

    def correct(self, right_status: Callable[[str], Status | None]) -> Iterable[str]:
        """Returns the ports that were ACTIVE because they left before the start."""
        now, stale = self._jobs.clock(), []
        for port_id, at in list(self._rechecks.items()):
            if port_id in self._reporter.queue:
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
            self._reporter.queue.correct_to_up(port_id)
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
            self._reporter.queue.forget(port_id)
        return bool(is_wrong)
