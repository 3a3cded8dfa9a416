"""What the command asks of Nova.

GET /servers/ID answers 404 for a deleted server, but also for an archived one,
another project's, one without its instance mapping and one soft-deleted in a down
cell. Only a listing with changes-since shows DELETED to admins and members alike.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Iterator, Mapping

from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.leaked_ports.records import Migration, Server
from neutron_ovs_fix.commands.output.status import Failure

#: Stein's. From here on, Nova says when a cell is down.
MICROVERSION = "2.69"

_EVER = "1970-01-01T00:00:00Z"
#: A leaked port can be newer than its server's deletion, and clocks differ.
_HISTORY_MARGIN = timedelta(days=1)


class Nova:
    def __init__(self, service: Service, admin: bool) -> None:
        self._api = service
        self._admin = admin

    def live_ids(self, project_id: str | None) -> Iterator[str]:
        """A server's absence from these means nothing. Its presence does."""
        scope = {"all_tenants": 1, "project_id": project_id} if self._admin else {}
        # The default order has no index, so Nova would sort all servers for each page.
        servers = self._api.listing("/servers", sort_key="uuid", **scope)
        return (server["id"] for server in servers)

    def show(self, server_id: str) -> Server | None:
        found = self._api.find(f"/servers/{server_id}")
        return None if found is None else Server.parse(found["server"])

    def find(self, server_id: str) -> Server | None:
        """One server, deleted or not, if Nova has any record of it."""
        return next(self.records({server_id: None}), None) or self.show(server_id)

    def records(self, wanted: Mapping[str, datetime | None]) -> Iterator[Server]:
        """Find servers, deleted or not, given when each one's oldest port was made."""
        if self._admin:
            for server_id in wanted:
                yield from self._record(server_id)
        elif wanted:
            yield from self._history(wanted)

    def _record(self, server_id: str) -> Iterator[Server]:
        query = {"all_tenants": 1, "uuid": server_id, "changes-since": _EVER}
        for server in self._api.get("/servers/detail", limit=1, **query)["servers"]:
            if server["id"] != server_id:
                raise Failure(
                    "Nova ignores the uuid filter for these credentials: they need"
                    " the policy os_compute_api:servers:allow_all_filters."
                )
            yield Server.parse(server)

    def _history(self, wanted: Mapping[str, datetime | None]) -> Iterator[Server]:
        """Nova ignores a member's uuid filter, so read until all are found."""
        missing = set(wanted)
        oldest = min(filter(None, wanted.values()), default=None)
        since = (oldest - _HISTORY_MARGIN).isoformat() if oldest else _EVER
        for server in self._api.listing("/servers/detail", **{"changes-since": since}):
            if server["id"] in missing:
                missing.remove(server["id"])
                yield Server.parse(server)
                if not missing:
                    return

    def migrations(self, server_id: str) -> list[Migration]:
        """The newest, up to Nova's limit for a page, of every type."""
        found = self._api.get("/os-migrations", instance_uuid=server_id)["migrations"]
        return [Migration.parse(migration) for migration in found]

    def has_down_cell(self) -> bool:
        """Paged and filtered listings skip a down cell in silence. These do not."""
        if self._admin:
            items = self._api.get("/os-services")["services"]
        else:
            items = self._api.get("/servers")["servers"]
        return any(item.get("status") == "UNKNOWN" for item in items)
