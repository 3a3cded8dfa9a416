"""One seed's run: rounds of steps, each followed by a rest and a verdict."""

import contextlib
import itertools
import random
import time
import uuid

from tests.churn import survey
from tests.churn.connections import Connections
from tests.churn.exposure import Exposure
from tests.churn.faults import FAULTS, RPC_TIMEOUT
from tests.churn.findings import Finding, Journal
from tests.churn.guests import STEPS, Pool
from tests.churn.model import ANYONE, LIVE, MEMBERS, PARKED, WHILE_RULE, Port
from tests.churn.settings import Settings
from tests.churn.watch import ForbiddenTraffic, SteadyTraffic
from tests.sandbox import oracle
from tests.sandbox.bench import Bench
from tests.sandbox.probes import Probes

#: Short timeouts, so that waiting them out takes less time.
CONFIG = {
    "DEFAULT": {"rpc_response_timeout": RPC_TIMEOUT},
    "ovs": {"of_request_timeout": 15},
}
#: Seconds for which something may stay wrong at a rest. A report that was sent as an
#: outage ended must have the time to time out and be sent again.
PATIENCE = 2 * RPC_TIMEOUT
#: During an outage: less than one call to the server takes to time out.
OUTAGE_PATIENCE = RPC_TIMEOUT - 2


