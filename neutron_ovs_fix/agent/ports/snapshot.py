"""The switch's rows at one instant."""

from __future__ import annotations

from typing import Mapping, NamedTuple

DEAD_VLAN = 4095
#: Neutron's firewall takes a port's VLAN from other_config:tag, even for a disabled
#: port. So a fence moves that number to this key, where only we look for it.
HELD_VLAN = "ovs_fix_vlan"


class Row(NamedTuple):
    """An Interface row of OVSDB."""

    uuid: str
    name: str
    #: Its iface-id and attached-mac. Each is empty if the row lacks it.
    port_id: str
    mac: str
    #: 0 if it has none: OVS has not looked for the device yet, or has not found it.
    ofport: int
    #: Rises whenever a row appears or changes its ofport or port id. So a change from
    #: ofport 5 to -1 and back is noticed, and of two rows the newer is known.
    stamp: int = 0

    @property
    def is_named_after_its_port(self) -> bool:
        """Nova and Neutron end a device's name with the start of its port's id."""
        return len(self.port_id) > 11 and self.name.endswith(self.port_id[:11])

    def same_place(self, other: Row) -> bool:
        """Would the flows that were written for one of the two suit the other?"""
        same_device = self.uuid == other.uuid or self.mac == other.mac
        return same_device and (self.name, self.ofport) == (other.name, other.ofport)

    def overlaps(self, other: Row) -> bool:
        """Extensions delete by name, and Neutron by ofport and by MAC."""
        same_device = self.name == other.name or self.mac == other.mac
        return same_device or self.ofport == other.ofport


class TrunkBridge(NamedTuple):
    """The bridge that os-vif makes for a trunk."""

    uuid: str
    #: The guest's own row. The patch ports that lead to br-int do not count.
    parent: Row | None
    #: The parent's external_ids, in which Neutron notes the trunk's subports.
    external_ids: Mapping[str, str]


class Snapshot(NamedTuple):
    #: Every row of the integration bridge, by its uuid.
    rows: Mapping[str, Row]
    #: For each other bridge, the ports that have a row with an ofport there.
    elsewhere: Mapping[str, frozenset[str]]
    #: By the name of the bridge.
    trunks: Mapping[str, TrunkBridge]
    #: The names of the trunks' patch ports among `rows` that lead nowhere.
    loose_ends: frozenset[str] = frozenset()

    def is_elsewhere(self, port_id: str) -> bool:
        return any(port_id in ports for ports in self.elsewhere.values())
