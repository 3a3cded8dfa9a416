"""Make a deleted port again. Its MAC, unique on its network, tells if that was done."""

from __future__ import annotations

import netaddr

from neutron_ovs_fix.commands.api.service import path_of
from neutron_ovs_fix.commands.leaked_ports.records import Json, PortRecord, parse_mac
from neutron_ovs_fix.commands.leaked_ports.restore import fields, floating
from neutron_ovs_fix.commands.leaked_ports.restore.editor import Editor
from neutron_ovs_fix.commands.leaked_ports.restore.outcome import CHANGED_SINCE, Refusal

_GONE = "is gone, or hidden from these credentials"


class Undelete:
    def __init__(self, editor: Editor, claims: dict[tuple[str, str], str]) -> None:
        """claims has the network and address of each port that this run would make."""
        self._editor = editor
        self._claims = claims
        self._outcome = editor.outcome
        self._entry = editor.outcome.entry
        self._wanted = fields.without_server(self._entry.fields)
        self._mac = parse_mac(self._wanted["mac_address"])
        self._subnets: dict[str, Json] = {}

    def run(self) -> None:
        network_id = self._entry.port.network_id
        if self._editor.show("network", network_id) is None:
            raise Refusal(f"Its network {network_id} {_GONE}.")
        self._leave_out_what_is_gone()
        port = self._made_already()
        if port:
            self._fill_in(port)
            return
        self._require_free_addresses()
        port = self._create()
        if self._editor.apply:
            self._outcome.port_id = port["id"]
            self._editor.set_fields(port, self._wanted)
        floating.restore(self._editor)
        if "device_id" not in self._wanted:
            self._outcome.remarks.append("The new port names no server.")

    def _leave_out_what_is_gone(self) -> None:
        editor, wanted = self._editor, self._wanted
        subnets = editor.listing("/subnets", network_id=wanted["network_id"])
        self._subnets = {subnet["id"]: subnet for subnet in subnets}
        addresses = wanted["fixed_ips"]
        wanted["fixed_ips"] = [a for a in addresses if a["subnet_id"] in self._subnets]
        self._lose(
            "fixed_ips",
            "subnet",
            [a["subnet_id"] for a in addresses if a not in wanted["fixed_ips"]],
        )
        groups = wanted.get("security_groups") or []
        gone = [group for group in groups if not editor.show("security_group", group)]
        if gone:
            wanted["security_groups"] = [group for group in groups if group not in gone]
            self._lose("security_groups", "security group", gone)
        policy = wanted.get("qos_policy_id")
        if policy and not editor.has(path_of("qos", "policies", policy)):
            del wanted["qos_policy_id"]
            self._lose("qos_policy_id", "QoS policy", [policy])

    def _lose(self, field: str, resource: str, ids: list[str]) -> None:
        if ids:
            reasons = (f"the {resource} {item} {_GONE}" for item in dict.fromkeys(ids))
            self._outcome.missing[field] = "; ".join(reasons)

    @property
    def _addresses(self) -> list[netaddr.IPAddress]:
        return [netaddr.IPAddress(a["ip_address"]) for a in self._wanted["fixed_ips"]]

    def _made_already(self) -> Json | None:
        # An older Neutron stores and compares a MAC as it was spelt.
        spellings = sorted({self._wanted["mac_address"], str(self._mac)})
        for port in self._ports(mac_address=spellings):
            now = PortRecord.parse(port)
            is_ours = now.project_id == self._entry.port.project_id and all(
                address in now.addresses for address in self._addresses
            )
            if not is_ours:
                raise Refusal(f"Its MAC {self._mac} has been taken by port {now.id}.")
            return port
        return None

    def _require_free_addresses(self) -> None:
        addresses = self._addresses
        for address in addresses:
            for port in self._ports(fixed_ips=f"ip_address={address}"):
                raise Refusal(
                    f"Its address {address} has been taken by port {port['id']}."
                )
        if self._editor.apply:
            return
        old = self._entry.port
        keys = [(old.network_id, str(address)) for address in (self._mac, *addresses)]
        for key in filter(self._claims.__contains__, keys):
            raise Refusal(
                f"Its address {key[1]} would be taken by port {self._claims[key]},"
                " which was deleted later."
            )
        self._claims.update(dict.fromkeys(keys, old.id))

    def _ports(self, **query: str | list[str]) -> list[Json]:
        network_id = self._entry.port.network_id
        return list(self._editor.listing("/ports", network_id=network_id, **query))

    def _create(self) -> Json:
        request = {
            **self._wanted,
            "fixed_ips": [self._request_for(a) for a in self._wanted["fixed_ips"]],
        }
        if self._entry.fields.get("ip_allocation") == "deferred" and (
            not request["fixed_ips"]
        ):
            # An empty list would ask for a port that never gets an address.
            del request["fixed_ips"]
        for body in fields.creations(request):
            made = self._editor.change(
                "create the port", "POST", "/ports", {"port": body}
            )
            if made is not None:
                return made and made["port"]
        raise Refusal(
            f"It cannot be made with its project and addresses. {self._editor.refusal}"
        )

    def _request_for(self, address: Json) -> Json:
        """Neutron refuses to be told an address that it derives from the MAC."""
        mode = self._subnets[address["subnet_id"]].get("ipv6_address_mode")
        is_derived = (
            mode in ("slaac", "dhcpv6-stateless")
            and netaddr.IPAddress(address["ip_address"]).packed[11:13] == b"\xff\xfe"
        )
        return {"subnet_id": address["subnet_id"]} if is_derived else address

    def _fill_in(self, port: Json) -> None:
        """Finish an earlier run's work, and overwrite nothing that was set since."""
        self._outcome.port_id = port["id"]
        self._outcome.remarks.append("The port has been made again already.")
        in_use = port["device_id"] not in ("", self._wanted.get("device_id"))
        keep = f"the port is now in use by {port['device_id']}" if in_use else ""
        now, gaps = fields.settable(port), {}
        for name, value in self._wanted.items():
            if fields.is_empty(value) or fields.same(name, now.get(name), value):
                continue
            if keep or not fields.is_empty(now.get(name)):
                reason = keep or CHANGED_SINCE
                self._outcome.missing.setdefault(name, reason)
            else:
                gaps[name] = value
        self._editor.set_fields(port, gaps)
        floating.restore(self._editor, keep)
