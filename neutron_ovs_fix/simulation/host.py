"""A simulated host: steps the agent's real rpc_loop, and judges what it has done."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import greenlet
from neutron.agent.common import base_polling, polling
from neutron.plugins.ml2.drivers.openvswitch.agent import vlanmanager

from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.simulation import patches
from neutron_ovs_fix.simulation.clock import Clock
from neutron_ovs_fix.simulation.openflow import FlowTable
from neutron_ovs_fix.simulation.ovsdb import Ovsdb, Row
from neutron_ovs_fix.simulation.server import Extensions, Server


class Host(contextlib.ExitStack):
    """Use in a `with` block, one at a time: Neutron's state is global."""

    def __init__(self, agent_class: Any, minimize_polling: bool = True) -> None:
        super().__init__()
        self.clock = Clock()
        self.ovsdb, self.table = Ovsdb(), FlowTable()
        self.server, self.extensions = Server(), Extensions()
        self._numbers = itertools.count(1)
        self._restarted = False
        self._caller = greenlet.getcurrent()
        with contextlib.ExitStack() as stack:
            bridge_classes = patches.connect(stack, self)
            vlanmanager.LocalVlanManager().mapping.clear()
            self.agent = agent_class(bridge_classes, self.extensions)
            self._polling = polling.InterfacePollingMinimizer()
            manager = self._polling if minimize_polling else base_polling.AlwaysPoll()
            self._loop = greenlet.greenlet(lambda: self.agent.rpc_loop(manager))
            self._loop.switch()
            stack.callback(self._loop.throw)
            self.enter_context(stack.pop_all())

    # What the patched agent calls

    def between_iterations(self) -> bool:
        # Where eventlet has patched time.sleep(), its hub adopts whoever calls that.
        self._loop.parent = self._caller
        self._caller.switch()
        return True

    def canary(self) -> Any:
        restarted, self._restarted = self._restarted, False
        constants = compat.CONSTANTS
        return constants.OVS_RESTARTED if restarted else constants.OVS_NORMAL

    # What happens to the host

    def iterate(self, times: int = 1) -> None:
        for _ in range(times):
            self._loop.switch()

    def settle(self, seconds: float = 16) -> None:
        """By default, time enough for a resync and every quick retry."""
        until = self.clock.now + seconds
        while self.clock.now < until:
            self.iterate()

    def deliver(self, *lines: str) -> None:
        """Hand lines of ovsdb-client's output to Neutron's monitor."""
        for line in lines:
            self._polling._monitor._stdout_lines.put(line)

    def new_port(self, network: str = "network", **fields: Any) -> str:
        number = next(self._numbers)
        port_id = f"{number:08x}-0000-4000-8000-000000000000"
        mac = f"fa:16:3e:00:{number // 256:02x}:{number % 256:02x}"
        self.server.create_port(port_id, mac, network, **fields)
        return port_id

    def new_row(self, port_id: str, ofport: int, **fields: Any) -> Row:
        """A row for the port, not yet inserted."""
        mac = self.server.ports[port_id]["mac_address"]
        return Row(
            uuid=f"row-{next(self._numbers)}",
            name=fields.pop("name", f"tap{port_id[:11]}"),
            ofport=[ofport],
            external_ids={"iface-id": port_id, "attached-mac": mac},
            **fields,
        )

    def boot(self, ofport: int, network: str = "network", **fields: Any) -> Row:
        """A new port, plugged and wired."""
        row = self.new_row(self.new_port(network, **fields), ofport)
        self.deliver(self.ovsdb.insert(row))
        self.iterate(2)
        return row

    def restart_ovs(self) -> None:
        self.table.flows.clear()
        self._restarted = True

    # The verdict

    def live(self) -> dict[str, Row]:
        return {
            row.external_ids["iface-id"]: row
            for row in self.ovsdb.rows.values()
            if row.bridge == "br-int"
            and row.ofport not in ([], [-1])
            and {"iface-id", "attached-mac"} <= row.external_ids.keys()
        }

    def dark(self) -> set[str]:
        """The live ports that are not fully wired and ACTIVE."""
        return {id_ for id_, row in self.live().items() if not self._wired(id_, row)}

    def _wired(self, port_id: str, row: Row) -> bool:
        port, ofport = self.server.ports[port_id], row.ofport[0]
        mac = port["mac_address"]
        filtered = port["device_owner"].startswith("compute:")
        return (
            self.server.status[port_id] == "ACTIVE"
            and self._vlans().get(port_id) == row.column("tag")
            and self.table.has(table=60, in_port=ofport)
            and (not filtered or self.table.has(reg5=ofport, dl_src=mac))
            and (not filtered or self.table.has(table=60, dl_dst=mac))
        )

    def leftovers(self) -> set[str]:
        """The kinds of state that belong to no live port."""
        live = self.live()
        ofports = {str(row.ofport[0]) for row in live.values()}
        macs = {row.external_ids["attached-mac"] for row in live.values()}
        gone = {port["mac_address"] for port in self.server.ports.values()} - macs
        active = {id_ for id_, st in self.server.status.items() if st == "ACTIVE"}
        found = {
            "flows": self.table.values("in_port", "reg5") - ofports
            or self.table.values("dl_src", "dl_dst") & gone,
            "local VLAN": self._vlans().keys() - live.keys(),
            "extension state": self.extensions.ofports.keys() - live.keys(),
            "ACTIVE status": active - live.keys(),
        }
        return {kind for kind, items in found.items() if items}

    def problems(self) -> set[str]:
        found = {f"leaves {kind}" for kind in self.leftovers()}
        if self.dark():
            found.add("a live port is not wired")
        if any(
            self.extensions.ofports.get(port_id) != row.ofport[0]
            for port_id, row in self.live().items()
            if port_id not in self.dark()
        ):
            found.add("a live port loses its QoS")
        if self.table.bad_writes:
            found.add("writes flows for a bad ofport")
        return found

    def _vlans(self) -> dict[str, int]:
        """Port id to local VLAN. From 21 on a network has one for each segment."""
        mappings = itertools.chain.from_iterable(
            network.values() if isinstance(network, dict) else [network]
            for network in self.agent.vlan_manager.mapping.values()
        )
        return {port_id: m.vlan for m in mappings for port_id in m.vif_ports}
