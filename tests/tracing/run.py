"""Take random steps with each agent, and judge `trace` and `audit` after each.

Our agent hears every push, so the audit must find nothing. Stock loses some, and has
faults of its own, so there the audit must find just what packets show.
"""

import collections
import functools
import logging
import os
import random
import re
from types import SimpleNamespace
from unittest import mock

from oslo_config import cfg

from neutron_ovs_fix.agent import options
from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.audit.faults import firewalls
from neutron_ovs_fix.commands.audit.faults.survey import Surveyor
from neutron_ovs_fix.commands.audit.firewall import spans
from neutron_ovs_fix.commands.audit.firewall.compare import Comparison
from neutron_ovs_fix.commands.audit.read.cloud import Cloud
from neutron_ovs_fix.commands.audit.read.live import Switch
from neutron_ovs_fix.commands.check.simulation.host import Host
from neutron_ovs_fix.commands.output.status import Failure
from neutron_ovs_fix.commands.trace.command import Trace
from tests.rulesets import packets
from tests.rulesets.bridge import RealBridge
from tests.rulesets.world import World
from tests.sandbox import processes
from tests.tracing import api, wire

#: After each step: packets that are traced and sent, and more that are only sent.
_TRACED, _ONLY_SENT = 2, 8
#: In each round of this many steps, stock loses some pushes, and later is restarted.
_ROUND = 12
_ROUTER = "02:00:00:00:ff:ff"
_OUTSIDE = {4: "203.0.113.9", 6: "2001:db8:f::9"}
_ECHO = {1: 8, 58: 128}
_END = re.compile(r"(\S+) \((?:port )?([\w-]+)")


