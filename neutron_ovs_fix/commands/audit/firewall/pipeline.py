"""Lead a whole set of packets through br-int's tables, as Open vSwitch would each."""

from __future__ import annotations

import collections
import enum
from typing import Dict, Hashable, Iterable, Iterator, Mapping, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.firewall import entries, regions, spans
from neutron_ovs_fix.commands.audit.firewall.entries import Effect, Match, Numbering
from neutron_ovs_fix.commands.audit.firewall.regions import ALL, Axis, Box, Region
from neutron_ovs_fix.commands.audit.firewall.spans import Span
from neutron_ovs_fix.commands.audit.model.claims import Role, stamps
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow, PortRef

#: The fields in which all the packets agree. One that is left out is 0.
Header = Dict[str, int]

SOURCE_CHECK, EGRESS_RULES, ACCEPTED, INGRESS_RULES = 71, 72, 73, 82
_FIREWALL = {SOURCE_CHECK, EGRESS_RULES, 81, INGRESS_RULES}
#: The log extension copies packets from these tables, which changes no packet's fate.
_LOGGED_ON, _LOGGED_LAST, _SWITCHED = 91, {92, 93}, 94
#: Any other table is an extension's, or that of another project such as FWaaS.
_TABLES = {0, 30, 31, *range(58, 63), ACCEPTED, *_FIREWALL, *range(91, 95)}
#: A flow is filed under the first of these fields that it matches exactly.
_KEYS = ("reg5", "in_port", "dl_dst", "reg6", "dl_src")
_MAX_DEPTH = 32


class Fate(enum.Enum):
    PASSES = enum.auto()
    DROPPED = enum.auto()
    #: An extension takes it, or a flow that this model cannot follow.
    UNKNOWN = enum.auto()


class Entry(NamedTuple):
    flow: DumpedFlow
    match: Match
    effect: Effect


class Outcome(NamedTuple):
    fate: Fate
    region: Region
    #: The flow that has decided on it.
    flow: DumpedFlow | None


class Journey(NamedTuple):
    """What stays the same while some packets go through the tables."""

    #: "src" or "dst": the address that is the region's, and not the header's.
    axis: str
    #: What connection tracking says of the packets.
    ct_state: int
    #: The ofport that they are for. With 0 they pass if they are sent anywhere.
    target: int = 0
    #: They pass once they have come to this table.
    goal: int | None = None
    #: They have met a flow that is not wholly understood, so a drop proves nothing.
    is_doubtful: bool = False


def is_neutrons(cookie: int) -> bool:
    """Neutron draws each cookie from 64 random bits. People type few, or none."""
    return cookie >> 32 != 0


