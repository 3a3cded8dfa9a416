"""A model of one bridge's flow table, as ovs-ofctl and os-ken use it.

A flow is known by its table, priority and match, in the words of ovs-ofctl. A field
matches only an equal value: the model does not know that one mask can cover another.
"""

from __future__ import annotations

import itertools
from types import SimpleNamespace
from typing import Any, FrozenSet, NamedTuple, Tuple

Key = FrozenSet[Tuple[str, str]]

ALL_BITS = (1 << 64) - 1
#: How ovs-ofctl says that a packet has no VLAN header.
NO_VLAN = 0xFFFF
_VLAN_PRESENT = 0x1000
#: The fields that os-ken calls by another name than ovs-ofctl does.
_OFCTL_NAMES = {
    "eth_src": "dl_src",
    "eth_dst": "dl_dst",
    "eth_type": "dl_type",
    "tunnel_id": "tun_id",
    "vlan_vid": "dl_vlan",
}
_OS_KEN_NAMES = {ofctl: os_ken for os_ken, ofctl in _OFCTL_NAMES.items()}


class Flow(NamedTuple):
    cookie: int
    #: The text that ovs-ofctl was given, or os-ken's list of instructions.
    actions: Any

    @property
    def drops(self) -> bool:
        return self.actions in ([], "drop")


