"""A switch's rows and flows at one time, whether read live or saved."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, Dict, List, Mapping, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.model import addresses
from neutron_ovs_fix.commands.audit.model.claims import Role, are_ovns, roles
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow
from neutron_ovs_fix.commands.output.status import Failure

#: Column to value: a dict for a map, and a list of strings for anything else.
Row = Dict[str, Any]
Tables = Dict[str, List[Row]]

#: The columns that are read. Each table's first is one that no other table has.
COLUMNS = {
    "Interface": (
        *("ofport", "_uuid", "name", "type", "external_ids", "options", "link_state"),
    ),
    "Port": ("interfaces", "_uuid", "name", "tag", "trunks", "other_config", "qos"),
    "Bridge": ("ports", "_uuid", "name"),
    "QoS": ("queues", "_uuid", "type", "external_ids"),
    "Queue": ("dscp", "_uuid", "external_ids"),
}
DEAD_VLAN = 4095
#: The key of other_config in which our agent keeps a fenced row's local VLAN.
HELD_VLAN = "ovs_fix_vlan"
#: In the root row's external_ids, this and a port's ID say that it is quarantined.
_QUARANTINE = "ovs_fix_quarantine_"
LOCAL_OFPORT = 65534
TUNNELS = {"vxlan", "gre", "ip6gre", "geneve"}
TRUNK_BRIDGE = "tbr-"

#: Nova and Neutron end a device's name with the start of its port's ID.
_NAMED_AFTER_A_PORT = re.compile(
    r"(?:tap|qvo|vhu|(?:qr|qg|sg|fg|ha|tpi|spi)-)([0-9a-f]{8}-[0-9a-f]{1,2})"
)
_ROUTERS_NAMES = ("qr-", "qg-", "sg-", "fg-", "ha-")
#: Patch ports that Neutron puts on its other bridges.
_NOT_ON_BR_INT = ("patch-int", "phy-", "tpt-", "spt-")


class Segment(NamedTuple):
    """A network, as the agent has noted it in a Port row."""

    network_id: str
    type: str
    #: The VNI or the provider's VLAN. None for a flat or a local network.
    number: int | None


class Placement(NamedTuple):
    """Where an interface is. `list Interface` alone does not say."""

    bridge: str | None = None
    #: None if unknown. A port that is down keeps its network's VLAN in use.
    vlans: frozenset[int] | None = None
    qos: str | None = None
    #: The local VLAN that our agent holds for a row which it has fenced.
    held_vlan: int | None = None
    #: 0 if the row has no tag, and None if that is unknown. A row without a tag that
    #: carries only the dead VLAN counts as tagged with that.
    tag: int | None = None
    #: The tag that the agent meant the row to have.
    noted_tag: int | None = None
    segment: Segment | None = None
    #: False if its other_config, where the agent keeps these values, was not given.
    has_other_config: bool = False


class Interface(NamedTuple):
    name: str
    #: -1 without a device, and None until ovs-vswitchd has looked at the row.
    ofport: int | None
    type: str
    port_id: str | None
    mac: str | None
    place: Placement
    uuid: str = ""
    #: False if its external_ids were not given, so that it may have an ID and a MAC.
    has_ids: bool = True
    server: str = ""
    #: Of a patch port: the other end.
    peer: str = ""
    link_is_down: bool = False
    on_ovn: bool = False
    #: Of a tunnel: the other end's address.
    remote_ip: str = ""
    #: The MACs of its allowed address pairs, if the cloud was asked.
    pairs: frozenset[str] | None = None
    #: The cloud says that this row without a device is a stopped guest's.
    is_stopped: bool = False
    #: Our agent is to keep it closed. Only a running switch shows that.
    is_quarantined: bool = False

    @property
    def id_or_start(self) -> str | None:
        """Its port's ID or, failing that, as much of it as its name has."""
        return self.port_id or start_of_id(self.name)

    @property
    def is_neutrons(self) -> bool:
        """The agent wires a row only if that has a port's ID and a MAC."""
        return bool(self.port_id and self.mac if self.has_ids else self.id_or_start)

    @property
    def is_a_guest(self) -> bool:
        is_a_service = self.type == "internal" or self.name.startswith(_ROUTERS_NAMES)
        return self.is_neutrons and not is_a_service

    @property
    def was_never_wired(self) -> bool:
        """Its Port row is known, and no agent has noted a network in it."""
        return self.place.has_other_config and not self.place.segment

    @property
    def is_open(self) -> bool:
        """It may be on another VLAN than the dead one."""
        return self.place.tag != DEAD_VLAN

    @property
    def bears_neutrons_mark(self) -> bool:
        """IDs alone prove nothing: libvirt makes some up for any guest on a bridge."""
        start = start_of_id(self.name)
        is_named = start and (self.port_id or start).startswith(start)
        return bool(is_named or self.place.segment)

    def is_the_agents(self, integration_bridge: str) -> bool:
        """It was made for a port of this host's agent, even if that port has gone."""
        bridge = self.place.bridge or ""
        if bridge == integration_bridge:
            return self.bears_neutrons_mark or bool(self.place.vlans)
        return self.bears_neutrons_mark and (
            not bridge or bridge.startswith(TRUNK_BRIDGE)
        )

    def may_be_on(self, integration_bridge: str) -> bool:
        if self.place.bridge:
            return self.place.bridge == integration_bridge
        return not (self.type in TUNNELS or self.name.startswith(_NOT_ON_BR_INT))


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
    flows: list[DumpedFlow]
    #: False if the flows were filtered, or some were left out.
    is_whole: bool = True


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
    #: If false, nothing follows from a flow's absence.
    has_all_flows: bool = True
    #: If false, nothing follows from a row's absence.
    has_all_ports: bool = True
    #: If false, the integration bridge's ports are known only by name.
    has_ofports: bool = True
    #: It is of a running switch, and not of saved text that may be an excerpt.
    is_live: bool = False
    #: The agent is set to use the openvswitch firewall. If None, the flows must tell.
    has_firewall: bool | None = None
    #: Of saved text: when its flows were written to a file, in seconds of the epoch.
    saved_at: float | None = None


