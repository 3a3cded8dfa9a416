"""A random host on the dummy datapath, whose flows the stock agent has written."""

import contextlib
import json
import re
import shlex
import signal

import netaddr

from tests.sandbox.guest import Guest
from tests.sandbox.processes import wait_for

#: Neutron takes a MAC in each of netaddr's dialects, and keeps it as it was typed.
WITH_COLONS = [netaddr.mac_unix, netaddr.mac_unix_expanded]
DIALECTS = [netaddr.mac_eui48, netaddr.mac_cisco, netaddr.mac_bare, netaddr.mac_pgsql]
DIALECTS += WITH_COLONS
STRANGER = "02:00:00:00:ff:01"
#: What BGPVPN and networking-sfc write, and an operator's copies of the agent's shapes.
OTHERS = (
    "table=94,priority=2,reg6={vlan},dl_dst={mac},actions=output:{link}",
    "table=94,priority=3,dl_src={mac},actions=NORMAL",
    "table=10,priority=1,dl_vlan={vlan},dl_dst={mac},actions=pop_vlan,output:{ofport}",
    "table=0,priority=30,in_port={ofport},udp,tp_dst=9,actions=drop",
    "table=60,priority=90,dl_dst={mac},actions=output:{ofport}",
    "table=73,priority=100,reg6={vlan},dl_dst={mac},actions=output:{link}",
    "table=25,priority=2,in_port={ofport},dl_src={mac},actions=goto_table:60",
)
FIRST_OTHER_COOKIE = 0xBEEF00


class Dummy(Guest):
    """Its device exists only inside ovs-vswitchd."""

    def plug(self, ofport=None):
        self.host.switch.vsctl(*self.row(ofport), "type=dummy")
        self.number = self.ofport
        return self

    @property
    def senders(self):
        """Each MAC and address from which it may send."""
        pairs = self.port.get("allowed_address_pairs", ())
        return [(self.mac, self.address)] + [
            (printed(pair["mac_address"]), pair["ip_address"]) for pair in pairs
        ]


def printed(mac):
    return netaddr.EUI(mac).format(netaddr.mac_unix_expanded)


