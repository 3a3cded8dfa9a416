"""A host whose ports share one large security group, and what is measured on it.

Each measure yields (name, figure). A time runs from the change until the switch shows
all of it, or until the port is ACTIVE.
"""

import re
import signal
import time

import psutil

from tests.benchmark.agent.copies import copy_port
from tests.benchmark.agent.rig import CONFIG, PATIENCE
from tests.sandbox.guest import Guest

INTERVAL = CONFIG["agent"]["polling_interval"]
NETWORKS = 5
#: How many ports are plugged at once, and how many one by one.
BURST, SINGLES = 50, 3
#: The TCP ports of the group's ten rules, and of the one that comes and goes.
RULES, EXTRA_RULE = range(8000, 8010), 9000
#: The firewall's table of ingress rules, where a port has two flows for each rule.
RULES_TABLE = 82
#: Ports have flows in each of these tables, which the switch must get back.
TABLES = (0, 60, 71, RULES_TABLE)
#: What each agent logs when the server has answered a report.
REPORTED = {
    "stock": r"Configuration for devices up (\[.*?\])",
    "fix": r"Reported ports up (\[.*?\])",
}


def create_group(api):
    group = api.security_group(remote=True)
    for number in RULES:
        _admit(api, group, number)
    return group


def _admit(api, group, number):
    return api.add_rule(
        group, protocol="tcp", port_range_min=number, port_range_max=number
    )