class FlowTable:
    def __init__(self) -> None:
        self.flows: dict[Key, Flow] = {}
        #: Writes for ofport -1 or []. On real OVS one can block the agent for minutes.
        self.bad_writes: list[str] = []
        #: ovs-ofctl adds none of a bundle's flows if their text has one of these words.
        self.rejected: set[str] = set()
        #: The messages that are not about flows, such as conntrack flushes.
        self.other_messages: list[Any] = []

    def find(self, **fields: Any) -> list[Flow]:
        """The flows that match at least these fields."""
        wanted = {(name, str(value)) for name, value in fields.items()}
        return [flow for key, flow in self.flows.items() if wanted <= key]

    def has(self, **fields: Any) -> bool:
        return bool(self.find(**fields))

    def values(self, *names: str) -> set[str]:
        """Every value that a flow matches in one of these fields."""
        pairs = itertools.chain.from_iterable(self.flows)
        return {value for name, value in pairs if name in names}

    def cookies(self) -> set[int]:
        return {flow.cookie for flow in self.flows.values()}

    # ovs-ofctl

    def run_ofctl(
        self, command: str, args: list[str], process_input: str | None = None
    ) -> str | None:
        """Like Neutron's method of this name, returns None if the program fails."""
        text = process_input or ""
        if command == "add-flows" and any(word in text for word in self.rejected):
            return None
        if command == "dump-flows":
            fields, cookie, mask, _actions = _parse(args[0] if args else "")
            keys = self._select(fields, cookie, mask)
            return "\n".join(["NXST_FLOW reply:", *map(self._as_text, keys), ""])
        if command == "del-flows" and "-" not in args:
            text = args[-1] if args else ","
        for line in text.splitlines():
            fields, cookie, mask, actions = _parse(line)
            if self._refuses(fields):
                continue
            if command == "add-flows":
                self._add({"table": "0", **fields}, Flow(cookie, actions))
                continue
            for key in self._select(fields, cookie, mask, strict="--strict" in args):
                if command == "del-flows":
                    del self.flows[key]
                else:
                    self.flows[key] = self.flows[key]._replace(actions=actions)
        return ""

    def _as_text(self, key: Key) -> str:
        fields, flow = dict(key), self.flows[key]
        head = f" cookie={flow.cookie:#x}, table={fields.pop('table')}, "
        match = ",".join(f"{k}={v}" if v else k for k, v in sorted(fields.items()))
        return f"{head}{match} actions={flow.actions or 'drop'}"

    # os-ken

    def send(self, message: Any, *_args: Any, **_options: Any) -> Any:
        kind = type(message).__name__
        if kind == "OFPFlowMod":
            self._modify(message)
        elif kind == "OFPFlowStatsRequest":
            keys = self._select(_fields(message), message.cookie, message.cookie_mask)
            return [SimpleNamespace(body=[self._as_statistics(key) for key in keys])]
        elif kind == "ONFBundleCtrlMsg":
            # The reply to each kind of request has the next number.
            return SimpleNamespace(type=message.type + 1)
        else:
            self.other_messages.append(message)
        return None

    def _modify(self, message: Any) -> None:
        protocol, fields = message.datapath.ofproto, _fields(message)
        if self._refuses(fields):
            return
        if message.command != protocol.OFPFC_DELETE:
            fields["priority"] = str(message.priority)
        if message.command == protocol.OFPFC_ADD:
            self._add(fields, Flow(message.cookie, list(message.instructions)))
            return
        strict = message.command == protocol.OFPFC_DELETE_STRICT
        for key in self._select(fields, message.cookie, message.cookie_mask, strict):
            del self.flows[key]

    def _as_statistics(self, key: Key) -> Any:
        flow = self.flows[key]
        match: dict[str, Any] = {
            _OS_KEN_NAMES.get(name, name): int(value) if value.isdecimal() else value
            for name, value in key
        }
        if "vlan_vid" in match:
            vlan = match["vlan_vid"]
            match["vlan_vid"] = 0 if vlan == NO_VLAN else vlan | _VLAN_PRESENT
        instructions = flow.actions
        if isinstance(instructions, str):
            # Text is not translated: a reader learns only that the flow has actions.
            instructions = [] if flow.drops else [SimpleNamespace(actions=[])]
        return SimpleNamespace(
            cookie=flow.cookie,
            table_id=match.pop("table"),
            priority=match.pop("priority"),
            match=match,
            instructions=instructions,
        )

    # What the two have in common

    def _refuses(self, fields: dict[str, str]) -> bool:
        bad = fields.get("in_port") in ("-1", "[]") or fields.get("reg5") in (
            "-1",
            "[]",
        )
        if bad:
            self.bad_writes.append(str(fields))
        return bad

    def _add(self, fields: dict[str, str], flow: Flow) -> None:
        """A flow replaces one with the same key, whatever that one's cookie."""
        self.flows[frozenset({"priority": "32768", **fields}.items())] = flow

    def _select(
        self, fields: dict[str, str], cookie: int, mask: int, strict: bool = False
    ) -> list[Key]:
        if strict:
            fields = {"priority": "32768", **fields}
        wanted = frozenset(fields.items())
        # A strict request that names no table applies to all of them.
        size = len(wanted) + ("table" not in fields)
        return [
            key
            for key in filter(wanted.issubset, self.flows)
            if not (self.flows[key].cookie ^ cookie) & mask
            and (not strict or len(key) == size)
        ]


def _parse(line: str) -> tuple[dict[str, str], int, int, str]:
    """A line for ovs-ofctl as its fields, cookie, cookie mask and actions."""
    match, _, actions = line.partition("actions=")
    fields = dict(word.partition("=")[::2] for word in match.split(",") if word)
    for timeout in ("hard_timeout", "idle_timeout"):
        fields.pop(timeout, None)
    # Neutron writes a VLAN in hex and deletes it in decimal.
    for name in ("dl_vlan", "dl_type"):
        if name in fields:
            fields[name] = str(int(fields[name], 0))
    cookie, _, mask = fields.pop("cookie", "0").partition("/")
    return fields, int(cookie, 0), int(mask or "0", 0) & ALL_BITS, actions


def _fields(message: Any) -> dict[str, str]:
    fields = {}
    for name, value in message.match.items():
        if name == "vlan_vid" and isinstance(value, int):
            value = value & ~_VLAN_PRESENT if value else NO_VLAN
        text = "/".join(map(str, value)) if isinstance(value, tuple) else str(value)
        fields[_OFCTL_NAMES.get(name, name)] = text
    if message.table_id != message.datapath.ofproto.OFPTT_ALL:
        fields["table"] = str(message.table_id)
    return fields
