"""A host with guests that stay, and what others leave behind on it."""

import contextlib
import dataclasses
import itertools
import signal
import uuid

from tests.sandbox.agent import COMPLETED
from tests.sandbox.guest import Guest
from tests.sandbox.processes import wait_for


@dataclasses.dataclass
class Outcome:
    flows_left: set = dataclasses.field(default_factory=set)
    flows_lost: set = dataclasses.field(default_factory=set)
    qos_rows_left: int = 0
    #: Guests that have left, but whose port is not DOWN.
    still_active: list = dataclasses.field(default_factory=list)
    #: Guests that were plugged, but not ACTIVE or not reachable.
    dark: list = dataclasses.field(default_factory=list)

    def __str__(self):
        counts = (
            (name, value if isinstance(value, int) else len(value))
            for name, value in vars(self).items()
        )
        return ", ".join(f"{name} {n}" for name, n in counts if n) or "clean"


CLEAN = Outcome()


class Bench:
    """A running host with two guests that must not notice anything."""

    def __init__(self, host, network_kind="vxlan", **port_fields):
        self.host = host
        self.network_kind = network_kind
        self.port_fields = port_fields
        self.network = host.api.network(network_kind)
        self.witnesses = [host.boot(self.network, **port_fields) for _ in range(2)]
        self.swept()

    def swept(self):
        """Wait until a start's sweep, which may take a busy iteration, is over."""
        self.host.wait_for_sweep(self.witnesses[0].id)
        self.host.agent.settle()

    def run(self, scenario):
        trial = Trial(self)
        scenario(trial)
        return trial.outcome()


class Trial:
    """One scenario on a bench. Every guest that it makes must have left by the end."""

    def __init__(self, bench):
        self.bench = bench
        self.host, self.agent, self.api = bench.host, bench.host.agent, bench.host.api
        self.guests = []
        self._dark = []
        self._flows = self.host.switch.flows()
        self._qos_rows = self.host.switch.qos_rows()

    def guest(self, alone=False, **fields):
        """`alone` gives it a network of its own, so that a leaked local VLAN shows."""
        bench = self.bench
        network = self.api.network(bench.network_kind) if alone else bench.network
        guest = self.host.guest(network, **{**bench.port_fields, **fields})
        self.guests.append(guest)
        return guest

    def boot(self, **options):
        guest = self.guest(**options).plug()
        guest.wait_for_status("ACTIVE")
        self.agent.settle()
        return guest

    def expect_live(self, *guests):
        """Each guest is ACTIVE, and passes traffic both ways."""
        witness = self.bench.witnesses[0]

        def live(guest):
            return (
                guest.status == "ACTIVE"
                and guest.reaches(witness)
                and witness.reaches(guest)
            )

        self._dark += self._at_rest(lambda: [g for g in guests if not live(g)], [])

    @contextlib.contextmanager
    def agent_stopped(self):
        self.agent.stop(signal.SIGKILL)
        yield
        self.host.start()

    def outcome(self):
        return self._at_rest(self._measure, CLEAN)

    def _at_rest(self, measure, hoped_for):
        """A busy server may answer after the agent has come to rest: look again."""
        for _look in range(3):
            self.agent.settle()
            found = measure()
            if found == hoped_for:
                break
        return found

    def _measure(self):
        flows = self.host.switch.flows()
        statuses = self.api.statuses()
        return Outcome(
            flows_left=flows - self._flows,
            flows_lost=self._flows - flows,
            qos_rows_left=self.host.switch.qos_rows() - self._qos_rows,
            still_active=[g for g in self.guests if statuses.get(g.id) == "ACTIVE"],
            dark=self._dark
            + [
                guest
                for guest, peer in itertools.permutations(self.bench.witnesses)
                if statuses[guest.id] != "ACTIVE" or not guest.reaches(peer)
            ],
        )

    def delete_row_mid_iteration(self, victim, first=lambda: None, then=lambda: None):
        """Delete the row after the agent has read the ofports, before it looks it up.

        A port that the agent has never heard of makes it ask the server just there,
        and the server is held still.
        """
        address = [{"ip_address": "198.18.255.254"}]
        stranger = Guest(
            self.host,
            {
                "id": str(uuid.uuid4()),
                "mac_address": "02:00:00:00:00:01",
                "fixed_ips": address,
            },
        )
        with contextlib.ExitStack() as until_the_row_is_gone:
            with self.agent.paused(first):
                since = self.agent.mark()
                then()
                stranger.plug()
                until_the_row_is_gone.enter_context(self.host.cloud.server.rpc.frozen())
            # Stock may go round once more before its monitor's output is read.
            self.agent.wait_for_line(f'"{stranger.name}"', since)
            wait_for(lambda: self._held_up(since), "the agent to ask the server")
            victim.delete_row()
            self.agent.wait_for_line(f'"delete","{victim.name}"', since)
        self.agent.wait_for_line(COMPLETED, self.agent.mark())
        stranger.unplug()
        stranger.discard()

    def _held_up(self, since):
        """Our agent does not wait for the server, so its iteration may have ended."""
        output = self.agent.output(since)
        if self.agent.kind == "stock":
            return "port information retrieved" in COMPLETED.split(output)[-1]
        return bool(COMPLETED.search(output))
