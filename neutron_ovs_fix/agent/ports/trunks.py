"""Which trunk bridges have come and gone, whatever events were lost.

Neutron's trunk driver makes the patch ports between a trunk's bridge and br-int, and
removes them. Once they exist they are ports like any other.
"""

from __future__ import annotations

import dataclasses
from typing import Mapping, NamedTuple

from neutron_ovs_fix.agent.ports.snapshot import Row, TrunkBridge


class TrunkChanges(NamedTuple):
    #: The names of the bridges that need their patch ports.
    added: list[str]
    #: Bridges whose parent has left for good, as they were while it was there.
    removed: list[TrunkBridge]
    #: Parents that have a device, and whether it replaces an earlier one. Their patch
    #: ports show no change, but Nova waits for the port to be reported up.
    plugged: dict[str, bool]


@dataclasses.dataclass
class _Trunk:
    #: The uuid of the bridge, if the driver has been told to wire it.
    announced: str | None = None
    #: The bridge as it last was with the driver's notes on its parent.
    noted: TrunkBridge | None = None
    last_live_parent: Row | None = None
    parent_gone_since: float | None = None


class Trunks:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._trunks: dict[str, _Trunk] = {}

    def announce_again(self) -> None:
        for trunk in self._trunks.values():
            if trunk.parent_gone_since is None:
                trunk.announced = None

    def observe(self, bridges: Mapping[str, TrunkBridge], now: float) -> TrunkChanges:
        changes = TrunkChanges([], [], {})
        for name in sorted(bridges.keys() | self._trunks.keys()):
            is_new = name not in self._trunks
            trunk, bridge = self._trunks.setdefault(name, _Trunk()), bridges.get(name)
            if bridge and (is_new or bridge.parent) and trunk.announced != bridge.uuid:
                trunk.announced = bridge.uuid
                changes.added.append(name)
            if bridge and bridge.parent:
                self._follow_parent(trunk, bridge, bridge.parent, changes)
                continue
            if trunk.parent_gone_since is None:
                trunk.parent_gone_since = now
            # A replug deletes the parent's row first, so allow it an interval.
            if trunk.noted and trunk.parent_gone_since + self._interval <= now:
                changes.removed.append(trunk.noted)
                trunk.announced = trunk.noted = trunk.last_live_parent = None
            if not bridge and not trunk.noted:
                del self._trunks[name]
        return changes

    @staticmethod
    def _follow_parent(
        trunk: _Trunk, bridge: TrunkBridge, parent: Row, changes: TrunkChanges
    ) -> None:
        trunk.parent_gone_since = None
        if "trunk_id" in bridge.external_ids:
            trunk.noted = bridge
        last = trunk.last_live_parent
        if parent.ofport and parent != last:
            changes.plugged[parent.port_id] = bool(last and last.uuid != parent.uuid)
            trunk.last_live_parent = parent
