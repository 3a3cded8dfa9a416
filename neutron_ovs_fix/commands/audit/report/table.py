"""Findings as the rows of the report."""

from __future__ import annotations

from typing import Any, Dict, Hashable, Iterator, Sequence

from neutron_ovs_fix.commands.audit.faults import findings
from neutron_ovs_fix.commands.audit.faults.findings import Finding
from neutron_ovs_fix.commands.audit.faults.problems import Severity
from neutron_ovs_fix.commands.audit.model.snapshot import Interface

#: Column to value.
Row = Dict[str, Any]

_OWNER = ("Port", "MAC", "Address", "OFPort", "VLAN")
COLUMNS = (*_OWNER, "Flows", "QoS Rows", "Stuck", "Cure")
LONG_COLUMNS = (*_OWNER, "Kind", "Where", "Leftover")
#: Scripts may count the columns above, so these follow them.
_FURTHER = (
    *("Severity", "Kind", "Detail", "Victim", "Victim Port ID", "Victim Server"),
    *("Port ID", "Server", "Project"),
)


def columns(long: bool, several_hosts: bool, fixing: bool) -> list[str]:
    names = dict.fromkeys([*(LONG_COLUMNS if long else COLUMNS), *_FURTHER])
    rest = [*names, *["Fixed"] * fixing]
    return ["Host", *rest] if several_hosts else [*rest, "Host"]


def without_empty(names: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """For a table on a terminal, which is wide enough as it is."""
    empty = {name for name in _FURTHER if not any(row[name] for row in rows)}
    of_one_host = {"Host"} - {names[0]}
    return [name for name in names if name not in empty | of_one_host]


def worst_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: Severity[row["Severity"].upper()])


def short_row(finding: Finding) -> Row:
    return {
        **_owner(finding),
        **_victims(finding.victims),
        "Flows": len(finding.flows),
        "QoS Rows": len(finding.rows),
        "Stuck": bool(finding.stuck),
        "Cure": finding.cure,
        "Severity": str(finding.severity),
        "Kind": ",".join(finding.kinds),
        "Detail": finding.detail,
    }


def long_rows(finding: Finding) -> Iterator[tuple[Hashable, Row]]:
    """Each with the identity of what it describes."""
    owner = {**_owner(finding), **_victims(())}

    def row(kind: str, where: str, what: str, severity: Severity, detail: str) -> Row:
        own = {"Kind": kind, "Where": where, "Leftover": what, "Detail": detail}
        return {**owner, **own, "Severity": str(severity)}

    for problem in finding.problems:
        interface = problem.interface
        where = (interface.place.bridge or "") if interface else ""
        found = row(
            problem.kind, where, problem.subject, problem.severity, problem.detail
        )
        yield problem.identity, found
    if finding.stuck:
        name = finding.stuck.name
        yield ("stuck_row", name), row("stuck_row", "Interface", name, Severity.LOW, "")
    for stale in finding.flows:
        kind, severity = findings.kind_of(stale), findings.severity_of(stale)
        harm = " ".join(findings.harm_of(stale))
        found = row(kind, stale.bridge, str(stale.flow), severity, harm)
        yield stale.identity, {**found, **_victims(stale.victims)}
    for orphan in finding.rows:
        table, uuid = orphan.row.table, orphan.row.uuid
        yield uuid, row("qos_row", table, uuid, Severity.LOW, "")


def _owner(finding: Finding) -> Row:
    lists = finding.macs, finding.addresses, finding.ports, map(str, finding.vlans)
    row, port = finding.interface, finding.port
    return {
        **dict(zip(_OWNER, [finding.name, *(",".join(values) for values in lists)])),
        "Port ID": port.id if port else (row and row.port_id) or "",
        "Server": (port and port.server) or (row.server if row else ""),
        "Project": port.project if port else "",
    }


def _victims(rows: Sequence[Interface]) -> Row:
    return {
        "Victim": ",".join(row.name for row in rows),
        "Victim Port ID": ",".join(filter(None, (row.port_id for row in rows))),
        "Victim Server": ",".join(filter(None, (row.server for row in rows))),
    }
