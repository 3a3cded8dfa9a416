"""The kinds whose finding is a whole port."""

from __future__ import annotations

import dataclasses
from typing import Iterable, Protocol, Sequence

from neutron_ovs_fix.commands.leaked_ports.access import Catalog
from neutron_ovs_fix.commands.leaked_ports.classifier import (
    Consent,
    Context,
    Finding,
    Suspect,
    conclude,
    remark_on_use,
)
from neutron_ovs_fix.commands.leaked_ports.orphans.devices import (
    Device,
    Type,
    device_of,
)
from neutron_ovs_fix.commands.leaked_ports.orphans.owners import Owners
from neutron_ovs_fix.commands.leaked_ports.records import Json
from neutron_ovs_fix.commands.output.progress import Progress

#: What the finders read in an outline, beside the fields that every outline has.
OUTLINE = ("project_id", "name", "binding:vif_type", "binding:host_id")
_FAILED = "binding_failed"


class Finder(Protocol):
    def suspects(self, outlines: Sequence[Json], progress: Progress) -> Iterable[Json]:
        """The outlines of the ports that are worth reading in full."""

    def judge(self, suspect: Suspect, context: Context) -> Finding | None:
        """This needs no call of suspects() before it."""


class GoneDevice:
    """Ports of a router, an agent or a load balancer that no longer exists."""

    def __init__(self, owners: Owners, *types: Type) -> None:
        self._owners = owners
        self._types = types

    def suspects(self, outlines: Sequence[Json], progress: Progress) -> Iterable[Json]:
        for port in outlines:
            device = self._device(port["device_id"], port["device_owner"], port["name"])
            if device and not self._owners.is_listed(device):
                yield port

    def judge(self, suspect: Suspect, context: Context) -> Finding | None:
        port = suspect.port
        device = self._device(port.device_id, port.device_owner, port.name)
        if device is None or not self._owners.is_gone(device):
            return None
        return _weigh(self._owners, suspect, context)

    def _device(self, device_id: str, device_owner: str, name: str) -> Device | None:
        device = device_of(device_id, device_owner, name or "")
        return device if device and device.type in self._types else None


class FailedBinding:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners

    def suspects(self, outlines: Sequence[Json], progress: Progress) -> Iterable[Json]:
        return (port for port in outlines if port.get("binding:vif_type") == _FAILED)

    def judge(self, suspect: Suspect, context: Context) -> Finding | None:
        if suspect.port.vif_type != _FAILED:
            return None
        proof = f"Neutron could not bind the port on {suspect.port.host}. "
        return _weigh(self._owners, suspect, context, proof)


class GoneProject:
    def __init__(self, owners: Owners, catalog: Catalog) -> None:
        self._owners = owners
        self._keystone = catalog.keystone()
        self._gone: dict[str, bool] = {}

    def suspects(self, outlines: Sequence[Json], progress: Progress) -> Iterable[Json]:
        # Keystone may cut this listing short. Those it misses are asked for by ID.
        listed = {project["id"] for project in self._keystone.listing("/projects")}
        for port in outlines:
            if port["project_id"] not in listed and self._is_gone(port["project_id"]):
                yield port

    def judge(self, suspect: Suspect, context: Context) -> Finding | None:
        if not self._is_gone(suspect.port.project_id):
            return None
        proof = "Keystone has no project with the port's project ID. "
        return _weigh(self._owners, suspect, context, proof)

    def _is_gone(self, project_id: str) -> bool:
        # Neutron gives some of its own ports, such as a router's gateway, no project.
        if project_id and project_id not in self._gone:
            self._gone[project_id] = self._keystone.lacks("/projects", project_id)
        return self._gone.get(project_id, False)


def _weigh(
    owners: Owners, suspect: Suspect, context: Context, proof: str = ""
) -> Finding:
    use = owners.of(suspect.port)
    return conclude(
        dataclasses.replace(suspect, server=use.server),
        context,
        Consent.NEVER if use.possible else Consent.PORT_ID,
        proof + use.words + remark_on_use(suspect),
    )
