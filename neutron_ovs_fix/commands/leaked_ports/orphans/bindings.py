"""Inactive bindings that no migration explains (Neutron bug 1979072).

A live migration binds a port on a second host. If that binding or the first is left
behind, the next migration to its host fails. The cure is to delete the binding: the
port belongs to a running server.
"""

from __future__ import annotations

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Iterable, Sequence

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import (
    Consent,
    Context,
    Finding,
    Suspect,
    conclude,
)
from neutron_ovs_fix.commands.leaked_ports.orphans.owners import Owners
from neutron_ovs_fix.commands.leaked_ports.records import (
    Json,
    Migration,
    Server,
    could_be_novas,
)
from neutron_ovs_fix.commands.output.progress import Progress
from neutron_ovs_fix.commands.output.status import Failure

#: Neutron shows bindings only port by port. This many requests are in flight at once.
_THREADS = 4
#: A failure or Ctrl-C waits for no more than this many requests.
_BATCH = 40
#: A migration whose record has not changed for so long is taken to have broken off.
_LONGEST_SILENCE = timedelta(days=1)
_NOT_BEGUN = ("accepted", "queued", "preparing", "pre-migrating")
_UNSETTLED = ("ERROR", "UNKNOWN", "MIGRATING", "RESIZE", "REVERT_RESIZE")


class InactiveBinding:
    def __init__(self, owners: Owners, cloud: Cloud) -> None:
        self._owners = owners
        self._cloud = cloud

    def suspects(self, outlines: Sequence[Json], progress: Progress) -> Iterable[Json]:
        neutron = self._cloud.neutron
        if "binding-extended" not in neutron.extensions:
            raise Failure("Neutron lacks the extension binding-extended.")
        ports = [port for port in outlines if _is_a_servers(port)]
        shown, hidden = False, False
        with ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(ports), _BATCH):
                progress(f"Reading bindings: {start:,} of {len(ports):,} ports")
                batch = ports[start : start + _BATCH]
                answers = pool.map(neutron.bindings, [port["id"] for port in batch])
                for port, bindings in zip(batch, answers):
                    shown |= bool(bindings)
                    hidden |= bindings == [] and bool(port.get("binding:host_id"))
                    if _with_status(bindings, "INACTIVE"):
                        yield port
        if hidden and not shown:
            raise Failure("Neutron shows these credentials no binding of any port.")

    def judge(self, suspect: Suspect, context: Context) -> Finding | None:
        # Nova notes a migration before it binds the port, so read the binding first.
        port = suspect.port
        bindings = self._cloud.neutron.bindings(port.id)
        inactive = _with_status(bindings, "INACTIVE")
        if not inactive or not could_be_novas(port.device_id, port.device_owner):
            return None
        server = self._owners.server(port.device_id)
        migrations = []
        if server and not (server.deleted or server.in_down_cell):
            migrations = self._cloud.nova.migrations(server.id)
            under_way = any(_is_under_way(each, context) for each in migrations)
            # A resize waits for its owner's word for as long as that takes.
            if under_way or server.status == "VERIFY_RESIZE":
                return None
        changed = max(filter(None, (m.changed for m in migrations)), default=None)
        last = next((m for m in migrations if m.changed == changed), None)

        hosts = ", ".join(sorted(binding["host"] for binding in inactive))
        active = [binding["host"] for binding in _with_status(bindings, "ACTIVE")]
        consent, words = _weigh(server, active, last)
        evidence = f"The port has an inactive binding on {hosts}. {words}"
        # What hangs on the port does not matter, as the port stays.
        finding = conclude(Suspect(port, server), context, consent, evidence, changed)
        return dataclasses.replace(finding, bindings=tuple(inactive))


def _is_under_way(migration: Migration, context: Context) -> bool:
    """If a service of Nova's dies in a migration, the record stays open for good."""
    changed = migration.changed or context.now
    return not migration.is_over and context.now - changed < _LONGEST_SILENCE


def _weigh(
    server: Server | None, active_hosts: list[str], last: Migration | None
) -> tuple[Consent, str]:
    if server is None or server.in_down_cell:
        return Consent.NEVER, "Nova cannot say whether its server is migrating."
    goes = "--delete removes that binding and keeps the port."
    if server.deleted:
        return Consent.PORT_ID, f"Nova shows its server as DELETED. {goes}"
    doubt = _doubt_of_its_host(server, last)
    if doubt:
        return Consent.NEVER, f"{doubt}, so its guest may be on that host."
    if active_hosts != [server.host] or not server.host:
        return Consent.NEVER, (
            f"No migration is under way, but Nova shows the server on"
            f" {server.host or 'no host'} and the active binding is on"
            f" {', '.join(active_hosts) or 'no host'}. The inactive one may be needed."
        )
    return Consent.PORT_ID, (
        f"No migration is under way, and the server and the active binding are on"
        f" {server.host}. {goes}"
    )


def _doubt_of_its_host(server: Server, last: Migration | None) -> str | None:
    """Nova notes the new host last of all, well after the guest has moved there."""
    if server.status in _UNSETTLED:
        return f"The server is {server.status}"
    if server.busy:
        return "Nova is working on the server"
    if server.unseen and server.host:
        return f"Nova finds no guest of the server on {server.host}"
    if last and not last.is_over and last.status not in _NOT_BEGUN:
        return f"The server's last migration broke off as {last.status}"
    return None


def _is_a_servers(port: Json) -> bool:
    owner = port["device_owner"]
    return bool(owner) and could_be_novas(port["device_id"], owner)


def _with_status(bindings: list[Json] | None, status: str) -> list[Json]:
    return [binding for binding in bindings or () if binding["status"] == status]
