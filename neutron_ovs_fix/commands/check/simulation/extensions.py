"""A stand-in for the agent's extension manager."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from neutron.agent.l2.extensions import qos


class Extensions:
    """Like the QoS extension, sets a port up once and then believes it is done."""

    def __init__(self) -> None:
        #: Port id to the ofport that it was set up on.
        self.ofports: dict[str, int] = {}
        #: Ports whose teardown raises.
        self.broken: set[str] = set()
        #: No port has a policy, so these three stay unused.
        self.policy_map = qos.PortPolicyMap()
        self.resource_rpc = SimpleNamespace(pull=None, bulk_pull=None)
        self._process_update_policy = None

    def handle_port(self, _context: Any, port: dict[str, Any]) -> None:
        self.ofports.setdefault(port["port_id"], port["vif_port"].ofport)

    def delete_port(self, _context: Any, port: dict[str, Any]) -> None:
        if port["port_id"] in self.broken:
            raise RuntimeError("the extension is broken")
        self.ofports.pop(port["port_id"], None)

    def names(self) -> list[str]:
        return ["qos"]

    def __getitem__(self, _name: str) -> Any:
        """The manager is its own only extension."""
        return SimpleNamespace(obj=self)

    def initialize(self, *_args: Any) -> None:
        """A new agent's extensions know of no port."""
        self.ofports.clear()

    def handle_switch_restart(self) -> None:
        """Like QoS, keeps believing that its ports are set up."""
