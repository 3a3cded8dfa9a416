"""What the command asks of Octavia."""

from __future__ import annotations

from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.output.status import Failure

_LOAD_BALANCERS = "/lbaas/loadbalancers"
_AMPHORAE = "/octavia/amphorae"


class Octavia:
    def __init__(self, service: Service) -> None:
        # Octavia shortens a non-admin's listing of load balancers, but refuses this.
        if not service.allows(_AMPHORAE, limit=1):
            raise Failure("Octavia does not take these credentials for an admin's.")
        self._api = service

    def load_balancer_ids(self) -> set[str]:
        return {item["id"] for item in self._api.listing(_LOAD_BALANCERS, fields="id")}

    def amphora_ids(self) -> set[str]:
        return {item["id"] for item in self._api.listing(_AMPHORAE, fields="id")}

    def lacks_load_balancer(self, load_balancer_id: str) -> bool:
        return self._api.lacks(_LOAD_BALANCERS, load_balancer_id)

    def lacks_amphora(self, amphora_id: str) -> bool:
        return self._api.lacks(_AMPHORAE, amphora_id)

    def load_balancer_on(self, port_id: str) -> str | None:
        """A user can give a load balancer any port, and Octavia does not mark it."""
        for item in self._api.listing(_LOAD_BALANCERS, vip_port_id=port_id):
            if item["vip_port_id"] == port_id:
                return str(item["id"])
        return None
