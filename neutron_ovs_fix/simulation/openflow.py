"""A model of br-int's flow table, as ovs-ofctl and os-ken write to it."""

from __future__ import annotations

import itertools
from typing import Any


class FlowTable:
    def __init__(self) -> None:
        #: A flow's table, priority and match, to its cookie.
        self.flows: dict[frozenset[tuple[str, str]], str] = {}
        #: Writes for ofport -1 or []. On real OVS one can block the agent for minutes.
        self.bad_writes: list[str] = []

    def has(self, **fields: Any) -> bool:
        wanted = {(name, str(value)) for name, value in fields.items()}
        return any(wanted <= flow for flow in self.flows)

    def values(self, *names: str) -> set[str]:
        """Every value that a flow matches in one of these fields."""
        pairs = itertools.chain.from_iterable(self.flows)
        return {value for name, value in pairs if name in names}

    def run_ofctl(self, command: str, _args: Any, text: str | None = None) -> str:
        for line in (text or "").splitlines():
            words = line.partition("actions=")[0].strip(",").split(",")
            fields = dict(word.partition("=")[::2] for word in words)
            if (
                "dl_vlan" in fields
            ):  # Neutron writes it in hex and deletes it in decimal.
                fields["dl_vlan"] = str(int(fields["dl_vlan"], 0))
            self._write(command == "del-flows", fields)
        return ""

    def send(self, message: Any, *_args: Any, **_options: Any) -> list[Any]:
        if type(message).__name__ == "OFPFlowMod":
            fields = {name: str(value) for name, value in message.match.items()}
            protocol = message.datapath.ofproto
            if message.table_id != protocol.OFPTT_ALL:
                fields["table"] = str(message.table_id)
            if message.command != protocol.OFPFC_DELETE:
                fields["priority"] = str(message.priority)
            fields["cookie"] = str(message.cookie)
            self._write(message.command != protocol.OFPFC_ADD, fields)
        return []

    def _write(self, delete: bool, fields: dict[str, str]) -> None:
        cookie = fields.pop("cookie", "").partition("/")[0]
        for timeout in ("hard_timeout", "idle_timeout"):
            fields.pop(timeout, None)
        match = frozenset(fields.items())
        if {fields.get("in_port"), fields.get("reg5")} & {"-1", "[]"}:
            self.bad_writes.append(str(fields))
        elif delete:
            self.flows = {
                flow: owner
                for flow, owner in self.flows.items()
                if not (match <= flow and cookie in ("", owner))
            }
        else:
            self.flows[match] = cookie
