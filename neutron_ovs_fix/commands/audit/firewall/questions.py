"""The sets of packets that are led through the tables for one port. None is sent."""

from __future__ import annotations

from typing import Iterator, Mapping, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.firewall import spans
from neutron_ovs_fix.commands.audit.firewall.entries import (
    CT,
    ETHERTYPES,
    TAGGED,
    mac_number,
)
from neutron_ovs_fix.commands.audit.firewall.pipeline import (
    EGRESS_RULES,
    Entry,
    Header,
    Journey,
)
from neutron_ovs_fix.commands.audit.firewall.rules import EGRESS, INGRESS
from neutron_ovs_fix.commands.audit.firewall.wanted import Guest, Wanted, Wishes
from neutron_ovs_fix.commands.audit.model.wiring import Wiring

#: What is compared, besides the rules of each direction: the addresses that a port may
#: send from, and the answers to connections.
SOURCES, REPLIES = "sources", "replies"

#: A connection's first packet, and those that follow it. A rule must let both pass.
_NEW, _ESTABLISHED = CT["trk"] | CT["new"], CT["trk"] | CT["est"]
_REPLY, _INVALID = _ESTABLISHED | CT["rpl"], CT["trk"] | CT["inv"]
#: For the fields that no rule looks at.
_OTHER_MAC, _SOURCE_PORT, _ANY_UPLINK = mac_number(spans.SOME_MAC), 49152, 0xFEFF
_OTHER_ADDRESS = {4: "203.0.113.254", 6: "2001:db8:ffff::fe"}
#: DHCP has flows of its own, whatever the rules say.
_DHCP_PORTS = {67, 68, 546, 547}
#: For each question. A script may have added a flow for every port.
_MAX_VARIANTS = 32


class Question(NamedTuple):
    #: INGRESS, EGRESS, SOURCES or REPLIES.
    subject: str
    journey: Journey
    header: Header
    wanted: Wanted
    #: The MAC that the port sends from, if that is what is asked.
    mac: str = ""


