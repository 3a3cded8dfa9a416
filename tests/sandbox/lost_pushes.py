"""One change of each kind, made unheard, and the packet that shows it applied."""

import contextlib
import time
import uuid

from tests.sandbox import lossy
from tests.sandbox.frames import arrives, dscp_on_arrival, is_resolved
from tests.sandbox.processes import wait_for
from tests.sandbox.trunks import UNBOUND, boot_trunk, tag

L2POP = {"l2_population": True, "arp_responder": True}
#: The reasons of the repairs that the changes must be counted as.
_REASONS = {
    *("lost_rule_update", "lost_rule_delete", "lost_address_group_update"),
    *("lost_port_update", "lost_port_delete", "lost_remote_port"),
    *("lost_network_update", "lost_policy_update", "lost_trunk_update"),
    "lost_l2population_entry",
}
KINDS = []


def kind(function):
    """It sets the stage, and returns the change and a check that it is applied."""
    KINDS.append(function)
    return function


class Stage:
    """The pushes are lost to the `near` host."""

    def __init__(self, near, far):
        self.near, self.far, self.api = near, far, near.api
        self.network = self.api.network()
        self.witness, self.visitor = self.boot(), far.boot(self.network)
        kinds, self.reasons = list(KINDS), set(_REASONS)
        # Before Neutron 18, no rule can name an address group.
        if not self.api.has_extension("security-groups-remote-address-group"):
            kinds.remove(an_address_leaves_its_group)
            self.reasons.remove("lost_address_group_update")
        self.changes = {f.__name__.replace("_", " "): f(self) for f in kinds}
        for host in near, far:
            host.agent.settle()

    def boot(self, **fields):
        return self.near.boot(self.network, **fields)

    def admitting(self, **senders):
        """A guest, and the one rule that lets pings reach it."""
        group = self.api.closed_group()
        rule = self.api.add_rule(group, protocol="icmp", **senders)
        return self.boot(security_groups=[group]), rule

    def marking(self):
        """A QoS policy that marks with 26, and the path of its rule."""
        policy = self.api.qos_policy()
        rules = f"qos/policies/{policy}/dscp_marking_rules"
        return policy, f"{rules}/{self.api.get(rules)[0]['id']}"

    def trunk(self, with_subport):
        subport = self.near.guest(self.network, **UNBOUND)
        tags = [tag(subport, 7)]
        parent, path = boot_trunk(self.near, tags * with_subport)
        verb = "remove" if with_subport else "add"
        return (
            lambda: self.api.call(
                "PUT", f"{path}/{verb}_subports", {"sub_ports": tags}
            ),
            lambda: (
                arrives(subport, self.witness, parent=parent, vlan=7) != with_subport
            ),
        )

    def unapplied(self):
        return [name for name, (_, check) in self.changes.items() if not check()]

    def change_all(self):
        wait_for(
            lambda: not any(check() for _, check in self.changes.values()),
            "the hosts to be as before each change",
        )
        for change, _check in self.changes.values():
            change()

    def wait_until_applied(self, timeout):
        """The seconds from now until each change has shown in two probes in a row."""
        began, seconds = time.monotonic(), {}

        def are_applied():
            for name, (_change, check) in self.changes.items():
                if name not in seconds and check():
                    at = time.monotonic() - began
                    seconds.update({name: at} if check() else {})
            return len(seconds) == len(self.changes)

        try:
            wait_for(are_applied, "the changes", timeout)
        except TimeoutError:
            raise TimeoutError(f"not applied: {self.unapplied()}") from None
        return seconds

    def lose_silently(self, timeout):
        with lossy.losing(1, only_fanouts=True):
            self.change_all()
            return self.wait_until_applied(timeout)

    def lose_with_the_broker(self, timeout):
        """RabbitMQ restarts, and the changes are made before the agent is back."""
        queue = self.near.cloud.queue
        with self.near.agent.frozen():
            queue.stop()
            queue.start().wait_until_ready()
            self._wait_for_a_push()
            self.change_all()
            self._wait_for_a_push()
        return self.wait_until_applied(timeout)

    def _wait_for_a_push(self):
        agent, name = self.far.agent, str(uuid.uuid4())
        unbound = self.api.create("ports", "port", network_id=self.network)

        def is_heard():
            with contextlib.suppress(RuntimeError):
                self.api.update_port(unbound["id"], name=f"{name} {time.time()}")
            return name in agent.output()

        agent.wait_for(is_heard, "a push to reach the other host", interval=1)


