"""Read Neutron and Nova to the end, then judge the suspects. Changes nothing."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime, timedelta, timezone
from typing import Iterable, Iterator, Mapping, TypeVar

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import (
    Context,
    Finding,
    Kind,
    Suspect,
    classify,
)
from neutron_ovs_fix.commands.leaked_ports.neutron import Attachments
from neutron_ovs_fix.commands.leaked_ports.records import (
    PortRecord,
    Server,
    could_be_novas,
)
from neutron_ovs_fix.commands.output.progress import Progress

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Scan:
    ports_seen: int
    context: Context
    findings: list[Finding]
    kinds: tuple[Kind, ...] = (Kind.SERVER,)
    #: The kinds of which some ports may have been missed -> why.
    untold: Mapping[Kind, str] = dataclasses.field(default_factory=dict)


def scan(cloud: Cloud, min_age: timedelta, progress: Progress) -> Scan:
    facts = _Facts(cloud, progress)
    facts.gather()
    cell_down = facts.cell_down()
    context = Context(datetime.now(timezone.utc), min_age, cloud.admin, cell_down)
    findings = [classify(suspect, context) for suspect in facts.suspects()]
    return Scan(facts.ports_seen, context, list(filter(None, findings)))


class _Facts:
    def __init__(self, cloud: Cloud, progress: Progress) -> None:
        self._cloud = cloud
        self._progress = progress
        self.ports_seen = 0
        self._ownerless: list[str] = []
        #: Server -> (port, network) of each of its compute:* ports.
        self._attached: dict[str, list[tuple[str, str]]] = {}
        #: The suspects in full, and those of their servers that Nova knows.
        self._ports: list[PortRecord] = []
        self._servers: dict[str, Server] = {}
        self._attachments = Attachments()

    def gather(self) -> None:
        # Nova lists more slowly than Neutron, so both are read at once. That is safe:
        # the list only clears ports, and a server that it misses is asked for by ID.
        live: set[str] = set()
        live_ids = self._cloud.nova.live_ids(self._cloud.project_id)
        with _collecting(live_ids, live) as listing:
            self._read_outlines()
            self._investigate(self._ownerless)
            while wait([listing], timeout=0.5).not_done:
                self._progress(f"Reading servers: {len(live):,}")
            listing.result()
        unlisted = self._attached.keys() - live
        self._investigate([p for server in unlisted for p, _ in self._attached[server]])
        for server_id in {port.device_id for port in self._ports} & live:
            # Alive a moment ago, and now not to be found. The next run will know more.
            self._servers.setdefault(server_id, Server(server_id, "UNKNOWN", busy=True))
        if self._ports:
            self._attachments = self._cloud.neutron.attachments()

    def cell_down(self) -> bool:
        if any(server.in_down_cell for server in self._servers.values()):
            return True
        unexplained = any(port.device_id not in self._servers for port in self._ports)
        return unexplained and self._cloud.nova.has_down_cell()

    def suspects(self) -> Iterator[Suspect]:
        for port in sorted(
            self._ports, key=lambda p: (p.project_id, p.device_id, p.id)
        ):
            siblings = self._attached.get(port.device_id, ())
            yield Suspect(
                port,
                self._servers.get(port.device_id),
                self._attachments.of(port),
                has_twin=any(network == port.network_id for _, network in siblings),
            )

    def _read_outlines(self) -> None:
        outlines = self._cloud.neutron.outlines(self._cloud.project_id)
        for port in self._counted(outlines, "Reading ports"):
            self.ports_seen += 1
            if not could_be_novas(port["device_id"], port["device_owner"]):
                continue
            if port["device_owner"]:
                entry = (port["id"], port["network_id"])
                self._attached.setdefault(port["device_id"], []).append(entry)
            else:
                self._ownerless.append(port["id"])

    def _investigate(self, port_ids: list[str]) -> None:
        """Fetch these ports, and then their servers."""
        nova, neutron = self._cloud.nova, self._cloud.neutron
        oldest_port: dict[str, datetime | None] = {}
        for port in self._counted(neutron.ports(port_ids), "Reading suspect ports"):
            if could_be_novas(port.device_id, port.device_owner):
                self._ports.append(port)
                times = filter(None, [port.created, oldest_port.get(port.device_id)])
                oldest_port[port.device_id] = min(times, default=None)
        for server in self._counted(nova.records(oldest_port), "Finding servers"):
            self._servers[server.id] = server
        rest = oldest_port.keys() - self._servers.keys()
        for server_id in self._counted(rest, "Asking for other servers"):
            shown = nova.show(server_id)
            if shown:
                self._servers[server_id] = shown

    def _counted(self, items: Iterable[T], what: str) -> Iterator[T]:
        self._progress(what)
        for count, item in enumerate(items, 1):
            if count < 100 or count % 100 == 0:
                self._progress(f"{what}: {count:,}")
            yield item


@contextlib.contextmanager
def _collecting(items: Iterable[T], into: set[T]) -> Iterator[Future[None]]:
    """Fill a set in a thread, which stops when the block is left."""
    left = threading.Event()

    def collect() -> None:
        for item in items:
            if left.is_set():
                return
            into.add(item)

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(collect)
        finally:
            left.set()