class Run:
    def __init__(self, line, seed, story):
        self._story = story
        self._wire, self._random = line, random.Random(seed)
        self._bridge = RealBridge(line.switch.home / "br-int.mgmt")
        config = line.switch.home / "agent.conf"
        config.write_text(
            f"[DEFAULT]\nhost = {Host.NAME}\n"
            f"[ovs]\novsdb_connection = unix:{line.switch.home}/db.sock\n"
        )
        self._config = f"--config-file={config}"
        os.environ.update((name, str(value)) for name, value in line.switch.env.items())
        self.counts = collections.Counter()

    def take(self, agent_class, steps):
        self._bridge.empty()
        with Host() as self._host:
            server = self._server = self._host.server
            listing = functools.partial(api.listing, server)
            self._host.enter_context(
                mock.patch.object(Cloud, "_list", side_effect=listing)
            )
            self._bridge.connect(self._host)
            self._world = World(self._host, self._bridge, self._random)
            for group in list(server.groups)[::2]:
                server.add_rule(group, None, direction="egress", protocol=None)
            for _ in range(3):
                self._world.boot()
            self._host.start_agent(agent_class)
            self._host.settle(20)
            done = 0
            while done < steps:
                agent = self._host.agent
                is_stock = agent_class is StockAgent
                server.slow_to_push = is_stock and done % _ROUND in (1, 2)
                print(self._world.step(), file=self._story)
                if server.slow_to_push:
                    print(self._world.delete_rule(), "unheard", file=self._story)
                    server._changed.clear()
                    server.slow_to_push = False
                elif is_stock and done % _ROUND == 0:
                    self._world.restart_agent()
                self._host.settle(6 if self._host.agent is agent else 20)
                self._wire.mirror(self._host)
                if self._world.rows:
                    self._judge(is_healthy=agent_class is Agent)
                    done += 1
                    self.counts["rule sets"] += 1

    def _judge(self, is_healthy):
        faulty = self._audit()
        assert not (is_healthy and faulty), faulty
        for number in range(_TRACED + _ONLY_SENT):
            packet = self._choose(should_pass=number % 2)
            if number < _TRACED:
                self._trace(packet, is_healthy)
            allowed = packets.is_allowed(self._server, packet)
            if allowed not in (None, self._passes(packet)):
                assert packet.port in faulty, f"the audit has missed {packet}"
                self.counts["wrong packets that the audit had found"] += 1

    def _choose(self, should_pass):
        """Most random packets are forbidden, so every other one is drawn many times."""
        for _ in range(1 + 30 * should_pass):
            port = self._server.ports[self._random.choice(list(self._world.rows))]
            packet = packets.choose(self._random, self._server, port)
            if packet.protocol in _ECHO:
                packet = packet._replace(first=_ECHO[packet.protocol], code=0)
            if port.port_security and packets.is_allowed(self._server, packet):
                break
        return packet

    # The audit

    def _audit(self):
        """Returns the problems by their port's ID, once packets have borne them out."""
        surveyor, differences = Surveyor(Cloud([], 60), None), []
        survey = surveyor.survey(Switch([self._config], 60).take_snapshot(), Host.NAME)
        assert survey.answer, survey.snapshot.damage
        original = Comparison.differences

        def noted(comparison, guest):
            found = list(original(comparison, guest))
            differences.extend((guest.port.id, each) for each in found)
            return found

        with mock.patch.object(Comparison, "differences", noted):
            assert not surveyor.compare_firewalls(survey), survey.gaps
        for port_id, difference in differences:
            self._confirm(self._server.ports[port_id], difference)
        return {p.interface.port_id: p.detail for p in survey.problems if p.interface}

    def _confirm(self, port, difference):
        address = str(spans.address(difference.addresses[0][1] - 1))
        protocol, first = divmod(difference.services[-1][1] - 1, 1 << 16)
        if difference.subject not in ("ingress", "egress") or not (
            port.address6 or difference.version == 4
        ):
            return
        if protocol in _ECHO:
            # Connection tracking takes no other type for the start of a connection.
            echo = spans.of_icmp(protocol, _ECHO[protocol])[0]
            if not any(spans.has(span, echo) for span in difference.services):
                return
            first = _ECHO[protocol]
        if (
            difference.flow.table == firewalls.SOURCE_CHECK
            or difference.flow.source_mac
        ):
            return
        packet = packets.Packet(
            port.id, difference.subject, address, protocol, first, 0
        )
        said = packets.is_allowed(self._server, packet)
        assert said is not difference.passes, (packet, difference)
        # Either its first packet or the later ones may be what is wrong.
        if "+est" not in difference.flow.match and self._can_send(packet):
            # A member's address pair of /0 admits only what has that member's MAC.
            dump = "\n".join(self._bridge.dump())
            macs = re.findall(r"table=82,.*dl_src=([\w:]+)", dump) * difference.passes
            passes = any(self._passes(packet, mac) for mac in (_ROUTER, *set(macs)))
            assert passes == difference.passes, (packet, difference)
            self.counts["findings that a packet has confirmed"] += 1

    def _can_send(self, packet):
        """Stock may not have heard of the port's address."""
        own = self._own(self._server.ports[packet.port], packet.version)
        return packet.direction == "ingress" or any(
            f"_src={own} " in flow for flow in self._bridge.dump() if "table=71" in flow
        )

    # The trace

    def _trace(self, packet, is_healthy):
        others = [p for p in self._server.ports if p != packet.port]
        peer = self._random.choice([packet.peer] * 3 + others[-1:])
        ends = (
            [packet.port, peer] if packet.direction == "egress" else [peer, packet.port]
        )
        if peer != packet.peer and packet.protocol == 58:
            packet = packet._replace(peer=_OUTSIDE[4], protocol=1, first=8)
        words = [*ends, f"--protocol={packet.protocol}", self._config, "--os-cloud=any"]
        words += [f"--port={packet.first}"] * (packet.protocol in (6, 17, 132))
        command = Trace(SimpleNamespace(), None)
        try:
            _columns, rows = command.take_action(
                command.get_parser("trace").parse_args(words)
            )
        except Failure as failure:
            # The steps give several ports one address.
            assert re.search("fits several ports|are the same port", str(failure)), (
                failure
            )
            return self._trace(
                packet._replace(peer=_OUTSIDE[packet.version]), is_healthy
            )
        steps = {row[0]: row for row in rows}
        print(words, *rows, sep="\n", file=self._story)
        assert not (is_healthy and steps["api"][1] == "disagrees")
        self._compare(packet, steps, command.status)

    def _compare(self, packet, steps, status):
        (source, sender), (destination, receiver) = (
            (address, self._port_named(name))
            for address, name in _END.findall(steps["packet"][2])
        )
        ends = {"egress": (sender, destination), "ingress": (receiver, source)}
        here = {
            d: port
            for d, (port, _) in ends.items()
            if port and port.id in self._world.rows
        }
        addresses, service = (source, destination), (packet.protocol, packet.first)
        is_direct = sender and receiver and sender.network is receiver.network
        macs = [
            self._mac(*end) if end[0] else _ROUTER
            for end in ((sender, source), (receiver, destination))
        ]
        if is_direct and len(here) == 2:
            sent = self._wire.send(
                self._device(sender), wire.frame(macs, addresses, *service)
            )
            real = {"both": self._device(receiver) in sent}
            assert (status == 0) == real["both"], sent
        else:
            far = macs if is_direct else [_ROUTER] * 2
            ways = {"egress": (macs[0], far[1]), "ingress": (far[0], macs[1])}
            real = {
                d: self._send(port, d, ways[d], addresses, service)
                for d, port in here.items()
            }
            assert {d: steps[d][1] == "passed" for d in here} == real
            is_refused = any(
                steps[d][1] == "dropped" for d in ends.keys() - here.keys()
            )
            assert (status == 0) == (all(real.values()) and not is_refused)
        self.counts[
            "traced packets, delivered"
            if all(real.values())
            else "traced packets, dropped"
        ] += 1
        for direction, (port, peer) in ends.items():
            if port:
                seen = packet._replace(port=port.id, direction=direction, peer=peer)
                self._check_rules(port, seen, steps[direction])

    def _check_rules(self, port, packet, step):
        """Each rule that is named must allow the packet, all on its own."""
        allowed, named = packets.is_allowed(self._server, packet), step[3].split(",")
        if (
            allowed is None
            or not port.port_security
            or "no address of the port" in step[2]
        ):
            return
        assert any(named) == allowed, step
        for rule in (self._server.rules[rule] for rule in named if rule):
            alone = SimpleNamespace(**vars(self._server))
            alone.groups = {
                g: SimpleNamespace(rules=[rule] * (g == rule.group))
                for g in port.groups
            }
            assert packets.is_allowed(alone, packet), step
            self.counts["rules named"] += 1

    def _port_named(self, name):
        start = name[len("tap") :] if name.startswith("tap") else name
        return next(
            (p for p in self._server.ports.values() if p.id.startswith(start)), None
        )

    # Real packets

    def _passes(self, packet, peers_mac=_ROUTER):
        port = self._server.ports[packet.port]
        macs, addresses = (
            (port.mac, peers_mac),
            (self._own(port, packet.version), packet.peer),
        )
        if packet.direction == "ingress":
            macs, addresses = macs[::-1], addresses[::-1]
        return self._send(
            port, packet.direction, macs, addresses, (packet.protocol, packet.first)
        )

    def _send(self, port, direction, macs, addresses, service):
        """Between a port and another host."""
        device, (_patch, way) = self._device(port), wire.WAYS_OUT[port.network.type]
        if direction == "egress":
            return way in self._wire.send(device, wire.frame(macs, addresses, *service))
        tag = self._world.rows[port.id].column("tag")
        tag = port.network.segmentation_id if port.network.type == "vlan" else tag
        return device in self._wire.send(
            way, wire.frame(macs, addresses, *service, tag)
        )

    def _device(self, port):
        return self._world.rows[port.id].name

    @staticmethod
    def _own(port, version):
        return port.address if version == 4 else port.address6

    @staticmethod
    def _mac(port, address):
        if address in (port.address, port.address6):
            return port.mac
        pairs = (pair.partition(" ") for pair in port.address_pairs)
        number = spans.of_prefix(address)[0]
        fitting = (
            mac
            for prefix, _, mac in pairs
            if spans.has(spans.of_prefix(prefix), number)
        )
        return next(fitting, "") or port.mac


def main(seed, steps, agents):
    logging.disable(logging.WARNING)
    cfg.CONF.register_opts(options.OPTIONS, options.GROUP)
    path = processes.log_dir() / "tracing.log"
    print(f"Seed {seed}. The steps and the traces are in {path}", flush=True)
    with wire.wire() as line, path.open("w") as story:
        run = Run(line, seed, story)
        for agent in agents:
            run.take(StockAgent if agent == "stock" else Agent, steps)
    print(", ".join(f"{what}: {count}" for what, count in sorted(run.counts.items())))
