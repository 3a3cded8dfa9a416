"""Tell Neutron's trunk driver of the trunks that have come and gone."""

from __future__ import annotations

import functools
from typing import Any

from neutron_ovs_fix import background
from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.core.trunks import TrunkChanges


def tell_driver(agent: Any, changes: TrunkChanges) -> None:
    """The driver asks the server and waits for devices, so each trunk gets a thread."""
    added = [{"name": name, "external_ids": {}} for name in changes.added]
    removed = [
        {"name": bridge.parent.name, "external_ids": dict(bridge.external_ids)}
        for bridge in changes.removed
        if bridge.parent
    ]
    for kind, rows in (("added", added), ("removed", removed)):
        for row in rows:
            events = {"added": [], "removed": [], "modified": [], kind: [row]}
            background.start(
                functools.partial(compat.publish_ovsdb_events, agent, events)
            )
