"""Run a history once for each call and each way to fail it.

The process forks at the call, so what comes before it is run only once.
"""

import contextlib
import functools
import gc
import itertools
import os
import pickle
import random
import sys
import traceback
from typing import NamedTuple

import stevedore

from tests.convergence.histories import BOTH, HISTORIES
from tests.convergence.judge import MEMO
from tests.convergence.world import World

#: The places in the code from which a call has been failed in every way.
_SITES = set()


class Run(NamedTuple):
    #: The arguments that repeat it.
    name: str
    #: The calls that were failed.
    calls: str
    findings: dict


class Outcome(NamedTuple):
    calls: int
    runs: list


class Child:
    """A fork, which hands back one result and what it has added to the memo."""

    def __init__(self):
        sys.stdout.flush()
        self._known = len(MEMO)
        self._reader, self._writer = os.pipe()
        self.pid = os.fork()

    def finish(self, function):
        """In the child. It ends here."""
        try:
            result = function()
            learnt = dict(itertools.islice(MEMO.items(), self._known, None))
            with open(self._writer, "wb") as pipe:
                pickle.dump((result, learnt), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(0)

    def result(self):
        """In the parent."""
        os.close(self._writer)
        with open(self._reader, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(self.pid, 0)
        if not answer:
            sys.exit("A run has ended without a result.")
        result, learnt = pickle.loads(answer)
        MEMO.update(learnt)
        return result


def in_child(function):
    child = Child()
    if not child.pid:
        child.finish(function)
    return child.result()


def _is_new_site(call):
    """A site is the call's name with the whole stack that has led to it."""
    stack = [(f.f_code.co_name, line) for f, line in traceback.walk_stack(None)]
    site = hash((call.channel, call.name, *stack))
    is_new = site not in _SITES
    _SITES.add(site)
    return is_new


class Stage:
    """A history that is ready to begin. Make one only in a child."""

    def __init__(self, name, agent_class):
        gc.disable()  # A collection would copy every page that a fork shares.
        function, firewall = HISTORIES[name]
        self._name, self.world = name, World(agent_class, firewall)
        self._seam = self.world.host.seam
        self._steps = function(self.world)
        next(self._steps)
        self.world.rest()
        self.calls, self._fresh = in_child(self._rehearse)

    def _rehearse(self):
        """The number of calls when none fails, and what a fresh agent makes."""
        self._fresh = None
        self._play(lambda *_call: None)
        self.world.begin_afresh()
        self.world.judge.end()
        return self._seam.count, self.world.judge.state()

    def _play(self, choose):
        self.world.judge.begin()
        self._seam.choose = choose
        with contextlib.suppress(StopIteration):
            next(self._steps)
        self.world.rest()
        self._seam.choose = None
        self.world.judge.end(self._fresh)
        return self.world.judge.findings

    def one(self, number=None, way=None):
        failed = []

        def choose(count, call, ways):
            if count != number:
                return None
            if way not in ways:
                sys.exit(f"Call {count} ({call}) can only be: {', '.join(ways)}.")
            failed.append(str(call))
            return way

        findings = self._play(choose)
        name = f"{self._name} {number} {way}" if number else self._name
        return Run(name, "".join(failed), findings)

    def every(self, wanted, thorough):
        """Unless it is thorough, a call from a known site is failed in only one way.

        Every push is lost once.
        """
        runs, mine = [], []

        def choose(count, call, ways):
            if mine:
                return None
            if not _is_new_site(call) and not thorough:
                ways = dict.fromkeys([ways[count % len(ways)], *{"lost"} & {*ways}])
            for way in ways:
                if way in wanted:
                    child = Child()
                    if not child.pid:
                        mine.extend([child, f"{self._name} {count} {way}", str(call)])
                        return way
                    runs.append(child.result())
            return None

        try:
            findings = self._play(choose)
        except BaseException:
            print("In the run", *mine[1:] or [self._name], file=sys.stderr)
            raise
        if mine:
            mine[0].finish(lambda: Run(*mine[1:], findings))
        return [Run(self._name, "", findings), *runs], _SITES

    def at_random(self, seed):
        """Two or three faults, and at each call other threads may come first."""
        dice, failed = random.Random(f"{self._name} {seed}"), []
        numbers = dice.sample(range(1, self.calls + 4), dice.choice((2, 3)))

        def choose(count, call, ways):
            if count not in numbers:
                return None
            way = dice.choice(ways)
            failed.append(f"{call} {way}")
            return way

        def pause():
            if dice.random() < 0.5:
                self.world.host.threads.wait(dice.choice((0.001, 0.01, 0.1)))

        self._seam.pause = pause
        findings = self._play(choose)
        return Run(f"{self._name} --seed {seed}", ", ".join(failed), findings)


def explore(names, agent_class, seeds, ways, thorough):
    """Yields each history's name and outcome."""

    def run_history(name):
        stage = Stage(name, agent_class)
        runs, sites = in_child(lambda: stage.every(ways, thorough))
        runs += [in_child(lambda s=seed: stage.at_random(s)) for seed in range(seeds)]
        return Outcome(stage.calls, runs), sites

    _load_drivers()
    for name in names:
        outcome, sites = in_child(functools.partial(run_history, name))
        _SITES.update(sites)
        yield name, outcome
        MEMO.clear()  # In another history the same names stand for other ports.


def _load_drivers():
    """Each history would otherwise search all installed packages for them."""
    for namespace in (
        "neutron.agent.l2.extensions",
        "neutron.qos.agent_drivers",
        "neutron.agent.firewall_drivers",
    ):
        wanted = ["qos", "ovs", *BOTH]
        stevedore.NamedExtensionManager(
            namespace, wanted, warn_on_missing_entrypoint=False
        )