def start_of_id(name: str) -> str | None:
    """As much of a port's ID as a device's name has."""
    named = _NAMED_AFTER_A_PORT.fullmatch(name)
    return named[1] if named else None


def text(row: Row, column: str) -> str:
    return str(next(iter(row.get(column, ())), ""))


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def is_a_dead_trunk(trunks: Sequence[str]) -> bool:
    """On Neutron 20 and older, our agent fences a row so, and gives it no tag."""
    return list(trunks) == [str(DEAD_VLAN)]


def tagged(bridge: str | None, tag: int) -> Placement:
    """From the tag alone. On the dead VLAN, it does not show which VLAN is in use."""
    vlans = None if tag == DEAD_VLAN else frozenset(filter(None, [tag]))
    return Placement(bridge, vlans, tag=tag)


def placements(tables: Tables) -> dict[str, Placement]:
    """By interface name, as far as the Port and Bridge tables are there."""
    names = {text(row, "_uuid"): text(row, "name") for row in tables["Interface"]}
    bridges = {
        port: text(row, "name") for row in tables["Bridge"] for port in row["ports"]
    }
    by_uuid = any(names)
    found: dict[str, Placement] = {}
    for row in tables["Port"]:
        place = _placement(row, bridges.get(text(row, "_uuid")))
        if "interfaces" not in row or not by_uuid:
            found[text(row, "name")] = place
        for uuid in filter(names.__contains__, row.get("interfaces", ())):
            found[names[uuid]] = place
    return found


def _placement(row: Row, bridge: str | None) -> Placement:
    config, tag = row.get("other_config", {}), _number(text(row, "tag"))
    if not tag and is_a_dead_trunk(row.get("trunks", ())):
        tag = DEAD_VLAN
    held = _number(config.get(HELD_VLAN, "")) if tag == DEAD_VLAN else None
    noted = _number(config.get("tag", ""))
    vlans = frozenset(filter(None, (tag, noted, held))) - {DEAD_VLAN}
    segment = Segment(
        config.get("net_uuid", ""),
        config.get("network_type", ""),
        _number(config.get("segmentation_id", "")),
    )
    return Placement(
        bridge,
        vlans if vlans or {"tag", "other_config"} <= row.keys() else None,
        text(row, "qos") or None,
        held,
        (tag or 0) if "tag" in row else None,
        noted,
        segment if segment.type else None,
        "other_config" in row,
    )


def interfaces(tables: Tables, places: Mapping[str, Placement]) -> list[Interface]:
    found = [_interface(row, places) for row in tables["Interface"]]
    ids = _quarantined(tables, found)
    return [i._replace(is_quarantined=True) if i.port_id in ids else i for i in found]


def _quarantined(tables: Tables, rows: Sequence[Interface]) -> set[str]:
    """The IDs of those ports, and of the subports of any that is a trunk's parent."""
    keys = (
        key for row in tables.get("Open_vSwitch", ()) for key in row["external_ids"]
    )
    ids = {key[len(_QUARANTINE) :] for key in keys if key.startswith(_QUARANTINE)}
    parents = (r for r in rows if r.port_id in ids and r.name.startswith("tpt-"))
    trunks = {row.place.bridge for row in parents} - {None}
    return ids | {r.port_id for r in rows if r.port_id and r.place.bridge in trunks}


def _interface(row: Row, places: Mapping[str, Placement]) -> Interface:
    ids = row.get("external_ids", {})
    return Interface(
        text(row, "name"),
        int(text(row, "ofport")) if text(row, "ofport") else None,
        text(row, "type"),
        ids.get("iface-id"),
        addresses.mac(ids["attached-mac"]) if ids.get("attached-mac") else None,
        places.get(text(row, "name"), Placement()),
        text(row, "_uuid"),
        "external_ids" in row,
        ids.get("vm-uuid", ids.get("vm-id", "")),
        row.get("options", {}).get("peer", ""),
        text(row, "link_state") == "down",
        "ovn-installed" in ids,
        addresses.ip(row.get("options", {}).get("remote_ip", "")),
    )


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
        for row in {text(row, "_uuid"): row for row in tables[table]}.values()
    ]


def is_ovn() -> Failure:
    return Failure(
        "This is an OVN host. The audit is for hosts of Neutron's Open vSwitch agent."
    )


def refuse_ovn(bridges: Sequence[Bridge], rows: Sequence[Interface]) -> None:
    """Rows keep OVN's marks on a host that has gone back, so the flows come first."""
    is_marked = any(
        row.on_ovn or (row.type in TUNNELS and row.name.startswith("ovn-"))
        for row in rows
    )
    flows = [bridge.flows for bridge in bridges if bridge.role is Role.INTEGRATION]
    if any(map(are_ovns, flows)) or (
        is_marked and not any(Role.INTEGRATION in roles(some) for some in flows)
    ):
        raise is_ovn()