class Pipeline:
    def __init__(
        self,
        flows: Sequence[DumpedFlow],
        number: Numbering,
        tags: Mapping[int, int],
        addresses: Iterable[Span],
        services: Iterable[Span],
    ) -> None:
        """`tags` are by ofport. The spans are all that the caller will ask about."""
        self._number, self._tags = number, tags
        self._agents = stamps(Role.INTEGRATION, flows)
        #: By table or by a conjunction's clause, and then by a field of _KEYS.
        self._filed: dict[Hashable, list[Entry]] = collections.defaultdict(list)
        self._clause_counts: dict[tuple[int, int], int] = {}
        #: By the entry that stands for them: the addresses of a remote group's flows.
        self._members: dict[int, list[Span]] = {}
        self._member_bits: dict[int, int] = {}
        #: The flows that may pass packets by other fields than a rule can.
        self.unusual: list[Entry] = []
        read = [self._read(flow, number) for flow in flows if flow.table in _TABLES]
        own = (span for entry in read for span in entry.match.addresses.values())
        self.addresses = Axis([*addresses, *own])
        self.services = Axis([*services, *{entry.match.services for entry in read}])
        self._file(read)

    def is_foreign(self, flow: DumpedFlow) -> bool:
        """Neither an agent nor one of its extensions has written it."""
        is_known = flow.cookie in self._agents or is_neutrons(flow.cookie)
        return bool(self._agents) and not is_known

    def _read(self, flow: DumpedFlow, number: Numbering) -> Entry:
        effect = entries.effect_of(flow.action_text, flow.table)
        if "CONTROLLER" in flow.action_text and flow.table in (
            _LOGGED_ON,
            *_LOGGED_LAST,
        ):
            effect = Effect(table=_SWITCHED if flow.table == _LOGGED_ON else None)
        return Entry(flow, entries.match_of(flow, number), effect)

    def _file(self, read: list[Entry]) -> None:
        alike: dict[Hashable, Entry] = {}
        for entry in read:
            flow, match, effect = entry
            exact = {name: value for name, value, mask in match.fields if mask == -1}
            key = next(((name, exact[name]) for name in _KEYS if name in exact), None)
            is_a_rule = flow.table in (EGRESS_RULES, INGRESS_RULES)
            is_unusual = self.is_foreign(flow) or (is_a_rule and flow.source_mac)
            if is_unusual and flow.action_text != "drop":
                self.unusual.append(entry)
            if not effect.clauses:
                self._filed[flow.table, key].append(entry)
            for conj_id, clause, count in effect.clauses:
                self._clause_counts[flow.table, conj_id] = count
                place, first = ((flow.table, conj_id, clause), key), entry._replace()
                if len(match.addresses) == 1 and match.is_understood:
                    # A group may have thousands of members, and each port meets them.
                    same = place, match.fields, match.services, *match.addresses
                    known = alike.setdefault(same, first)
                    self._members.setdefault(id(known), []).extend(
                        match.addresses.values()
                    )
                    if known is not first:
                        continue
                self._filed[place].append(first)

    def follow(
        self, journey: Journey, header: Header, region: Region
    ) -> Iterator[Outcome]:
        return self._through(0, journey, header, region, None, 0)

    def _through(
        self,
        table: int,
        journey: Journey,
        header: Header,
        region: Region,
        decider: DumpedFlow | None,
        depth: int,
    ) -> Iterator[Outcome]:
        if table == journey.goal:
            yield Outcome(Fate.PASSES, region, decider)
            return
        if table not in _TABLES or depth > _MAX_DEPTH:
            yield Outcome(Fate.UNKNOWN, region, decider)
            return
        if table == SOURCE_CHECK and journey.target:
            table = ACCEPTED  # The sender's own filter is no excuse for the target's.
        fitting = sorted(self._fitting(table, header), key=lambda e: -e.flow.priority)
        for entry in fitting:
            flow, _match, effect = entry
            for box, is_certain in self._boxes(entry, journey.axis, header):
                taken = regions.inside(region, box)
                if not taken:
                    continue
                is_known = is_certain and effect.is_understood
                if not is_known:
                    yield Outcome(Fate.UNKNOWN, taken, flow)
                if is_known or self.is_foreign(flow):
                    # Whatever else a foreign flow asks or does, some packets meet it.
                    onward = journey if is_known else journey._replace(is_doubtful=True)
                    by = flow if self._decides(entry) else decider
                    yield from self._act(effect, onward, header, taken, by, depth)
                if is_certain:
                    region = regions.outside(region, box)
                elif flow.action_text != "drop":
                    # It takes only some of these packets, and may let those through.
                    journey = journey._replace(is_doubtful=True)
                if not region:
                    return
        if not journey.is_doubtful:
            yield self._outcome(Fate.DROPPED, region, decider)

    def _decides(self, entry: Entry) -> bool:
        flow, match, effect = entry
        # Outside the firewall, no flow of the agent's picks out an address or a port.
        picks = match.addresses or match.services != spans.ANY_SERVICE
        if flow.table in _FIREWALL or (picks and flow.table <= ACCEPTED):
            return True
        # Nor does one take a port's packets, and lead them past that port's filter.
        delivers = flow.table == ACCEPTED and set(effect.outputs) - {entries.NORMAL}
        names_a_port = any(name == "reg5" for name, _value, _mask in effect.sets)
        if delivers or (names_a_port and effect.table not in {*_FIREWALL, ACCEPTED}):
            return True
        takes = effect.table not in _TABLES and self._is_an_extensions(flow)
        return takes or self.is_foreign(flow)

    def _act(
        self,
        effect: Effect,
        journey: Journey,
        header: Header,
        region: Region,
        decider: DumpedFlow | None,
        depth: int,
    ) -> Iterator[Outcome]:
        header = dict(header)
        for name, value, mask in effect.sets:
            header[name] = header.get(name, 0) & ~mask | value
        if any(self._reaches(port, journey.target, header) for port in effect.outputs):
            yield self._outcome(Fate.PASSES, region, decider)
        elif effect.table is not None and effect.is_understood:
            if effect.tracks:
                header.update(ct_state=journey.ct_state, ct_zone=header.get("reg6", 0))
            yield from self._through(
                effect.table, journey, header, region, decider, depth + 1
            )
        elif journey.is_doubtful:
            return
        elif not journey.target or header.get("reg5", 0) in (0, journey.target):
            yield self._outcome(Fate.DROPPED, region, decider)
        # Otherwise another port has the MAC as an address pair, and gets its packets.

    def _outcome(self, fate: Fate, region: Region, flow: DumpedFlow | None) -> Outcome:
        is_meant = not flow or self._is_an_extensions(flow)
        return Outcome(Fate.UNKNOWN if is_meant else fate, region, flow)

    def _is_an_extensions(self, flow: DumpedFlow) -> bool:
        """It comes before the firewall, and may well be there to go around it."""
        is_early = flow.table < SOURCE_CHECK
        return is_early and is_neutrons(flow.cookie) and flow.cookie not in self._agents

    def _reaches(self, port: PortRef, target: int, header: Header) -> bool:
        if not target or port in entries.EVERYWHERE:
            return True
        if port == entries.TO_REG5:
            return header.get("reg5") == target
        if port != entries.NORMAL:
            return self._number(port) == target
        vlan = header["vlan_tci"] & ~entries.TAGGED or self._tags.get(header["in_port"])
        return vlan == self._tags[target]

    def _fitting(self, place: Hashable, header: Header) -> Iterator[Entry]:
        for key in (None, *((name, header.get(name, 0)) for name in _KEYS)):
            for entry in self._filed.get((place, key), ()):
                for name, value, mask in entry.match.fields:
                    if header.get(name, 0) & mask != value:
                        break
                else:
                    yield entry

    def _boxes(self, entry: Entry, axis: str, header: Header) -> list[tuple[Box, bool]]:
        """What it takes, and whether that is certain."""
        boxes = [(self._box(entry, axis, header), entry.match.is_understood)]
        table, conj_id = entry.flow.table, entry.match.conj_id
        if conj_id is None:
            return boxes
        for clause in range(1, self._clause_counts.get((table, conj_id), 1) + 1):
            others = [
                (self._box(other, axis, header), other.match.is_understood)
                for other in self._fitting((table, conj_id, clause), header)
            ]
            boxes = [
                ((one[0] & other[0], one[1] & other[1]), is_sure and is_sure_too)
                for one, is_sure in boxes
                for other, is_sure_too in others
            ]
        return boxes

    def _box(self, entry: Entry, axis: str, header: Header) -> Box:
        addresses, members = ALL, self._members.get(id(entry))
        for name, span in entry.match.addresses.items():
            if name != axis:
                if not any(spans.has(each, header[name]) for each in members or [span]):
                    return 0, 0
            elif not members:
                addresses = self.addresses.bits([span])
            else:
                if id(entry) not in self._member_bits:
                    self._member_bits[id(entry)] = self.addresses.bits(members)
                addresses = self._member_bits[id(entry)]
        return addresses, self.services.bits([entry.match.services])
