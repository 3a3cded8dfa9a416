"""A simulated host: steps the agent's real rpc_loop, and lets things happen to it."""

from __future__ import annotations

import collections
import contextlib
import itertools
from typing import Any

import greenlet
from neutron.agent.common import base_polling, polling
from neutron.plugins.ml2.drivers.openvswitch.agent import vlanmanager

from neutron_ovs_fix.commands.check.simulation import patches
from neutron_ovs_fix.commands.check.simulation.clock import Clock
from neutron_ovs_fix.commands.check.simulation.extensions import Extensions
from neutron_ovs_fix.commands.check.simulation.openflow import FlowTable
from neutron_ovs_fix.commands.check.simulation.ovsdb import Ovsdb
from neutron_ovs_fix.commands.check.simulation.rows import Row
from neutron_ovs_fix.commands.check.simulation.server import Server
from neutron_ovs_fix.commands.check.simulation.tasks import Tasks
from neutron_ovs_fix.commands.check.simulation.verdict import Judgement

#: An agent that needs this many iterations for a second to pass never sleeps.
_SPINNING = 200


class Host(contextlib.ExitStack):
    """Use in a `with` block, one at a time: Neutron's state is global.

    It has br-int, br-tun with l2population, and br-phys for VLAN networks. Without an
    agent class it waits for start_agent().
    """

    NAME = "simulated-host"
    #: A bridge whose ports the agent only reports on. It exists if it is asked for.
    ANCILLARY = "br-ex"
    server_class = Server

    def __init__(
        self,
        agent_class: Any = None,
        minimize_polling: bool = True,
        ancillary: bool = False,
    ) -> None:
        super().__init__()
        self.clock = Clock()
        self.clock.meanwhile = self._run_other_threads
        self.ovsdb = Ovsdb()
        self.ovsdb.add_bridge("br-int")
        self.ovsdb.add_bridge("br-phys")
        if ancillary:
            ids = {"bridge-id": self.ANCILLARY}
            self.ovsdb.add_bridge(self.ANCILLARY, external_ids=ids)
        self.tables: dict[str, FlowTable] = collections.defaultdict(FlowTable)
        self.table = self.tables["br-int"]
        #: The programs that the agent would have run, each as its list of arguments.
        self.commands: list[list[str]] = []
        self.server = self.server_class(self.clock, self.NAME)
        self.extensions = Extensions()
        self.tasks = Tasks(self.clock, self.server)
        self.agent: Any = None
        self._minimize_polling = minimize_polling
        self._numbers = itertools.count(1)
        self._caller = greenlet.getcurrent()
        self._polling: Any = None
        self._process = contextlib.ExitStack()
        with contextlib.ExitStack() as stack:
            self._bridge_classes = patches.connect(stack, self)
            stack.callback(self.stop_agent)
            if agent_class:
                self.start_agent(agent_class)
            self.enter_context(stack.pop_all())

    # The agent's process

    def start_agent(self, agent_class: Any = None) -> None:
        """Start an agent, by default like the last. It waits to be iterated."""
        if self.server.away:
            raise RuntimeError("Neutron's agent does not start without its server.")
        self.stop_agent()
        patches.isolate_callbacks(self._process)
        vlanmanager.LocalVlanManager().mapping.clear()
        agent_class = agent_class or type(self.agent)
        self.agent = agent_class(self._bridge_classes, self.extensions)
        self.server.agent = self.agent
        self._polling = polling.InterfacePollingMinimizer()
        self._polling.start()
        manager = self._polling if self._minimize_polling else base_polling.AlwaysPoll()
        self._loop = greenlet.greenlet(lambda: self.agent.rpc_loop(manager))
        self._loop.switch()
        self._process.callback(self._loop.throw)

    def stop_agent(self) -> None:
        """End it as SIGKILL would. The switch keeps its rows and its flows."""
        self._process.close()
        self.server.agent = self._polling = None
        self.tasks.discard()
        self.ovsdb.forget_watchers()

    def between_iterations(self) -> bool:
        """The patched agent calls this where it would look for signals."""
        self._run_other_threads()
        # Where eventlet has patched time.sleep(), its hub adopts whoever calls that.
        self._loop.parent = self._caller
        self._caller.switch()
        return True

    def _run_other_threads(self) -> None:
        self.tasks.run_pending()
        self.server.send_pushes()

    def iterate(self, times: int = 1) -> None:
        for _ in range(times):
            self._loop.switch()

    def settle(self, seconds: float = 16) -> None:
        """By default, time enough for a resync and every quick retry."""
        start = self.clock.now
        for count in itertools.count():
            if self.clock.now >= start + seconds:
                return
            if count > _SPINNING * (1 + self.clock.now - start):
                raise RuntimeError("The agent's loop never sleeps.")
            self.iterate()

    # What happens to the host

    def deliver(self, *lines: str) -> None:
        """Hand lines of ovsdb-client's output to Neutron's monitor, if one runs."""
        for line in lines if self._polling else ():
            self._polling._monitor._stdout_lines.put(line)

    def new_port(self, network: str = "network", **fields: Any) -> str:
        number = next(self._numbers)
        port_id = f"{number:08x}-0000-4000-8000-000000000000"
        mac = f"fa:16:3e:00:{number // 256:02x}:{number % 256:02x}"
        self.server.create_port(port_id, mac, network, **fields)
        return port_id

    def new_row(self, port_id: str, ofport: int, **fields: Any) -> Row:
        """A row for the port, not yet inserted."""
        mac = self.server.ports[port_id].mac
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
        """Every bridge loses its flows. The agent finds out from its canary."""
        for table in self.tables.values():
            table.restart()

    def recreate_physical_bridge(self) -> None:
        """br-phys is deleted and made again, as a restart of the network does."""
        self.tables["br-phys"].restart()
        self.ovsdb.idl.new_bridges.append("br-phys")

    # The verdict

    def verdict(self) -> Judgement:
        return Judgement(self)

    def dark(self) -> set[str]:
        return self.verdict().dark()

    def open_rows(self) -> set[str]:
        return self.verdict().open_rows()

    def leftovers(self) -> set[str]:
        return self.verdict().leftovers()

    def problems(self) -> set[str]:
        return self.verdict().problems()
