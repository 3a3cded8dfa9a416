"""What is wrong with a simulated host, judged by its switch and by the server."""

from __future__ import annotations

from typing import Any

from neutron_ovs_fix.commands.check.simulation.models import Models
from neutron_ovs_fix.commands.check.simulation.openflow import NO_VLAN
from neutron_ovs_fix.commands.check.simulation.resources import Network, Port
from neutron_ovs_fix.commands.check.simulation.rows import Row

DEAD_VLAN = 4095
#: The table of br-int in which the firewall first sees a port's packets.
_FIREWALL_ENTRY = 60
#: The tables of br-tun for packets from a VXLAN tunnel, and for broadcasts to tunnels.
_FROM_VXLAN, _FLOOD = 4, 22


class Judgement:
    """The host at one moment. Make a new one after any change."""

    def __init__(self, host: Models) -> None:
        self._host, self._server, self._table = host, host.server, host.table
        self._rows = [row for row in host.ovsdb.plugged() if row.bridge == "br-int"]
        #: The rows of br-int that have a device, by the id of their port.
        self.live: dict[str, list[Row]] = {}
        for row in self._rows:
            if row.port_id and row.has_device:
                self.live.setdefault(row.port_id, []).append(row)
        #: Network id to the agent's record of its local VLAN. From Neutron 21 on there
        #: is a record for each segment, and the simulated networks have one segment.
        self._mappings: dict[str, Any] = {
            network_id: mapping
            for network_id, entry in host.agent.vlan_manager.mapping.items()
            for mapping in (entry.values() if isinstance(entry, dict) else [entry])
        }

    def problems(self) -> set[str]:
        """In the words that `neutron-ovs-fix check` prints."""
        found = {f"leaves {kind}" for kind in self.leftovers()}
        dark = self.dark()
        if dark:
            floods = all(self._floods(port.network) for port in self._entitled())
            is_wired = floods and not self.unwired()
            found.add(f"a live port {'stays DOWN' if is_wired else 'is not wired'}")
        if any(
            [self._host.extensions.ofports.get(port.id)]
            not in [row.ofport for row in self.live[port.id]]
            for port in self._entitled()
            if port.id not in dark
        ):
            found.add("a live port loses its QoS")
        if self._table.bad_writes:
            found.add("writes flows for a bad ofport")
        return found

    # Ports that should pass traffic

    def dark(self) -> set[str]:
        """The ports that should work, but are not wired or not ACTIVE."""
        return self.unwired() | {
            port.id
            for port in self._entitled()
            if port.status != "ACTIVE" or not self._floods(port.network)
        }

    def unwired(self) -> set[str]:
        """Like dark(), without the parts that need the server to be there."""
        return {
            port.id
            for port in self._entitled()
            if not any(self.is_wired(row) for row in self.live[port.id])
        }

    def _entitled(self) -> list[Port]:
        ports = map(self._server.ports.get, self.live)
        return [
            port
            for port in ports
            if port and port.admin_state_up and port.host == self._server.host
        ]

    def is_wired(self, row: Row) -> bool:
        port = self._server.ports[row.external_ids["iface-id"]]
        mapping = self._mappings.get(port.network.id)
        return bool(
            mapping
            and port.id in mapping.vif_ports
            and row.column("tag") == mapping.vlan
            and row.column("vlan_mode") != "trunk"
            and not self._drops(row)
            and self._firewall_takes_for(row, mapping.vlan)
            and (not port.filtered or self._is_filtered(row, port))
            and (not port.filtered or self._table.has(table=60, dl_dst=port.mac))
            and self._has_uplink(port.network, mapping.vlan)
        )

    def _drops(self, row: Row) -> bool:
        flows = self._table.find(table=0, in_port=row.ofport[0])
        return any(flow.drops for flow in flows)

    def _firewall_takes_for(self, row: Row, vlan: int) -> bool:
        """The firewall has its own idea of a port's VLAN, whatever the row's tag."""
        flows = self._table.find(table=_FIREWALL_ENTRY, in_port=row.ofport[0])
        return any(f"set_field:{vlan}->reg6" in flow.actions for flow in flows)

    def _is_filtered(self, row: Row, port: Port) -> bool:
        return self._table.has(reg5=row.ofport[0], dl_src=port.mac)

    def _has_uplink(self, network: Network, vlan: int) -> bool:
        tables, segment = self._host.tables, network.segmentation_id
        if network.type == "vxlan":
            return tables["br-tun"].has(table=_FROM_VXLAN, tun_id=segment)
        if network.type == "vlan":
            inward = self._table.has(table=0, dl_vlan=segment)
            return inward and tables["br-phys"].has(dl_vlan=vlan)
        return True

    def _floods(self, network: Network) -> bool:
        mapping = self._mappings.get(network.id)
        if network.type != "vxlan" or not mapping:
            return True
        return self._host.tables["br-tun"].has(table=_FLOOD, dl_vlan=mapping.vlan)

    # Rows that pass what they should not

    def open_rows(self) -> set[str]:
        """The names of the live rows of ports that lack their filter or their fence."""
        known = {**self._server.deleted_ports, **self._server.ports}
        return {
            row.name
            for port_id in self.live.keys() & known.keys()
            for row in self.live[port_id]
            if not self.is_fenced(row) and not self._may_pass(row, known[port_id])
        }

    def is_fenced(self, row: Row) -> bool:
        """Tag 4095 alone is no fence, and the firewall's flows ignore any tag."""
        columns = [row.column(name) for name in ("tag", "vlan_mode", "trunks")]
        return self._drops(row) or (
            columns in ([DEAD_VLAN, "trunk", DEAD_VLAN], [[], [], DEAD_VLAN])
            and not self._table.has(table=_FIREWALL_ENTRY, in_port=row.ofport[0])
        )

    def _may_pass(self, row: Row, port: Port) -> bool:
        if port.id not in self._server.ports or not port.admin_state_up:
            return False
        tag = row.column("tag")
        owners = {id_ for id_, mapping in self._mappings.items() if mapping.vlan == tag}
        if tag in ([], DEAD_VLAN) or owners - {port.network.id}:
            return False
        return not port.filtered or (
            self._is_filtered(row, port) and self._firewall_takes_for(row, tag)
        )

    # What belongs to no port

    def leftovers(self) -> set[str]:
        """The kinds of state that belong to no live port."""
        found = {
            "flows": self._port_flows_are_left() or self._network_flows_are_left(),
            "local VLAN": self._vlans_are_left(),
            "extension state": self._host.extensions.ofports.keys() - self.live.keys(),
            "ACTIVE status": self.wrongly_active(),
        }
        return {kind for kind, items in found.items() if items}

    def _port_flows_are_left(self) -> bool:
        rows = self._host.ovsdb.rows.values()
        present = {str(row.ofport[0]) for row in rows if row.type == "patch"}
        present.update(
            str(row.ofport[0]) for row in self._rows if self._owns_flows(row)
        )
        ports = {**self._server.deleted_ports, **self._server.ports}
        gone = {port.mac for port in ports.values() if port.id not in self.live}
        return bool(
            self._table.values("in_port", "reg5") - present
            or self._table.values("dl_src", "dl_dst") & gone
        )

    def _owns_flows(self, row: Row) -> bool:
        """A row that is no longer a port's may keep the flow that fences it."""
        if not row.has_device or row.port_id:
            return row.has_device
        ofport = row.ofport[0]
        flows = self._table.find(in_port=ofport) + self._table.find(reg5=ofport)
        return all(flow.drops for flow in flows)

    def _network_flows_are_left(self) -> bool:
        """Those of a VLAN that the agent still holds count as a leftover VLAN."""
        vlans = {str(mapping.vlan) for mapping in self._mappings.values()}
        segments = {str(mapping.segmentation_id) for mapping in self._mappings.values()}
        tunnel, physical = self._host.tables["br-tun"], self._host.tables["br-phys"]
        return bool(
            self._table.values("reg6") - vlans
            or self._table.values("dl_vlan") - vlans - segments - _NO_NETWORK
            or tunnel.values("dl_vlan") - vlans - _NO_NETWORK
            or tunnel.values("tun_id") - segments
            or physical.values("dl_vlan") - vlans
        )

    def _vlans_are_left(self) -> bool:
        """A row without a device may hold its network's VLAN, but not as a member."""
        ports = {**self._server.deleted_ports, **self._server.ports}
        wanted = {ports[r.port_id].network.id for r in self._rows if r.port_id in ports}
        members = {
            id_ for mapping in self._mappings.values() for id_ in mapping.vif_ports
        }
        return bool(
            self._mappings.keys() - wanted or members & ports.keys() - self.live.keys()
        )

    def wrongly_active(self) -> set[str]:
        """The ports that are ACTIVE here, although they are absent or disabled."""
        bridges = ("br-int", self._host.ANCILLARY)
        rows = self._host.ovsdb.plugged()
        present = {r.port_id for r in rows if r.has_device and r.bridge in bridges}
        return {
            port.id
            for port in self._server.ports.values()
            if (port.status, port.host) == ("ACTIVE", self._server.host)
            and (port.id not in present or not port.admin_state_up)
        }


_NO_NETWORK = {str(DEAD_VLAN), str(NO_VLAN)}
