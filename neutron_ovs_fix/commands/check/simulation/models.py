"""What the patches and the verdict need of a simulated host."""

from __future__ import annotations

from typing import Any, Protocol

from neutron_ovs_fix.commands.check.simulation.clock import Clock
from neutron_ovs_fix.commands.check.simulation.extensions import Extensions
from neutron_ovs_fix.commands.check.simulation.openflow import FlowTable
from neutron_ovs_fix.commands.check.simulation.ovsdb import Ovsdb
from neutron_ovs_fix.commands.check.simulation.server import Server
from neutron_ovs_fix.commands.check.simulation.tasks import Tasks


class Models(Protocol):
    NAME: str
    ANCILLARY: str
    agent: Any
    clock: Clock
    commands: list[list[str]]
    extensions: Extensions
    ovsdb: Ovsdb
    server: Server
    table: FlowTable
    tables: dict[str, FlowTable]
    tasks: Tasks

    def between_iterations(self) -> bool: ...
    def deliver(self, *lines: str) -> None: ...
