"""Take one server through steps, and note after each what the agents have made of it.

On the second host, a friend and a stranger ping the server throughout. Its security
group admits the friend alone. The guest cannot answer, so they are counted at its tap.
"""

import contextlib
import dataclasses
import re
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

from tests.functional.hypervisor.tables import Tables
from tests.sandbox import audit
from tests.sandbox.hypervisor.server import Server
from tests.sandbox.probes import Probes
from tests.sandbox.processes import SLOWNESS, Daemon, log_dir, wait_for
from tests.scenarios.trial import eventually

#: How the server's port should be after a step. MORE is WIRED, beside another port.
WIRED, MORE, PARKED, MOVED, GONE = "wired", "more", "parked", "moved", "gone"
#: It is wired, but no guest is behind its tap, which then takes no packet.
IDLE = "idle"
#: It is MOVED, but the first host's agent is down, and so that host is not judged.
STRANDED = "stranded"
#: It is MOVED, but the old guest still runs on the first host, and must be shut in.
DOUBLED = "doubled"
_AWAY = MOVED, STRANDED, DOUBLED
#: How long an agent has to put things right once it has come to rest.
PATIENCE = 4
_FLOODS = re.compile(r"br-tun table=22, .*dl_vlan=VLAN ")


@dataclasses.dataclass
class Outcome:
    flows_left: list
    flows_lost: list
    vlans_left: int
    wrong_statuses: dict
    dark: bool
    forbidden: int = 0
    bystanders_pings_lost: int = 0

    @property
    def faults(self):
        return {name: value for name, value in vars(self).items() if value}

    def __str__(self):
        counts = (
            f"{name.replace('_', ' ')} {len(v) if isinstance(v, list) else v}"
            for name, v in self.faults.items()
        )
        return ", ".join(counts) or "right"