class Questions:
    def __init__(
        self,
        wiring: Wiring,
        tags: Mapping[int, int],
        wishes: Wishes,
        unusual: Sequence[Entry],
    ) -> None:
        self._wiring, self._tags = wiring, tags
        self._wishes = wishes
        #: By the ofport that they are for, if they say.
        self._unusual: dict[int | None, list[Entry]] = {}
        for entry in unusual:
            self._unusual.setdefault(entry.flow.reg5, []).append(entry)
        #: By local VLAN: up to two ofports, so that each port there has a neighbour.
        self._on_vlan: dict[int, list[int]] = {}
        for ofport, tag in tags.items():
            self._on_vlan[tag] = [*self._on_vlan.get(tag, ())[:1], ofport]

    def about(self, guest: Guest, version: int) -> Iterator[Question]:
        port, ofport = guest.port, guest.row.ofport or 0
        other = spans.of_prefix(_OTHER_ADDRESS[version])[0]
        common = {"dl_type": ETHERTYPES[version], "tp_src": _SOURCE_PORT, "vlan_tci": 0}
        sent = {**common, "in_port": ofport, "dl_dst": _OTHER_MAC, "dst": other}
        received = {**common, "dl_src": _OTHER_MAC}
        sources = [(mac, spans.of_prefix(prefix)) for mac, prefix in port.sources]
        sources = [each for each in sources if spans.version_of(each[1]) == version]

        macs = {port.mac, *port.pairs, *self._wiring.flows_at(guest.row).permitted}
        for mac in sorted(macs) if port.secured else ():
            own = [span for its_mac, span in sources if its_mac == mac]
            journey = Journey("src", _NEW, goal=EGRESS_RULES)
            header = {**sent, "dl_src": mac_number(mac)}
            wanted = self._wishes.of_sources(own, version)
            question = Question(SOURCES, journey, header, wanted, mac)
            yield from self._varied(question, "dl_dst", "dst")

        if version == 6:
            sources.append((port.mac, _link_local(port.mac)))
        # No rule looks at the port's own address, so only a foreign flow can.
        tried = sources if self._unusual else sources[:1]
        for mac, (address, _end) in tried:
            header = {**sent, "dl_src": mac_number(mac), "src": address}
            yield from self._of_rules(guest, EGRESS, version, header, "dl_dst")
        for mac, (address, _end) in tried or [(port.mac, (other, 0))]:
            header = {**received, "dl_dst": mac_number(mac), "dst": address}
            yield from self._of_ingress(guest, version, header)

    def _of_ingress(
        self, guest: Guest, version: int, header: Header
    ) -> Iterator[Question]:
        """From another host, and from a neighbour on this one if there is any."""
        ofport = guest.row.ofport or 0
        uplink, vlan = self._wiring.uplink(self._tags[ofport])
        far = {**header, "in_port": uplink or _ANY_UPLINK}
        far["vlan_tci"] = TAGGED | vlan if vlan else 0
        yield from self._of_rules(guest, INGRESS, version, far, "dl_src", "in_port")
        neighbours = [
            each for each in self._on_vlan[self._tags[ofport]] if each != ofport
        ]
        if neighbours:
            wanted = Wanted(self._wishes.of_rules(guest, INGRESS, version).forbidden)
            near = {**header, "in_port": neighbours[0]}
            question = Question(INGRESS, Journey("src", _NEW, ofport), near, wanted)
            yield from self._varied(question, "dl_src")

    def _of_rules(
        self, guest: Guest, direction: str, version: int, header: Header, *free: str
    ) -> Iterator[Question]:
        axis, target = (
            ("src", guest.row.ofport or 0) if direction == INGRESS else ("dst", 0)
        )
        wanted = self._wishes.of_rules(guest, direction, version)
        for state in (_NEW, _ESTABLISHED):
            question = Question(direction, Journey(axis, state, target), header, wanted)
            yield from self._varied(question, *free)
        if self._unusual:
            journey = Journey(axis, _INVALID, target)
            yield Question(direction, journey, header, Wanted(wanted.forbidden))
        # The API promises no replies in a stateless group. Neutron tracks those
        # connections all the same, which is no fault of this host's.
        if all(group.is_stateful for group in guest.groups):
            wanted = self._wishes.all_passes(version)
            yield Question(REPLIES, Journey(axis, _REPLY, target), header, wanted)

    def _varied(self, question: Question, *free: str) -> Iterator[Question]:
        """It, and then with the values of `free` fields that a flow singles out.

        Nothing says that a sender with those must get through, only what must not.
        """
        yield question
        own = question.journey.target or question.header["in_port"]
        wanted, seen = Wanted(question.wanted.forbidden), []
        for entry in (*self._unusual.get(own, ()), *self._unusual.get(None, ())):
            header = self._fitting(entry, question, ("tp_src", *free))
            if header and header not in seen:
                seen.append(header)
                yield question._replace(header=header, wanted=wanted)
            if len(seen) == _MAX_VARIANTS:
                return

    def _fitting(
        self, entry: Entry, question: Question, free: Sequence[str]
    ) -> Header | None:
        """None if the flow is for another port, or the header fits it as it is."""
        header, target = dict(question.header), question.journey.target
        fixed = {**header, "reg5": target or header["in_port"]}
        del fixed["vlan_tci"]
        for name, value, mask in entry.match.fields:
            if name in free:
                header[name] = header[name] & ~mask | value
            elif name in fixed and fixed[name] & mask != value:
                return None
        for name, span in entry.match.addresses.items():
            if name in free:
                header[name] = span[0]
            elif name != question.journey.axis and not spans.has(span, header[name]):
                return None
        if header["in_port"] in self._tags:
            header["vlan_tci"] = 0
        is_new = header != question.header and header["in_port"] != target
        return header if is_new and header["tp_src"] not in _DHCP_PORTS else None


def _link_local(mac: str) -> spans.Span:
    """Every port may send from the address that EUI-64 makes of its MAC."""
    high, low = divmod(mac_number(mac) ^ 1 << 41, 1 << 24)
    address = spans.of_prefix("fe80::")[0] + (high << 40 | 0xFFFE << 24 | low)
    return address, address + 1
