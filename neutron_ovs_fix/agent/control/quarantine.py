"""Keep ports closed at an operator's order, whatever the server says of them.

The order is stored in OVSDB's root row. That outlasts a port's own row, the bridge and
the agent's container, and no push of the server's can touch it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from typing import Iterator

from neutron.agent.common import ovs_lib
from oslo_log import log as logging

from neutron_ovs_fix.agent.control.history import timestamp
from neutron_ovs_fix.agent.ports.planner import Batch
from neutron_ovs_fix.agent.ports.port import State
from neutron_ovs_fix.agent.ports.snapshot import Row
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: In external_ids, this and a port's id make a key. Its value, a time, is for people.
KEY = "ovs_fix_quarantine_"
_ROOT = "Open_vSwitch"
_STORE = "store a quarantine"
_FENCE, _SHUT = "fence a quarantined row", "delete a quarantined port's flows"


class Quarantine:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._ledger = parts, parts.ledger
        self._ovsdb = parts.agent.int_br.ovsdb
        command = self._ovsdb.db_list(_ROOT, columns=["external_ids"])
        stored = command.execute(check_error=True)[0]["external_ids"]
        #: By port id. Any thread may change it, with add() and remove().
        self.since: dict[str, str] = {
            key[len(KEY) :]: at for key, at in stored.items() if key.startswith(KEY)
        }
        #: The ports that have been shut behind the loop's back.
        self._shut: collections.deque[str] = collections.deque()
        for port_id, since in self.since.items():
            LOG.warning("Port %r is quarantined, since %r", port_id, since)
            # Stock may have opened it, and its flows would stay until the sweep.
            self._shut_at_once(port_id)

    def add(self, port_id: str) -> None:
        LOG.warning("Port %r is quarantined, by an operator's order", port_id)
        self.since.setdefault(port_id, timestamp())
        self._store(port_id)
        self._shut_at_once(port_id)

    def remove(self, port_id: str) -> None:
        LOG.warning("Port %r is no longer quarantined", port_id)
        self.since.pop(port_id, None)
        self._store(port_id)

    def _store(self, port_id: str) -> None:
        def store() -> None:
            key, where = KEY + port_id, (_ROOT, ".")
            if (since := self.since.get(port_id)) is None:
                command = self._ovsdb.db_remove(*where, "external_ids", key)
            else:
                command = self._ovsdb.db_set(*where, ("external_ids", {key: since}))
            command.execute(check_error=True)

        self._parts.jobs.add(_STORE, store, port_id)
        self._parts.pacer.wake_now()

    def _with_subports(self, port_ids: set[str]) -> set[str]:
        """A trunk's guest would otherwise talk on through its subports."""
        snapshot = self._parts.replica.last
        # The guest's own row, and Neutron's notes in it, come and go with a reboot.
        rows = snapshot.rows.values() if port_ids else ()
        parents = port_ids & {r.port_id for r in rows if r.name.startswith("tpi-")}
        on_trunks = (snapshot.elsewhere[name] for name in snapshot.trunks)
        return port_ids.union(*(ids for ids in on_trunks if ids & parents))

    def _shut_at_once(self, port_id: str) -> None:
        """Do not wait for the loop, which may be busy or stuck, or lack a snapshot.

        These are two jobs, since either of OVSDB and the bridge may keep one waiting.
        """
        for kind, step in (_FENCE, self._fence), (_SHUT, self._delete_flows):
            self._parts.jobs.add(kind, functools.partial(step, port_id), port_id)

    @contextlib.contextmanager
    def _shutting(self, ordered: str) -> Iterator[list[Row]]:
        port_ids = self._with_subports({ordered} & self.since.keys())
        rows = self._parts.replica.last.rows.values()
        try:
            yield [row for row in rows if row.port_id in port_ids]
        finally:
            self._shut.extend(port_ids)
            self._parts.pacer.wake_now()

    def _fence(self, port_id: str) -> None:
        with self._shutting(port_id) as rows:
            fence.close_rows(self._parts.agent.int_br, [row.name for row in rows])

    def _delete_flows(self, port_id: str) -> None:
        parts, bridge = self._parts, self._parts.agent.int_br
        # With this lock held, the loop wires no later holder of an ofport.
        with parts.writer.integration.lock, self._shutting(port_id) as rows:
            for row in (row for row in rows if row.ofport):
                parts.drop_flows.add(row)
                # Beside iptables, the flows against spoofing outrank that one.
                bridge.uninstall_flows(table_id=0, in_port=row.ofport)
                bridge.uninstall_flows(reg5=row.ofport, cookie=ovs_lib.COOKIE_ANY)

    @contextlib.contextmanager
    def sparing(self, batch: Batch) -> Iterator[Batch]:
        """Yields the batch without the ports ordered closed since the plan."""
        closed = self._with_subports(set(self.since))
        wire = tuple(id_ for id_ in batch.wire if id_ not in closed)
        refilter = tuple(id_ for id_ in batch.refilter if id_ not in closed)
        try:
            yield batch._replace(wire=wire, refilter=refilter)
        finally:
            # An order that has come during the batch may have been undone by it.
            for port_id in list(self.since):
                if not self._with_subports({port_id}).isdisjoint(wire + refilter):
                    self._shut_at_once(port_id)

    def enforce(self) -> None:
        """The loop calls this first. Admission then keeps the ports closed."""
        ledger = self._ledger
        for port_id in filter(self._parts.cache.is_deleted, list(self.since)):
            if port_id not in ledger.ports:
                self.remove(port_id)
        shut = {self._shut.popleft() for _ in range(len(self._shut))}
        if self.since or ledger.quarantined or shut:
            ledger.quarantine(self._with_subports(set(self.since)), shut)

    def until_stored(self, port_id: str) -> Iterator[str]:
        while port_id in self._parts.jobs.keys(_STORE):
            yield "OVSDB has yet to store the order, so a restart would undo it."

    def until_closed(self, port_id: str) -> Iterator[str]:
        yield from self.until_stored(port_id)
        while any(port_id in self._parts.jobs.keys(kind) for kind in (_FENCE, _SHUT)):
            yield "The order is stored, but the switch has yet to close the port."
        while not all(map(self._is_closed, self._with_subports({port_id}))):
            yield "The order is stored. The port is not yet torn down, and may receive."

    def _is_closed(self, port_id: str) -> bool:
        port = self._ledger.ports.get(port_id)
        if port and port.row and self._ledger.fenced.get(port.row.uuid) != port.row:
            return False
        is_parked = not port or port.state is State.PARKED
        return is_parked and port_id in self._ledger.quarantined
