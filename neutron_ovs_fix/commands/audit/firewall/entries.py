"""What a dumped flow matches and does, as far as that decides on an IP packet."""

from __future__ import annotations

import functools
import re
from typing import Callable, NamedTuple, Tuple

from neutron_ovs_fix.commands.audit.firewall import spans
from neutron_ovs_fix.commands.audit.firewall.spans import Span
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow, PortRef

#: A field's name, a value and a mask.
Field = Tuple[str, int, int]
#: Gives the ofport for a name that a dump has in its place.
Numbering = Callable[[PortRef], PortRef]

ETHERTYPES = {4: 0x0800, 6: 0x86DD}
TAGGED, VLAN_MASK = 0x1000, 0x1FFF
CT = {
    flag: 1 << bit
    for bit, flag in enumerate(
        ("new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat")
    )
}
#: The outputs that switch a packet within its VLAN, and that send it to every port.
NORMAL, EVERYWHERE = "NORMAL", ("FLOOD", "ALL")

#: The output to the ofport that the firewall keeps in a register.
TO_REG5 = "NXM_NX_REG5[]"

_SHORTHANDS = {
    "arp": "dl_type=0x806",
    "rarp": "dl_type=0x8035",
    "mpls": "dl_type=0x8847",
    "mplsm": "dl_type=0x8848",
    "ip": "dl_type=0x800",
    "ipv6": "dl_type=0x86dd",
    "icmp": "ip nw_proto=1",
    "icmp6": "ipv6 nw_proto=58",
    **{name: f"ip nw_proto={spans.PROTOCOLS[name]}" for name in ("tcp", "udp", "sctp")},
    **{f"{n}6": f"ipv6 nw_proto={spans.PROTOCOLS[n]}" for n in ("tcp", "udp", "sctp")},
}
_ADDRESSES = {"nw_src": "src", "ipv6_src": "src", "nw_dst": "dst", "ipv6_dst": "dst"}
_SERVICE = ("nw_proto", "tp_dst", "icmp_type", "icmp_code")
_NUMBER = re.compile(
    r"reg\d+|dl_type|vlan_tci|tp_src|ct_(?:mark|zone|state)|conj_id|pkt_mark|metadata"
    rf"|tun_id|{'|'.join(_SERVICE)}"
)
#: An action, with its arguments in up to two levels of brackets.
_ACTION = re.compile(r'(?:[^,("]|"[^"]*"|\((?:[^()]|\([^()]*\))*\))+')
_LOAD = re.compile(r"load:(\w+)->NXM_NX_(REG\d+|PKT_MARK)\[(\d*)(?:\.\.(\d+))?\]")
_SET = re.compile(r"set_field:([\w/]+)->(reg\d+|pkt_mark)")
_SET_VLAN = re.compile(
    r"(?:mod|set)_vlan_vid:(\w+)|(?:set_field|load):(\w+)->(?:OXM_OF_)?vlan_vid(?:\[\])?",
    re.I,
)
_JUMP = re.compile(r"goto_table:(\d+)|resubmit\(([^,]*),(\d*)\)|resubmit:(.+)")
_HARMLESS = re.compile(
    r"drop|(?:set_queue|meter|note|mod_nw_tos):.*|pop_queue|dec_ttl"
    r"|.*->(?:ip_dscp|nw_tos|NXM_OF_IP_TOS.*)|ct\(commit(?!.*(?:nat|table=)).*"
)
_TRACK = re.compile(r"ct\((?:commit,)?table=(\d+)(?:,zone=[^,]*)?\)")
_CLAUSE = re.compile(r"conjunction\((\d+),(\d+)/(\d+)\)")


class Match(NamedTuple):
    fields: tuple[Field, ...]
    #: By "src" and "dst".
    addresses: dict[str, Span]
    services: Span
    conj_id: int | None
    #: If false, it also has a condition that is not among the above.
    is_understood: bool


class Effect(NamedTuple):
    sets: tuple[Field, ...] = ()
    outputs: tuple[PortRef, ...] = ()
    #: The table in which the packet goes on, and whether it is tracked on the way.
    table: int | None = None
    tracks: bool = False
    #: Each a conjunction's ID, the number of a clause, and how many it has.
    clauses: tuple[tuple[int, ...], ...] = ()
    is_understood: bool = True


def mac_number(mac: str) -> int:
    return int(mac.replace(":", ""), 16)


