"""One seed's run: rounds of steps, each followed by a rest and a verdict."""

import contextlib
import dataclasses
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

from tests.churn.faults import FAULTS, RPC_TIMEOUT
from tests.churn.guests import LIVE, OUT, Pool
from tests.sandbox.processes import run
from tests.sandbox.scenarios import Bench, Trial

#: Short timeouts, so that waiting them out takes less time.
CONFIG = {
    "DEFAULT": {"rpc_response_timeout": RPC_TIMEOUT},
    "ovs": {"of_request_timeout": 15},
}


@dataclasses.dataclass
class Result:
    """The first three are counted at the end. The rest count ports, at every rest."""

    flows_left: int = 0
    flows_lost: int = 0
    qos_rows_left: int = 0
    #: Live, but not ACTIVE or not reachable.
    dark: int = 0
    #: Unplugged, but ACTIVE.
    still_active: int = 0
    #: Unplugged, but named in a flow.
    leaked: int = 0


class Churn:
    def __init__(self, host, seed):
        self.host, self.seed = host, seed
        self.history = []
        self.result = Result()
        self._random = random.Random(seed)
        self._bench = Bench(host)
        self._pool = Pool(self._bench, self._random)

    def __str__(self):
        return "\n".join([f"seed {self.seed}", *self.history])

    def run(self, steps, round_length, rounds_per_fault):
        trial = Trial(self._bench)
        faults = itertools.cycle(self._random.sample(FAULTS, len(FAULTS)))
        for number, done in enumerate(range(0, steps, round_length)):
            fault = None if number % rounds_per_fault else next(faults)
            self._round(min(round_length, steps - done), fault)
            self._rest()
        for guest in self._pool.guests:
            self._pool.remove(guest)
        self._rest()
        outcome = trial.outcome()
        self.history += [f"left: {flow}" for flow in sorted(outcome.flows_left)]
        self.history += [f"lost: {flow}" for flow in sorted(outcome.flows_lost)]
        self.result.flows_left = len(outcome.flows_left)
        self.result.flows_lost = len(outcome.flows_lost)
        self.result.qos_rows_left = outcome.qos_rows_left
        return self.result

    def _round(self, length, fault):
        during = length // 3 if fault else 0
        before = self._random.randint(0, length - during)
        self._steps(before)
        if fault:
            self.history.append(f"fault: {fault.__name__}")
            with fault(self.host):
                self._steps(during, switch_only=True)
            self.history.append("fault over")
        self._steps(length - before - during)

    def _steps(self, count, switch_only=False):
        for _ in range(count):
            self._do(*self._pool.choose(switch_only))

    def _do(self, name, guest):
        self.history.append(f"{name} {guest.name}")
        getattr(self._pool, name)(guest)

    def _rest(self):
        for guest in self._pool.having(LIVE):
            if not self._peers(guest):
                absent = self._pool.having(*set(self._pool.states.values()) - {LIVE})
                mate = next(g for g in absent if g.network == guest.network)
                self._do(
                    "plug" if self._pool.states[mate] == OUT else "regain_device", mate
                )
        # The server may still be working when the agent has come to rest.
        for _look in range(4):
            self.host.agent.settle(timeout=600)
            wrong = self._wrong()
            if not any(wrong.values()):
                break
        self.history.append(f"rest: {wrong}")
        for kind, guests in wrong.items():
            setattr(self.result, kind, getattr(self.result, kind) + len(guests))

    def _wrong(self):
        live = self._bench.witnesses + self._pool.having(LIVE)
        gone = [guest for guest, state in self._pool.states.items() if state == OUT]
        statuses = self.host.api.statuses()
        flows = "\n".join(self.host.switch.flows())
        with ThreadPoolExecutor(len(live)) as threads:
            reachable = dict(zip(live, threads.map(self._reachable, live)))
        return {
            "dark": [g for g in live if statuses[g.id] != "ACTIVE" or not reachable[g]],
            "still_active": [g for g in gone if statuses.get(g.id) == "ACTIVE"],
            "leaked": [g for g in gone if g.mac in flows],
        }

    def _peers(self, guest):
        live = self._bench.witnesses + self._pool.having(LIVE)
        return [g for g in live if g is not guest and g.network == guest.network][:2]

    def _reachable(self, guest):
        # A deleted port's address may have gone to a new one.
        run("ip", "-n", guest.namespace, "neighbour", "flush", "all")
        return any(guest.reaches(peer) for peer in self._peers(guest))


@contextlib.contextmanager
def churn(cloud, kind, seed):
    """A run on a host of its own. If it breaks off, its seed and steps are printed."""
    host = cloud.host(CONFIG)
    try:
        this = Churn(host.start(kind), seed)
        try:
            yield this
        except Exception:
            print(this)
            raise
    finally:
        host.stop()
