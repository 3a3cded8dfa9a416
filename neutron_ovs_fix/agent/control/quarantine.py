"""Keep ports closed at an operator's order, whatever the server says of them.

The order is stored in OVSDB's root row. That outlasts a port's own row, the bridge, the
host's restart and the agent's container, and no push of the server's can touch it.
"""

from __future__ import annotations

import collections
import functools
import re
from typing import Iterator

from neutron.agent.common import ovs_lib
from oslo_log import log as logging

from neutron_ovs_fix.agent.control.history import timestamp
from neutron_ovs_fix.agent.ports.port import State
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: In external_ids, this and a port's id make a key. Its value, a time, is for people.
KEY = "ovs_fix_quarantine_"
_ROOT = "Open_vSwitch"
_STORE, _SHUT = "store a quarantine", "shut a quarantined port"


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
            parts.jobs.add(_SHUT, functools.partial(self._shut_now, port_id), port_id)

    def add(self, port_id: str) -> None:
        LOG.warning("Port %r is quarantined, by an operator's order", port_id)
        self.since.setdefault(port_id, timestamp())
        self._store(port_id)
        shut = functools.partial(self._shut_now, port_id)
        self._parts.jobs.add(_SHUT, shut, port_id)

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
        for trunk in self._parts.replica.last.trunks.values():
            if trunk.parent and trunk.parent.port_id in port_ids:
                listed = trunk.external_ids.get("subport_ids", "")
                port_ids.update(re.findall(r"[\w-]+", listed))
        return port_ids

    def _shut_now(self, ordered: str) -> None:
        """Do not wait for the loop, which may be busy or stuck, or lack a snapshot."""
        parts, bridge = self._parts, self._parts.agent.int_br
        port_ids = self._with_subports({ordered})
        try:
            with parts.writer.integration.lock:
                # With this lock held, the loop wires no later holder of an ofport.
                current = parts.replica.last.rows.values()
                is_ordered = ordered in self.since
                rows = [r for r in current if r.port_id in port_ids and is_ordered]
                for row in (row for row in rows if row.ofport):
                    parts.drop_flows.add(row)
                    bridge.uninstall_flows(reg5=row.ofport, cookie=ovs_lib.COOKIE_ANY)
            fence.close_rows(bridge, [row.name for row in rows])
        finally:
            self._shut.extend(port_ids)
            parts.pacer.wake_now()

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
        while port_id in self._parts.jobs.keys(_SHUT):
            yield "The order is stored, but the switch has yet to close the port."
        while not all(map(self._is_closed, self._with_subports({port_id}))):
            yield "The order is stored and the port is shut, but not yet torn down."

    def _is_closed(self, port_id: str) -> bool:
        port = self._ledger.ports.get(port_id)
        if port and port.row and self._ledger.fenced.get(port.row.uuid) != port.row:
            return False
        is_parked = not port or port.state is State.PARKED
        return is_parked and port_id in self._ledger.quarantined
