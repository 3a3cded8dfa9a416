"""What Neutron's agent gets in place of its extension manager."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterable

from neutron_ovs_fix import background
from neutron_ovs_fix.agent import compat, owners
from neutron_ovs_fix.agent.cache import Details
from neutron_ovs_fix.agent.failures import Failures
from neutron_ovs_fix.agent.flows import Flows
from neutron_ovs_fix.agent.local_ips import LocalIps
from neutron_ovs_fix.agent.policies import Policies


class Extensions:
    """Keeps an extension's failure to its port, and a port's QoS policy at hand."""

    def __init__(
        self,
        manager: Any,
        context: Any,
        failures: Failures,
        flows: Flows,
        write_held_notes: Callable[[], None],
        backlog: background.Backlog,
    ) -> None:
        self._manager, self._context, self._failures = manager, context, failures
        self._flows, self._write_held_notes = flows, write_held_notes
        #: The extensions of which we do not know what they read, or keep on the switch.
        self.others: list[str] = [name for name in manager.names() if name != "qos"]
        #: One of them is not Neutron's own.
        self.has_foreign = any(
            not type(manager[name].obj).__module__.startswith("neutron.")
            for name in self.others
        )
        self._qos, local_ip = map(self._find, ("qos", "local_ip"))
        self._policies = Policies(self._qos, context, backlog) if self._qos else None
        self._local_ips = LocalIps(local_ip) if local_ip else None
        #: The ports that those two believe to be set up, although they may not be.
        self._lost: set[str] = set()
        #: The keys of other_config that a teardown outdates. metadata_path frees a
        #: port's address, and would take it from the row again although another guest
        #: has it by then. The two would get each other's metadata.
        has_metadata = "metadata_path" in manager.names()
        self.notes_in_rows = ("provider_ip", "provider_mac") if has_metadata else ()

    def _find(self, name: str) -> Any:
        return self._manager[name].obj if name in self._manager.names() else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def prepare(self, details: Details, call: Callable[..., Any]) -> None:
        """Have the port's policy. `call` makes a call to the server, or refuses to."""
        if self._policies:
            self._policies.want(details["port_id"], compat.qos_policy_id(details), call)

    def handle_port(self, context: Any, details: Details) -> None:
        port_id, policy_id = details["port_id"], compat.qos_policy_id(details)
        if self.others or policy_id:
            self._write_held_notes()  # They may look for the local VLAN in the row.
        owner = owners.extension_of(port_id)
        with self._failures.catching(port_id, True), self._flows.on_behalf_of(owner):
            is_lost = port_id in self._lost
            self._lost.add(port_id)
            if self._local_ips and is_lost:
                self._local_ips.release(port_id)
            if self._policies:
                # QoS would do this too, but drop a policy that a parked port needs.
                loses_policy = not policy_id and self._policies.is_applied(details)
                if loses_policy or is_lost:
                    with self._policies.keeping(details):
                        self._qos.delete_port(context, details)
                self._policies.renew(policy_id)
            self._manager.handle_port(context, details)
            self._lost.remove(port_id)

    def ports_with_a_policy(self) -> set[str]:
        return self._policies.ports() if self._policies else set()

    def flows_lost(self, port_ids: Iterable[str]) -> None:
        """QoS does nothing for a port that it believes to be set up, so undo that."""
        self._lost.update(port_ids)

    def delete_port(self, context: Any, details: Details) -> None:
        policies = self._policies
        with policies.keeping(details) if policies else contextlib.nullcontext():
            self._manager.delete_port(context, details)

    def reset(self, details: Details, vif: Any) -> None:
        """The port's row was replaced, and what extensions wrote into it is gone.

        As with stock, the row in the details tells them that the port stays.
        """
        self.delete_port(self._context, {**details, "vif_port": vif})

    def forget(self, port_id: str) -> None:
        self._lost.discard(port_id)
        if self._policies:
            self._policies.forget(port_id)
