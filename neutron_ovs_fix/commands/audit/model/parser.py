"""Read one line of `ovs-ofctl dump-flows`, in any OpenFlow version.

openflow.flow splits the line. This adds what only a saved dump has: counters, ports'
names and damage. It reads just the fields that say whom a flow is for, and checks the
shape of the rest.
"""

from __future__ import annotations

import functools
import re
import sys
from typing import Any, Callable, NamedTuple, Union

from neutron_ovs_fix.openflow.flow import DEFAULT_PRIORITY, Flow, read_flow, split

#: An ofport, or the name that ovs-ofctl prints for a port that exists.
PortRef = Union[int, str]

_VLAN_BITS = 0xFFF


class Actions(NamedTuple):
    #: The first port that the packet is sent to.
    output: PortRef | None = None
    reg5: int | None = None
    reg6: int | None = None
    vlan: int | None = None


class DumpedFlow(NamedTuple):
    """A line of a dump, with whom it is for.

    Its Flow is made on demand: a canonical match for every line would nearly double
    the time that a dump takes to read.
    """

    #: The priority and the match, as printed. With the table, the flow's identity.
    match: str
    action_text: str
    actions: Actions
    table: int = 0
    priority: int = DEFAULT_PRIORITY
    cookie: int = 0
    expires: bool = False
    # What it matches exactly. A masked field counts as not matched.
    in_port: PortRef | None = None
    reg5: int | None = None
    reg6: int | None = None
    vlan: int | None = None
    source_mac: str | None = None
    destination_mac: str | None = None
    source_address: str | None = None

    def __str__(self) -> str:
        match = f"{self.match} " if self.match else ""
        return f"table={self.table}, {match}actions={self.action_text}"

    def as_flow(self) -> Flow:
        flow = read_flow(str(self))
        return flow._replace(cookie=self.cookie, expires=self.expires)


def _number(text: str) -> int | None:
    value, masked, _mask = text.partition("/")
    number = int(value, 0)
    return None if masked else number


def _port(text: str) -> PortRef:
    if not text:
        raise ValueError(text)
    return int(text) if text.isdecimal() else sys.intern(text.strip('"'))


def _tci(text: str) -> int | None:
    value, _, mask = text.partition("/")
    whole = int(mask or "0xffff", 0) & _VLAN_BITS == _VLAN_BITS
    return (int(value, 0) & _VLAN_BITS or None) if whole else None


def _mac(text: str) -> str | None:
    if not _MAC.fullmatch(text):
        raise ValueError(text)
    return None if "/" in text else sys.intern(text.lower())


_MAC = re.compile(r"(?:/?[0-9a-f]{2}(?::[0-9a-f]{2}){5}){1,2}", re.I)
_WORD = re.compile(r'(?:[^\s,"]+|"(?:[^"\\]|\\.)*"?)+')
_NAME = re.compile(r"[a-z][a-z0-9_]*")
#: A port's name is short. Without a bound, each lone quote would scan to the end.
_QUOTED = re.compile(r'"(?:[^"\\]|\\.){0,255}"')
#: A field's name in a dump: its name in Flow, and how to read its value.
_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "table": ("table", int),
    "priority": ("priority", int),
    "cookie": ("cookie", lambda text: int(text, 0)),
    "hard_timeout": ("expires", lambda text: bool(int(text))),
    "idle_timeout": ("expires", lambda text: bool(int(text))),
    "in_port": ("in_port", _port),
    "reg5": ("reg5", _number),
    "reg6": ("reg6", _number),
    "dl_vlan": ("vlan", _number),
    "vlan_tci": ("vlan", _tci),
    "dl_src": ("source_mac", _mac),
    "dl_dst": ("destination_mac", _mac),
    "nw_src": ("source_address", sys.intern),
    "arp_spa": ("source_address", sys.intern),
    "ipv6_src": ("source_address", sys.intern),
}
#: How nearly every line begins. To match it whole is much quicker than by words.
_USUAL_START = re.compile(
    r" ?(cookie=\w+), ?duration=[\d.]+s, ?(table=\d+), ?n_packets=\d+, ?n_bytes=\d+,"
    r"(?: ?idle_age=\d+,)?(?: ?hard_age=\d+,)? ?(priority=\d+)(?=[, ])"
)
_STATISTICS = re.compile(
    r"\b(?:duration=[\d.]+s|(?:n_(?:offload_)?(?:packets|bytes)|idle_age|hard_age)=\d+),"
)
_COUNTERS = {"duration", "n_packets", "n_bytes", "idle_age", "hard_age"}

