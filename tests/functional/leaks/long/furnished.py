"""Ports with everything on them that a port can have."""

import functools

from tests.sandbox.compute.settings import HOST


class Furnisher:
    """Makes such ports for a user of its own, on a network with IPv4 and IPv6."""

    def __init__(self, admin, add_floating_ip):
        self.admin = admin
        self.owner = admin.add_tenant()
        self.add_floating_ip = functools.partial(add_floating_ip, self.owner)
        self.subnets = [
            self.owner.subnet["id"],
            self.owner.create(
                "neutron",
                "subnet",
                network_id=self.owner.network_id,
                cidr="2001:db8::/64",
                ip_version=6,
                ipv6_address_mode="slaac",
                ipv6_ra_mode="slaac",
            )["id"],
        ]
        self.groups = [self.add_group(), self.add_group()]
        self.policy = self.add_policy()

    def add_group(self):
        body = {"security_group": {"name": "group"}}
        made = self.owner.call("neutron", "POST", "/security-groups", json=body)
        return made["security_group"]["id"]

    def add_policy(self):
        body = {"policy": {"name": "policy", "shared": True}}
        made = self.admin.call("neutron", "POST", "/qos/policies", json=body)
        return made["policy"]["id"]

    def port(self, **fields):
        return self.admin.create("neutron", "port", **self.owner.placement(), **fields)

    def full_port(self, server_id):
        """No field has its default, but port security, which the others need on."""
        port_id = self.port(
            name="db \u2603",
            description="two\nlines",
            admin_state_up=False,
            device_id=server_id,
            security_groups=self.groups,
            allowed_address_pairs=[
                {"ip_address": "192.0.2.0/28", "mac_address": "02:00:00:00:00:01"},
                {"ip_address": "192.0.2.99"},
            ],
            extra_dhcp_opts=[{"opt_name": "mtu", "opt_value": "1400"}],
            qos_policy_id=self.policy,
            dns_name="db",
            dns_domain="example.org.",
            hints={"openvswitch": {"other_config": {"tx-steering": "hash"}}},
            trusted=True,
            hardware_offload_type="switchdev",
            numa_affinity_policy="preferred",
            device_profile="accelerator",
            propagate_uplink_status=False,
            **{
                "binding:vnic_type": "direct",
                "binding:host_id": HOST,
                "binding:profile": {"colour": "blue"},
            },
        )["id"]
        self.admin.update("port", port_id, data_plane_status="DOWN")
        tags = {"tags": ["keep", "tier=1"]}
        self.admin.call("neutron", "PUT", f"/ports/{port_id}/tags", json=tags)
        return self.admin.show("neutron", "port", port_id)

    def forward(self, port, floating_ip=None):
        """Forward a port and a range to it. Return the path of the two rules."""
        floating_ip = floating_ip or self.add_floating_ip()
        path = f"/floatingips/{floating_ip['id']}/port_forwardings"
        (address,) = (a for a in port["fixed_ips"] if a["subnet_id"] == self.subnets[0])
        target = {
            "internal_port_id": port["id"],
            "internal_ip_address": address["ip_address"],
            "protocol": "tcp",
        }
        for rule in (
            {"internal_port": 22, "external_port": 2222, "description": "ssh"},
            {"internal_port_range": "80:81", "external_port_range": "8080:8081"},
        ):
            body = {"port_forwarding": {**target, **rule}}
            self.admin.call("neutron", "POST", path, json=body)
        return path
