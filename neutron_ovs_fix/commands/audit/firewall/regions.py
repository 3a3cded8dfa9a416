"""Sets of packets, by an address and a service. Nothing in them is sampled."""

from __future__ import annotations

import re
from typing import Dict, Iterable, Tuple

from neutron_ovs_fix.commands.audit.firewall.spans import Span

#: Some addresses, each with the same services. Both are bits of an Axis.
Box = Tuple[int, int]
#: Services to the addresses that have just these.
Region = Dict[int, int]

#: The bits of a whole Axis, however long it is.
ALL = -1


class Axis:
    """A range of numbers, cut wherever a span ends. Each piece is one bit of a set."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._cuts = sorted({end for span in spans for end in span})
        self._places = {cut: place for place, cut in enumerate(self._cuts)}

    def bits(self, spans: Iterable[Span]) -> int:
        """The spans must be among those that it was made from."""
        bits = 0
        for start, end in spans:
            bits |= (1 << self._places[end]) - (1 << self._places[start])
        return bits

    def spans(self, bits: int) -> list[Span]:
        runs = re.finditer("1+", f"{bits:b}"[::-1])
        return [(self._cuts[run.start()], self._cuts[run.end()]) for run in runs]


def inside(region: Region, box: Box) -> Region:
    found: Region = {}
    for services, addresses in region.items():
        _add(found, addresses & box[0], services & box[1])
    return found


def outside(region: Region, box: Box) -> Region:
    found: Region = {}
    for services, addresses in region.items():
        _add(found, addresses & ~box[0], services)
        _add(found, addresses & box[0], services & ~box[1])
    return found


def _add(region: Region, addresses: int, services: int) -> None:
    if addresses and services:
        region[services] = region.get(services, 0) | addresses
