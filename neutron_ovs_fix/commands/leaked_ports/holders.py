"""Spare the ports that something holds without being their Nova server.

Such a port can be DOWN and ownerless while it carries traffic, so that every kind
would take it for an orphan. The table in docs/leaked-ports.md says how each
service holds its ports.
"""

from __future__ import annotations

import dataclasses
import re

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import Consent, Finding
from neutron_ovs_fix.commands.leaked_ports.records import (
    UUID,
    AddressPair,
    PortRecord,
    could_be_novas,
)

_IRONICS_VNIC_TYPES = ("baremetal", "smart-nic")
_CONTAINER_OWNERS = ("compute:kuryr", "compute:zun")
_KURYRS_TAGS = frozenset({"compute:kuryr", "kuryr.port.existing"})
_KURYRS_NAME = "kuryr-unbound-port"
_TROVES_NAME = re.compile(f"trove-{UUID}")


class Holders:
    """It remembers the answers. For fresh ones, make a new Holders."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._pairs: dict[str, list[AddressPair]] = {}

    def spare(self, finding: Finding) -> Finding:
        """Return the finding, with Consent.NEVER and the reason if the port is held."""
        if finding.consent is Consent.NEVER or finding.bindings:
            return finding
        reason = self._service(finding) or self._borrower(finding)
        if not reason:
            return finding
        evidence = f"{finding.evidence} But {reason}."
        return dataclasses.replace(finding, consent=Consent.NEVER, evidence=evidence)

    def _service(self, finding: Finding) -> str | None:
        port, server = finding.port, finding.suspect.server
        catalog = self._cloud.catalog
        # Ironic unbinds a port when it tears a node down, but also for a rescue.
        released = server and server.deleted and port.vif_type == "unbound"
        if port.vnic_type in _IRONICS_VNIC_TYPES and not released:
            return "it is a bare-metal port, and a node of Ironic's may be using it"
        if _TROVES_NAME.fullmatch(port.name) and catalog.has("database"):
            return "it is Trove's, and goes with its database instance"
        if server:
            return None
        if (
            port.device_owner in _CONTAINER_OWNERS
            or port.name == _KURYRS_NAME
            or port.tags & _KURYRS_TAGS
        ):
            return "Zun or Kuryr holds it for a container, which may be stopped"
        if could_be_novas(port.device_id, port.device_owner):
            # Kuryr clears the owner when Docker stops a container. The ID stays.
            if not port.device_owner and catalog.has("application-container"):
                return "the cloud has Zun, and a stopped container's port looks like it"
            if catalog.shares_neutron():
                return "the Nova of another region uses this Neutron too"
        return None

    def _borrower(self, finding: Finding) -> str | None:
        """A virtual IP is reserved by one port, and carried by others."""
        port = finding.port
        # What goes without being named was made by Nova, and so reserves nothing.
        if finding.consent is not Consent.PORT_ID:
            return None
        if port.network_id not in self._pairs:
            pairs = self._cloud.neutron.address_pairs(port.network_id)
            self._pairs[port.network_id] = pairs
        for pair in self._pairs[port.network_id]:
            if _borrows(pair, port):
                return (
                    f"port {pair.port_id} has the allowed address pair {pair.network},"
                    " and may be using this port's address as a virtual IP"
                )
        return None


def _borrows(pair: AddressPair, port: PortRecord) -> bool:
    # An appliance's 0.0.0.0/0 says nothing about a port that was made for a device.
    if pair.network.size > 1 and (port.device_id or port.device_owner):
        return False
    return pair.port_id != port.id and any(a in pair.network for a in port.addresses)
