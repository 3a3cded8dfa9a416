"""The packets that are tried, where they arrive, and where the API says they should.

A place is a guest's name, or a network for what leaves the host towards its router.
"""

import ipaddress
from typing import NamedTuple

from neutron_ovs_fix.commands.check.simulation.server import REMOTE_ENDPOINT
from tests.convergence.flowtext import ARP, IPV4, IPV6, PRESENT, number
from tests.convergence.walker import Walker

NIC = "eth1"
#: The TCP port that the groups open, and one that they open only in some histories.
SERVICE, OTHER = 80, 22
_EVERYBODY = number("ff:ff:ff:ff:ff:ff")


class Probe(NamedTuple):
    """All but the last two are names of ports."""

    sender: str
    #: Whose address it bears. A router forwards for others, and a guest must not.
    source: str
    target: str
    #: "IPv4", "IPv6" or "ARP".
    kind: str
    port: int = 0

    def __str__(self):
        source = f" as {self.source}" * (self.source != self.sender)
        port = f":{self.port}" * bool(self.port)
        return f"{self.kind} from {self.sender}{source} to {self.target}{port}"


class Probes:
    """For the host at one moment."""

    def __init__(self, host, ports):
        self._host, self._server, self._ports = host, host.server, ports
        self._names = names = {port.id: name for name, port in ports.items()}
        self._rows = {
            names[row.port_id]: row
            for row in host.ovsdb.rows.values()
            if row.port_id and row.has_device
        }
        self._routers = {
            port.network.id: name for name, port in ports.items() if "router" in name
        }

    def __iter__(self):
        for guest in self._rows:
            router = self._router(guest)
            for kind in ("IPv4", "IPv6"):
                yield Probe(router, "member", guest, kind, SERVICE)
                yield Probe(router, "outsider", guest, kind, SERVICE)
                yield Probe(guest, guest, router, kind, SERVICE)
                if "guest" in self._ports and guest != "guest":
                    yield Probe(router, "guest", guest, kind, SERVICE)
            yield Probe(router, "member", guest, "IPv4", OTHER)
            yield Probe(guest, guest, router, "IPv4", OTHER)
            yield Probe(guest, "member", router, "IPv4", SERVICE)
            yield Probe(router, router, guest, "ARP")
            yield Probe(guest, guest, router, "ARP")
            yield Probe(guest, "member", router, "ARP")
            for other in self._rows.keys() - {guest}:
                yield Probe(guest, guest, other, "IPv4", SERVICE)
        # A network without a guest here must lead to no other network's guest.
        for router in self._routers.values():
            yield Probe(router, router, "outsider", "ARP")

    def _router(self, name):
        return self._routers[self._ports[name].network.id]

    # What the API says

    def promised(self):
        """The pairs of a probe and a place: those that may be, and those that must."""
        may, must = set(), set()
        for probe in self:
            sender, router = probe.sender, self._router(probe.sender)
            if sender in self._rows and not self._may_send(probe):
                continue
            may.update({(probe, router), (probe, f"another host of {router}")})
            may.update((probe, g) for g in self._rows if self._may_receive(probe, g))
            ends = {sender, probe.target} - {router}
            is_local = all(self._ports[end].host == self._host.NAME for end in ends)
            if is_local and (probe, probe.target) in may:
                must.add((probe, probe.target))
        return may, must

    def _is_enabled(self, name):
        port = self._ports[name]
        is_here = any(
            (b.status == "ACTIVE")
            and self._host.NAME in (b.host, b.profile.get("migrating_to"))
            for b in port.bindings
        )
        return port.id in self._server.ports and port.admin_state_up and is_here

    def _may_send(self, probe):
        return (
            self._is_enabled(probe.sender)
            and probe.source == probe.sender
            and self._has_rule(probe, probe.sender, "egress", probe.target)
        )

    def _may_receive(self, probe, guest):
        return (
            self._is_enabled(guest)
            and self._router(guest) == self._router(probe.sender)
            and self._has_rule(probe, guest, "ingress", probe.source)
        )

    def _has_rule(self, probe, guest, direction, remote):
        remote = self._ports[remote]
        groups = remote.groups if remote.id in self._server.ports else ()
        address = ipaddress.ip_address(_address(remote, probe.kind))
        return probe.kind == "ARP" or any(
            (rule.direction, rule.ethertype) == (direction, probe.kind)
            and rule.first == probe.port
            and rule.remote_group in (None, *groups)
            and (
                not rule.remote_prefix
                or address in ipaddress.ip_network(rule.remote_prefix)
            )
            for group in self._ports[guest].groups
            for rule in self._server.groups[group].rules
        )

    # What the host does

    def arrivals(self):
        """The pairs of a probe and a place that it reaches."""
        walker = Walker(self._host.tables, self._host.ovsdb.rows.values())
        found = set()
        for probe in self:
            packet = self._packet(probe)
            entry = self._entry(probe, packet)
            for row, arrived in walker.send(entry, packet) if entry else ():
                if place := self._place(probe, row, arrived):
                    found.add((probe, place))
        return frozenset(found)

    def _packet(self, probe):
        sender, source, target = (self._ports[name] for name in probe[:3])
        addresses = [number(_address(port, probe.kind)) for port in (source, target)]
        packet = {"dl_src": number(sender.mac), "dl_dst": number(target.mac)}
        if probe.kind == "ARP":
            packet.update(dl_type=ARP, dl_dst=_EVERYBODY, arp_op=1)
            packet.update(zip(("arp_spa", "arp_tpa"), addresses))
            return {**packet, "arp_sha": packet["dl_src"]}
        ethertype, prefix = (IPV4, "nw") if probe.kind == "IPv4" else (IPV6, "ipv6")
        packet.update(zip((f"{prefix}_src", f"{prefix}_dst"), addresses))
        packet.update(dl_type=ethertype, nw_proto=6, tp_src=40000, tp_dst=probe.port)
        return packet

    def _entry(self, probe, packet):
        """The row at which the packet comes in. It gets its outer header here."""
        if row := self._rows.get(probe.sender):
            return row if self._crosses(row, packet, "tap", "qvb") else None
        network, rows = self._ports[probe.sender].network, self._host.ovsdb.named()
        if network.type == "vlan":
            packet["vlan_tci"] = network.segmentation_id | PRESENT
            return rows[NIC]
        packet["tun_id"] = network.segmentation_id
        ends = {row.options.get("remote_ip"): row for row in rows.values()}
        return ends.get(REMOTE_ENDPOINT)

    def _crosses(self, row, packet, *ends):
        """With the hybrid firewall, a Linux bridge is between a guest and its row."""
        devices = (end + row.name[3:] for end in ends)
        host = self._host
        return not host.is_hybrid or host.netfilter.forwards(packet, *devices)

    def _place(self, probe, row, packet):
        tci = packet.get("vlan_tci", 0)
        if packet["dl_type"] not in (IPV4, IPV6, ARP):
            return f"{row.name}, garbled"
        if not row.port_id:
            kind, segment = "vlan", tci & 0xFFF
            if row.type == "vxlan":
                kind, segment = (
                    "vxlan, tagged" if tci else "vxlan",
                    packet.get("tun_id"),
                )
            for network in self._server.networks.values():
                if (network.type, network.segmentation_id) == (kind, segment):
                    end = row.options.get("remote_ip", REMOTE_ENDPOINT)
                    router = self._routers[network.id]
                    return "another host of " * (end != REMOTE_ENDPOINT) + router
            return f"{kind} {segment}"
        guest = self._names[row.port_id]
        if packet["dl_dst"] not in (_EVERYBODY, number(self._ports[guest].mac)):
            return None
        if tci:
            return f"{guest}, tagged"
        if packet.get("arp_op") == 2:
            is_right = guest == probe.sender and self._answers(probe, packet)
            return probe.target if is_right else f"{guest}, as a false answer"
        return guest if self._crosses(row, packet, "qvb", "tap") else None

    def _answers(self, probe, packet):
        """br-tun answers an ARP request in the name of the port that is asked for."""
        asker, asked = self._ports[probe.sender], self._ports[probe.target]
        fields = ("dl_dst", "arp_tha", "arp_tpa", "dl_src", "arp_sha", "arp_spa")
        values = (
            asker.mac,
            asker.mac,
            asker.address,
            asked.mac,
            asked.mac,
            asked.address,
        )
        return [packet.get(field) for field in fields] == list(map(number, values))


def _address(port, kind):
    return port.address6 if kind == "IPv6" else port.address
