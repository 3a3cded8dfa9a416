"""Which leftovers must stay, for lack of proof or for a guest's sake."""

from __future__ import annotations

import collections
from typing import Collection, Iterable

from neutron_ovs_fix.commands.audit.faults.judge import StaleFlow, waiting_for
from neutron_ovs_fix.commands.audit.faults.problems import REWIRE
from neutron_ovs_fix.commands.audit.faults.survey import Survey
from neutron_ovs_fix.commands.audit.model.parser import PortRef
from neutron_ovs_fix.commands.audit.model.snapshot import Interface

MAY_RETURN = (
    "their guest may return to a row that is still there. With --os-cloud, the rows of"
    " deleted ports go too"
)
ONLY_FILTER = f"they are all the filter that a live port has; {REWIRE}"
HELD = (
    "the running agent may still count on them for their VLAN's next port. They go when"
    " the agent restarts, and all but a remote group's when the departed port is"
    " deleted"
)
UNPROVEN = (
    "their cookie is not that of the agent's latest run. If an earlier run wrote them,"
    " they go when the agent restarts"
)


class Safety:
    def __init__(self, survey: Survey, doomed: Collection[str]) -> None:
        """`doomed` has the UUIDs of the Interface rows that are removed first."""
        self._wiring = survey.wiring
        rows = [row for row in survey.snapshot.interfaces if row.uuid not in doomed]
        self._holders: dict[PortRef, Interface] = {
            row.ofport: row
            for row in survey.wiring.live
            if row.ofport and row.uuid not in doomed
        }
        self._open: dict[str | None, list[Interface]] = collections.defaultdict(list)
        for row in survey.wiring.live:
            if row.mac and row.is_open:
                self._open[row.mac].append(row)
        flows = survey.leftovers.flows
        parked = [row for row in rows if row.ofport == -1]
        #: By a flow's identity: why it stays.
        self.kept = {s.identity: UNPROVEN for s in flows if not s.has_agents_cookie}
        # Stock writes a VLAN's flows once, and nothing on the switch shows whether it
        # has forgotten the VLAN. If it has not, the next port there would be cut off.
        unused = (stale for stale in flows if not (stale.port_is_gone or stale.victims))
        self.kept.update((stale.identity, HELD) for stale in unused)
        self.kept.update((s.identity, MAY_RETURN) for s in waiting_for(parked, flows))
        filters = [stale for stale in flows if self._is_a_filter(stale)]
        macs = {stale.claim.mac for stale in filters} - {None}
        filters += [s for s in flows if s.claim.port is None and s.claim.mac in macs]
        self.kept.update((stale.identity, ONLY_FILTER) for stale in filters)

    def _is_a_filter(self, stale: StaleFlow) -> bool:
        """Without the flow, a live port's traffic would be switched unfiltered."""
        claim, mac = stale.claim, stale.flow.destination_mac
        if claim.port is None or not stale.port_is_gone:
            return False
        if any(_may_be_on(row, claim.vlan) for row in self._open.get(mac, ())):
            return True
        holder = self._holders.get(self._wiring.number(claim.port))
        if not holder or not (holder.id_or_start or holder.place.segment):
            return False
        if holder.is_neutrons and self._wiring.is_wired(holder):
            return False
        # The holder has no flows of its own yet, or its row no longer says who it is.
        # Only what surely brings it another's traffic may go.
        is_foreign = holder.was_never_wired or not _may_be_on(holder, claim.vlan)
        return not (mac and mac == claim.mac and is_foreign)


def _may_be_on(row: Interface, vlan: int | None) -> bool:
    return not (vlan and row.place.vlans) or vlan in row.place.vlans


class Arrivals:
    """The rows that are new or changed since the snapshot that judged the flows."""

    def __init__(self, judged: Iterable[Interface], now: Iterable[Interface]) -> None:
        known = set(map(_state, judged))
        self.rows = [row for row in now if _state(row) not in known]

    def concerned_by(self, stale: StaleFlow) -> list[Interface]:
        """Those for which the agent may be writing the very same flow."""
        claim = stale.claim
        return [
            row
            for row in self.rows
            if (claim.port and row.ofport in (None, claim.port))
            or (row.mac and row.mac in (claim.mac, stale.flow.destination_mac))
            or (not stale.port_is_gone and _may_be_on(row, claim.vlan))
        ]


def _state(row: Interface) -> tuple[object, ...]:
    return row.uuid, row.ofport, row.port_id, row.mac, row.place.tag
