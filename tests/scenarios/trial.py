"""What a scenario is given: guests, probes, faults, and ways to say what must hold.

An expect_ method waits for a bounded time. If that runs out, it notes a broken promise
and returns False, and the scenario goes on.
"""

import contextlib
import os
import signal
import time

from tests.sandbox import oracle
from tests.sandbox.bench import Trial
from tests.sandbox.probes import Probes
from tests.sandbox.processes import wait_for
from tests.scenarios.results import PINGS_A_SECOND, Result

RPC_TIMEOUT = 4
#: Seconds to wait for what an agent does in one or two, when the machine is idle.
#: Where several suites share the machine, tox.ini allows more.
PATIENCE = int(os.environ.get("SCENARIO_PATIENCE", "12"))


def eventually(condition, timeout=PATIENCE, interval=0.1):
    try:
        return wait_for(condition, "a condition", timeout, interval)
    except TimeoutError:
        return False


class WatchedTrial(Trial):
    """Throughout, the residents must notice nothing.

    The witnesses ping each other and keep a stream open, one pings the closed guest in
    vain, and all three stay ACTIVE. At the end the scenario's own guests are removed,
    and must leave nothing behind.
    """

    def __init__(self, stage):
        super().__init__(stage.bench)
        self.stage, self.cloud, self.statuses = stage, stage.cloud, stage.statuses
        self.switch = self.host.switch
        self.witness = self.bench.witnesses[0]
        self.probes = Probes(1 / PINGS_A_SECOND)
        self.result = Result()
        #: The residents have come to harm, so the next scenario needs another host.
        self.spoilt = False
        self._began_at = self.agent.mark()
        self._allowed, self._forbidden, self._streams, self._held = {}, {}, [], {}

    # Guests

    def guest(self, alone=False, network=None, **fields):
        """A guest that is not yet plugged, by default on the witnesses' network."""
        if fields.get("port_security_enabled", True):
            fields.setdefault("security_groups", [self.stage.group])
        network = network or (self.api.network() if alone else self.bench.network)
        self.guests.append(self.host.guest(network, **fields))
        return self.guests[-1]

    def boot(self, **options):
        return self.start(self.guest(**options))[0]

    def start(self, *guests):
        """Plug guests, and wait until they are ACTIVE and the agent is at rest."""
        for guest in guests:
            guest.plug()
        self.agent.wait_for(
            lambda: all(self.statuses.of(guest) == "ACTIVE" for guest in guests),
            f"{guests} to be ACTIVE",
            timeout=60,
        )
        self.rest()
        return guests

    def rest(self, timeout=PATIENCE):
        """Give the agent the time to act. One that never comes to rest is no error."""
        with contextlib.suppress(TimeoutError):
            self.agent.settle(timeout, idle=1)

    def update(self, guest, **fields):
        """Change a port, and wait until the server's push has reached the agent."""
        name, since = f"changed-{time.monotonic()}", self.agent.mark()
        self.api.update_port(guest.id, name=name, **fields)
        self.agent.wait_for_line(f"{guest.id}.*{name}", since, timeout=60)

    def bind_elsewhere_too(self, guest):
        """Add an INACTIVE binding, as Nova does for a migration. Returns its host."""
        elsewhere = self.cloud.paper_host(self.host)
        self.api.create(f"ports/{guest.id}/bindings", "binding", host=elsewhere)
        self.update(guest)
        return elsewhere

    # Packets

    def watch(self, source, target=None):
        """Ping from now on, by default the witness, and count the seconds dark."""
        pair = source, target or self.witness
        if pair not in self._allowed:
            self._allowed[pair] = self.probes.allowed(*pair)
        self._allowed[pair].expected = True
        return self._allowed[pair]

    def expect_reach(self, source, target=None, timeout=PATIENCE, when=""):
        """A new ping is answered. The pair stays watched."""
        pings, now = self.watch(source, target), time.monotonic()
        return self.expect(
            lambda: pings.last_answered > now,
            f"still dark{when and ' '}{when}: {pings}",
            timeout,
        )

    def expect_never_dark(self, pings):
        """Not one of these pings has been lost so far."""
        self.expect_reach(pings.source, pings.target)
        self.expect(lambda: not pings.seconds_dark, f"pings were lost: {pings}", 0)

    def expect_live(self, *guests):
        """Each guest is ACTIVE, and exchanges pings with the witness both ways."""
        for guest in guests:
            self.watch(guest)
            self.watch(self.witness, guest)
        for guest in guests:
            if self.expect_reach(guest):
                self.expect_reach(self.witness, guest)
            self.expect_status(guest, "ACTIVE")

    def forbid(self, source, target, **spoofed):
        """From now on, every ping that arrives is a forbidden packet."""
        pings = self.probes.forbidden(source, target, **spoofed)
        self._forbidden[pings] = 0
        return pings

    def expect_closed(self, source, target, timeout=PATIENCE, **spoofed):
        """Pings stop arriving, after a change that takes a moment. Then forbid()."""
        pings = self.forbid(source, target, **spoofed)
        if self._expect_silence(pings, timeout):
            self._forbidden[pings] = time.monotonic()
        return pings

    def _expect_silence(self, pings, timeout):
        started = time.monotonic()

        def silent():
            return time.monotonic() - max([started, *pings.arrivals[-1:]]) > 1

        return self.expect(silent, f"still open: {pings}", timeout)

    def keep_trying(self, pings, count=PINGS_A_SECOND):
        """Wait until a probe has sent some more pings."""
        goal = pings.sent + count
        wait_for(lambda: pings.sent >= goal, f"pings from {pings}")

    def stream(self, server, client, address=None):
        """Open a stream that must last until end_stream(), or to the scenario's end."""
        stream = self.probes.stream(server, client, address)
        wait_for(lambda: stream.last_delivered, f"a first record from {stream}", 30)
        self._streams.append(stream)
        return stream

    def end_stream(self, stream):
        now = time.monotonic()
        if not eventually(lambda: stream.advanced_since(now)):
            self.result.broken_connections.append(str(stream))
        self._streams.remove(stream)
        self.probes.stop(stream)

    # Statuses and other promises

    def expect(self, condition, complaint, timeout=PATIENCE):
        held = eventually(condition, timeout)
        if not held:
            self.result.broken_promises.append(complaint)
        return bool(held)

    def expect_status(self, guest, status, timeout=PATIENCE):
        held = eventually(lambda: self.statuses.of(guest) == status, timeout)
        if not held:
            self.result.wrong_statuses.append(f"{guest} is not {status}")
        return held

    def expect_reports(self, guest, earlier, wanted):
        """After its `earlier` reports on the port, the agent has sent just these."""
        sent = self.cloud.server.reports(guest.id)[earlier:]
        if sent != wanted:
            self.result.wrong_statuses.append(f"sent for {guest}: {', '.join(sent)}")

    def expect_repair(self, guest, reason):
        self.expect(
            lambda: reason in self.agent.repairs(guest.id, self._began_at),
            f"no repair was counted as {reason}",
            timeout=4,
        )

    def hold_status(self, guest):
        """From now to the scenario's end, any change of its status is a wrong one."""
        self._held[guest] = len(self.statuses.history(guest))

    # Faults

    @contextlib.contextmanager
    def agent_stopped(self, ready=True, sweep=True):
        """Kill the agent, and start it afterwards.

        Then wait until it is `ready`, and for its `sweep` of the earlier run's flows.
        """
        self.agent.stop(signal.SIGKILL)
        yield
        self.agent.start()
        if ready:
            self.host.wait_until_ready()
        if sweep:
            self.expect_sweep()

    def restart_agent(self):
        with self.agent_stopped():
            pass

    def expect_sweep(self, timeout=3 * PATIENCE):
        """The sweep waits for the server's answers, which a busy machine can delay."""
        self.agent.wait_until_work_brings_the_sweep()
        self.update(self.witness)
        self.expect(
            lambda: "Cleaning stale br-tun flows" in self.agent.output(),
            "the earlier run's flows were never swept",
            timeout,
        )
        self.rest()

    @contextlib.contextmanager
    def server_away(self):
        with self.cloud.server.rpc.frozen():
            yield
        self.wait_for_the_server()

    @contextlib.contextmanager
    def server_refusing(self, table="ml2_port_binding_levels"):
        """The server fails each call that needs a table: by default, each report.

        A server that is only silent carries the calls out when it comes back.
        """
        sql = self.cloud.database.sql
        sql(f"RENAME TABLE neutron.{table} TO neutron.hidden")
        try:
            yield
        finally:
            sql(f"RENAME TABLE neutron.hidden TO neutron.{table}")

    @contextlib.contextmanager
    def broker_away(self):
        self.cloud.queue.stop()
        try:
            yield
        finally:
            self.cloud.queue.start().wait_until_ready()
        self.wait_for_the_server()

    def wait_for_the_server(self):
        """Wait for a state report to get through, and for the loop to have its turn."""

        def heartbeat():
            return self.api.agent(self.host.name)["heartbeat_timestamp"]

        last = heartbeat()
        self.agent.wait_for(lambda: heartbeat() != last, "a state report", interval=0.5)
        self.rest(60)

    @contextlib.contextmanager
    def switch_away(self):
        """Kill ovs-vswitchd, and start it afterwards.

        The userspace datapath's conntrack table goes with it, and so does every stream.
        """
        for stream in list(self._streams):
            self.end_stream(stream)
        # By default the switch waits up to 8 s between its tries to reach the agent,
        # which would drown the difference between two agents.
        for bridge in ("br-int", "br-tun", "br-phys"):
            self.switch.vsctl("set", "Controller", bridge, "max_backoff=1000")
        self.switch.daemon.stop(signal.SIGKILL)
        yield
        self.switch.daemon.start()
        self.switch.rescan()

    def expect_recovery(self, timeout=PATIENCE, when="after the switch's restart"):
        """The witnesses reach each other again, and then the filters are back too."""
        held = self.expect_reach(*self.bench.witnesses, timeout=timeout, when=when)
        if held:
            pings = self.probes.forbidden(self.witness, self.bench.closed)
            held = self._expect_silence(pings, timeout)
            self.probes.stop(pings)
        self.spoilt |= not held
        return held

    def expect_other_flows(self):
        """The scenario has changed the bridges for good, so do not compare flows."""
        self._flows = None
        self.spoilt = True

    # Before and after the scenario's steps

    def begin(self):
        self.watch(*self.bench.witnesses)
        self.stream(*self.bench.witnesses)
        self.forbid(self.witness, self.bench.closed)
        for guest in self.bench.guests:
            self.hold_status(guest)

    def end(self, drifts=False):
        """`drifts` says that the scenario has changed flows behind the agent's back."""
        for stream in list(self._streams):
            self.end_stream(stream)
        for guest in self.guests:
            self._note_changes(guest)
        is_ours = self.agent.kind == "fix" and self.agent.process.poll() is None
        compares = is_ours and self.stage.compares_often and not self.stage.source
        if compares:
            oracle.wait_for_comparison(self.agent)
        if is_ours and self.stage.fresh:
            self._compare_with_a_fresh_agent()
        for guest in self.guests:
            guest.discard()
        if self._flows is not None:
            self._note_leftovers()
        if not self.expect_reach(*self.bench.witnesses, when="at the end"):
            self.spoilt = True
        for guest in self.bench.guests:
            self._note_changes(guest)
            self.spoilt |= self.statuses.of(guest) != "ACTIVE"
        if compares and not drifts:
            self.result.broken_promises += oracle.drift(self.agent, self._began_at)
        self.result.dark = [round(p.seconds_dark, 2) for p in self._allowed.values()]
        for pings, since in self._forbidden.items():
            assert pings.sent, f"no forbidden ping was sent from {pings}"
            self.result.forbidden += pings.passed(since)

    def _compare_with_a_fresh_agent(self):
        for pings in self._allowed.values():
            pings.expected = False
        left, lost = oracle.differences_from_a_fresh_agent(self.host)
        self.result.leftovers += left
        self.result.broken_promises += [f"a fresh agent writes {flow}" for flow in lost]

    def _note_changes(self, guest):
        if guest in self._held:
            changes = self.statuses.history(guest)[self._held[guest] :]
            if changes:
                self.result.wrong_statuses.append(f"{guest} went {', '.join(changes)}")

    def _note_leftovers(self):
        def measure():
            flows = self.switch.flows()
            rows = self.switch.qos_rows() - self._qos_rows
            return (
                sorted(flows - self._flows) + ["a QoS or Queue row"] * rows,
                sorted(self._flows - flows - self.bench.debris),
                [g for g in self.guests if self.statuses.of(g) == "ACTIVE"],
            )

        self.rest()
        # An agent that is known to leave things behind is given less time to be sure.
        patience = 3 if self.agent.kind == "stock" else PATIENCE
        eventually(lambda: not any(measure()), patience, interval=0.3)
        left, lost, active = measure()
        self.result.leftovers += left
        self.bench.debris.update(left)
        self.result.wrong_statuses += [f"{g} has left, but is ACTIVE" for g in active]
        if lost:
            self.result.broken_promises.append(f"{len(lost)} flows lost: {lost[0]} ...")
            self.spoilt = True
