"""A flow's match in one canonical form, however it was spelt.

Neutron's firewall, os-ken and Open vSwitch's own dump each have their own words for
the same match: `dl_type=0x0800,nw_proto=6,tcp_dst=0x0016/0xffff` is `tcp,tp_dst=22`.
Here each becomes the same fields, with a value and a mask.
"""

from __future__ import annotations

import functools
import ipaddress
from typing import Callable, Iterable, NamedTuple

_VLAN_PRESENT, _VLAN_MASK, _NO_VLAN = 0x1000, 0x1FFF, 0xFFFF
_IPV4, _IPV6 = 0x0800, 0x86DD
_FIRST_RESERVED_PORT = 0xFF00
_PROTOCOLS = {
    "arp": (0x0806, None),
    "rarp": (0x8035, None),
    "mpls": (0x8847, None),
    "mplsm": (0x8848, None),
    "ip": (_IPV4, None),
    "icmp": (_IPV4, 1),
    "tcp": (_IPV4, 6),
    "udp": (_IPV4, 17),
    "sctp": (_IPV4, 132),
    "ipv6": (_IPV6, None),
    "icmp6": (_IPV6, 58),
    "tcp6": (_IPV6, 6),
    "udp6": (_IPV6, 17),
    "sctp6": (_IPV6, 132),
}
_CT_STATES = ("new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat")


class Field(NamedTuple):
    #: The canonical spelling. That of a field which is not known begins with "?".
    text: str
    name: str
    value: int = 0
    mask: int = 0
    is_exact: bool = False

    @property
    def is_known(self) -> bool:
        return not self.text.startswith("?")

    def covers(self, other: Field) -> bool:
        """Does every packet that `other` matches also match this field?"""
        if not self.is_known:
            return self.text == other.text
        return (
            self.name == other.name
            and other.mask & self.mask == self.mask
            and other.value & self.mask == self.value
        )


def _integer(text: str) -> tuple[int, int]:
    value, _, mask = text.partition("/")
    return int(value, 0), int(mask or "-1", 0)


def _mac(text: str) -> tuple[int, int]:
    def number(mac: str) -> int:
        octets = [int(octet, 16) for octet in mac.split(":")]
        if len(octets) != 6:
            raise ValueError(mac)
        return int.from_bytes(bytes(octets), "big")

    value, _, mask = text.partition("/")
    return number(value), number(mask) if mask else -1


def _address(text: str) -> tuple[int, int]:
    value, _, mask = text.partition("/")
    address = ipaddress.ip_address(value)
    if mask.isdecimal():
        return int(address), -1 << (address.max_prefixlen - int(mask))
    return int(address), int(ipaddress.ip_address(mask)) if mask else -1


def _vlan(text: str) -> tuple[int, int]:
    vlan = int(text, 0)
    return (0, -1) if vlan == _NO_VLAN else (vlan | _VLAN_PRESENT, _VLAN_MASK)


def _ct_state(text: str) -> tuple[int, int]:
    if not text.startswith(("+", "-")):
        return _integer(text)
    value = mask = 0
    for flag in text.replace("+", " +").replace("-", " -").split():
        bit = 1 << _CT_STATES.index(flag[1:])
        mask |= bit
        value |= bit if flag[0] == "+" else 0
    return value, mask


#: A field's canonical name, its width, how to read it, and its other names. Open
#: vSwitch keeps some fields of different protocols in the same place, and so do we.
_KINDS: list[tuple[str, int, Callable[[str], tuple[int, int]], str]] = [
    ("in_port", 32, _integer, ""),
    ("dl_src", 48, _mac, "eth_src"),
    ("dl_dst", 48, _mac, "eth_dst"),
    ("dl_type", 16, _integer, "eth_type"),
    ("vlan_tci", 16, _integer, ""),
    ("vlan_tci", 16, _vlan, "dl_vlan"),
    ("nw_src", 32, _address, "ip_src arp_spa"),
    ("nw_dst", 32, _address, "ip_dst arp_tpa"),
    ("nw_proto", 8, _integer, "ip_proto arp_op"),
    ("ipv6_src", 128, _address, ""),
    ("ipv6_dst", 128, _address, ""),
    ("nd_target", 128, _address, ""),
    ("arp_sha", 48, _mac, "nd_sll"),
    ("arp_tha", 48, _mac, "nd_tll"),
    ("tp_src", 16, _integer, "tcp_src udp_src sctp_src icmp_type icmpv6_type"),
    ("tp_dst", 16, _integer, "tcp_dst udp_dst sctp_dst icmp_code icmpv6_code"),
    ("tun_id", 64, _integer, "tunnel_id"),
    ("metadata", 64, _integer, ""),
    ("pkt_mark", 32, _integer, ""),
    ("conj_id", 32, _integer, ""),
    ("ct_state", 32, _ct_state, ""),
    ("ct_mark", 32, _integer, ""),
    ("ct_zone", 16, _integer, ""),
    *((f"reg{number}", 32, _integer, "") for number in range(16)),
]
# Reversed, so that the first kind with a canonical name is the one for that spelling.
_BY_SPELLING = {
    spelling: (name, bits, read)
    for name, bits, read, others in reversed(_KINDS)
    for spelling in (name, *others.split())
}


# A host's flows repeat a few words for each port.
@functools.lru_cache(maxsize=1 << 12)
def _read_word(word: str) -> tuple[Field, ...]:
    if word in _PROTOCOLS:
        ethertype, protocol = _PROTOCOLS[word]
        more = _read_word(f"nw_proto={protocol}") if protocol else ()
        return (*_read_word(f"dl_type={ethertype}"), *more)
    spelling, _, text = word.partition("=")
    try:
        name, bits, read = _BY_SPELLING[spelling]
        value, mask = read(text)
    except (KeyError, ValueError):
        return (Field(f"?{word};", spelling),)
    all_bits = (1 << bits) - 1
    mask &= all_bits
    value &= mask
    is_exact = mask == all_bits
    if _is_printed_in_unknown_words(name, value, mask, is_exact):
        return (Field(f"?{word};", spelling),)
    text = f"{name}={value:x};" if is_exact else f"{name}={value:x}/{mask:x};"
    return (Field(text, name, value, mask, is_exact),) if mask else ()


def _is_printed_in_unknown_words(name: str, value: int, mask: int, exact: bool) -> bool:
    """Such as `dl_vlan_pcp=7`, `ct_state=est|trk` and `in_port=LOCAL`."""
    if name == "vlan_tci":
        return bool(value) and mask > _VLAN_MASK
    if name == "ct_state":
        return bool(value) and exact
    return name == "in_port" and value >= _FIRST_RESERVED_PORT


def fields(words: Iterable[str]) -> list[Field]:
    """The fields of a match in the words of ovs-ofctl, in canonical order."""
    return sorted({field for word in words for field in _read_word(word)})


def canonical(words: Iterable[str]) -> str:
    """The texts of fields(), joined. This is much quicker than to hash each field."""
    return "".join(sorted({f.text for word in words for f in _read_word(word)}))


def covers(wide: Iterable[Field], narrow: list[Field]) -> bool:
    """Would a delete that is not strict, and names `wide`, take a flow of `narrow`?"""
    return all(any(map(field.covers, narrow)) for field in wide)
