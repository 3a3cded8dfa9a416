"""The removal of OVSDB rows, as operations of RFC 7047.

The conditions are part of the transaction, so nothing can change between the last check
and the removal.
"""

from __future__ import annotations

from typing import Any, Dict, NamedTuple

from neutron_ovs_fix.commands.audit.faults.judge import OrphanRow
from neutron_ovs_fix.commands.audit.model.snapshot import (
    DEAD_VLAN,
    Interface,
    Row,
    Tables,
)
from neutron_ovs_fix.commands.audit.read.text.cells import from_json

Operation = Dict[str, Any]

#: In the order in which they can be put back: a row refers only to earlier tables.
TABLES = ("Queue", "QoS", "Interface", "Port", "Bridge")
#: What the database and ovs-vswitchd fill in by themselves.
_NOT_SETTINGS = {
    *("_uuid", "_version", "ofport", "ifindex", "error", "status", "statistics", "mtu"),
    *("admin_state", "link_state", "link_resets", "link_speed", "duplex", "mac_in_use"),
}
_EMPTY: tuple[Any, ...] = (["set", []], ["map", []], "")


class Removal(NamedTuple):
    table: str
    uuid: str
    operations: list[Operation]
    #: The operations that put the row back.
    undo: list[Operation]


class Rows:
    def __init__(self, tables: Tables) -> None:
        """`tables` has all columns of TABLES, in OVSDB's own notation."""
        self._rows = {row["_uuid"][1]: row for rows in tables.values() for row in rows}
        #: By the UUID of an Interface its Port, and by that of a Port its Bridge.
        self._parents = {
            child: row
            for table, column in (("Port", "interfaces"), ("Bridge", "ports"))
            for row in tables[table]
            for child in from_json(row[column])
        }

    def of_interface(self, interface: Interface) -> Removal | None:
        """None if the row has gone, or is a part of a bond."""
        port = self._parents.get(interface.uuid)
        if not port or len(from_json(port["interfaces"])) > 1:
            return None
        row, bridge = self._rows[interface.uuid], self._parents[port["_uuid"][1]]
        if from_json(row["external_ids"]).get("iface-id") != interface.port_id:
            return None
        vlans: dict[str, Any] = {"tag": interface.place.tag or ["set", []]}
        if not interface.is_open and not from_json(port["tag"]):
            # It is fenced as a trunk without a tag.
            vlans = {"tag": ["set", []], "trunks": DEAD_VLAN}
        on_bridge = [["name", "==", bridge["name"]]]
        return Removal(
            "Interface",
            interface.uuid,
            [
                _still("Interface", row, ofport=interface.ofport or ["set", []]),
                _still("Port", port, **vlans),
                # The database drops a Port and an Interface that nothing refers to.
                _mutate("Bridge", on_bridge, "ports", "delete", port["_uuid"]),
            ],
            [
                _insert("Interface", row),
                _insert("Port", port),
                _mutate("Bridge", on_bridge, "ports", "insert", port["_uuid"]),
            ],
        )

    def of_qos(self, orphan: OrphanRow) -> Removal | None:
        """The database itself refuses to delete a row that a Port has begun to use."""
        table, row = orphan.row.table, self._rows.get(orphan.row.uuid)
        if not row:
            return None
        owner = ["map", [["iface-id", orphan.owner]]]
        operations = [
            _still(table, row),
            _no_live_row(["name", "==", orphan.owner]),
            _no_live_row(["external_ids", "includes", owner]),
        ]
        undo = [_insert(table, row)]
        for qos, number in orphan.listed_in:
            where = [["_uuid", "==", ["uuid", qos]]]
            entry = ["map", [[int(number), row["_uuid"]]]]
            operations.append(_mutate("QoS", where, "queues", "delete", entry))
            undo.append(_mutate("QoS", where, "queues", "insert", entry))
        operations.append({"op": "delete", "table": table, "where": _is(row)})
        return Removal(table, orphan.row.uuid, operations, undo)


def _is(row: Row) -> list[Any]:
    return [["_uuid", "==", row["_uuid"]]]


def _wait(
    table: str, where: list[Any], columns: list[str], rows: list[Row]
) -> Operation:
    condition = {"where": where, "columns": columns, "until": "==", "rows": rows}
    return {"op": "wait", "timeout": 0, "table": table, **condition}


def _still(table: str, row: Row, **values: Any) -> Operation:
    values["external_ids"] = row["external_ids"]
    return _wait(table, _is(row), list(values), [values])


def _no_live_row(condition: list[Any]) -> Operation:
    return _wait("Interface", [condition, ["ofport", "!=", -1]], ["name"], [])


def _mutate(table: str, where: list[Any], *mutation: Any) -> Operation:
    return {"op": "mutate", "table": table, "where": where, "mutations": [mutation]}


def _insert(table: str, row: Row) -> Operation:
    settings = {
        column: cell
        for column, cell in row.items()
        if column not in _NOT_SETTINGS and cell not in _EMPTY
    }
    return {"op": "insert", "table": table, "uuid": row["_uuid"][1], "row": settings}