@kind
def a_rule_is_revoked(stage):
    guest, rule = stage.admitting()
    return (
        lambda: stage.api.call("DELETE", f"security-group-rules/{rule}"),
        lambda: not arrives(stage.witness, guest),
    )


@kind
def a_rule_is_added(stage):
    group = stage.api.closed_group()
    guest = stage.boot(security_groups=[group])
    return (
        lambda: stage.api.add_rule(group, protocol="icmp"),
        lambda: arrives(stage.witness, guest),
    )


def _update(stage, guest, **fields):
    return lambda: stage.api.update_port(guest.id, **fields)


@kind
def a_port_is_disabled(stage):
    guest = stage.boot()
    change = _update(stage, guest, admin_state_up=False)
    return change, lambda: not arrives(guest, stage.witness)


@kind
def a_port_is_bound_elsewhere(stage):
    guest = stage.boot()
    change = _update(stage, guest, **{"binding:host_id": stage.far.name})
    return change, lambda: not arrives(guest, stage.witness)


@kind
def a_port_is_deleted(stage):
    guest = stage.boot()
    return (
        lambda: stage.api.call("DELETE", f"ports/{guest.id}"),
        lambda: not arrives(guest, stage.witness),
    )


@kind
def a_member_leaves(stage):
    group, rest = stage.api.closed_group(), [stage.near.cloud.security_group]
    member = stage.far.boot(stage.network, security_groups=[group, *rest])
    guest, _rule = stage.admitting(remote_group_id=group)
    change = _update(stage, member, security_groups=rest)
    return change, lambda: not arrives(member, guest)


@kind
def a_member_joins(stage):
    group, rest = stage.api.closed_group(), [stage.near.cloud.security_group]
    guest, _rule = stage.admitting(remote_group_id=group)
    change = _update(stage, stage.visitor, security_groups=[group, *rest])
    return change, lambda: arrives(stage.visitor, guest)


@kind
def an_address_leaves_its_group(stage):
    addresses = {"addresses": [f"{stage.witness.address}/32"]}
    group = stage.api.create("address-groups", "address_group", **addresses)["id"]
    guest, _rule = stage.admitting(remote_address_group_id=group)
    path = f"address-groups/{group}/remove_addresses"
    return (
        lambda: stage.api.call("PUT", path, addresses),
        lambda: not arrives(stage.witness, guest),
    )


@kind
def a_network_gets_a_policy(stage):
    network, (policy, _rule) = stage.api.network(), stage.marking()
    guests, body = [stage.near.boot(network) for _ in "ab"], {"qos_policy_id": policy}
    return (
        lambda: stage.api.call("PUT", f"networks/{network}", {"network": body}),
        lambda: dscp_on_arrival(*guests) == 26,
    )


@kind
def a_policy_changes(stage):
    policy, rule = stage.marking()
    guest = stage.boot(qos_policy_id=policy)
    return (
        lambda: stage.api.call("PUT", rule, {"dscp_marking_rule": {"dscp_mark": 32}}),
        lambda: dscp_on_arrival(guest, stage.witness) == 32,
    )


@kind
def a_subport_is_added(stage):
    return stage.trunk(with_subport=False)


@kind
def a_subport_is_removed(stage):
    return stage.trunk(with_subport=True)


@kind
def a_guest_starts_on_another_host(stage):
    network = stage.api.network()
    here, there = stage.near.boot(network), stage.far.guest(network)
    there.add_device()

    def start():
        there.add_row()
        there.wait_for_status("ACTIVE")

    return start, lambda: arrives(here, there)


@kind
def a_guest_of_another_host_is_deleted(stage):
    guest = stage.far.boot(stage.network)

    def delete():
        guest.unplug()
        stage.api.call("DELETE", f"ports/{guest.id}")

    return delete, lambda: not is_resolved(stage.witness, guest.address)
