"""Enter in a bridge's table each flow that Neutron's code writes or deletes.

Neutron writes in two ways: text for ovs-ofctl, and messages for os-ken. What the agent
and its firewall ask for within a batch is left to the writer. Everything else goes to
the switch in Neutron's own way, and is recorded afterwards. That includes all flows
that extensions write, those of other threads, and all that the table cannot understand.
"""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any, Callable, NamedTuple, Sequence

from os_ken.ofproto import ofproto_v1_3 as ofp
from oslo_log import log as logging

from neutron_ovs_fix.agent.flows import messages
from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.switch.bridge import SwitchAway
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.openflow.flow import Flow, Selector, read_flow, read_selector

LOG = logging.getLogger(__name__)

_CHANGING = ("add-flow", "add-flows", "del-flows", "mod-flows", "del-groups")
#: An extension has named the ofport or the VLAN of a port that has none. The switch
#: cannot read that, so no later try could succeed.
_NO_NUMBER = re.compile(r"[=:](?:-1|None|\[\])(?![^,\s])")
_GROUP = re.compile(r"\bgroup:(\d+)")


class _Request(NamedTuple):
    adds: Sequence[Flow] = ()
    deletes: Sequence[Selector] = ()
    #: The places of flows that it writes, and that the table cannot hold.
    untracked: Sequence[Flow] = ()
    #: It does something to these flows that the table cannot follow.
    overrides: Sequence[Selector] = ()
    #: The ids of the groups that it deletes, and with each the flows that use it.
    groups: Sequence[str] = ()

    @property
    def is_plain(self) -> bool:
        return bool(self.adds or self.deletes) and not self.untracked

    @property
    def is_understood(self) -> bool:
        return (
            self.is_plain
            and all(flow.is_understood for flow in self.adds)
            and all(field.is_known for s in self.deletes for field in s.fields())
        )


def _read_text(command: str, args: list[str], text: str | None) -> _Request:
    given = [arg for arg in args if not arg.startswith(("-", "OpenFlow"))]
    lines = (text or "").splitlines() if "-" in args else given or [""]
    if command == "del-groups":
        return _Request(groups=[line.rpartition("=")[2] or "all" for line in lines])
    with contextlib.suppress(ValueError):
        if command.startswith("add-"):
            flows = [read_flow(line) for line in lines]
            lasting = [flow for flow in flows if not flow.expires]
            return _Request(lasting, untracked=[e for e in flows if e.expires])
        selectors = [read_selector(line, "--strict" in args) for line in lines]
        if command == "del-flows":
            return _Request(deletes=selectors)
        # Without a cookie's mask, mod-flows adds the flow if there is none to modify.
        adding = (line for line, s in zip(lines, selectors) if not s.cookie_mask)
        return _Request(untracked=list(map(read_flow, adding)), overrides=selectors)
    return _Request()


def _read_message(message: Any) -> _Request:
    selectors = [messages.read_selector(message)]
    # A delete can also choose flows by their output, which the table cannot do.
    anywhere = message.out_port == message.out_group == ofp.OFPP_ANY
    if message.command in (ofp.OFPFC_DELETE, ofp.OFPFC_DELETE_STRICT) and anywhere:
        return _Request(deletes=selectors)
    if message.command != ofp.OFPFC_ADD:
        return _Request(overrides=selectors)
    with contextlib.suppress(ValueError):
        flow = messages.read_flow(message)
        if not flow.expires:
            return _Request([flow])
    return _Request(untracked=[messages.read_place(message)])


