"""The simulated server with l2population and QoS, whose pushes go through queues."""

import functools

from neutron.api.rpc.callbacks import events
from neutron.api.rpc.callbacks.consumer import registry
from neutron.objects.qos import policy, rule

from neutron_ovs_fix.commands.check.simulation import server
from neutron_ovs_fix.commands.check.simulation.resources import id_for

#: The other hosts, and the ends of their tunnels.
ENDPOINTS = {"network-node": server.REMOTE_ENDPOINT, "other-host": "192.0.2.3"}
POLICY = id_for("policy")
_FLOOD = ("00:00:00:00:00:00", "0.0.0.0")


class Cloud(server.Server):
    def __init__(self, *args):
        super().__init__(*args)
        #: Given a queue, a push's name and what hands it to the agent.
        self.cast = lambda queue, name, deliver: None
        self._announced = set()
        self._mark, self._limit = 16, 1000

    def send_pushes(self):
        changed, self._changed = self._changed, {}
        floods, self._floods = self._floods, {}
        for resource, event in changed.values():
            self._cast(
                server._TYPE_NAMES[type(resource)], resource.on_the_wire(), event
            )
        entries, before = self._entries(), self._announced
        self._announced = entries
        self._cast_entries("remove_fdb_entries", before - entries)
        self._cast_entries("add_fdb_entries", entries - before)
        self._cast_entries("add_fdb_entries", {e for e in entries if e[0] in floods})

    def _cast(self, kind, resource, event):
        deliver = functools.partial(registry.push, None, kind, [resource], event)
        self.cast(kind, f"{kind} {event}", deliver)

    def _entries(self):
        """What l2population says of the other hosts."""
        return {
            (port.network.id, ENDPOINTS[port.host], entry)
            for port in self.ports.values()
            if port.host in ENDPOINTS
            and (port.status, port.network.type) == ("ACTIVE", "vxlan")
            for entry in (_FLOOD, (port.mac, port.address), (port.mac, port.address6))
            if entry[1]
        }

    def _cast_entries(self, method, entries):
        message = {}
        for network_id, endpoint, entry in sorted(entries):
            segment = self.networks[network_id].segmentation_id
            empty = {"network_type": "vxlan", "segment_id": segment, "ports": {}}
            ports = message.setdefault(network_id, empty)["ports"]
            ports.setdefault(endpoint, []).append(list(entry))

        def deliver():
            if self.agent:
                getattr(self.agent, method)(None, fdb_entries=message)

        if message:
            self.cast("l2population", method, deliver)

    def _on_tunnel_sync(self, **_arguments):
        return {"tunnels": [{"host": h, "ip_address": a} for h, a in ENDPOINTS.items()]}

    def _far_ports(self):
        return {}

    def _on_bulk_pull(self, resource_type, filter_kwargs, **rest):
        if resource_type == "QosPolicy":
            return [self._on_pull(resource_type, id_) for id_ in filter_kwargs["id"]]
        return super()._on_bulk_pull(resource_type, filter_kwargs, **rest)

    def change_policy(self, mark, limit):
        self._mark, self._limit = mark, limit
        self._cast("QosPolicy", self._on_pull("QosPolicy", POLICY), events.UPDATED)

    def _on_pull(self, resource_type, resource_id):
        rules = [
            rule.QosDscpMarkingRule(
                id=id_for("mark"), qos_policy_id=resource_id, dscp_mark=self._mark
            ),
            rule.QosBandwidthLimitRule(
                id=id_for("limit"),
                qos_policy_id=resource_id,
                max_kbps=self._limit,
                max_burst_kbps=100,
                direction="egress",
            ),
        ]
        return policy.QosPolicy(id=resource_id, rules=rules)