_OUTPUT = re.compile(r'(?:^|,)output:("(?:[^"\\]|\\.){0,255}"|[^,\[]+)(?=,|$)')
#: OpenFlow 1.0 and 1.1 say load and mod_vlan_vid where later versions say set_field.
_SET = re.compile(
    r"(?:^|,)(?:(?:load|set_field):(\w+)->(?:NXM_NX_|OXM_OF_)?(reg[56]|vlan_vid)"
    r"(?:\[\])?|(?:mod|set)_vlan_vid:(\w+))(?=,|$)",
    re.I,
)


def parse(line: str) -> DumpedFlow:
    """Raises ValueError, which says what is wrong with the line."""
    head, found, action_text = line.partition("actions=")
    if not found:
        raise ValueError("it has no 'actions='")
    usual = _USUAL_START.match(head)
    if usual:
        start, head = usual.groups(), head[usual.end() :]
    else:
        # `ovs-appctl bridge/dump-flows` says table_id.
        start, head = (), _STATISTICS.sub("", head).replace("table_id=", "table=")
    words = _WORD.findall(head) if '"' in head else head.replace(",", " ").split()
    settings, words = split(words)
    known, priority = _read_settings(start, *settings.items())
    match, fields = [*priority], known.copy()
    for word in words:
        is_match, name, value = _read_word(word)
        if is_match:
            match.append(word)
        if value is not None:
            fields[name] = value
    actions = _read_actions(action_text.strip())
    return DumpedFlow(",".join(match), *actions, *fields.values())


# A host's flows repeat a few settings, and a few words and action lists for each port.
@functools.lru_cache(maxsize=1 << 12)
def _read_settings(
    start: tuple[str, ...], *more: tuple[str, str]
) -> tuple[dict[str, Any], list[str]]:
    """DumpedFlow's optional fields, in order, and any word that gives the priority."""
    words = [*start, *(f"{name}={text}" for name, text in more if name in _FIELDS)]
    values = dict(DumpedFlow._field_defaults)
    values.update(_read_word(word)[1:] for word in words)
    return values, [word for word in words if word.startswith("priority=")][-1:]


@functools.lru_cache(maxsize=1 << 16)
def _read_word(word: str) -> tuple[bool, str, Any]:
    key, has_value, text = word.partition("=")
    if not _NAME.fullmatch(key) or (has_value and not text):
        raise ValueError(f"{word[:40]!r} is not a field of a flow")
    if key not in _FIELDS:
        return key not in _COUNTERS, key, None
    name, read = _FIELDS[key]
    try:
        return True, name, read(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a value for {key}") from None


@functools.lru_cache(maxsize=1 << 16)
def _read_actions(text: str) -> tuple[str, Actions]:
    bare = _QUOTED.sub("name", text)
    if "actions=" in bare:
        raise ValueError("two flows have run together")
    if (
        not bare
        or bare.endswith((",", ":", "-", ">", "...", "\u2026"))
        or '"' in bare
        or _is_cut(bare.rpartition(",")[2])
        or bare.count("(") != bare.count(")")
        or bare.count("[") != bare.count("]")
    ):
        raise ValueError("its actions are cut short")
    if len(bare.split()) > 1:
        raise ValueError("something follows its actions")
    values = {}
    for value, field, vlan in _SET.findall(bare):
        values[field.lower() or "vlan_vid"] = int(value or vlan, 0)
    output = _OUTPUT.search(text)
    return text, Actions(
        _port(output.group(1)) if output else None,
        values.get("reg5"),
        values.get("reg6"),
        values.get("vlan_vid", 0) & _VLAN_BITS or None,
    )


def _is_cut(last_action: str) -> bool:
    if last_action.startswith(("load:", "move:")):
        return "->" not in last_action or not last_action.endswith(("]", ")"))
    return last_action.startswith("set_field:") and "->" not in last_action


def forget() -> None:
    """Free what was kept to read one host's flows quickly."""
    _read_settings.cache_clear()
    _read_word.cache_clear()
    _read_actions.cache_clear()
