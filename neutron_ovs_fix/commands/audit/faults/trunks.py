"""Patch ports on the integration bridge whose trunk has lost its guest.

Neutron removes them when it sees the guest's row go. If it misses that, they stay
wired and their ports stay ACTIVE, even after the trunk's bridge has been deleted.
"""

from __future__ import annotations

import shlex
from typing import Iterator

from neutron_ovs_fix.commands.audit.faults.problems import Problem, Severity, of_row
from neutron_ovs_fix.commands.audit.model.snapshot import TRUNK_BRIDGE, Snapshot

#: The names of a parent's and of a subport's patch port.
_PATCHES = ("tpi-", "spi-")


def problems(snapshot: Snapshot) -> Iterator[Problem]:
    if not snapshot.has_all_ports:
        return
    bridges = {row.name: row.place.bridge for row in snapshot.interfaces}
    # A stopped guest's row, which has no device, keeps its trunk in use too.
    in_use = {
        row.place.bridge
        for row in snapshot.interfaces
        if row.type != "patch" and row.name != row.place.bridge
    }
    for row in snapshot.interfaces:
        if not (row.name.startswith(_PATCHES) and row.peer):
            continue
        cure = f"ovs-vsctl del-port {shlex.quote(row.name)}"
        bridge = bridges.get(row.peer) or ""
        if row.peer not in bridges:
            detail = "leads to a trunk whose bridge is gone."
        elif bridge.startswith(TRUNK_BRIDGE) and bridge not in in_use:
            detail = f"leads to {bridge}, a trunk's bridge that has no guest."
            cure += f" -- --if-exists del-br {shlex.quote(bridge)}"
        else:
            continue
        yield of_row(row, "empty_trunk", Severity.MEDIUM, detail, cure)
