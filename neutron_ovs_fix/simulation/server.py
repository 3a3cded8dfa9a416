"""A model of neutron-server as the agent calls it, and of an agent extension."""

from __future__ import annotations

from typing import Any, Callable, Iterable
from unittest import mock


class Server:
    RESOURCE_TYPES = ("Port",)

    def __init__(self) -> None:
        self.ports: dict[str, dict[str, Any]] = {}
        self.status: dict[str, str] = {}
        #: Every status report, as (port id, status).
        self.reports: list[tuple[str, str]] = []
        #: Ports for which the server answers that it failed.
        self.failing: set[str] = set()
        #: Called with the name of each call before it is answered.
        self.before_call: Callable[[str], None] = lambda name: None
        self.remote_resource_cache = mock.Mock()
        self.remote_resource_cache.get_resource_by_id.return_value.bindings = []

    def create_port(self, port_id: str, mac: str, network: str, **fields: Any) -> None:
        address = f"198.18.{len(self.ports) // 250}.{len(self.ports) % 250 + 1}"
        self.status[port_id] = "DOWN"
        self.ports[port_id] = {
            "device": port_id,
            "port_id": port_id,
            "network_id": network,
            "network_type": "local",
            "physical_network": None,
            "segmentation_id": None,
            "mac_address": mac,
            "fixed_ips": [{"subnet_id": network, "ip_address": address}],
            "admin_state_up": True,
            "device_owner": "compute:nova",
            "port_security_enabled": True,
            **fields,
        }

    def get_devices_details_list_and_failed_devices(
        self, _context: Any, devices: Iterable[str], *_args: Any, **_options: Any
    ) -> dict[str, Any]:
        self.before_call("details")
        return {
            "devices": [
                dict(self.ports.get(device, {"device": device}))
                for device in sorted(set(devices) - self.failing)
            ],
            "failed_devices": sorted(set(devices) & self.failing),
        }

    def security_group_info_for_devices(
        self, _context: Any, devices: Iterable[str]
    ) -> dict[str, Any]:
        self.before_call("security_groups")
        ports = [self.ports[device] for device in devices if device in self.ports]
        filtered = {
            port["device"]: {
                **port,
                "fixed_ips": [ip["ip_address"] for ip in port["fixed_ips"]],
                "security_groups": [],
            }
            for port in ports
            if not port["device_owner"].startswith("network:")
        }
        return {"devices": filtered, "security_groups": {}, "sg_member_ips": {}}

    def update_device_list(
        self,
        context: Any,
        devices_up: Iterable[str],
        devices_down: Iterable[str],
        *_args: Any,
        **_options: Any,
    ) -> dict[str, Any]:
        self.before_call("status")
        for status, devices in (("ACTIVE", devices_up), ("DOWN", devices_down)):
            for device in sorted(set(devices) - self.failing):
                self.status[device] = status
                self.reports.append((device, status))
        return {
            "failed_devices_up": sorted(set(devices_up) & self.failing),
            "failed_devices_down": sorted(set(devices_down) & self.failing),
        }

    def register_legacy_sg_notification_callbacks(self, _sg_agent: Any) -> None:
        """Pushes are made by calling the agent."""


class Extensions:
    """Like the QoS extension, sets a port up once and then believes it is done."""

    def __init__(self) -> None:
        #: Port id to the ofport that it was set up on.
        self.ofports: dict[str, int] = {}
        #: Ports whose teardown raises.
        self.broken: set[str] = set()

    def handle_port(self, _context: Any, port: dict[str, Any]) -> None:
        self.ofports.setdefault(port["port_id"], port["vif_port"].ofport)

    def delete_port(self, _context: Any, port: dict[str, Any]) -> None:
        if port["port_id"] in self.broken:
            raise RuntimeError("the extension is broken")
        self.ofports.pop(port["port_id"], None)

    def names(self) -> list[str]:
        return []

    def initialize(self, *_args: Any) -> None:
        """Nothing to set up."""

    def handle_switch_restart(self) -> None:
        """Like QoS, keeps believing that its ports are set up."""