class Life(contextlib.ExitStack):
    def __init__(self, site):
        super().__init__()
        self._site, self._api = site, site.api
        #: By the step's name: how it ended, and the events that Nova got in it.
        self.outcomes, self.events = {}, {}
        network = self._api.network()
        self._senders = [site.hosts[1].boot(network) for _ in range(2)]
        self._friend, self._stranger = self._senders
        group = self._api.closed_group()
        friend = f"{self._friend.address}/32"
        self._api.add_rule(group, protocol="icmp", remote_ip_prefix=friend)
        self.port = self.new_port(network, security_groups=[group])
        self.tap = f"tap{self.port['id'][:11]}"
        self.server = Server(site.admin, site.nodes, self.port["id"])
        segment = self._api.get(f"networks/{network}")["provider:segmentation_id"]
        self._tables = Tables(site.hosts, self.port["id"], segment)
        self._note_empty_tables()
        self._booted = None
        self._begin_to_ping()

    def _note_empty_tables(self):
        self._site.settle()
        # A new network floods to every tunnel, until l2population first names a host.
        self._empty = {f for f in self._tables.read() if not _FLOODS.search(f)}

    def boot_on_another_port(self):
        """The steps then judge the port that is pinged, which is yet to be attached."""
        # A network of this host alone would flood to every tunnel, but only at first.
        network = self._site.bystanders["vxlan"][0].network
        self.server.boot(self.new_port(network)["id"])
        self._note_empty_tables()

    def new_port(self, network=None, **fields):
        network = network or self._api.network()
        owner = self._site.admin.project_id
        return self._api.create(
            "ports", "port", network_id=network, tenant_id=owner, **fields
        )

    def _begin_to_ping(self):
        address = self.port["fixed_ips"][0]["ip_address"]
        self._captures = [
            Daemon(
                f"{host.name}-tcpdump",
                *("ip", "netns", "exec", host.name, "tcpdump", "-Zroot", "-lnq"),
                *("-iany", "--immediate-mode", f"outbound and icmp and dst {address}"),
            ).start()
            for host in self._site.hosts
        ]
        for capture in self._captures:
            self.callback(capture.stop)
            capture.wait_for(lambda c=capture: "listening" in c.log.read_text(), "it")
        for sender in self._senders:
            self.callback(sender.discard)
        probes = self.enter_context(Probes(interval=0.05 * SLOWNESS))
        for sender in self._senders:
            target = SimpleNamespace(
                namespace=sender.namespace,
                address=address,
                mac=self.port["mac_address"],
            )
            probes.forbidden(sender, target)
        self._bystanders = {
            kind: probes.allowed(*pair) for kind, pair in self._site.bystanders.items()
        }
        self.callback(lambda: self.server.id and self.server.delete())

    def _arrived(self, sender):
        """How many of the sender's pings have so far, on each of the hosts."""
        line = rf" {self.tap} +Out +IP {re.escape(sender.address)} >"
        return [len(re.findall(line, c.log.read_text())) for c in self._captures]

    def _pings_lost(self):
        """On an emulated processor, an answer that takes seconds is no fault."""
        now, pairs = time.monotonic(), self._bystanders
        wait_for(lambda: all(p.last_answered > now for p in pairs.values()), "answers")
        lost = set(pairs["vxlan"].overtaken)
        if "vlan" not in pairs:
            return lost
        # Even with no agent, the userspace datapath drops a tunnelled packet while it
        # reads the kernel's routes anew, as it does whenever a device comes or goes.
        in_a_row = {at for at in lost if any(0 < at - was < 0.25 for was in lost)}
        return in_a_row | pairs["vlan"].overtaken

    def step(self, name, action, state, **others):
        """`others` has more ports, under the status that they should have."""
        log = log_dir() / "nova-api.log"
        since, began = log.stat().st_size, time.monotonic()
        forbidden, lost = sum(self._arrived(self._stranger)), self._pings_lost()
        action()
        self._site.settle()
        statuses = {port["id"]: want for want in others for port in others[want]}
        statuses[self.port["id"]] = "DOWN" if state in (PARKED, GONE) else "ACTIVE"
        allowed, outcomes = self._arrived(self._friend), []

        def is_right():
            outcomes.append(self._judge(state, statuses, allowed))
            return not outcomes[-1].faults

        eventually(is_right, PATIENCE, interval=1)
        self.outcomes[name] = outcome = outcomes[-1]
        self._booted = self._booted or self._tables.read()
        outcome.forbidden = sum(self._arrived(self._stranger)) - forbidden
        lost = self._pings_lost() - lost
        outcome.bystanders_pings_lost = len(lost)
        said = log.read_bytes()[since:].decode()
        self.events[name] = re.findall(r"Creating event network-vif-(\w+):", said)
        took = time.monotonic() - began
        print(f"{name} ({took:.0f} s): {outcome}; Nova got {self.events[name]}")
        for flow in (outcome.flows_left + outcome.flows_lost)[:40]:
            print(f"    {flow}")
        for kind, pair in self._bystanders.items() if lost else ():
            for sent_at in sorted(at for at in set(pair.overtaken) if at > began):
                ago = timedelta(seconds=time.monotonic() - sent_at)
                print(f"    no answer to the {kind} ping of {datetime.now() - ago}")

    def assert_all_right(self):
        assert {name: o.faults for name, o in self.outcomes.items() if o.faults} == {}
        for host in self._site.hosts:
            audit.expect_silent_audit(host)

    def _judge(self, state, statuses, allowed):
        flows = self._tables.read()
        needed, permitted = self._expected(state, flows)
        left = flows - permitted
        found = self._api.statuses()
        at = 1 if state in _AWAY else {WIRED: 0, MORE: 0}.get(state)
        return Outcome(
            flows_left=sorted(left),
            flows_lost=sorted(needed - flows),
            vlans_left=sum("tun_id=" in flow and "->vlan_vid" in flow for flow in left),
            wrong_statuses={
                port[:11]: found[port]
                for port in statuses
                if found[port] != statuses[port]
            },
            dark=at is not None and self._arrived(self._friend)[at] == allowed[at],
        )

    def _expected(self, state, flows):
        """The flows that must be there, and all that may be."""
        empty, booted, mac = self._empty, self._booted, self.port["mac_address"]
        if booted is None:
            return empty, flows
        if state == PARKED:  # Its network may stay ready for its return.
            return empty, empty | {f for f in booted if not re.search(f"PORT|{mac}", f)}
        if state in _AWAY:
            return self._expected_away(state, flows)
        return {
            WIRED: (booted, booted),
            IDLE: (booted, booted),
            MORE: (booted, flows),
            GONE: (empty, empty),
        }[state]

    def _expected_away(self, state, flows):
        """The second host has what the first had for the port."""
        first, second = (host.name for host in self._site.hosts)
        places = f"{first} br-int", f"{first} iptables"
        own = {f.replace(first, second) for f in self._booted if f.startswith(places)}
        mac = self.port["mac_address"]
        needed = self._empty | {f for f in own if re.search(f"PORT|{mac}", f)}
        left = {f for f in flows if f.startswith(first)}
        if state == DOUBLED:  # A network stays for as long as one of its devices does.
            needed.add(f"{first} br-int priority=2,in_port=PORT actions=drop")
            return needed, needed | {f for f in left if re.search("br-tun.*VLAN", f)}
        return needed, (needed | left if state == STRANDED else needed)
