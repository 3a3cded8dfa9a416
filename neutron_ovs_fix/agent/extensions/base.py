"""The interface of an extension. One that needs nothing special is served as it is."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ContextManager, Iterator, NamedTuple, Sequence

from neutron_ovs_fix.agent.flows.table import Table
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent


class Host(NamedTuple):
    agent: NeutronAgent
    jobs: Jobs
    #: Makes a call to the server. On the loop it raises NotYet instead.
    call: Callable[..., Any]


class Extension:
    #: It must hear even of a push that says only that a port is now ACTIVE. The
    #: server names only ACTIVE ports for a new log.
    needs_echo = True
    #: The keys of a row's other_config that a teardown outdates.
    keys_in_row: Sequence[str] = ()
    #: Goes before our bridge classes, whether or not the extension is loaded.
    bridge_overrides: type | None = None

    def __init__(self, neutron: Any, host: Host) -> None:
        """`neutron` is the extension's own object."""
        self._neutron, self._host = neutron, host
        #: We cannot know what it keeps on the switch beside flows, nor whose tunnels.
        self.is_foreign = not type(neutron).__module__.startswith("neutron.")

    @staticmethod
    def find_leftovers(
        agent: NeutronAgent, jobs: Jobs, dump: Sequence[str]
    ) -> Callable[[], None]:
        """Note what an earlier run has left. The sweep calls the result."""
        return lambda: None

    def prepare(self, details: Details) -> None:
        """Get from the server what the port's wiring will need."""

    def reads_row(self, details: Details) -> bool:
        """May it look for the port's local VLAN in the row?"""
        return True

    def before_wiring(self, details: Details, is_lost: bool) -> None:
        """`is_lost` if it may take the port for set up, although it is not."""

    def releasing(self, details: Details) -> ContextManager[object]:
        """Neutron's teardown runs in this block. The port may come back."""
        return contextlib.nullcontext()

    def released(self, details: Details, ofport: int) -> None:
        """Delete what Neutron's teardown has left."""

    def forget(self, port_id: str) -> None:
        """The port has left the host."""

    def compare(self) -> Iterator[str | None]:
        """Ask the server and yield None. Then apply each lost change, and name it."""
        yield None

    def before_replay(self, table: Table) -> set[str]:
        """Forget the flows that cannot come from memory. Returns the ports to wire."""
        return set()

    def after_restart(self) -> None:
        """The switch has restarted, and Neutron has set its bridges up anew."""