class RandomHost:
    def __init__(self, host, chance):
        self.host, self.switch, self.api = host, host.switch, host.api
        self._chance, self._pairs = chance, 0
        # The openvswitch firewall hands a pair's MAC to ovs-ofctl, which takes only
        # colons. With any other spelling, it writes no flow for that batch of ports.
        self._dialects = DIALECTS if host.hybrid else WITH_COLONS
        self.live, self.stopped = [], []
        #: The MACs that other programs' flows are for.
        self._others = [STRANGER]

        self.switch.daemon.stop()
        self.switch.daemon.command[-1] = "--enable-dummy=override"
        self.switch.daemon.start()
        host.start("stock")
        self._networks = [self.api.network(k) for k in ("vxlan", "vxlan", "vlan")]
        self._groups = [self.api.security_group(remote) for remote in (False, True)]
        self._policy = self.api.qos_policy()

    def populate(self, count):
        """Stock misses two departures, and newcomers take those ofports."""
        self.loner = self._guest(self.api.network("vlan")).plug()
        self._boot([self._guest().plug() for _ in range(count)])
        self.loner.wait_for_status("ACTIVE")
        newcomers, agent = [self._guest(), self._guest()], self.host.agent
        with agent.paused():
            since = agent.mark()
            agent.kill_monitor()
            numbers = [self.depart().number for _ in newcomers]
        agent.wait_for_line('"initial"', since)
        agent.settle()
        self._boot([guest.plug(n) for guest, n in zip(newcomers, numbers)])
        pairs = [self._pair(dialect) for dialect in DIALECTS]
        self._boot([self._guest(self._networks[0], allowed_address_pairs=pairs).plug()])
        self.speller = self.live.pop()
        # From here on nothing mends or tidies the host.
        agent.stop(signal.SIGKILL)
        self.live.append(self.loner)

        tunnel = "type=vxlan", "options:remote_ip=198.51.100.254", "options:key=flow"
        self.switch.vsctl(
            "add-port", "br-tun", "far", "--", "set", "Interface", "far", *tunnel
        )
        self._ofctl("add-flow", "br-tun", "priority=1,in_port=far,actions=goto_table:4")
        networks = {guest.network for guest in self.guests}
        self._segments = {n: self.api.get(f"networks/{n}") for n in networks}

    @property
    def guests(self):
        return [*self.live, *self.stopped, self.speller]

    def _guest(self, network=None, **fields):
        chance = self._chance
        if not fields and chance.random() < 0.25:
            fields["port_security_enabled"] = False
        elif not fields:
            dialects = chance.choices(self._dialects, k=chance.randrange(3))
            fields["allowed_address_pairs"] = list(map(self._pair, dialects))
            fields["security_groups"] = [chance.choice(self._groups)]
        if chance.random() < 0.3:
            fields["qos_policy_id"] = self._policy
        network = network or chance.choice(self._networks)
        fields = self.host.port_fields(network, **fields)
        return Dummy(self.host, self.api.create("ports", "port", **fields))

    def _pair(self, dialect):
        self._pairs += 1
        text = netaddr.EUI(0x02BF0A000000 + self._pairs).format(dialect)
        case = self._chance.choice([str.lower, str.upper])
        return {"mac_address": case(text), "ip_address": f"198.18.200.{self._pairs}"}

    def _boot(self, guests):
        for guest in guests:
            guest.wait_for_status("ACTIVE")
        self.host.agent.settle()
        self.live += guests

    def _ofctl(self, *words):
        return self.switch.run("ovs-ofctl", "-O", "OpenFlow13", *words)

    # What happens to it

    def depart(self):
        """A guest's row goes, and its flows stay."""
        guest = self.live.pop(self._chance.randrange(len(self.live)))
        self.switch.vsctl("del-port", guest.name)
        return guest

    def stop(self, guest=None):
        guest = guest or self._chance.choice(self.live)
        self.live.remove(guest)
        self.stopped.append(guest)
        self._set_devices([guest], "absent")

    def delete_a_port(self):
        """Its row stays, without a device."""
        self.stop()
        self.api.call("DELETE", f"ports/{self.stopped.pop().id}")

    def add_another_program_s_flows(self):
        cookie = self._chance.choice([0, FIRST_OTHER_COOKIE + len(self._others)])
        mac, guest = (
            f"02:00:00:00:fe:{len(self._others):02x}",
            self._chance.choice(self.live),
        )
        self._others.append(mac)
        values = {
            "mac": mac,
            "vlan": self.switch.vsctl("get", "Port", guest.name, "tag"),
            "ofport": guest.number,
            "link": self.switch.ofport("patch-tun"),
        }
        for flow in self._chance.sample(OTHERS, 4):
            self._ofctl(
                "add-flow", "br-int", f"cookie={cookie},{flow.format(**values)}"
            )

    def restore_flows(self):
        """As a restart of Open vSwitch does, after which no age is what it was."""
        bridges = self._chance.sample(["br-int", "br-tun", "br-phys"], 3)
        save = "/usr/share/openvswitch/scripts/ovs-save", "save-flows"
        script = self.switch.run(*save, *bridges)
        for bridge in bridges:
            self._ofctl("del-flows", bridge)
        self.switch.run("sh", "-ec", script)

    def _set_devices(self, guests, kind):
        for guest in guests:
            settings = f"type={kind}", f"ofport_request={guest.number}"
            self.switch.vsctl("set", "Interface", guest.name, *settings)
            wanted = guest.number if kind == "dummy" else -1
            wait_for(lambda g=guest, n=wanted: g.ofport == n, f"ofport {wanted}")

    # What it does with packets

    @contextlib.contextmanager
    def _all_running(self):
        self._set_devices(self.stopped, "dummy")
        yield
        self._set_devices(self.stopped, "absent")

    def traces(self):
        """The datapath's actions for what each guest sends and is sent."""
        packets = [packet for guest in self.guests for packet in self._packets(guest)]
        script = "\n".join(
            f"echo '#'; ovs-appctl ofproto/trace --names {shlex.join(packet)}"
            for packet in packets
        )
        with self._all_running():
            outputs = self.switch.run("sh", "-e", input=script).split("#\n")[1:]
        assert len(outputs) == len(packets)
        actions = (re.findall(r"Datapath actions: (.*)", output) for output in outputs)
        # The switch numbers each recirculation anew.
        return {
            packet: re.sub(r"recirc\(\w+\)", "recirc", json.dumps(each))
            for packet, each in zip(packets, actions)
        }

    def _packets(self, guest):
        network = self._segments[guest.network]
        segment = network["provider:segmentation_id"]
        outside = "br-phys", f"in_port=physnet,dl_vlan={segment}"
        if network["provider:network_type"] == "vxlan":
            outside = "br-tun", f"in_port=far,tun_id={segment}"
        own = "br-int", f"in_port={guest.number}"
        peers = [g.senders[0] for g in self.guests if g.network == guest.network]
        far = [(mac, "198.18.250.1") for mac in self._others]
        ways = [(own, far[0], peers[0])]  # From an address that is not its own.
        for sender in guest.senders:
            ways += [(outside, (STRANGER, peers[-1][1]), sender)]
            ways += [(own, sender, to) for to in (*peers[:2], far[0], far[-1])]
        for (bridge, port), (source, source_ip), (target, target_ip) in ways:
            start = f"{port},dl_src={source},dl_dst={target}"
            yield bridge, f"{start},icmp,nw_src={source_ip},nw_dst={target_ip},nw_ttl=9"
            yield bridge, f"{start},arp,arp_spa={source_ip},arp_tpa={target_ip}"
