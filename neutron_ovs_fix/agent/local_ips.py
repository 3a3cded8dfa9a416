"""Make a local IP's flows leave with its port, and return with it.

The extension writes them once, when it hears of the association, and a teardown leaves
them on the switch.
"""

from __future__ import annotations

from typing import Any

from neutron_ovs_fix.agent.cache import Details


class LocalIps:
    def __init__(self, extension: Any) -> None:
        self._updates = extension.local_ip_updates
        #: What the extension has written flows for, by the ids of port and local IP.
        self._written: dict[tuple[str, str], tuple[Details, Any]] = {}
        self._write = extension.add_local_ip_flows
        self._delete = extension.delete_local_ip_flows
        extension.add_local_ip_flows = self._add
        extension.delete_local_ip_flows = self._remove
        extension.delete_port = lambda _context, port: self.release(port["port_id"])

    def _add(self, port: Details, association: Any) -> None:
        self._written[port["port_id"], association.local_ip_id] = port, association
        self._write(port, association)

    def _remove(self, port: Details, association: Any) -> None:
        self._delete(port, association)
        self._written.pop((port["port_id"], association.local_ip_id), None)
        # Another guest of this host may serve the same address, by the same flows.
        for (_port_id, local_ip_id), other in self._written.items():
            if local_ip_id == association.local_ip_id:
                self._write(*other)

    def release(self, port_id: str) -> None:
        """Delete the port's flows, and have its next wiring write them again."""
        for (id_, local_ip_id), (port, association) in list(self._written.items()):
            if id_ == port_id:
                if local_ip_id not in self._updates["deleted"].get(port_id, ()):
                    self._updates["added"][port_id].setdefault(local_ip_id, association)
                self._remove(port, association)
        self._updates["deleted"].pop(port_id, None)
