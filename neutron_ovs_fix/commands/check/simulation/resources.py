"""The server's networks, ports and groups, and the objects that it sends for them."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import uuid
from typing import Any

import netaddr
from neutron.objects import network as network_objects
from neutron.objects import ports as port_objects
from neutron.objects import securitygroup as group_objects
from neutron.objects.port.extensions import allowedaddresspairs, port_security

PHYSICAL_NETWORK = "physnet"


@functools.lru_cache(maxsize=None)
def id_for(name: str) -> str:
    """Neutron's objects insist on UUIDs, and tests read better with names."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def _build(kind: Any, **fields: Any) -> Any:
    """An object with the fields that this release has. The optional rest are empty."""
    optional: dict[str, Any] = {
        name: [] if type(field).__name__ == "ListOfObjectsField" else None
        for name, field in kind.fields.items()
        if field.nullable
    }
    known = {name: value for name, value in fields.items() if name in kind.fields}
    return kind(**{**optional, **known})


@dataclasses.dataclass
class Network:
    id: str
    #: "vxlan", "vlan" or "local".
    type: str
    segmentation_id: int | None
    revision: int = 0

    def on_the_wire(self) -> Any:
        return _build(
            network_objects.Network,
            id=self.id,
            mtu=1450,
            shared=False,
            revision_number=self.revision,
        )

    def segment(self) -> Any:
        return _build(
            network_objects.NetworkSegment,
            id=id_for(f"segment of {self.id}"),
            network_id=self.id,
            network_type=self.type,
            physical_network=PHYSICAL_NETWORK if self.type == "vlan" else None,
            segmentation_id=self.segmentation_id,
        )


@dataclasses.dataclass
class Binding:
    #: Empty for a port that is not bound.
    host: str
    status: str = "ACTIVE"
    profile: dict[str, str] = dataclasses.field(default_factory=dict)
    vif_type: str = "ovs"
    vnic_type: str = "normal"


@dataclasses.dataclass
class Port:
    id: str
    mac: str
    network: Network
    address: str
    bindings: list[Binding]
    status: str = "DOWN"
    admin_state_up: bool = True
    device_owner: str = "compute:nova"
    port_security: bool = True
    #: The ids of its security groups.
    groups: tuple[str, ...] = ()
    #: The addresses or ranges that it may use besides its own. A space and a MAC may
    #: follow each.
    address_pairs: tuple[str, ...] = ()
    #: Its IPv6 address, if it has one beside `address`.
    address6: str = ""
    qos_policy: str | None = None
    revision: int = 0
    updated_at: datetime.datetime | None = None

    @property
    def host(self) -> str:
        """The host of its active binding."""
        return next((b.host for b in self.bindings if b.status == "ACTIVE"), "")

    @property
    def filtered(self) -> bool:
        return self.port_security and not self.device_owner.startswith("network:")

    def on_the_wire(self) -> Any:
        addresses = [
            _build(
                port_objects.IPAllocation,
                port_id=self.id,
                subnet_id=id_for(f"{subnet} of {self.network.id}"),
                network_id=self.network.id,
                ip_address=netaddr.IPAddress(address),
            )
            for subnet, address in (("subnet", self.address), ("v6", self.address6))
            if address
        ]
        return _build(
            port_objects.Port,
            id=self.id,
            network_id=self.network.id,
            mac_address=_mac(self.mac),
            admin_state_up=self.admin_state_up,
            device_id="",
            device_owner=self.device_owner,
            status=self.status,
            description="",
            revision_number=self.revision,
            updated_at=self.updated_at,
            fixed_ips=addresses,
            qos_policy_id=self.qos_policy,
            security_group_ids=set(self.groups),
            security=port_security.PortSecurity(
                id=self.id, port_security_enabled=self.port_security
            ),
            allowed_address_pairs=[
                allowedaddresspairs.AllowedAddressPair(
                    port_id=self.id,
                    mac_address=_mac(mac or self.mac),
                    ip_address=_ip_network(address),
                )
                for address, _, mac in (p.partition(" ") for p in self.address_pairs)
            ],
            bindings=[
                _build(port_objects.PortBinding, port_id=self.id, **vars(binding))
                for binding in self.bindings
            ],
            binding_levels=[
                _build(
                    port_objects.PortBindingLevel,
                    port_id=self.id,
                    host=binding.host,
                    level=0,
                    segment=self.network.segment(),
                )
                for binding in self.bindings
                if binding.host
            ],
        )


@dataclasses.dataclass
class Rule:
    """By default it lets IPv4 in on one TCP port, from everywhere."""

    id: str
    group: str
    #: Its first port or its ICMP type. None stands for any.
    first: int | None
    remote_group: str | None = None
    #: Its last port or its ICMP code. For TCP, None stands for `first`.
    last: int | None = None
    direction: str = "ingress"
    ethertype: str = "IPv4"
    protocol: str | None = "tcp"
    remote_prefix: str | None = None
    remote_address_group: str | None = None
    revision: int = 0

    def on_the_wire(self) -> Any:
        is_single = self.protocol == "tcp" and self.last is None
        return _build(
            group_objects.SecurityGroupRule,
            id=self.id,
            security_group_id=self.group,
            remote_group_id=self.remote_group,
            remote_address_group_id=self.remote_address_group,
            remote_ip_prefix=self.remote_prefix and _ip_network(self.remote_prefix),
            direction=self.direction,
            ethertype=self.ethertype,
            protocol=self.protocol,
            port_range_min=self.first,
            port_range_max=self.first if is_single else self.last,
            revision_number=self.revision,
        )


@dataclasses.dataclass
class AddressGroup:
    """Agents know these from Neutron 18 on."""

    id: str
    addresses: tuple[str, ...] = ()
    revision: int = 0

    def on_the_wire(self) -> Any:
        from neutron.objects import address_group

        return _build(
            address_group.AddressGroup,
            id=self.id,
            shared=False,
            addresses=[
                address_group.AddressAssociation(
                    address_group_id=self.id, address=netaddr.IPNetwork(address)
                )
                for address in self.addresses
            ],
            revision_number=self.revision,
        )


@dataclasses.dataclass
class Group:
    id: str
    rules: list[Rule] = dataclasses.field(default_factory=list)
    stateful: bool = True
    revision: int = 0

    def on_the_wire(self) -> Any:
        return _build(
            group_objects.SecurityGroup,
            id=self.id,
            stateful=self.stateful,
            shared=False,
            rules=[rule.on_the_wire() for rule in self.rules],
            revision_number=self.revision,
        )


def _mac(text: str) -> Any:
    return netaddr.EUI(text, dialect=netaddr.mac_unix_expanded)


def _ip_network(text: str) -> Any:
    """Neutron's own class, which prints an address without adding /32 to it."""
    from neutron.common import utils

    module: Any = utils
    if not hasattr(module, "AuthenticIPNetwork"):
        from neutron_lib.utils import net

        module = net
    return module.AuthenticIPNetwork(text)
