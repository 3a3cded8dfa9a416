"""Addresses and services as ranges of numbers, and those ranges in words.

A service is a protocol with a destination port, or with an ICMP type and code.
"""

from __future__ import annotations

import functools
import ipaddress
from typing import Iterator, Sequence, Tuple

#: Its first number, and the one after its last.
Span = Tuple[int, int]

#: The names that Neutron's API takes.
PROTOCOLS = dict(
    (
        *(("ip", 0), ("hopopt", 0), ("icmp", 1), ("igmp", 2), ("ipip", 4), ("tcp", 6)),
        *(("egp", 8), ("udp", 17), ("dccp", 33), ("ipv6-encap", 41), ("rsvp", 46)),
        *(("ipv6-route", 43), ("ipv6-frag", 44), ("gre", 47), ("esp", 50), ("ah", 51)),
        *(("icmpv6", 58), ("ipv6-icmp", 58), ("ipv6-nonxt", 59), ("ipv6-opts", 60)),
        *(("ospf", 89), ("vrrp", 112), ("pgm", 113), ("sctp", 132), ("udplite", 136)),
    )
)
NAMES = {number: name for name, number in PROTOCOLS.items()}
#: Those whose ports Open vSwitch can match.
WITH_PORTS = (6, 17, 132)
#: By IP version.
ICMP = {4: 1, 6: 58}

#: IPv6 addresses are numbered from here on.
_V6 = 1 << 128
ANYWHERE = {4: (0, 1 << 32), 6: (_V6, 2 * _V6)}
ANY_SERVICE, NO_SERVICE = (0, 1 << 24), (0, 0)
#: For a router or an unknown sender, at whose MAC no rule looks.
SOME_MAC = "02:00:5e:00:53:ff"
_SHOWN = 3


def protocol_number(text: str, version: int) -> int | None:
    text = text.lower()
    if text == "icmp":
        return ICMP[version]
    return int(text) if text.isdecimal() and int(text) < 256 else PROTOCOLS.get(text)


@functools.lru_cache(maxsize=1 << 14)
def of_prefix(text: str) -> Span:
    """Raises ValueError unless it is an address or a prefix."""
    network = ipaddress.ip_network(text, strict=False)
    first = ANYWHERE[network.version][0] + int(network.network_address)
    return first, first + network.num_addresses


def version_of(span: Span) -> int:
    return 4 if span[0] < _V6 else 6


def address(number: int) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    if number < _V6:
        return ipaddress.IPv4Address(number)
    return ipaddress.IPv6Address(number - _V6)


def of_service(protocol: int, first: int = 0, last: int = 0xFFFF) -> Span:
    return protocol << 16 | first, (protocol << 16 | last) + 1


def of_icmp(protocol: int, kind: int, code: int | None = None) -> Span:
    first, last = (0, 0xFF) if code is None else (code, code)
    return of_service(protocol, kind << 8 | first, kind << 8 | last)


def has(span: Span, number: int) -> bool:
    return span[0] <= number < span[1]


def addresses_in_words(spans: Sequence[Span]) -> str:
    def words(span: Span) -> str:
        first, last = address(span[0]), address(span[1] - 1)
        prefix, *more = ipaddress.summarize_address_range(first, last)
        return (
            str(first) if first == last else f"{first}-{last}" if more else str(prefix)
        )

    return _some([words(span) for span in spans[:_SHOWN]], len(spans))


def services_in_words(spans: Sequence[Span], version: int) -> str:
    if list(spans) == [ANY_SERVICE]:
        return "any protocol"
    parts = [part for span in spans for part in _by_protocol(span)]
    return _some([_service(part, version) for part in parts[:_SHOWN]], len(parts))


def _by_protocol(span: Span) -> Iterator[Span]:
    """Its parts of single protocols, and the whole protocols between them."""
    start, end = span
    cuts = {start, end, min(end, (start + 0xFFFF) & ~0xFFFF), max(start, end & ~0xFFFF)}
    return zip(sorted(cuts), sorted(cuts)[1:])


def _service(span: Span, version: int) -> str:
    protocol, first = divmod(span[0], 1 << 16)
    last_protocol, last = divmod(span[1] - 1, 1 << 16)
    name = NAMES.get(protocol, f"protocol {protocol}")
    if protocol != last_protocol:
        return f"protocols {protocol}-{last_protocol}"
    if (first, last) == (0, 0xFFFF):
        return name
    if protocol in WITH_PORTS:
        return (
            f"{name} port {first}" if first == last else f"{name} ports {first}-{last}"
        )
    if protocol != ICMP[version]:
        return name
    if first >> 8 != last >> 8:
        return f"{name} types {first >> 8}-{last >> 8}"
    return f"{name} type {first >> 8}" + f" code {first & 0xFF}" * (first == last)


def _some(words: list[str], count: int) -> str:
    return ", ".join(words) + f" and {count - _SHOWN} more" * (count > _SHOWN)
