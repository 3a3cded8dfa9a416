"""The packets on which a port's flows and its settings in the API differ."""

from __future__ import annotations

from typing import Iterator, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.firewall import regions
from neutron_ovs_fix.commands.audit.firewall.pipeline import Fate, Pipeline
from neutron_ovs_fix.commands.audit.firewall.questions import Question, Questions
from neutron_ovs_fix.commands.audit.firewall.regions import Box
from neutron_ovs_fix.commands.audit.firewall.rules import Rule
from neutron_ovs_fix.commands.audit.firewall.spans import ANYWHERE, Span
from neutron_ovs_fix.commands.audit.firewall.wanted import Guest, Wishes, spans_of
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow
from neutron_ovs_fix.commands.audit.model.wiring import Wiring


class Difference(NamedTuple):
    #: The flows pass these packets and should not, or else drop them and should not.
    passes: bool
    #: Those of the Question.
    subject: str
    mac: str
    #: The flow that decides on them, or one of several that Neutron has written.
    flow: DumpedFlow
    is_foreign: bool
    #: The rule that allows what is dropped.
    rule: Rule | None
    version: int
    addresses: Sequence[Span] = ()
    services: Sequence[Span] = ()


class Comparison:
    def __init__(
        self, flows: Sequence[DumpedFlow], wiring: Wiring, guests: Sequence[Guest]
    ) -> None:
        tags = {
            row.ofport: wiring.vlan_of(row) or row.place.tag or 0
            for row in wiring.wired.values()
            if row.ofport and row.is_open
        }
        self._pipeline = pipeline = Pipeline(
            flows, wiring.number, tags, *spans_of(guests)
        )
        self._wishes = Wishes(pipeline.addresses, pipeline.services)
        self._questions = Questions(wiring, tags, self._wishes, pipeline.unusual)
        #: Flows beyond which some packets could not be followed.
        self.unfollowed: set[DumpedFlow] = set()

    def differences(self, guest: Guest) -> Iterator[Difference]:
        for version in ANYWHERE:
            # One rule has many flows, so those with the same addresses are joined.
            joined: dict[object, tuple[Difference, Box]] = {}
            for question in self._questions.about(guest, version):
                for found, (addresses, services) in self._wrong(question, version):
                    source = (
                        found.is_foreign and found.flow,
                        found.rule and found.rule.id,
                    )
                    key = found.passes, found.subject, found.mac, source, addresses
                    first, (_same, before) = joined.get(key, (found, (0, 0)))
                    joined[key] = first, (addresses, before | services)
            for found, (addresses, services) in joined.values():
                yield found._replace(
                    addresses=self._pipeline.addresses.spans(addresses),
                    services=self._wishes.service_spans(services),
                )

    def _wrong(
        self, question: Question, version: int
    ) -> Iterator[tuple[Difference, Box]]:
        subject, journey, header, wanted, mac = question
        forbidden = [((a, services), None) for services, a in wanted.forbidden.items()]
        everything = self._wishes.everything(version)
        for fate, region, flow in self._pipeline.follow(journey, header, everything):
            if fate is Fate.UNKNOWN or not flow:
                self.unfollowed.update(filter(None, [flow]))
                continue
            passes, is_foreign = fate is Fate.PASSES, self._pipeline.is_foreign(flow)
            for box, rule in forbidden if passes else wanted.required:
                for services, addresses in regions.inside(region, box).items():
                    found = Difference(
                        passes, subject, mac, flow, is_foreign, rule, version
                    )
                    yield found, (addresses, services)