class Recording:
    """Goes before one of Neutron's bridge classes."""

    br_name: str
    default_cookie: int
    #: Set on a clone whose flows may outlast their deletion until a batch ends.
    defers_deletes = False

    def __init__(self, *args: Any, writer: Writer, **kwargs: Any) -> None:
        self._neutron().__init__(*args, **kwargs)
        self._writer = writer
        self._is_clone = False
        self._cookies_by_table: dict[int, set[Flow]] | None = None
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
        """Neutron only logs a failure, so its callers take every flow for written."""
        if cmd not in _CHANGING:
            return self._ofctl(cmd, args, process_input)
        request = _read_text(cmd, args, process_input)
        if self._writer.in_batch and request.is_plain and not self._is_clone:
            self._leave_to_the_writer(request)
            return ""
        with self.flows.lock:
            self._send_earlier_deletes()
            output = self._ofctl(cmd, args, process_input)
            if output is not None:
                self._record(request)
                self.flows.table.not_normalised.update(f.key for f in request.adds)
            elif not _NO_NUMBER.search(process_input or " ".join(args)):
                self._try_again_later(request)
            return output

    def _send_msg(self, msg: Any, *args: Any, **kwargs: Any) -> Any:
        send: Callable[[], Any]
        send = functools.partial(self._neutron()._send_msg, msg, *args, **kwargs)
        if type(msg).__name__ != "OFPFlowMod":
            return send()
        request = _read_message(msg)
        if kwargs.get("active_bundle"):  # It may yet be discarded.
            places = [*request.adds, *request.untracked]
            request = _Request(untracked=places, overrides=request.deletes)
        if self._writer.in_batch and request.is_understood and self._can_wait(request):
            self._leave_to_the_writer(request)
            if request.adds or not self._writer.scope.mutes_deletes:
                self.flows.messages.append(((request.adds or request.deletes)[0], send))
            return None
        with self.flows.lock:
            self._send_earlier_deletes()
            try:
                reply = send()
            except Exception as error:
                if not request.is_understood or (self._is_clone and request.adds):
                    # The caller takes it for failed, so the switch must not keep it.
                    self.flows.table.failed(request.adds)
                    self._record(request._replace(adds=(), deletes=()))
                    raise
                # Neutron would leave the rest of its work undone, and never come back.
                LOG.warning("A flow waits for %s: %r", self.br_name, error)
                self._try_again_later(request)
                return None
            self._record(request)
            return reply

    def _can_wait(self, request: _Request) -> bool:
        """An extension's message can if it deletes nothing that we know of.

        One may come for each port that is wired, and ovs-vswitchd goes through all
        of its ports between any two messages.
        """
        if not self._is_clone:
            return True
        if request.adds:
            return False
        with self.flows.lock:
            table = self.flows.table
            if any(place[0] == self.default_cookie for place in table.untracked):
                return False
            return self.defers_deletes or not any(map(table.select, request.deletes))

    @property
    def _owner(self) -> Owner:
        extension = Owner(Kind.EXTENSION, self.br_name) if self._is_clone else None
        return self._writer.scope.owner or extension or self.flows.owner

    def _leave_to_the_writer(self, request: _Request) -> None:
        for selector in request.deletes:
            self._writer.delete(self.flows, selector)
        for flow in request.adds:
            with self.flows.lock:
                self.flows.table.add(flow, self._owner, self._writer.scope.part)

    def _try_again_later(self, request: _Request) -> None:
        table = self.flows.table
        table.failed(flow for s in request.deletes for flow in table.select(s))
        table.failed(request.adds)
        self._leave_to_the_writer(request)
        self._record(request._replace(adds=(), deletes=()))

    def _send_earlier_deletes(self) -> None:
        """A delete that is still to be sent must not overtake what is written now."""
        if self._writer.in_batch and self.flows.table.wide_deletes:
            self.flows.commit()

    def _record(self, request: _Request) -> None:
        table = self.flows.table
        # The switch may print a field that we do not know in other words.
        unknown = [flow for flow in request.adds if not flow.is_understood]
        for flow in [*request.untracked, *unknown]:
            place = flow.cookie, flow.table, flow.priority
            if place not in table.untracked:
                LOG.info(
                    "Some flows on %s are written in a way that cannot be recorded, so "
                    "they will be neither healed nor replayed",
                    self.br_name,
                )
            table.untracked.add(place)
            if table.get(flow.key):
                table.overridden.add(flow.key)
        for selector in request.overrides:
            table.overridden.update(flow.key for flow in table.select(selector))
        for selector in request.deletes:
            table.deleted(selector)
        for flow in request.adds:
            if flow.is_understood:
                table.add(flow, self._owner)
                table.confirm([flow.key])
        if request.groups:
            table.forget([c.flow.key for c in table if _uses(c.flow, request.groups)])

    # The sweep of an earlier run's flows

    def cleanup_flows(self) -> None:
        """Neutron needs only the cookies, and os-ken would decode every flow."""
        with contextlib.suppress(SwitchAway):
            heads = {line.partition("priority=")[0] for line in self.flows.dump()}
            self._cookies_by_table = {}
            for flow in map(read_flow, heads):
                self._cookies_by_table.setdefault(flow.table, set()).add(flow)
        try:
            self._neutron().cleanup_flows()
        finally:
            self._cookies_by_table = None

    def dump_flows(self, table_id: int | None = None) -> Any:
        if self._cookies_by_table is None or table_id is None:
            return self._neutron().dump_flows(table_id)
        return list(self._cookies_by_table.get(table_id, ()))


def _uses(flow: Flow, groups: Sequence[str]) -> bool:
    return any("all" in groups or n in groups for n in _GROUP.findall(flow.actions))
