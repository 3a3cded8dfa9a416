"""What one look at a switch shows, whether it was taken live or saved."""

from __future__ import annotations

import dataclasses
from typing import Any, Dict, List, Mapping, NamedTuple

from neutron_ovs_fix.core.reading import DEAD_VLAN, HELD_VLAN
from neutron_ovs_fix.flows.claims import Role
from neutron_ovs_fix.flows.parser import Flow

#: Column to value: a dict for a map, and a list of strings for anything else.
Row = Dict[str, Any]
Tables = Dict[str, List[Row]]

#: The columns that are read. Each table's first is one that no other table has.
COLUMNS = {
    "Interface": ("ofport", "_uuid", "name", "type", "external_ids"),
    "Port": ("interfaces", "_uuid", "name", "tag", "other_config", "qos"),
    "Bridge": ("ports", "_uuid", "name"),
    "QoS": ("queues", "_uuid", "type", "external_ids"),
    "Queue": ("dscp", "_uuid", "external_ids"),
}
LOCAL_OFPORT = 65534


class Placement(NamedTuple):
    """Where an interface is. `list Interface` alone does not say."""

    bridge: str | None = None
    #: None if unknown. A port that is down keeps its network's VLAN in use.
    vlans: frozenset[int] | None = None
    qos: str | None = None
    #: The local VLAN that our agent holds for a row which it has fenced.
    held_vlan: int | None = None


class Interface(NamedTuple):
    name: str
    #: -1 without a device, and None until ovs-vswitchd has looked at the row.
    ofport: int | None
    type: str
    port_id: str | None
    mac: str | None
    place: Placement


class QosRow(NamedTuple):
    table: str
    uuid: str
    external_ids: Mapping[str, str]
    type: str
    #: Of a QoS row: queue number to Queue row.
    queues: Mapping[str, str]


class Bridge(NamedTuple):
    name: str
    role: Role
    flows: list[Flow]


@dataclasses.dataclass
class Snapshot:
    integration_bridge: str
    bridges: list[Bridge]
    interfaces: list[Interface]
    qos_rows: list[QosRow]
    #: What could not be looked at, in words.
    gaps: list[str] = dataclasses.field(default_factory=list)
    #: Input that could not be read, which leaves the result in doubt.
    damage: list[str] = dataclasses.field(default_factory=list)


def text(row: Row, column: str) -> str:
    return str(next(iter(row.get(column, ())), ""))


def placements(tables: Tables) -> dict[str, Placement]:
    """By interface name, as far as the Port and Bridge tables are there."""
    names = {text(row, "_uuid"): text(row, "name") for row in tables["Interface"]}
    bridges = {
        port: text(row, "name") for row in tables["Bridge"] for port in row["ports"]
    }
    found: dict[str, Placement] = {}
    for row in tables["Port"]:
        config, tag = row.get("other_config", {}), text(row, "tag")
        held = config.get(HELD_VLAN, "") if tag == str(DEAD_VLAN) else ""
        tags = tag, config.get("tag", ""), held
        vlans = frozenset(int(tag) for tag in tags if tag.isdecimal()) - {DEAD_VLAN}
        place = Placement(
            bridges.get(text(row, "_uuid")),
            vlans if vlans or {"tag", "other_config"} <= row.keys() else None,
            text(row, "qos") or None,
            int(held) if held.isdecimal() else None,
        )
        found.update((names[id_], place) for id_ in row["interfaces"] if id_ in names)
    return found


def interfaces(tables: Tables, places: Mapping[str, Placement]) -> list[Interface]:
    return [
        Interface(
            text(row, "name"),
            int(text(row, "ofport")) if row["ofport"] else None,
            text(row, "type"),
            row["external_ids"].get("iface-id"),
            row["external_ids"].get("attached-mac", "").lower() or None,
            places.get(text(row, "name"), Placement()),
        )
        for row in tables["Interface"]
    ]


def qos_rows(tables: Tables) -> list[QosRow]:
    return [
        QosRow(
            table,
            text(row, "_uuid"),
            row["external_ids"],
            text(row, "type"),
            row.get("queues", {}),
        )
        for table in ("QoS", "Queue")
        for row in tables[table]
    ]