class Churn:
    def __init__(self, host, probes, seed, heals, loses_pushes):
        self.host, self._loses_pushes = host, loses_pushes
        self._heals, self._checked_up_to = heals, 0
        self.journal = Journal(seed)
        self._probes = probes
        self._random = random.Random(seed)
        self._settings = settings = Settings(host)
        self._bench = Bench(host, security_groups=settings.groups(ANYONE, member=True))
        self._witnesses = self._boot_witnesses()
        self._exposure = Exposure(host.agent)
        self._pool = Pool(self._bench, settings, self._exposure, self._random)
        self._forbidden = ForbiddenTraffic(probes, settings, self._exposure)
        self._steady = SteadyTraffic(probes, self._witnesses)
        self._connections = Connections(probes)
        self._step_numbers = itertools.count(1)

    def __str__(self):
        return str(self.journal)

    def _boot_witnesses(self):
        """Four guests that stay. They keep every group in use and in the agent's cache.

        The first two are members for good, so the remote group is never empty.
        """
        guests = [(guest, ANYONE) for guest in self._bench.witnesses]
        for admits in (MEMBERS, WHILE_RULE):
            groups = self._settings.groups(admits)
            guest = self.host.boot(self._bench.network, security_groups=groups)
            guests.append((guest, admits))
        return [
            Port(guest, admits, f"198.18.202.{n}", place=LIVE, member=admits == ANYONE)
            for n, (guest, admits) in enumerate(guests, 1)
        ]

    @property
    def _ports(self):
        return self._witnesses + self._pool.ports

    def run(self, steps, round_length, rounds_per_fault, without=(), fresh=0):
        """`without` names the steps and faults to leave out.

        After every `fresh` rounds, the flows are compared with a fresh agent's.
        """
        self._pool.left_out = set(without)
        faults = [fault for fault in FAULTS if fault.name not in without]
        faults = [fault for fault in faults if self._heals or not fault.tampers]
        for port in self._pool.ports:
            self.journal.note(f"{port.guest} {port.guest.id} of {port.network}")
        self.host.agent.settle()
        baseline = survey.Baseline(self.host.switch)
        for port in self._pool.ports:
            if port.resident:
                self._do("plug", port)
        self._rest()
        faults = itertools.cycle(self._random.sample(faults, len(faults)))
        for number, done in enumerate(range(0, steps, round_length)):
            fault = None if number % rounds_per_fault else next(faults, None)
            self._round(min(round_length, steps - done), fault)
            self._rest()
            self._check_the_table(tampered=fault and fault.tampers)
            if fresh and (number + 1) % fresh == 0:
                self._compare_with_a_fresh_agent()
        self._empty_the_host()
        self.journal.record(survey.lasting(baseline.differences, PATIENCE))
        return self.journal.result

    def _check_the_table(self, tampered):
        """Unless the round has tampered with the switch, it must equal the table."""
        agent = self.host.agent
        if self._heals:
            oracle.wait_for_comparison(agent)
            found = [] if tampered else oracle.drift(agent, self._checked_up_to)
            self.journal.record(Finding("drift", text) for text in found)
            self._checked_up_to = agent.mark()

    def _compare_with_a_fresh_agent(self):
        self._stop_watching()
        self.journal.note("fresh agent")
        left, lost = oracle.differences_from_a_fresh_agent(self.host)
        self.journal.record(Finding("flows_left", flow) for flow in left)
        self.journal.record(Finding("flows_lost", flow) for flow in lost)
        for port in self._pool.ports:
            port.known = False
        self._rest()

    def _stop_watching(self):
        """Until the next rest, no agent could keep its promises."""
        self.journal.record(self._steady.finish())
        self.journal.record(self._forbidden.finish())
        self._connections.close()

    def _empty_the_host(self):
        self._connections.close(self._pool.ports.__contains__)
        for port in self._pool.ports:
            self._pool.remove(port)
        self._settings.restore(self._pool.ports)
        self._rest()

    def _round(self, length, fault):
        """A fault ends its round, so that the rest after it judges the recovery."""
        if not fault:
            self._steps(length)
        elif fault.outage:
            # An outage follows a rest, at which the agent has heard of every change.
            with self._suffering(fault):
                self._ride_out(length)
        else:
            during = length // 3
            self._steps(length - during)
            with self._suffering(fault):
                self._steps(during, switch_only=True)

    @contextlib.contextmanager
    def _suffering(self, fault):
        if fault.tampers:
            self._stop_watching()
        if fault.wipes_switch:
            self.journal.record(self._steady.finish())
            self._connections.close()
        if fault.restarts_agent:
            for port in self._pool.ports:
                port.known = False
            # Only its rows say which local VLAN, and so which conntrack zone, a network
            # had. Where all of them are replaced meanwhile, no agent can find it again.
            self._connections.close(lambda port: port.network != self._bench.network)
        self.journal.note(f"fault: {fault.name}")
        with fault.during(self.host):
            yield
        self.journal.note("fault over")
        if fault.restarts_agent:
            # Neutron's firewall gives a new member's flows a cookie that it releases at
            # once. No member may join before the sweep, which would delete them.
            self._bench.swept()
        if fault.outage:
            self._wait_for_pushes()

    def _wait_for_pushes(self):
        """A push that is sent before the agent listens again is lost to any agent."""
        agent, witness = self.host.agent, self._witnesses[0]
        since, name = agent.mark(), str(uuid.uuid4())

        def heard():
            if name in agent.output(since):
                return True
            self.host.api.update_port(witness.guest.id, name=f"{name} {time.time()}")
            return False

        agent.wait_for(heard, "a push to reach the agent", interval=1)

    def _ride_out(self, length):
        """Guests that the agent knows must be wired while the server is away.

        A port that it has to ask about cannot be, but must delay no other.
        """
        self._steps(length, switch_only=True)
        known = [port for port in self._ports if port.known]
        for port in known:
            if port.place == PARKED:
                self._do("resume", port)
        self.journal.note(f"look during the outage, at {len(known)} known ports")
        self._look(known, OUTAGE_PATIENCE)

    def _steps(self, count, switch_only=False):
        for _ in range(count):
            self._do(*self._pool.choose(switch_only))

    def _do(self, name, port):
        self.journal.note(f"{next(self._step_numbers)} {name} {port}")
        if STEPS[name].ends_connections:
            self._connections.close(lambda end: end is port)
        start = time.monotonic()
        self._pool.do(name, port)
        self._forbidden.lift(start, self._pool.deleted)
        self._exposure.tick()
        if name == "delete_port":
            self._probes.forget(port.guest)
            port.guest.discard()

    def _look(self, ports, patience, also=list):
        """Record what stays wrong with these ports, and return those that are well."""
        up = [port for port in ports if port.up]
        since = time.monotonic()

        def look():
            self._exposure.tick()
            found = survey.traffic(self._probes, self._settings, ports)
            return found + self._connections.broken(up, since) + also()

        findings = survey.lasting(look, patience + self._connections.backoff(up))
        self._connections.close_stalled(up, since)
        self.journal.record(findings)
        dark = {finding.subject for finding in findings if finding.kind == "dark"}
        return [port for port in up if str(port) not in dark]

    def _rest(self):
        if self._loses_pushes:
            oracle.wait_for_agreement(self.host.agent)
        self.host.agent.settle(timeout=600)
        self.journal.note("rest")
        ever = self._pool.ports + self._pool.deleted

        def records():
            wrong = survey.statuses(self.host.api, self._ports)
            return wrong + survey.leaks(self.host.switch, ever)

        well = self._look(self._ports, PATIENCE, records)
        for port in well:
            port.known = True
        self.journal.record(self._connections.open(well))
        self.journal.record(self._steady.finish())
        self._steady.start()
        self.journal.record(self._forbidden.finish())
        self._exposure.at_rest()
        self._forbidden.start(self._witnesses, self._pool.ports)

    def close(self):
        for port in self._ports:
            port.guest.discard()


@contextlib.contextmanager
def churn(cloud, kind, seed, source=None, loses_pushes=False):
    """A run on a host of its own. If it breaks off, its seed and steps are printed.

    `source` is another checkout, whose agent runs in place of the installed one.
    """
    often = {"sync_interval": 2} if loses_pushes else {}
    host = cloud.host({**CONFIG, "ovs_fix": {**oracle.COMPARING, **often}})
    if source:
        host.agent.env["PYTHONPATH"] = str(source)
    heals = kind == "fix" and not source
    try:
        with Probes(interval=0.1) as probes:
            this = Churn(host.start(kind), probes, seed, heals, loses_pushes)
            try:
                yield this
            except Exception:
                print(this)
                raise
        this.close()
    finally:
        host.stop()
