"""Say why a port that the operator named is not among the findings."""

from __future__ import annotations

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import Kind
from neutron_ovs_fix.commands.leaked_ports.orphans.owners import Owners
from neutron_ovs_fix.commands.leaked_ports.records import (
    PortRecord,
    could_be_novas,
    is_id,
)
from neutron_ovs_fix.commands.leaked_ports.scan import Scan
from neutron_ovs_fix.commands.output.status import Failure


def explain(cloud: Cloud, scan: Scan, port_id: str) -> str:
    if not is_id(port_id):
        return "That is not a port's ID. Give the whole ID, as the report shows it."
    try:
        return _look_up(cloud, scan, port_id)
    except Failure as error:
        return f"The reason could not be looked up: {error}"


def _look_up(cloud: Cloud, scan: Scan, port_id: str) -> str:
    shown = cloud.neutron.show(port_id)
    if shown is None:
        scope = "" if cloud.admin else " that these credentials can see"
        return f"Neutron has no such port{scope}."
    port = PortRecord.parse(shown)
    if cloud.project_id and port.project_id != cloud.project_id:
        return f"It is in project {port.project_id}, which was not scanned."
    if scan.kinds == (Kind.SERVER,):
        return _why_not_a_leak(cloud, port)
    for kind, reason in scan.untold.items():
        return f"The scan could not tell for the kind {kind.value}. {reason}"
    kinds = ", ".join(kind.value for kind in scan.kinds)
    return (
        f"It is of no kind that was scanned ({kinds}). {Owners(cloud).of(port).words}"
    )


def _why_not_a_leak(cloud: Cloud, port: PortRecord) -> str:
    if not could_be_novas(port.device_id, port.device_owner):
        if port.device_owner and not port.device_owner.startswith("compute:"):
            return (
                f"It is not Nova's: its owner is {port.device_owner}."
                " Other kinds of port take --kind."
            )
        return "It names no server. Other kinds of port take --kind."
    server = cloud.nova.find(port.device_id)
    if server is None or server.deleted:
        return "It or its server changed during the scan. Run the command again."
    if server.busy:
        return f"Nova is working on its server {server.id}."
    return f"It is in use by server {server.id}, which is {server.status}."