class FullHost:
    def __init__(self, rig):
        self.rig, self._api, self._switch = rig, rig.host.api, rig.host.switch
        rig.host.start("fix")
        self._templates = rig.new_guests(NETWORKS)
        rig.cycle(self._templates)  # So that nobody meets a cold server.
        self._newcomer, *self.spares = self._copies(BURST + NETWORKS)
        self._far, self._extra_rule = rig.far_port(security_groups=[]), None

    def _copies(self, count):
        """One network's after another's, in turn."""
        database = self.rig.connect()
        lists = [copy_port(database, g.id, count // NETWORKS) for g in self._templates]
        return [
            Guest(self.rig.host, {**port, "fixed_ips": [port]})
            for ports in zip(*lists)
            for port in ports
        ]

    def fill(self, ports, kind):
        """Up to this many, and have that agent wire them."""
        rig = self.rig
        self._unplug_spares()
        rig.agent.stop(signal.SIGKILL)
        guests = self._copies(ports - rig.count_ports())
        rig.set_status(guests, "ACTIVE")
        for start in range(0, len(guests), 300):  # A command line has its limit.
            rig.plug(guests[start : start + 300])
        rig.agent.start(kind)
        self._finish_start()

    def _finish_start(self):
        agent, ports = self.rig.agent, self.rig.count_ports()

        def all_reported():
            lists = re.findall(REPORTED[agent.kind], agent.output())
            return len(set(re.findall(r"'([^']+)'", "".join(lists)))) >= ports

        agent.wait_for(all_reported, "every port to be reported", PATIENCE, 1)
        agent.wait_for_line("Cleaning stale br-tun flows", timeout=PATIENCE)

    def _unplug_spares(self):
        """Ours does it, since stock would take minutes."""
        rig, spares = self.rig, [self._newcomer, *self.spares]
        if not rig.plugged(spares):
            return
        if rig.agent.kind == "stock":
            rig.agent.stop(signal.SIGKILL)
            rig.unplug(spares)
            rig.set_status(spares, "DOWN")
            rig.agent.start("fix")
            self._finish_start()
        else:
            rig.unplug(spares)
            rig.wait_for_status(spares, "DOWN")

    def _rest(self, pause=INTERVAL / 2):
        """The pause follows an idle iteration, so stock has its average wait."""
        self.rig.agent.settle(PATIENCE, idle=1)
        time.sleep(pause)
        return time.monotonic()

    def turn(self, kind):
        """No port is plugged twice under one agent.

        Stock forgets a port that has left. On its return it would take it for a new
        member of the group, and write every filter on the host again. It does that
        for each rule and member too, so it has only one such change in a turn. And
        what it does after the last measure is not waited for.
        """
        yield from self.restart(kind)
        yield from self.rule_changes(1 if kind == "stock" else 2)
        yield from self.member_changes(1 if kind == "stock" else 2)
        yield from self.switch_restart()
        yield from self.single_plugs(self.spares[BURST:][:SINGLES])
        yield from self.burst(self.spares[:BURST])
        yield from self.switch_restart(with_database=True)

    def restart(self, kind, name="The agent restarts"):
        """The guest is plugged while no agent runs."""
        rig = self.rig
        self._unplug_spares()
        self._rest(0)
        rig.agent.stop(signal.SIGKILL)
        rig.plug([self._newcomer])
        started = time.monotonic()
        rig.agent.start(kind)
        rig.wait_for_status([self._newcomer], "ACTIVE")
        yield f"{name}, until a new guest is ACTIVE (s)", time.monotonic() - started
        self._finish_start()

    def _wait_for_rule(self, number, ports):
        rig, match = self.rig, f"table={RULES_TABLE},tcp,tp_dst={number}"
        rig.wait_for(lambda: rig.count_flows(match) == 2 * ports, "the rule's flows")

    def rule_changes(self, count=2):
        ports = self.rig.count_ports()
        for _ in range(count):
            started, rule, self._extra_rule = self._rest(), self._extra_rule, None
            if rule:
                self._api.call("DELETE", f"security-group-rules/{rule}")
            else:
                self._extra_rule = _admit(self._api, self.rig.group, EXTRA_RULE)
            self._wait_for_rule(EXTRA_RULE, 0 if rule else ports)
            change = "revoked" if rule else "added"
            yield f"A rule is {change} (s)", time.monotonic() - started

    def wait_for_member(self, address, is_member):
        """Each network has two flows for it."""
        rig, match = self.rig, f"table={RULES_TABLE},ip,nw_src={address}"
        count = 2 * NETWORKS * is_member
        rig.wait_for(lambda: rig.count_flows(match) == count, "the member's flows")

    def member_changes(self, count=2):
        for _ in range(count):
            groups = [] if self._far["security_groups"] else [self.rig.group]
            started = self._rest()
            self._far = self._api.update_port(self._far["id"], security_groups=groups)
            self.wait_for_member(self._far["fixed_ips"][0]["ip_address"], len(groups))
            change = "joins" if groups else "leaves"
            yield f"A far port {change} the group (s)", time.monotonic() - started

    def switch_restart(self, with_database=False):
        rig, switch = self.rig, self._switch
        self._rest(0)
        before = {table: rig.count_flows(f"table={table}") for table in TABLES}
        switch.daemon.stop(signal.SIGKILL)
        if with_database:
            switch.database.stop(signal.SIGKILL)
        started = time.monotonic()
        (switch if with_database else switch.daemon).start()
        for table, count in reversed(before.items()):
            rig.wait_for(
                lambda t=table, count=count: rig.count_flows(f"table={t}") >= count,
                f"the flows of table {table}",
            )
        rig.wait_for(rig.all_rows_are_open, "the rows' tags")
        what = "Both daemons restart" if with_database else "ovs-vswitchd restarts"
        yield f"{what} (s)", time.monotonic() - started

    def one_plug(self, guest):
        started = time.monotonic()
        self.rig.plug([guest])
        self.rig.wait_for_status([guest], "ACTIVE")
        return time.monotonic() - started

    def single_plugs(self, guests):
        """After pauses that are spread evenly over the polling interval."""
        rig = self.rig
        for number, guest in enumerate(guests):
            self._rest(INTERVAL * (number + 0.5) / len(guests))
            yield "One plug, until ACTIVE (s)", self.one_plug(guest)
        match = f"reg5={guest.ofport}"
        started = self._rest()
        rig.unplug([guest])
        rig.wait_for(lambda: not rig.count_flows(match), "its filter to go")
        yield "One unplug, until its filter is gone (s)", time.monotonic() - started

    def burst(self, guests):
        rig, name = self.rig, f"{len(guests)} plugs at once"
        ports = rig.count_ports() + len(guests)
        with rig.counting_rpcs() as count:
            started = self._rest()
            count()
            rig.plug(guests)
            self._wait_for_rule(RULES[0], ports)
            rig.wait_for(rig.all_rows_are_open, "the rows' tags")
            yield f"{name}, until filtered (s)", time.monotonic() - started
            rig.wait_for_status(guests, "ACTIVE")
            yield f"{name}, until ACTIVE (s)", time.monotonic() - started
            self._rest(0)
            yield f"{name}, calls to the server", count()

    def idle(self, lengths, when="", at_first=lambda: None):
        rig = self.rig
        self._rest(0)
        for seconds in lengths:
            before = rig.cpu_seconds()
            at_first()
            time.sleep(seconds)
            yield f"Idle CPU{when} (%)", (rig.cpu_seconds() - before) / seconds * 100
            yield f"Resident memory{when} (MB)", rig.resident_megabytes()

    def end_the_monitors(self):
        """Each ends itself after 15 minutes, and then its bridge is dumped."""
        children = psutil.Process(self.rig.agent.process.pid).children(recursive=True)
        monitors = [child for child in children if "watch:!initial" in child.cmdline()]
        assert monitors
        for monitor in monitors:
            monitor.terminate()

    def switch_alone(self):
        """What no agent can do faster: list br-int's flows, and load a new bridge."""
        switch, started = self._switch, self._rest(0)
        flows = switch.dump("br-int")
        yield "Open vSwitch alone lists all flows (s)", time.monotonic() - started
        yield "Flows on br-int", len(flows)
        switch.add_bridge("br-alone")
        command = "ovs-ofctl", "-O", "OpenFlow13", "--bundle", "add-flows", "br-alone"
        text, started = "\n".join(flows), time.monotonic()
        switch.run(*command, "-", input=text)
        yield "Open vSwitch alone takes all flows (s)", time.monotonic() - started
        switch.vsctl("del-br", "br-alone")
