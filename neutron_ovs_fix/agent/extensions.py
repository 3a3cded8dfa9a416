"""What Neutron's agent gets in place of its extension manager."""

from __future__ import annotations

from typing import Any, Callable, Iterable

from oslo_concurrency import lockutils

from neutron_ovs_fix.agent import compat, owners
from neutron_ovs_fix.agent.cache import Details
from neutron_ovs_fix.agent.failures import Failures
from neutron_ovs_fix.agent.flows import Flows

#: The QoS extension holds this lock while it sets a port up or carries out a push.
QOS_LOCK = "qos-port"


class Extensions:
    """Keeps each port's QoS policy at hand, so that wiring need not ask for it.

    The QoS extension forgets a policy with the last port that it has set up. A parked
    port could then not return while the server is away. A policy that is put back is
    still kept up to date by the server's pushes.
    """

    def __init__(
        self,
        manager: Any,
        context: Any,
        failures: Failures,
        flows: Flows,
        write_held_notes: Callable[[], None],
    ) -> None:
        self._manager, self._context, self._failures = manager, context, failures
        self._flows, self._write_held_notes = flows, write_held_notes
        #: The extensions of which we do not know what they read, or keep on the switch.
        self.others: list[str] = [name for name in manager.names() if name != "qos"]
        self._qos: Any = manager["qos"].obj if "qos" in manager.names() else None
        #: Port id to policy id.
        self._policies: dict[str, str] = {}
        self._qos_lost: set[str] = set()
        #: The policies that are being pulled, each with what was pushed meanwhile.
        self._pushed: dict[str, Any] = {}
        if self._qos:
            self._apply_push = self._qos._process_update_policy
            self._qos._process_update_policy = self._note_push
        #: The keys of other_config that a teardown outdates. metadata_path frees a
        #: port's address, and would take it from the row again although another guest
        #: has it by then. The two would get each other's metadata.
        has_metadata = "metadata_path" in manager.names()
        self.notes_in_rows = ("provider_ip", "provider_mac") if has_metadata else ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def prepare(self, details: Details, call: Callable[..., Any]) -> None:
        """Have the port's policy. `call` makes a call to the server, or refuses to."""
        policy_id = compat.qos_policy_id(details)
        if not self._qos:
            return
        if policy_id and not self._qos.policy_map.get_policy(policy_id):
            call(self._pull, self._context, policy_id)
        previous = self._policies.get(details["port_id"])
        if policy_id != previous:
            self.forget(details["port_id"])
        if policy_id:
            self._policies[details["port_id"]] = policy_id

    def _pull(self, context: Any, policy_id: str) -> None:
        """QoS drops the push of a policy that it lacks, so a pull must look out for it.

        QoS itself makes pushes wait by holding its lock throughout. That would make
        the loop wait for the server too.
        """
        self._pushed[policy_id] = None
        try:
            pulled = self._qos.resource_rpc.pull(context, "QosPolicy", policy_id)
            with lockutils.lock(QOS_LOCK, do_log=False):
                self._qos.policy_map.update_policy(self._pushed[policy_id] or pulled)
        finally:
            del self._pushed[policy_id]

    def _note_push(self, policy: Any) -> None:
        if policy.id in self._pushed:
            self._pushed[policy.id] = policy
        self._apply_push(policy)

    def handle_port(self, context: Any, details: Details) -> None:
        port_id = details["port_id"]
        if self.others or compat.qos_policy_id(details):
            self._write_held_notes()  # They may look for the local VLAN in the row.
        with self._failures.catching(port_id), self._flows.on_behalf_of(
            owners.port(port_id)
        ):
            if self._qos and port_id in self._qos_lost:
                self._delete(self._qos, context, {"port_id": port_id})
                self._qos_lost.remove(port_id)
            self._keeping_policy(self._manager.handle_port, context, details)

    def ports_with_a_policy(self) -> set[str]:
        return set(self._policies)

    def flows_lost(self, port_ids: Iterable[str]) -> None:
        """QoS does nothing for a port that it believes to be set up, so undo that."""
        self._qos_lost = set(port_ids)

    def delete_port(self, context: Any, details: Details) -> None:
        self._delete(self._manager, context, details)

    def _delete(self, extension: Any, context: Any, details: Details) -> None:
        """QoS takes this lock for a push, but not to delete a port.

        So a changed policy could be written for a port that has just been torn down.
        """
        with lockutils.lock(QOS_LOCK, do_log=False):
            self._keeping_policy(extension.delete_port, context, details)

    def _keeping_policy(
        self, method: Callable[..., None], context: Any, details: Details
    ) -> None:
        policy = self._qos and self._qos.policy_map.get_port_policy(details)
        try:
            method(context, details)
        finally:
            if self._qos and policy and policy.id in list(self._policies.values()):
                known = self._qos.policy_map.known_policies
                known.setdefault(policy.id, policy)

    def reset(self, port_id: str) -> None:
        """The port's row was replaced, and what extensions wrote into it is gone."""
        self.delete_port(self._context, {"port_id": port_id})

    def forget(self, port_id: str) -> None:
        self._qos_lost.discard(port_id)
        policy_id = self._policies.pop(port_id, None)
        if self._qos and policy_id and policy_id not in list(self._policies.values()):
            policy_map = self._qos.policy_map
            if not policy_map.qos_policy_ports.get(policy_id):
                policy_map.known_policies.pop(policy_id, None)
