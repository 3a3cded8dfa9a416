"""What can be asked of a bridge's flow table, in the words of ovs-ofctl."""

from __future__ import annotations

import functools
import sys
from typing import NamedTuple

from neutron_ovs_fix.openflow.match import Field, canonical, fields

ALL_BITS = (1 << 64) - 1
DEFAULT_PRIORITY = 32768
_TIMEOUTS = ("hard_timeout", "idle_timeout")
#: The words of a line that are no part of its match.
_SETTINGS = frozenset(
    {
        *("table", "priority", "cookie", *_TIMEOUTS, "importance"),
        *("send_flow_rem", "check_overlap", "reset_counts"),
        *("no_packet_counts", "no_byte_counts"),
    }
)


class Flow(NamedTuple):
    """One flow. A bridge holds at most one for each key."""

    #: Its table, its priority and its canonical match.
    key: str
    table: int
    priority: int
    #: As it was written, so that the switch is given Neutron's own words.
    match: str
    actions: str
    cookie: int
    expires: bool = False

    @property
    def is_understood(self) -> bool:
        return "?" not in self.key

    def same_effect(self, other: Flow | None) -> bool:
        return other is not None and (self.actions, self.cookie) == (
            other.actions,
            other.cookie,
        )

    def add_line(self) -> str:
        return f"add cookie={self.cookie:#x},{self._place()},actions={self.actions}"

    def delete_line(self) -> str:
        """Given a whole cookie, Open vSwitch goes through all the flows that have it.

        So the mask lacks one bit, which makes it look the flow up by its match.
        """
        cookie = f"{self.cookie:#x}/{ALL_BITS >> 1:#x}"
        return f"delete_strict cookie={cookie},{self._place()}"

    def _place(self) -> str:
        return f"table={self.table},priority={self.priority},{self.match}".rstrip(",")


class Selector(NamedTuple):
    """The flows that a delete or a modification applies to."""

    #: None stands for every table.
    table: int | None
    #: Only a strict request has one, and then the whole match must be equal too.
    priority: int | None
    match: str
    cookie: int = 0
    cookie_mask: int = 0

    def fields(self) -> list[Field]:
        return fields(filter(None, self.match.split(",")))

    def delete_line(self) -> str:
        verb = "delete" if self.priority is None else "delete_strict"
        words = [
            f"cookie={self.cookie:#x}/{self.cookie_mask:#x}",
            "" if self.table is None else f"table={self.table}",
            "" if self.priority is None else f"priority={self.priority}",
            self.match,
        ]
        return f"{verb} {','.join(filter(None, words))}"


def make_flow(
    table: int,
    priority: int,
    words: list[str],
    actions: str,
    cookie: int,
    expires: bool = False,
) -> Flow:
    key = f"{table} {priority} ;{canonical(words)}"
    text = ",".join(words)
    return Flow(key, table, priority, text, sys.intern(actions), cookie, expires)


def read_flow(line: str) -> Flow:
    """From a line for `add-flows`, or one of `dump-flows --no-stats`."""
    head, _, actions = line.partition("actions=")
    settings, words = split(head.replace(",", " ").split())
    return make_flow(
        int(settings.get("table", "0")),
        int(settings.get("priority", DEFAULT_PRIORITY)),
        words,
        actions.strip(),
        _cookie(settings.get("cookie", "0")),
        "_timeout=" in head and any(settings.get(n, "0") != "0" for n in _TIMEOUTS),
    )


@functools.lru_cache(maxsize=16)
def _cookie(text: str) -> int:
    """So that all the flows with one cookie share one object."""
    return int(text, 0)


def read_selector(line: str, strict: bool) -> Selector:
    """From a line for `del-flows` or `mod-flows`."""
    settings, words = split(line.partition("actions=")[0].replace(",", " ").split())
    cookie, _, mask = settings.get("cookie", "0").partition("/")
    return Selector(
        int(settings["table"]) if "table" in settings else None,
        int(settings.get("priority", DEFAULT_PRIORITY)) if strict else None,
        ",".join(words),
        int(cookie, 0),
        int(mask or "0", 0) & ALL_BITS,
    )


def split(head: list[str]) -> tuple[dict[str, str], list[str]]:
    """The settings and the match, from the words before a line's actions."""
    settings: dict[str, str] = {}
    words: list[str] = []
    for word in head:
        name, _, value = word.partition("=")
        if name in _SETTINGS:
            settings[name] = value
        elif word == "igmp":  # OVS 2.11 to 2.16 print this, and cannot read it.
            words += "ip", "nw_proto=2"
        else:
            words.append(word)
    return settings, words
