"""Choose what to remove, save it, and remove it after a last check."""

from __future__ import annotations

import collections
import itertools
import logging
import time
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Callable,
    Hashable,
    Iterator,
    NamedTuple,
    Sequence,
    TypeVar,
)

from neutron_ovs_fix.commands.audit.faults.findings import Finding
from neutron_ovs_fix.commands.audit.faults.judge import StaleFlow
from neutron_ovs_fix.commands.audit.faults.problems import Problem
from neutron_ovs_fix.commands.audit.faults.survey import Survey
from neutron_ovs_fix.commands.audit.fix import backup, safety
from neutron_ovs_fix.commands.audit.fix.flows import Flows, Installed
from neutron_ovs_fix.commands.audit.fix.rows import TABLES, Removal, Rows
from neutron_ovs_fix.commands.audit.model.snapshot import Interface
from neutron_ovs_fix.commands.audit.read.cloud import Cloud

if TYPE_CHECKING:
    from neutron_ovs_fix.commands.audit.read.live import Switch

Item = TypeVar("Item")

#: A transaction is one argument of ovsdb-client's, and Linux allows those 128 KiB.
_ROWS_AT_ONCE = 50
#: Few enough to be gone before an agent has wired a port that arrives meanwhile.
_FLOWS_AT_ONCE = 100
_CHANGED = "they have changed since the first snapshot"
_COUNTS = "flows: {}. QoS rows: {}. Ports' rows: {}."


class Plan(NamedTuple):
    rows: list[Removal]
    flows: list[tuple[StaleFlow, Installed]]

    def __bool__(self) -> bool:
        return bool(self.rows or self.flows)

    def identities(self, survey: Survey) -> set[Hashable]:
        """Of the leftovers and the problems that it removes."""
        uuids = {removal.uuid for removal in self.rows}
        ports = (p.identity for p, row in _deleted_ports(survey) if row.uuid in uuids)
        return {*uuids, *ports, *(stale.identity for stale, _ in self.flows)}


