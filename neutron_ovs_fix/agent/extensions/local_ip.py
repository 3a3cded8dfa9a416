"""Make a local IP's flows leave with its port, and return with it.

The extension writes them once, when it hears of the association, and a teardown leaves
them on the switch.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from neutron_ovs_fix.agent.extensions.base import Extension, Host
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.neutron.protocols import Details


class LocalIp(Extension):
    def __init__(self, neutron: Any, host: Host) -> None:
        super().__init__(neutron, host)
        #: What the extension has written flows for, by the ids of port and local IP.
        self._written: dict[tuple[str, str], tuple[Details, Any]] = {}
        patches.apply("local_ip", neutron, self)

    def add(self, neutron: Any, port: Details, association: Any) -> None:
        self._written[port["port_id"], association.local_ip_id] = port, association
        neutron(port, association)

    def remove(self, neutron: Any, port: Details, association: Any) -> None:
        neutron(port, association)
        self._written.pop((port["port_id"], association.local_ip_id), None)
        # Another guest of this host may serve the same address, by the same flows.
        for (_port_id, local_ip_id), other in list(self._written.items()):
            if local_ip_id == association.local_ip_id:
                self._neutron.add_local_ip_flows(*other)

    def before_wiring(self, details: Details, is_lost: bool) -> None:
        if is_lost:
            self._take_back(details["port_id"])

    @contextlib.contextmanager
    def releasing(self, details: Details) -> Iterator[None]:
        port_id, added = details["port_id"], self._neutron.local_ip_updates["added"]
        self._take_back(port_id)
        waiting = added.get(port_id)
        try:
            yield
        finally:
            if waiting:
                added[port_id] = {**waiting, **added[port_id]}

    def _take_back(self, port_id: str) -> None:
        """Delete the port's flows, and have its next wiring write them again."""
        updates = self._neutron.local_ip_updates
        for (id_, local_ip_id), (port, association) in list(self._written.items()):
            if id_ == port_id:
                if local_ip_id not in updates["deleted"].get(port_id, ()):
                    updates["added"][port_id].setdefault(local_ip_id, association)
                self._neutron.delete_local_ip_flows(port, association)
