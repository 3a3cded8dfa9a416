"""Read Neutron and Nova to the end, then judge the suspects. Changes nothing."""

from __future__ import annotations

import dataclasses
from datetime import datetime, timedelta, timezone
from typing import Iterable, Iterator, TypeVar

from neutron_ovs_fix.leaks.access import Cloud
from neutron_ovs_fix.leaks.classifier import Context, Finding, Suspect, classify
from neutron_ovs_fix.leaks.neutron import Attachments
from neutron_ovs_fix.leaks.records import Port, Server, could_be_novas
from neutron_ovs_fix.reporting.progress import Progress

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Scan:
    ports_seen: int
    context: Context
    findings: list[Finding]


def scan(cloud: Cloud, min_age: timedelta, progress: Progress) -> Scan:
    ports_seen = 0
    ownerless: list[str] = []
    #: Server -> (port, network) of each of its compute:* ports.
    attached: dict[str, list[tuple[str, str]]] = {}
    outlines = cloud.neutron.outlines(cloud.project_id)
    for port in _counted(outlines, "Reading ports", progress):
        ports_seen += 1
        if not could_be_novas(port["device_id"], port["device_owner"]):
            continue
        if port["device_owner"]:
            entry = (port["id"], port["network_id"])
            attached.setdefault(port["device_id"], []).append(entry)
        else:
            ownerless.append(port["id"])

    # After the ports, so that no port is newer than the list of servers.
    live_ids = cloud.nova.live_ids(cloud.project_id)
    live = set(_counted(live_ids, "Reading servers", progress))
    orphans = [p for server in attached.keys() - live for p, _ in attached[server]]
    suspects = cloud.neutron.ports(ownerless + orphans)
    ports = [
        port
        for port in _counted(suspects, "Reading suspect ports", progress)
        if could_be_novas(port.device_id, port.device_owner)
    ]
    servers = _servers_of(ports, live, cloud, progress)
    attachments = cloud.neutron.attachments() if ports else Attachments()

    cell_down = any(server.in_down_cell for server in servers.values())
    if not cell_down and any(port.device_id not in servers for port in ports):
        cell_down = cloud.nova.has_down_cell()
    context = Context(datetime.now(timezone.utc), min_age, cloud.admin, cell_down)
    findings = []
    for suspect in sorted(ports, key=lambda p: (p.project_id, p.device_id, p.id)):
        networks = [network for _, network in attached.get(suspect.device_id, ())]
        facts = Suspect(
            suspect,
            servers.get(suspect.device_id),
            attachments.of(suspect),
            has_twin=suspect.network_id in networks,
        )
        finding = classify(facts, context)
        if finding:
            findings.append(finding)
    return Scan(ports_seen, context, findings)


def _servers_of(
    ports: list[Port], live: set[str], cloud: Cloud, progress: Progress
) -> dict[str, Server]:
    oldest_port: dict[str, datetime | None] = {}
    for port in ports:
        times = filter(None, [port.created, oldest_port.get(port.device_id)])
        oldest_port[port.device_id] = min(times, default=None)
    unlisted = {key: time for key, time in oldest_port.items() if key not in live}
    records = _counted(cloud.nova.records(unlisted), "Finding their servers", progress)
    servers = {server.id: server for server in records}
    rest = oldest_port.keys() - servers.keys()
    for server_id in _counted(rest, "Asking for the other servers", progress):
        server = cloud.nova.show(server_id)
        if server:
            servers[server_id] = server
        elif server_id in live:
            # It was alive a moment ago. The next run will know more.
            servers[server_id] = Server(server_id, "UNKNOWN", busy=True)
    return servers


def _counted(items: Iterable[T], what: str, progress: Progress) -> Iterator[T]:
    progress(what)
    for count, item in enumerate(items, 1):
        if count < 100 or count % 100 == 0:
            progress(f"{what}: {count:,}")
        yield item
