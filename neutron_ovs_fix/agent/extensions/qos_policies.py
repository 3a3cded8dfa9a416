"""The QoS policies of this host's ports, kept so that wiring need not ask for them.

The QoS extension forgets a policy with the last port that it has set up. A parked port
could then not return while the server is away. So the policy is put back, and the
server's pushes keep it up to date.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from oslo_concurrency import lockutils

from neutron_ovs_fix.agent.extensions.base import Host
from neutron_ovs_fix.agent.neutron import patches

#: The QoS extension holds this lock while it sets a port up or carries out a push.
LOCK = "qos-port"


def _rules(policy: Any) -> dict[str, Any]:
    return {rule.id: rule.to_dict() for rule in policy.rules}


class Policies:
    def __init__(self, qos: Any, host: Host) -> None:
        self._qos, self._host, self._context = qos, host, host.agent.context
        #: Port id to policy id.
        self._wanted: dict[str, str] = {}
        #: The policies that no wired port has.
        self._kept: set[str] = set()
        #: For each pull under way, the policies that were pushed meanwhile, by id.
        self._pushed: dict[object, dict[str, Any]] = {}
        self._apply = qos._process_update_policy
        patches.apply("qos", qos, self)

    def ports(self) -> set[str]:
        return set(self._wanted)

    def want(self, port_id: str, policy_id: Any) -> None:
        """Have the port's policy."""
        if policy_id != self._wanted.get(port_id):
            self.forget(port_id)
        if policy_id:
            self._wanted[port_id] = policy_id
            if not self._qos.policy_map.get_policy(policy_id):
                self._host.call(self._pull, self._context, policy_id)

    def forget(self, port_id: str) -> None:
        policy_id = self._wanted.pop(port_id, None)
        if policy_id and policy_id not in self._wanted.values():
            self._kept.discard(policy_id)
            if not self._qos.policy_map.qos_policy_ports.get(policy_id):
                self._qos.policy_map.known_policies.pop(policy_id, None)

    def is_applied(self, port: dict[str, Any]) -> bool:
        return bool(self._qos.policy_map.get_port_policy(port))

    @contextlib.contextmanager
    def keeping(self, port: dict[str, Any]) -> Iterator[None]:
        """Within this block, QoS may take its policy off the port.

        QoS does not take its lock to delete a port. So a changed policy could be
        written for a port that has just been torn down.
        """
        policy_map = self._qos.policy_map
        with lockutils.lock(LOCK, do_log=False):
            policy = policy_map.get_port_policy(port)
            try:
                yield
            finally:
                is_gone = policy and not policy_map.get_policy(policy.id)
                if is_gone and policy.id in list(self._wanted.values()):
                    policy_map.update_policy(policy)
                    self._kept.add(policy.id)

    def renew(self, policy_id: Any) -> None:
        """Stock would pull a kept policy at this point, which makes up for a lost push.

        So do we, but the port does not wait for it.
        """
        if policy_id in self._kept:
            self._kept.discard(policy_id)
            self._pull_later(policy_id)

    def compare(self) -> Iterator[str | None]:
        cached = self._qos.policy_map.get_policy
        known = {id_: cached(id_) for id_ in list(self._wanted.values()) if cached(id_)}
        query = self._context, "QosPolicy", {"id": sorted(known)}
        found = self._qos.resource_rpc.bulk_pull(*query) if known else ()
        yield None
        for policy in found:
            old = known[policy.id]
            if cached(policy.id) is old and _rules(policy) != _rules(old):
                self._pull(self._context, policy.id)
                yield f"QoS policy {policy.id}"

    def _pull_later(self, policy_id: str) -> None:
        def pull() -> None:
            if self._qos.policy_map.get_policy(policy_id):  # Or nothing is outdated.
                self._pull(self._context, policy_id)

        self._host.jobs.add("renew a QoS policy", pull, policy_id)

    def _pull(self, context: Any, policy_id: str) -> None:
        """QoS drops the push of a policy that it lacks, so a pull must look out for it.

        QoS itself makes pushes wait by holding its lock throughout. That would make
        the loop wait for the server too.
        """
        this_pull = object()
        self._pushed[this_pull] = {}
        try:
            pulled = self._qos.resource_rpc.pull(context, "QosPolicy", policy_id)
            with lockutils.lock(LOCK, do_log=False):
                policy = self._pushed[this_pull].get(policy_id, pulled)
                if self._qos.policy_map.get_policy(policy_id):
                    self._apply(policy)
                elif policy_id in list(self._wanted.values()):
                    self._qos.policy_map.update_policy(policy)
                    self._kept.add(policy_id)  # Its guest may start much later.
        finally:
            del self._pushed[this_pull]

    def note_push(self, neutron: Any, policy: Any) -> None:
        for pushed in list(self._pushed.values()):
            pushed[policy.id] = policy
        try:
            neutron(policy)
        except Exception:
            self._pull_later(policy.id)
            raise