def match_of(flow: DumpedFlow, number: Numbering) -> Match:
    fields: dict[str, tuple[int, int]] = {}
    addresses: dict[str, Span] = {}
    is_understood = True
    for word in flow.match.split(","):
        if word.startswith("in_port=") and flow.in_port is not None:
            port = number(flow.in_port)
            fields["in_port"] = port if isinstance(port, int) else -1, -1
        elif word and not word.startswith("priority="):
            try:
                for name, first, second in _read_word(word):
                    (addresses if name in ("src", "dst") else fields)[name] = (
                        first,
                        second,
                    )
            except (ValueError, KeyError):
                is_understood = False
    services = _services(*(fields.pop(name, None) for name in _SERVICE))
    conj_id, _mask = fields.pop("conj_id", (None, None))
    return Match(
        tuple((name, *field) for name, field in fields.items()),
        addresses,
        services or spans.ANY_SERVICE,
        conj_id,
        is_understood and bool(services),
    )


def _masked(text: str, read: Callable[[str], int]) -> tuple[int, int]:
    value, _, mask = text.partition("/")
    return read(value), read(mask) if mask else -1


def _integer(text: str) -> int:
    return int(text, 0)


@functools.lru_cache(maxsize=1 << 14)
def _read_word(word: str) -> tuple[Field, ...]:
    """An address is given as its span."""
    name, _, text = word.partition("=")
    if word in _SHORTHANDS:
        return tuple(f for part in _SHORTHANDS[word].split() for f in _read_word(part))
    if name in _ADDRESSES:
        return ((_ADDRESSES[name], *spans.of_prefix(text)),)
    if name in ("dl_src", "dl_dst"):
        return ((name, *_masked(text, mac_number)),)
    if name == "dl_vlan":
        return (("vlan_tci", TAGGED | int(text, 0), VLAN_MASK),)
    if name == "ct_state" and not text[0].isdigit():
        flags = re.findall(r"([+-]?)(\w+)", text)
        value = sum(CT[flag] for sign, flag in flags if sign != "-")
        return ((name, value, sum(CT[f] for _, f in flags) if flags[0][0] else -1),)
    if not _NUMBER.fullmatch(name):
        raise ValueError(word)
    return ((name, *_masked(text, _integer)),)


def _services(*fields: tuple[int, int] | None) -> Span | None:
    """None if they make no single span."""
    protocol, port, kind, code = fields
    if not protocol:
        return None if any(fields) else spans.ANY_SERVICE
    if kind and kind[1] == -1 and (not code or code[1] == -1):
        return spans.of_icmp(protocol[0], kind[0], code[0] if code else None)
    first, mask = port or (0, 0)
    free = ~mask & 0xFFFF
    if kind or code or free & (free + 1):
        return None
    return spans.of_service(protocol[0], first, first | free)


@functools.lru_cache(maxsize=1 << 14)
def effect_of(text: str, table: int) -> Effect:
    """`table` is the flow's own. Its outputs may be names."""
    if text.startswith("conjunction("):
        return Effect(clauses=tuple(tuple(map(int, c)) for c in _CLAUSE.findall(text)))
    sets: list[Field] = []
    outputs: list[PortRef] = []
    jumps: list[tuple[int, bool]] = []
    is_understood = True
    for action in _ACTION.findall(text):
        jump, track, change = (
            _JUMP.fullmatch(action),
            _TRACK.fullmatch(action),
            _change(action),
        )
        if change:
            sets += [] if jumps else [change]
        elif jump:
            # Neutron's flow for DSCP resubmits to the port that the packet came from.
            jumps.append((int(jump[1] or jump[3] or table), False))
        elif track:
            jumps.append((int(track[1]), True))
        elif action in (NORMAL, *EVERYWHERE):
            outputs.append(action)
        elif action.startswith("output:") and ("[" not in action or TO_REG5 in action):
            port = action[len("output:") :].strip('"')
            outputs.append(int(port) if port.isdecimal() else port)
        elif not _HARMLESS.fullmatch(action):
            is_understood = False
    following, tracks = jumps[0] if jumps else (None, False)
    is_understood = is_understood and len(jumps) < 2
    return Effect(tuple(sets), tuple(outputs), following, tracks, (), is_understood)


def _change(action: str) -> Field | None:
    load, put, vlan = (p.fullmatch(action) for p in (_LOAD, _SET, _SET_VLAN))
    if load:
        low, high = int(load[3] or 0), int(load[4] or load[3] or 31)
        return load[2].lower(), int(load[1], 0) << low, (2 << high) - (1 << low)
    if put:
        return (put[2], *_masked(put[1], _integer))
    if vlan:
        return "vlan_tci", TAGGED | int(vlan[1] or vlan[2], 0), -1
    if action.startswith(("strip_vlan", "pop_vlan", "push_vlan")):
        return "vlan_tci", TAGGED if action.startswith("push") else 0, -1
    return ("ct_state", 0, -1) if action == "ct_clear" else None
