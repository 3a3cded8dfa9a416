"""Read the simulated switch's flows as ovs-fields(7) and ovs-actions(7) define them.

A word that is not known raises, where the real switch would reject the flow.
"""

import functools
import ipaddress
import re
from typing import NamedTuple

PRESENT = 0x1000
IPV4, IPV6, ARP = 0x0800, 0x86DD, 0x0806
CT_FLAGS = {"new": 1, "est": 2, "rel": 4, "rpl": 8, "inv": 16, "trk": 32}
_FIELDS = {
    *("in_port", "dl_src", "dl_dst", "dl_type", "vlan_tci", "vlan_vid", "tun_id"),
    *("nw_src", "nw_dst", "nw_proto", "ipv6_src", "ipv6_dst", "ip_dscp"),
    *("tp_src", "tp_dst", "icmp_type", "icmp_code", "nd_target", "nd_sll", "nd_tll"),
    *("arp_op", "arp_spa", "arp_tpa", "arp_sha", "arp_tha"),
    *("ct_state", "ct_zone", "ct_mark", "conj_id", "pkt_mark"),
    *(f"reg{number}" for number in range(16)),
}
_SYNONYMS = {
    **{f"{p}_{end}": f"tp_{end}" for p in ("tcp", "udp") for end in ("src", "dst")},
    "icmpv6_type": "icmp_type",
}
_PROTOCOLS = {"ip": IPV4, "ipv6": IPV6, "arp": ARP}
_PART = re.compile(r"(?:NXM_NX_)?(\w+)\[(\d*)(?:\.\.(\d+))?\]")
_ACTION = re.compile(r"(?:[^,(]|\((?:[^()]|\([^()]*\))*\))+")


class Flow(NamedTuple):
    table: int
    priority: int
    #: Each as a field, a value and a mask.
    match: tuple
    #: Each as a verb and its arguments.
    actions: tuple


@functools.lru_cache(maxsize=None)
def number(text):
    if re.fullmatch(r"(\w\w:){5}\w\w", text):
        return int(text.replace(":", ""), 16)
    return int(ipaddress.ip_address(text)) if set(text) & set(".:") else int(text, 0)


@functools.lru_cache(maxsize=None)
def read(key, actions):
    """From the key and the actions of a simulated flow table."""
    words = dict(key)
    table, priority = int(words.pop("table")), int(words.pop("priority"))
    match = tuple(sorted(_condition(*word) for word in words.items()))
    return Flow(table, priority, match, _actions(actions))


def _field(name):
    name = _SYNONYMS.get(name, name)
    if name not in _FIELDS:
        raise ValueError(f"The switch has no field {name!r}.")
    return name


@functools.lru_cache(maxsize=None)
def _condition(name, text):
    if name in _PROTOCOLS:
        return "dl_type", _PROTOCOLS[name], -1
    if name == "dl_vlan":
        return "vlan_tci", 0 if text == "65535" else int(text) | PRESENT, 0x1FFF
    if name == "ct_state":
        flags = [(s, CT_FLAGS[flag]) for s, flag in re.findall(r"([+-])(\w+)", text)]
        wanted = sum(bit for sign, bit in flags if sign == "+")
        return name, wanted, sum(bit for _sign, bit in flags)
    value, _, mask = text.partition("/")
    if mask.isdecimal() and set(value) & set(".:"):
        bits = -1 << ((128 if ":" in value else 32) - int(mask))
    else:
        bits = number(mask) if mask else -1
    return _field(name), number(value) & bits, bits


def _part(text):
    """Some bits of a field, as its name, the first bit and a mask."""
    name, first, last = _PART.fullmatch(text).groups()
    mask = (1 << int(last or first) - int(first) + 1) - 1 if first else -1
    return _field(name.lower()), int(first or 0), mask


@functools.lru_cache(maxsize=None)
def _actions(text):
    return tuple(_action(word) for word in _ACTION.findall(text) if word != "drop")


def _action(text):
    verb, rest = re.fullmatch(r"(\w+)[:(]?(.*?)\)?", text).groups()
    verb = {"strip_vlan": "pop_vlan"}.get(verb, verb.lower())
    source, _, target = rest.partition("->")
    if verb in ("normal", "in_port", "pop_vlan", "ct_clear") and not rest:
        return (verb,)
    if verb in ("output", "goto_table", "push_vlan", "set_queue"):
        return verb, number(rest)
    if verb == "set_field":
        return "load", number(source), (_field(target), 0, -1)
    if verb == "load":
        return verb, number(source), _part(target)
    if verb == "move":
        return verb, _part(source), _part(target)
    if verb == "resubmit":
        return (verb, *(int(word) if word else None for word in rest.split(",")))
    if verb == "conjunction":
        return (verb, *map(int, re.split("[,/]", rest)))
    if verb == "ct":
        table, zone = re.search(r"table=(\d+)", rest), re.search(r"zone=([^,]+)", rest)
        return verb, table and int(table[1]), _part(zone[1]), rest
    if verb == "learn":
        return verb, re.sub(r"cookie=\w+,", "", rest)
    raise ValueError(f"The switch has no action {text!r}.")
