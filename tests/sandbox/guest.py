"""A guest: a Neutron port, a device, an OVS row and a namespace to ping from."""

import contextlib
import ipaddress
import re
import signal
import subprocess
from pathlib import Path

from tests.sandbox.namespaces import turn_off_checksum_offload
from tests.sandbox.processes import run, wait_for


class Guest:
    """Its namespace outlives its device, as a suspended guest's sockets do."""

    def __init__(self, host, port):
        self.host = host
        self.port = port
        self.id = port["id"]
        self.network = port.get("network_id")
        self.mac = port["mac_address"]
        #: What its row says that its MAC is, if that is to be something else.
        self.attached_mac = None
        self.address = port["fixed_ips"][0]["ip_address"]
        self.name = f"tap{self.id[:11]}"
        self.bridge = "br-int"
        self.has_device = False
        #: It has a device, and a row with an ofport.
        self.connected = False

    def __repr__(self):
        return f"<{self.name} {self.address} on {self.host.name}>"

    @property
    def namespace(self):
        return f"{self.host.name}-{self.name}"

    @property
    def ofport(self):
        return self.host.switch.ofport(self.name)

    @property
    def status(self):
        return self.host.api.status(self.id)

    def wait_for_status(self, status, **options):
        wait_for(lambda: self.status == status, f"{self} to be {status}", **options)

    def ip(self, *commands):
        run("ip", "-n", self.namespace, "-batch", "-", input="\n".join(commands) + "\n")

    def add_namespace(self):
        if not Path("/run/netns", self.namespace).exists():
            run("ip", "netns", "add", self.namespace)

    def add_device(self, name=None):
        self.add_namespace()
        subnet = ipaddress.ip_network(f"{self.address}/16", strict=False)
        self.host.ip(
            f"link add {name or self.name} up type veth"
            f" peer name eth0 address {self.mac} netns {self.namespace}"
        )
        self.ip(
            "link set eth0 addrgenmode none",
            f"address add {self.address}/16 dev eth0",
            "link set eth0 up",
            # A delayed acknowledgement would revive a stream that conntrack has lost.
            f"route replace {subnet} dev eth0 quickack 1",
            # Repeat ARP requests soon, or each outage would last whole seconds.
            "ntable change name arp_cache dev eth0 retrans 100",
        )
        turn_off_checksum_offload(self.namespace, "eth0")
        self.has_device = True

    def delete_device(self):
        self.has_device = self.connected = False
        self.host.ip(f"link delete {self.name}")

    def discard(self):
        """Remove whatever is left of the guest on its host, namespace included."""
        self.connected = False
        self.host.switch.vsctl("--if-exists", "del-port", self.name)
        if self.has_device:
            self.delete_device()
        run("ip", "netns", "delete", self.namespace, check=False)

    def row(self, ofport=None):
        """The ovs-vsctl words that add the row."""
        return [
            *("--", "add-port", self.bridge, self.name),
            *("--", "set", "Interface", self.name),
            f"external_ids:iface-id={self.id}",
            f'external_ids:attached-mac="{self.attached_mac or self.mac}"',
            "external_ids:iface-status=active",
            *([f"ofport_request={ofport}"] if ofport else []),
        ]

    def add_row(self, ofport=None):
        self.host.switch.vsctl(*self.row(ofport))
        self.connected = self.has_device

    def replace_row(self):
        """Delete and add the row in one transaction, as libvirt plugs."""
        self.host.switch.vsctl("del-port", self.name, *self.row())

    def delete_row(self):
        self.connected = False
        self.host.switch.vsctl("del-port", self.name)

    def plug(self, ofport=None):
        self.add_device()
        self.add_row(ofport)
        return self

    def unplug(self):
        """Row first, as os-vif does it."""
        self.delete_row()
        self.delete_device()

    def lose_device(self):
        """A stop, a suspend or half of libvirt's detach: the row stays, at -1."""
        self.delete_device()
        self.host.switch.notice_loss(self.name)

    def regain_device(self):
        self.add_device()
        wait_for(lambda: self.host.switch.rescan() or self.ofport > 0, "an ofport")
        self.connected = True

    def detach(self):
        self.lose_device()
        self.delete_row()

    def ping(self, other, *options):
        """The command that pings another guest."""
        return ["ip", "netns", "exec", self.namespace, "ping", *options, other.address]

    def reaches(self, other):
        command = self.ping(other, "-c1", "-i0.2", "-w3")
        return "bytes from" in run(*command, check=False)

    @contextlib.contextmanager
    def pinging(self, other):
        """Ping 20 times a second meanwhile. Yields a list that gets the lost pings."""
        lost = []
        log = self.host.home / "ping.log"

        def answered():
            return {int(n) for n in re.findall(r"icmp_seq=(\d+) ttl", log.read_text())}

        with log.open("w") as output:
            ping = subprocess.Popen(self.ping(other, "-n", "-i0.05"), stdout=output)
        try:
            first = min(wait_for(answered, "a first answer"))
            yield lost
            last = max(answered())
            wait_for(lambda: max(answered()) > last + 1, "a last answer")
        finally:
            ping.send_signal(signal.SIGINT)
            ping.wait()
        lost += sorted(set(range(first, max(answered()))) - answered())


class HybridGuest(Guest):
    """A guest behind a Linux bridge, where the iptables_hybrid firewall filters."""

    def __init__(self, host, port):
        super().__init__(host, port)
        self.suffix = self.id[:11]
        self.name = f"qvo{self.suffix}"

    def add_device(self):
        tap, bridge, veth = (kind + self.suffix for kind in ("tap", "qbr", "qvb"))
        super().add_device(tap)
        self.host.ip(
            f"link add {bridge} up type bridge",
            f"link add {self.name} up type veth peer name {veth}",
            f"link set {veth} master {bridge} up",
            f"link set {tap} master {bridge}",
        )

    def delete_device(self):
        self.connected = False
        self.host.ip(f"link delete tap{self.suffix}", f"link delete qbr{self.suffix}")
        super().delete_device()