class Fixer:
    def __init__(
        self,
        switch: Switch,
        cloud: Cloud | None,
        backups: Path,
        note: Callable[[tuple[int, str]], None],
    ) -> None:
        """`note` is given each message for the operator, with its log level."""
        self._switch, self._cloud = switch, cloud
        self._backups, self._note = backups, note
        self.removed = {"flow": 0, "qos_row": 0, "port_row": 0}
        #: By what stays and why: how many.
        self._kept: collections.Counter[tuple[str, str]] = collections.Counter()

    def plan(
        self, survey: Survey, found: list[Finding], first_seen: float, limit: int
    ) -> Plan:
        """What to remove for up to `limit` findings. It changes nothing.

        `survey` is what two snapshots agree on, and the first of them ended at the
        monotonic time `first_seen`.
        """
        if survey.snapshot.damage:
            self._note((logging.ERROR, "Nothing was removed, since that is in doubt."))
        if survey.snapshot.damage or not found:
            return Plan([], [])
        doomed = self._confirm_deleted(survey)
        rows = Rows(self._switch.select(dict.fromkeys(TABLES, ())))
        unchanged_for = time.monotonic() - first_seen
        flows = Flows()
        for bridge in {stale.bridge for stale in survey.leftovers.flows}:
            flows.read(bridge, self._switch.flow_lines(bridge))
        kept = safety.Safety(survey, doomed).kept

        plans = []
        for finding in found:
            plan, row = Plan([], []), finding.interface
            if row and row.uuid in doomed:
                plan.rows.extend(filter(None, [rows.of_interface(row)]))
            if row and row.ofport == -1 and row.uuid not in doomed and finding.rows:
                self._kept["QoS rows", safety.MAY_RETURN] += len(finding.rows)
            else:
                plan.rows.extend(filter(None, map(rows.of_qos, finding.rows)))
            for stale in finding.flows:
                installed = flows.unchanged(stale, unchanged_for)
                why = kept.get(stale.identity)
                if installed and not why:
                    plan.flows.append((stale, installed))
                else:
                    self._kept["flows", why or _CHANGED] += 1
            plans += [plan] if plan else []
        if len(plans) > limit:
            why = f"--max-removals is {limit}. Run again, or raise it to {len(plans)}"
            self._kept["findings", why] = len(plans) - limit
        return Plan(
            [removal for plan in plans[:limit] for removal in plan.rows],
            [flow for plan in plans[:limit] for flow in plan.flows],
        )

    def describe(self, plan: Plan) -> None:
        """Say what remove() would."""
        ports = sum(removal.table == "Interface" for removal in plan.rows)
        counts = _COUNTS.format(len(plan.flows), len(plan.rows) - ports, ports)
        self._note((logging.INFO, f"Nothing was changed. Would remove {counts}"))
        self._note_kept()

    def remove(self, plan: Plan, survey: Survey) -> None:
        if plan:
            lines = collections.defaultdict(list)
            for stale, installed in plan.flows:
                lines[stale.bridge].append(installed.line)
            folder = backup.save(self._backups, lines, plan.rows)
            self._note((logging.INFO, f"Saved in {folder}."))
            self._remove_rows(plan.rows)
            self._remove_flows(plan, survey.snapshot.interfaces)
            counts = _COUNTS.format(*self.removed.values())
            self._note((logging.INFO, f"Removed {counts}"))
        self._note_kept()

    def _note_kept(self) -> None:
        for (what, why), count in self._kept.items():
            self._note((logging.WARNING, f"Kept {what} ({count}): {why}."))

    def _confirm_deleted(self, survey: Survey) -> set[str]:
        """The UUIDs of the rows that pass nothing, and whose ports are still gone."""
        deleted = (row for _problem, row in _deleted_ports(survey))
        rows = [row for row in deleted if row.ofport == -1 or not row.is_open]
        ports = self._cloud.ports_of(rows) if self._cloud else {}
        return {row.uuid for row in rows if ports.get(row.name, True) is None}

    def _remove_rows(self, removals: list[Removal]) -> None:
        # A row can go only after those that refer to it.
        ordered = sorted(removals, key=lambda removal: -TABLES.index(removal.table))
        for batch in _batches(ordered, _ROWS_AT_ONCE):
            self._transact(batch)

    def _transact(self, batch: Sequence[Removal]) -> None:
        """One row that has changed fails the transaction, so then try each half."""
        operations = [op for removal in batch for op in removal.operations]
        if not any("error" in (r or ()) for r in self._switch.transact(operations)):
            for removal in batch:
                is_a_port = removal.table == "Interface"
                self.removed["port_row" if is_a_port else "qos_row"] += 1
        elif len(batch) == 1:
            self._kept["rows", _CHANGED] += 1
        else:
            self._transact(batch[: len(batch) // 2])
            self._transact(batch[len(batch) // 2 :])

    def _remove_flows(self, plan: Plan, judged: list[Interface]) -> None:
        """OpenFlow has no conditional delete, so look at the rows before and after."""
        if not plan.flows:
            return
        gone = {removal.uuid for removal in plan.rows}
        expected = [row for row in judged if row.uuid not in gone]
        arrivals = safety.Arrivals(expected, self._switch.interfaces())
        ordered = sorted(plan.flows, key=lambda flow: flow[0].bridge)
        for bridge, flows in itertools.groupby(ordered, lambda flow: flow[0].bridge):
            for batch in _batches(list(flows), _FLOWS_AT_ONCE):
                safe = [flow for flow in batch if not arrivals.concerned_by(flow[0])]
                if len(safe) < len(batch):
                    self._kept["flows", _CHANGED] += len(batch) - len(safe)
                self._switch.delete_flows(bridge, [f.exact_match for _stale, f in safe])
                self.removed["flow"] += len(safe)
                arrivals = safety.Arrivals(expected, self._switch.interfaces())
                late = {
                    r.name for stale, _ in safe for r in arrivals.concerned_by(stale)
                }
                for name in sorted(late):
                    warning = (
                        f"{name} arrived during the removal. Run `diagnose` on it."
                    )
                    self._note((logging.WARNING, warning))


def _deleted_ports(survey: Survey) -> Iterator[tuple[Problem, Interface]]:
    for problem in survey.problems:
        if problem.kind == "deleted_port" and problem.interface:
            yield problem, problem.interface


def _batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
