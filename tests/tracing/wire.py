"""A real switch that has the simulated host's rows, and packets that go through it."""

import contextlib
import json
import re
import socket

from os_ken.lib.packet import (
    ethernet,
    icmp,
    icmpv6,
    ipv4,
    ipv6,
    packet,
    sctp,
    tcp,
    udp,
    vlan,
)

from tests.sandbox import processes
from tests.sandbox.switch import lone_switch

#: By a network's type: br-int's patch port, and the device of the bridge behind it.
WAYS_OUT = {"vxlan": ("patch-tun", "tunnels"), "vlan": ("int-br-phys", "physnet")}
_COUNTERS = re.compile(r"port \d+: (\S+).*\n\s+RX packets:(\d+).*\n\s+TX packets:(\d+)")


@contextlib.contextmanager
def wire():
    with lone_switch("trace-") as (switch, _home):
        yield Wire(switch)


class Wire:
    def __init__(self, switch):
        self.switch, self._rows = switch, {}
        switch.add_bridge("br-int", "datapath_type=dummy", "fail_mode=secure")
        for _patch, device in WAYS_OUT.values():
            words = ["--", "add-port", f"to-{device}", device]
            words += ["--", "set", "Interface", device, "type=dummy"]
            switch.add_bridge(f"to-{device}", "datapath_type=dummy", *words)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(next(switch.home.glob("ovs-vswitchd.*.ctl"))))

    def mirror(self, host):
        """Give the switch the rows that the simulated br-int has now."""
        named = host.ovsdb.named()
        rows = {row.name: _guest(row) for row in host.ovsdb.plugged()}
        for patch, device in WAYS_OUT.values():
            ofport = f"ofport_request={named[patch].ofport[0]}"
            rows[patch] = (
                "br-int",
                [],
                [ofport, "type=patch", f"options:peer={device}0"],
            )
            rows[f"{device}0"] = (
                f"to-{device}",
                [],
                ["type=patch", f"options:peer={patch}"],
            )
        gone = [name for name, row in self._rows.items() if rows.get(name) != row]
        if gone:
            self.switch.vsctl(*(w for name in gone for w in ("--", "del-port", name)))
        words = []
        for name, (bridge, port, interface) in rows.items():
            if name in gone or name not in self._rows:
                words += ["--", "add-port", bridge, name, *port]
                words += ["--", "set", "Interface", name, *interface]
        if words:
            self.switch.vsctl(*words)
        self._rows = rows

    def send(self, device, frame):
        """Returns the devices that have sent the frame on."""
        for memory in ("fdb/flush", "revalidator/purge", "dpctl/flush-conntrack"):
            self._ask(memory)
        before = self._counters()
        self._ask("netdev-dummy/receive", device, frame.hex())

        # One thread takes the frame in, switches it, and answers these questions.
        def taken_in():
            now = self._counters()
            return now[device][0] != before[device][0] and now

        after = processes.wait_for(taken_in, "the frame to be taken in", interval=0.001)
        return {name for name in after if after[name][1] != before[name][1]}

    def _counters(self):
        found = _COUNTERS.findall(self._ask("dpctl/show", "-s"))
        return {name: counts for name, *counts in found}

    def _ask(self, method, *words):
        request, reply = {"id": 0, "method": method, "params": words}, b""
        self._socket.sendall(json.dumps(request).encode())
        while received := self._socket.recv(1 << 16):
            reply += received
            with contextlib.suppress(json.JSONDecodeError):
                assert not json.loads(reply)["error"], reply
                return json.loads(reply)["result"]
        raise RuntimeError("ovs-vswitchd has gone")


def _guest(row):
    ids = [f'external_ids:{key}="{value}"' for key, value in row.external_ids.items()]
    settings = [f"ofport_request={row.ofport[0]}", "type=dummy", *ids]
    return "br-int", [f"tag={row.column('tag')}"], settings


def frame(macs, addresses, protocol, port, tag=None):
    """The first of a connection. Each pair is the source's and the destination's."""
    made, is_v6 = packet.Packet(), ":" in addresses[0]
    ethertype = 0x86DD if is_v6 else 0x0800
    made /= ethernet.ethernet(macs[1], macs[0], 0x8100 if tag else ethertype)
    if tag:
        made /= vlan.vlan(vid=tag, ethertype=ethertype)
    ends = dict(zip(("src", "dst"), addresses))
    made /= (
        ipv6.ipv6(nxt=protocol, **ends) if is_v6 else ipv4.ipv4(proto=protocol, **ends)
    )
    made /= {
        1: icmp.icmp(data=icmp.echo(1, 1)),
        6: tcp.tcp(40000, port, bits=tcp.TCP_SYN),
        17: udp.udp(40000, port),
        58: icmpv6.icmpv6(icmpv6.ICMPV6_ECHO_REQUEST, data=icmpv6.echo(1, 1)),
        132: sctp.sctp(40000, port, chunks=[sctp.chunk_init(init_tag=1)]),
    }.get(protocol, bytes(20))
    made.serialize()
    return bytes(made.data)
