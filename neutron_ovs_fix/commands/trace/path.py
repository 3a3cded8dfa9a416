"""The way of one packet through Open vSwitch, as `ofproto/trace` tells it."""

from __future__ import annotations

import ipaddress
import re
from typing import Callable, Iterator, NamedTuple

from neutron_ovs_fix.commands.audit.firewall import spans
from neutron_ovs_fix.commands.audit.model.snapshot import Interface, Snapshot
from neutron_ovs_fix.commands.output.status import Failure

#: No rule looks at it.
_SOURCE_PORT = 49152
_ECHO_REQUEST = {4: 8, 6: 128}
#: What the firewall has passed or dropped goes through these only to be logged.
_LOGGING = (91, 92, 93)

_BRIDGE = re.compile(r'\s*bridge\("(.+)"\)')
_FLOW = re.compile(r"\s*(\d+)\. (?:(.*), )?priority (\d+)(?:, cookie \w+)?")
_NO_FLOW = re.compile(r"\s*(\d+)\. No match.*")
#: The trace repeats what ct() executes as if it were the flow's own, or says "drop".
_INSIDE_CT = re.compile(r"^( +ct\(.*\n)(?: +\S+\n)+(?= +-> )", re.M)
_SENDS = re.compile(r"NORMAL|FLOOD|ALL|output:.*")
_DATAPATH_PORT = re.compile(r"^\s+(\S+) \d+/(\d+):", re.M)
_OUTPUT = re.compile(r"(?:^|,|clone\()(\d+)(?=,|\)*$)")
#: The userspace datapath's words, and the kernel's.
_TUNNEL = re.compile(r"-> tunneling to (\S+) via|set\(tunnel\([^()]*?dst=([^,)]+)")


class Packet(NamedTuple):
    """The first of a connection. With ICMP it is a ping."""

    source: str
    destination: str
    protocol: int
    port: int | None

    @property
    def version(self) -> int:
        return ipaddress.ip_address(self.source).version

    @property
    def service(self) -> spans.Span:
        if self.protocol == spans.ICMP[self.version]:
            return spans.of_icmp(self.protocol, _ECHO_REQUEST[self.version], 0)
        return spans.of_service(self.protocol, self.port or 0, self.port or 0)

    def __str__(self) -> str:
        if self.protocol == spans.ICMP[self.version]:
            return "a ping"
        return spans.services_in_words([self.service], self.version)

    def fields(self) -> list[str]:
        kind, prefix = ("ip", "nw") if self.version == 4 else ("ipv6", "ipv6")
        words = [kind, f"nw_proto={self.protocol}", "nw_ttl=64"]
        words += [f"{prefix}_src={self.source}", f"{prefix}_dst={self.destination}"]
        if self.protocol == spans.ICMP[self.version]:
            name = "icmp" if self.version == 4 else "icmpv6"
            words += [f"{name}_type={_ECHO_REQUEST[self.version]}", f"{name}_code=0"]
        elif self.port:
            name = spans.NAMES[self.protocol]
            words += [f"{name}_src={_SOURCE_PORT}", f"{name}_dst={self.port}"]
        return words


class Hop(NamedTuple):
    bridge: str
    table: int
    #: Its priority and match, or None if the table has no flow for the packet.
    match: str | None
    actions: list[str]

    def __str__(self) -> str:
        if self.match is None:
            return f"table {self.table} of {self.bridge}, which has no flow for it"
        actions = ",".join(self.actions) or "drop"
        return (
            f"{self.bridge}'s flow table={self.table}, {self.match} actions={actions}"
        )


class Path:
    def __init__(self, text: str, ports: str, snapshot: Snapshot) -> None:
        """`ports` is the output of `dpif/show`."""
        self.text, self._snapshot = text, snapshot
        self.hops = list(_hops(text))
        self._own = [
            hop for hop in self.hops if hop.bridge == snapshot.integration_bridge
        ]
        actions = re.findall(r"^Datapath actions: (.*)", text, re.M)
        numbers = {number for line in actions for number in _OUTPUT.findall(line)}
        #: The names of the interfaces that the packet is sent out of.
        self._outputs = {
            n for n, number in _DATAPATH_PORT.findall(ports) if number in numbers
        }
        self.tunnels = sorted({one or other for one, other in _TUNNEL.findall(text)})

    def last_in(self, *tables: int) -> Hop | None:
        """Of the integration bridge."""
        return next((hop for hop in reversed(self._own) if hop.table in tables), None)

    @property
    def last(self) -> Hop:
        return [hop for hop in self.hops if hop.table not in _LOGGING][-1]

    def last_on(self, bridge: str | None) -> Hop:
        """Or the last of all, if it never comes to that bridge."""
        hops = [h for h in self.hops if h.bridge == bridge and h.table not in _LOGGING]
        return hops[-1] if hops else self.last

    @property
    def is_switched(self) -> bool:
        """The integration bridge sends it on, wherever to."""
        return any(
            _SENDS.fullmatch(action) for hop in self._own for action in hop.actions
        )

    @property
    def uplinks(self) -> list[str]:
        """The devices of physical bridges that it is sent out of."""
        return [
            row.name
            for row in self._snapshot.interfaces
            if row.name in self._outputs and row.type != "internal"
            if not (row.port_id or row.may_be_on(self._snapshot.integration_bridge))
        ]

    def reaches(self, row: Interface) -> bool:
        if row.type != "patch":
            return row.name in self._outputs
        # A trunk's ports are patch ports, which lead to its own bridge.
        beyond = {
            r.place.bridge for r in self._snapshot.interfaces if r.name == row.peer
        }
        return any(hop.bridge in beyond for hop in self.hops)


def _hops(text: str) -> Iterator[Hop]:
    """Each further bridge or table is indented, and the first goes on after it."""
    #: Both by indentation, which for a hop is that of its actions.
    bridges: dict[int, str] = {}
    hops: dict[int, Hop] = {}
    hop = None
    for line in _INSIDE_CT.sub(r"\1", text).splitlines():
        depth = len(line) - len(line.lstrip())
        bridge, flow, miss = (
            each.fullmatch(line) for each in (_BRIDGE, _FLOW, _NO_FLOW)
        )
        found = flow or miss
        if bridge:
            bridges[depth] = bridge[1]
            hops = {at: each for at, each in hops.items() if at <= depth}
            hop = None
        elif found:
            # A table's number stands right-aligned in two columns.
            name = bridges.get(line.index(".") - 2) or bridges[max(bridges)]
            match = flow and ",".join(filter(None, [f"priority={flow[3]}", flow[2]]))
            hop = Hop(name, int(found[1]), match, [])
            yield hop
        elif depth and line[depth : depth + 1].isalpha() and " " not in line.strip():
            if hop and not hop.actions:
                hops[depth] = hop
            if depth in hops:
                hops[depth].actions.append(line.strip())


class Tracer:
    def __init__(self, ask: Callable[..., str], snapshot: Snapshot) -> None:
        """`ask` runs ovs-appctl."""
        self._ask, self._snapshot = ask, snapshot
        self.paths: list[Path] = []

    def follow(self, packet: Packet, *more: str) -> Path:
        """`more` says where it enters the integration bridge, and with which MACs.

        Nothing is sent, and connection tracking is taken to find the packet new.
        """
        fields = ",".join([*more, *packet.fields()])
        text = self._ask("ofproto/trace", self._snapshot.integration_bridge, fields)
        path = Path(text, self._ask("dpif/show"), self._snapshot)
        if not path.hops:
            raise Failure(
                f"Open vSwitch has traced the packet through no table: {text[:200]}"
            )
        self.paths.append(path)
        return path
