"""A model of one bridge's flow table, as ovs-ofctl and os-ken use it.

A flow is known by its table, priority and match, in the words of ovs-ofctl. A field
matches only an equal value: the model does not know that one mask can cover another.
"""

from __future__ import annotations

import collections
import itertools
import re
from types import SimpleNamespace
from typing import Any, FrozenSet, NamedTuple, Tuple

from os_ken.ofproto import ofproto_v1_3_parser

from neutron_ovs_fix.commands.check.simulation import wording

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
_VERBS = {"add-flows": "add", "del-flows": "delete", "mod-flows": "modify"}
_OUTPUT = re.compile(r"output:(\d+)")
_SETS_VLAN = re.compile(r"set_field:(\d+)->vlan_vid")
_OS_KEN_NAMES = {ofctl: os_ken for os_ken, ofctl in _OFCTL_NAMES.items()}


class Entry(NamedTuple):
    cookie: int
    #: In the words of ovs-ofctl.
    actions: str

    @property
    def drops(self) -> bool:
        return self.actions == "drop"


class FlowTable:
    def __init__(self) -> None:
        self.flows: dict[Key, Entry] = {}
        #: Writes for ofport -1 or []. On real OVS one can block the agent for minutes.
        self.bad_writes: list[str] = []
        #: ovs-ofctl adds none of a bundle's flows if their text has one of these words.
        self.rejected: set[str] = set()
        #: The messages that are not about flows, such as conntrack flushes.
        self.other_messages: list[Any] = []
        #: For each run of ovs-ofctl that changed flows, its verbs and their flows.
        self.runs: collections.deque[list[tuple[str, str]]]
        self.runs = collections.deque(maxlen=100)
        #: One for each flow that was added, modified or deleted, as a monitor counts.
        self.changes = 0
        #: How often the bridge has gone, which ends its monitors.
        self.restarts = 0

    def restart(self) -> None:
        self.flows.clear()
        self.restarts += 1

    def find(self, **fields: Any) -> list[Entry]:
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
        words = [a for a in args if not a.startswith(("-", "OpenFlow"))] or [","]
        if command == "dump-aggregate":
            return f"flow_count={len(self.flows)}"
        if command == "dump-flows":
            fields, cookie, mask, _actions = _parse(words[0])
            keys = self._select(fields, cookie, mask)
            return "\n".join(["NXST_FLOW reply:", *map(self._as_text, keys), ""])
        verb = _VERBS[command] + "_strict" * ("--strict" in args)
        lines = [_verb_and_flow(line, verb) for line in text.splitlines()]
        adds = "\n".join(flow for verb, flow in lines if verb == "add")
        if any(word in adds for word in self.rejected):
            return None
        self.runs.append(lines)
        for each in lines if "-" in args else [(verb, words[0])]:
            self._carry_out(*each)
        return ""

    def _carry_out(self, verb: str, line: str) -> None:
        fields, cookie, mask, actions = _parse(line)
        if self._refuses(fields):
            return
        if verb == "add":
            self._add({"table": "0", **fields}, Entry(cookie, actions))
            return
        for key in self._select(fields, cookie, mask, verb.endswith("_strict")):
            self.changes += 1
            if verb.startswith("delete"):
                del self.flows[key]
            else:
                self.flows[key] = self.flows[key]._replace(actions=actions)

    def _as_text(self, key: Key) -> str:
        fields, flow = dict(key), self.flows[key]
        head = f" cookie={flow.cookie:#x}, table={fields.pop('table')}, "
        match = ",".join(f"{k}={v}" if v else k for k, v in sorted(fields.items()))
        return f"{head}{match} actions={flow.actions}"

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
        elif kind == "OFPMeterFeaturesStatsRequest":
            return SimpleNamespace(body=[])  # This switch has no meters.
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
            self._add(
                fields,
                Entry(message.cookie, wording.instructions(message.instructions)),
            )
            return
        strict = message.command == protocol.OFPFC_DELETE_STRICT
        for key in self._select(fields, message.cookie, message.cookie_mask, strict):
            self.changes += 1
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
        # Of the actions, only those that the agent reads are given as os-ken's.
        actions: list[Any] = [
            *(
                ofproto_v1_3_parser.OFPActionSetField(vlan_vid=int(n))
                for n in _SETS_VLAN.findall(flow.actions)
            ),
            *(
                ofproto_v1_3_parser.OFPActionOutput(int(n))
                for n in _OUTPUT.findall(flow.actions)
            ),
        ]
        instructions = [] if flow.drops else [SimpleNamespace(actions=actions)]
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

    def _add(self, fields: dict[str, str], flow: Entry) -> None:
        """A flow replaces one with the same key, whatever that one's cookie."""
        self.changes += 1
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


class Monitor:
    """Takes the place of the agent's run of `ovs-ofctl monitor`."""

    is_listening = True

    def __init__(self, table: FlowTable) -> None:
        self._table, self._since, self._run = table, table.changes, table.restarts

    @property
    def changes(self) -> int:
        return self._table.changes - self._since

    heard = changes

    @property
    def ended(self) -> bool:
        return self._table.restarts != self._run


def _parse(line: str) -> tuple[dict[str, str], int, int, str]:
    """A line for ovs-ofctl as its fields, cookie, cookie mask and actions."""
    match, _, actions = line.partition("actions=")
    fields = dict(word.partition("=")[::2] for word in match.split(",") if word)
    for timeout in ("hard_timeout", "idle_timeout"):
        fields.pop(timeout, None)
    if fields.get("vlan_tci") == "0x0000/0x1fff":
        del fields["vlan_tci"]
        fields["dl_vlan"] = str(NO_VLAN)
    # Neutron writes a VLAN in hex and deletes it in decimal.
    for name in ("dl_vlan", "dl_type"):
        if name in fields:
            fields[name] = str(int(fields[name], 0))
    cookie, _, mask = fields.pop("cookie", "0").partition("/")
    return fields, int(cookie, 0), int(mask or "0", 0) & ALL_BITS, actions


def _verb_and_flow(line: str, default: str) -> tuple[str, str]:
    """A line for add-flows may begin with a verb of its own."""
    verb, _, flow = line.partition(" ")
    return (
        (verb, flow) if verb in ("add", "delete", "delete_strict") else (default, line)
    )


def _fields(message: Any) -> dict[str, str]:
    fields = _parse(wording.match(message.match))[0]
    if message.table_id != message.datapath.ofproto.OFPTT_ALL:
        fields["table"] = str(message.table_id)
    return fields
