"""The answers to `neutron-ovs-fix agent`. Questions only read, and take no lock."""

from __future__ import annotations

import itertools
import threading
from typing import Generator, Iterable, Iterator

from oslo_utils import uuidutils

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.control import health, history, server
from neutron_ovs_fix.agent.control.quarantine import Quarantine
from neutron_ovs_fix.agent.control.server import Answer, Progress, Refusal
from neutron_ovs_fix.agent.flows.owners import OF_A_PORT, Owner
from neutron_ovs_fix.agent.ports.planner import BATCH
from neutron_ovs_fix.agent.ports.port import Need
from neutron_ovs_fix.agent.recovery.healer import Healer
from neutron_ovs_fix.agent.recovery.restart import Restart
from neutron_ovs_fix.agent.recovery.sweep import Sweep
from neutron_ovs_fix.agent.server.cache import is_migrating
from neutron_ovs_fix.agent.sync.agreement import Agreement
from neutron_ovs_fix.agent.telemetry.repairs import Repairs
from neutron_ovs_fix.agent.telemetry.suspects import REASONS
from neutron_ovs_fix.agent.wiring.parts import Parts

_STATE = "Port", "State", "Detail"


class Control:
    def __init__(
        self,
        parts: Parts,
        repairs: Repairs,
        restart: Restart,
        sweep: Sweep,
        healer: Healer,
        agreement: Agreement,
    ) -> None:
        self._parts, self._ports = parts, parts.ledger.ports
        self._repairs, self._healer, self._agreement = repairs, healer, agreement
        self.health = health.Health(parts, restart, sweep, healer, agreement)
        self.history, self.quarantines = history.History(parts), Quarantine(parts)
        #: Lists of ports. Each stays until the iteration that has taken it is over.
        self._to_rewrite: list[list[str]] = []
        self._taken: list[list[str]] = []
        self._resyncing = threading.Lock()
        #: Holds the last comparison's failures, as rows, once that has ended.
        self._outcome: list[list[tuple[str, str, str]]] = [[]]
        repairs.listeners.append(self._note_repair)

    def open(self, path: str) -> None:
        """As a job, so that the agent runs on if the socket cannot be made."""
        questions = {"status": self.status, "port": self.port, "history": self.past}
        orders = {o.__name__: o for o in (self.resync, self.quarantine, self.release)}
        opener = server.Server(path, questions, orders).open
        self._parts.jobs.add(f"open the control socket {path}", opener)

    def take_orders(self) -> None:
        """Only the loop may change the ledger, and so it calls this."""
        self._taken = list(self._to_rewrite)  # First, since one may follow a release.
        self.quarantines.enforce()
        for port_id in itertools.chain(*self._taken):
            # Nova might take the report for a migrating port for the target's.
            stays = not is_migrating(self._parts.cache.port(port_id))
            self._parts.ledger.want([port_id], Need.WIRE if stays else Need.UPDATE)

    def iterated(self, has_snapshot: bool, has_failed: bool) -> None:
        self.health.iterated(has_snapshot, has_failed)
        while self._taken:
            self._to_rewrite.remove(self._taken.pop())

    def _note_repair(self, port_id: str, reason: str, _subject: str) -> None:
        if port_id in self._ports or port_id in self.history.entries:
            self.history.note(port_id, "repaired", reason)

    def _find(self, text: str | None, *lists: Iterable[str]) -> str:
        """The id of the port that fits, in the first of these lists that has one."""
        word = str(text).lower()
        for port_ids in map(list, lists):
            found = [id_ for id_ in port_ids if self._fits(id_, word)]
            if len(found) > 1:
                raise Refusal(f"{text} fits several ports: {', '.join(found[:10])}.")
            if found:
                return found[0]
        raise Refusal(
            f"The agent has no port {text}. Give the ID, interface, MAC or address of a"
            " port on this host's integration bridge."
        )

    def _fits(self, port_id: str, word: str) -> bool:
        port, cached = self._ports.get(port_id), self._parts.cache.port(port_id)
        names = [port_id, f"tap{port_id[:11]}", f"vhu{port_id[:11]}"]
        names += [row.name, row.mac] if port and (row := port.row) else []
        if cached:
            names += [cached.mac_address, *(ip.ip_address for ip in cached.fixed_ips)]
        is_a_start = len(word) >= 8 and port_id.startswith(word)
        return is_a_start or word in (str(name).lower() for name in names)

    def _state(self, port_id: str) -> tuple[str, str]:
        port = self._ports.get(port_id)
        return port.condition() if port else ("gone", "no row has its id")

    # Questions

    def status(self, _port: str | None = None) -> Answer:
        checks = list(self.health.checks())
        rows = [(name, version, "") for name, version in health.VERSIONS.items()]
        rows += [*checks, *self.health.pending()]
        for port_id, since in sorted(self.quarantines.since.copy().items()):
            rows.append(("quarantined", port_id, f"since {since}"))
        is_unwell = any(check.state != "ok" for check in checks)
        return Answer(("Item", "State", "Detail"), rows, int(is_unwell))

    def port(self, text: str | None) -> Answer:
        parts = self._parts
        port_id = self._find(
            text, self._ports, self.quarantines.since, self.history.entries
        )
        (state, why), port = self._state(port_id), self._ports.get(port_id)
        rows = [("id", port_id), ("state", state), ("why", why)]
        if (since := self.quarantines.since.get(port_id)) is not None:
            rows.append(("quarantined", since))
        if port and (row := port.row):
            rows += ("interface", row.name), ("ofport", str(row.ofport))
            rows.append(("local vlan", str(parts.vlans.vlan_of(port_id) or "")))
        if cached := parts.cache.port(port_id):
            rows += ("status", cached.status), ("network", cached.network_id)
            rows.append(("mac", cached.mac_address))
            rows += (("address", ip.ip_address) for ip in cached.fixed_ips)
            rows += (("pair", p.ip_address) for p in cached.allowed_address_pairs)
            rows += (("group", id_) for id_ in sorted(cached.security_group_ids))
        rules = history.rules_of(parts, [port_id])[port_id]
        rows += (("rule", rule) for rule in sorted(rules))
        for name, bridge in parts.writer.bridges.copy().items():
            owners = (Owner(kind, port_id) for kind in OF_A_PORT)
            flows = {c.flow for o in owners for c in bridge.table.claims_of(o)}
            for flow in sorted(flows, key=lambda f: (f.table, -f.priority, f.key)):
                field = "pending flow" if bridge.table.is_pending(flow.key) else "flow"
                rows.append((field, f"{name} {flow.add_line().partition(' ')[2]}"))
        return Answer(("Field", "Value"), rows, int(state != "wired"))

    def past(self, text: str | None) -> Answer:
        entries = self.history.entries
        found = list(entries.get(self._find(text, self._ports, entries), ()))
        return Answer(("Time", "Event", "Detail"), found)

    # Orders

    def quarantine(self, text: str | None) -> Progress:
        # A stopped guest may have no row. One that has moved cannot be closed here.
        cache, word = self._parts.cache, str(text).lower()
        absent = set(filter(cache.is_bound_here, [*self.history.entries, word]))
        if uuidutils.is_uuid_like(word) and len(word) == 36 and not cache.port(word):
            absent.add(word)
        port_id = self._find(text, {*self._ports, *self.quarantines.since, *absent})
        self._note_order(port_id, "quarantine")
        self.quarantines.add(port_id)
        yield from self.quarantines.until_closed(port_id)
        if port_id not in self._ports:
            detail = "no row here has its id, so it is closed only if it comes here"
            return Answer(_STATE, [(port_id, "quarantined", detail)], 1)
        since = self.quarantines.since.get(port_id)
        return Answer(_STATE, [(port_id, "quarantined", f"since {since}")])

    def _note_order(self, port_id: str, order: str) -> None:
        if port_id in self._ports or port_id in self.history.entries:
            self.history.note(port_id, "ordered", order)

    def release(self, text: str | None) -> Progress:
        ledger = self._parts.ledger
        port_id = self._find(text, self.quarantines.since, self._ports)
        if port_id not in self.quarantines.since:
            is_subport = port_id in ledger.quarantined
            advice = " by itself. Release its trunk's parent" if is_subport else ""
            raise Refusal(f"Port {port_id} is not quarantined{advice}.")
        self._note_order(port_id, "release")
        self.quarantines.remove(port_id)
        yield from self.quarantines.until_stored(port_id)
        yield from self._rewrite([port_id], "It is released, but not yet wired")
        state, why = self._state(port_id)
        return Answer(_STATE, [(port_id, state, why)], int(state != "wired"))

    def resync(self, text: str | None) -> Progress:
        port_ids = (
            [self._find(text, self._ports)] if text else sorted(self._ports.copy())
        )
        if not self._resyncing.acquire(blocking=False):
            raise Refusal("Another resync is under way.")
        rows: list[tuple[str, str, str]] = []

        def repaired(_port_id: str, reason: str, subject: str) -> None:
            rows.append((subject, reason, REASONS[reason]))

        self._repairs.listeners.append(repaired)
        try:
            # The switch goes first, so that it is put right even without the server.
            began = self._parts.jobs.clock()
            while not (self.health.has_switch and self._healer.has_compared(began)):
                yield "The switch's flows could not be compared yet."
            failures = yield from self._ask_the_server()
            # What the server has said may concern other ports than these.
            yield from self._rewrite([], "The comparisons are made")
            # In parts, so that a new guest need not wait for all the others.
            for start in () if failures else range(0, len(port_ids), BATCH):
                some = port_ids[start : start + BATCH]
                yield from self._rewrite(some, f"{start} ports are rewritten")
        finally:
            self._repairs.listeners.remove(repaired)
            self._resyncing.release()
        for port_id, (state, why) in zip(port_ids, map(self._state, port_ids)):
            if state == "failing":
                failures.append((f"port {port_id}", state, why))
        for name, bridge in self._parts.writer.bridges.copy().items():
            if bridge.is_failing:
                failures.append((f"bridge {name}", "failing", "it lacks some flows"))
        status = 2 if failures else int(bool(rows))
        return Answer(("Subject", "Reason", "Detail"), rows + failures, status)

    def _ask_the_server(self) -> Generator[str, None, list[tuple[str, str, str]]]:
        """In a thread of its own, because a call may wait for ever for the broker."""
        while not self._outcome:  # So that retries do not pile threads up.
            yield "The server has yet to answer an earlier resync."
        self._outcome = []
        outcome = self._outcome

        def ask() -> None:
            try:
                self._agreement.compare()
                outcome.append([])
            except Exception as error:
                outcome.append([("neutron-server", "failing", repr(error))])

        jobs.start(ask)
        while not outcome:
            yield "The switch has been put right, but neutron-server has not answered."
        return outcome[0]

    def _rewrite(self, port_ids: list[str], progress: str) -> Iterator[str]:
        self._to_rewrite.append(port_ids)
        self._parts.pacer.wake_now()
        while port_ids in self._to_rewrite:
            yield f"{progress}. The loop is busy."
        for port_id in port_ids:
            while (port := self._ports.get(port_id)) and port.row and port.need:
                if port.retry.at or port.closed_until > self._parts.jobs.clock():
                    break
                yield f"{progress}. Port {port_id} is {': '.join(port.condition())}."
