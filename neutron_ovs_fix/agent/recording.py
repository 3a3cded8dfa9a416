"""Enter in a bridge's table each flow that Neutron's code writes or deletes.

Neutron writes in two ways: text for ovs-ofctl, and messages for os-ken. What the agent
and its firewall ask for within a batch is left to the writer. Everything else goes to
the switch in Neutron's own way, and is recorded once the switch has taken it. That
includes all flows that extensions write, and all that the table cannot understand.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, NamedTuple, Sequence

from oslo_log import log as logging

from neutron_ovs_fix.flows import commands, messages
from neutron_ovs_fix.flows.commands import Entry, Selector
from neutron_ovs_fix.switch.writer import SwitchAway, Writer

LOG = logging.getLogger(__name__)

_CHANGING = ("add-flow", "add-flows", "del-flows", "mod-flows", "replace-flows")


class _Request(NamedTuple):
    adds: Sequence[Entry] = ()
    deletes: Sequence[Selector] = ()
    #: Its effect is not all in the two lists. It may also alter the flows of these.
    beyond: Sequence[Selector] | None = None

    @property
    def is_understood(self) -> bool:
        return (
            self.beyond is None
            and all(entry.is_understood for entry in self.adds)
            and all(field.is_known for s in self.deletes for field in s.fields())
        )


def _read_text(command: str, args: list[str], text: str | None) -> _Request:
    lines, strict = (text or "").splitlines(), "--strict" in args
    with contextlib.suppress(ValueError):
        if command == "add-flows" and "-" in args:
            entries = [commands.read_entry(line) for line in lines]
            lasting = [entry for entry in entries if not entry.expires]
            return _Request(lasting, beyond=None if lasting == entries else ())
        selectors = [commands.read_selector(line, strict) for line in lines]
        if command == "del-flows" and ("-" in args or not args):
            return _Request(deletes=selectors if args else [Selector(None, None, "")])
        return _Request(beyond=selectors)
    return _Request(beyond=())


def _read_message(message: Any) -> _Request:
    if not messages.is_add(message):
        selectors = [messages.read_selector(message)]
        if messages.is_plain_delete(message):
            return _Request(deletes=selectors)
        return _Request(beyond=selectors)
    with contextlib.suppress(ValueError):
        entry = messages.read_entry(message)
        if not entry.expires:
            return _Request([entry])
    return _Request(beyond=())


class _Cookie(NamedTuple):
    cookie: int


class Recording:
    """Goes before one of Neutron's bridge classes. Without a writer it does nothing."""

    br_name: str
    default_cookie: int
    #: Set on a clone whose flows may outlast their deletion until a batch ends.
    defers_deletes = False

    def __init__(self, *args: Any, writer: Writer | None, **kwargs: Any) -> None:
        self._neutron().__init__(*args, **kwargs)
        self._writer = writer
        self._is_clone = False
        #: A message has failed, but the switch may have carried it out.
        self._may_have_unrecorded_flows = False
        self._cookies_by_table: dict[int, set[_Cookie]] | None = None
        if writer:
            self.flows = writer.bridge(self.br_name, self._ofctl)

    def _neutron(self) -> Any:
        return super()

    def _ofctl(self, command: str, args: Sequence[str], text: str | None) -> Any:
        return self._neutron().run_ofctl(command, list(args), text)

    def clone(self) -> Any:
        """Extensions write through a clone, which has a cookie of its own."""
        clone = self._neutron().clone()
        vars(clone).update(_is_clone=True)
        return clone

    def run_ofctl(self, cmd: str, args: list[str], process_input: Any = None) -> Any:
        """Like Neutron's method, returns None if ovs-ofctl fails."""
        if not self._writer or cmd not in _CHANGING:
            return self._ofctl(cmd, args, process_input)
        request = _read_text(cmd, args, process_input)
        if not self._is_clone and request.beyond is None:
            return self._leave_to_the_writer(self._writer, request)
        with self._writing_directly(self._writer):
            output = self._ofctl(cmd, args, process_input)
            if output is not None:
                self.flows.respelt.add(self.default_cookie)
                self._record(self._writer, request)
            return output

    def _send_msg(self, msg: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._writer or not messages.is_flow_change(msg):
            return self._neutron()._send_msg(msg, *args, **kwargs)
        request = _read_message(msg)
        if kwargs.get("active_bundle"):  # It may yet be discarded.
            request = _Request(beyond=request.deletes)
        if self._writer.in_batch and request.is_understood and self._can_wait(request):
            self._leave_to_the_writer(self._writer, request)
            return None
        with self._writing_directly(self._writer):
            try:
                reply = self._neutron()._send_msg(msg, *args, **kwargs)
            except Exception:
                self.flows.has_missed_deletes |= bool(request.deletes)
                self._may_have_unrecorded_flows |= bool(request.adds)
                raise
            self._record(self._writer, request)
            return reply

    def _can_wait(self, request: _Request) -> bool:
        """An extension's message can if it deletes nothing that we know of.

        QoS sends one for each port without a policy, and ovs-vswitchd goes through all
        of its ports between any two messages.
        """
        if not self._is_clone:
            return True
        if request.adds or self._may_have_unrecorded_flows:
            return False
        with self.flows.lock:
            table = self.flows.table
            if self.default_cookie in table.opaque:
                return False
            return self.defers_deletes or not any(map(table.select, request.deletes))

    def _leave_to_the_writer(self, writer: Writer, request: _Request) -> str | None:
        for selector in request.deletes:
            writer.delete(self.flows, selector)
        for entry in request.adds:
            writer.add(self.flows, entry)
        try:
            return None if not writer.in_batch and self.flows.commit() else ""
        except SwitchAway:
            return None

    @contextlib.contextmanager
    def _writing_directly(self, writer: Writer) -> Iterator[None]:
        """A delete that is still to be sent must not overtake what is written now."""
        with self.flows.lock:
            if writer.in_batch and self.flows.table.wide_deletes:
                writer.commit_bridge(self.flows)
            yield

    def _record(self, writer: Writer, request: _Request) -> None:
        table = self.flows.table
        if not request.is_understood:
            altered = (e for s in request.beyond or () for e in table.select(s))
            cookies = {self.default_cookie, *(entry.cookie for entry in altered)}
            if not cookies <= table.opaque:
                LOG.info(
                    "Some flows on %s are written in a way that cannot be recorded, so "
                    "they will be neither healed nor replayed",
                    self.br_name,
                )
            table.opaque |= cookies
        for selector in request.deletes:
            table.deleted(selector)
        for entry in request.adds:
            table.added(entry, writer.owner_for(self.flows))

    # The sweep of an earlier run's flows

    def cleanup_flows(self) -> None:
        """Neutron needs only the cookies, and os-ken would decode every flow."""
        if self._writer:
            self._cookies_by_table = {}
            for head in {line.partition("priority=")[0] for line in self.flows.dump()}:
                entry = commands.read_entry(head)
                found = self._cookies_by_table.setdefault(entry.table, set())
                found.add(_Cookie(entry.cookie))
        try:
            self._neutron().cleanup_flows()
        finally:
            self._cookies_by_table = None

    def dump_flows(self, table_id: int | None = None) -> Any:
        if self._cookies_by_table is None or table_id is None:
            return self._neutron().dump_flows(table_id)
        return list(self._cookies_by_table.get(table_id, ()))
