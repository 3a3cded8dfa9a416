"""When to compare with the server, and the course of one comparison.

Each check is a generator. It asks its questions, and yields None. A push that was on
its way then has time to arrive. What still differs after that has been lost, so the
check applies it and yields the difference.
"""

from __future__ import annotations

import contextlib
import functools
import math
import random
import time
from typing import Callable, Iterator

from oslo_log import log as logging

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.neutron.process import Broker
from neutron_ovs_fix.agent.ports.pacer import Budget
from neutron_ovs_fix.agent.sync import entries, hosts, members, resources, trunks
from neutron_ovs_fix.agent.sync.pruning import Pruner
from neutron_ovs_fix.agent.sync.survey import Check, Difference, Memory, Survey
from neutron_ovs_fix.agent.sync.watermark import Watermark
from neutron_ovs_fix.agent.telemetry.repairs import Repairs
from neutron_ovs_fix.agent.wiring.l2population import Entries
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: After a sign of loss, the hosts spread their questions over this many seconds.
SPREAD = 6.0
#: Every other wait is longer or shorter by up to this share, at random.
JITTER = 0.2
#: Seconds that a push under way is given.
SETTLE = 2.0
#: A slow server rests this many times as long as it took, for up to 4 intervals.
REST = 10


class Agreement:
    def __init__(self, parts: Parts, book: Entries, repairs: Repairs) -> None:
        self._parts, self._repairs, self._clock = parts, repairs, parts.jobs.clock
        self._interval = parts.agent.conf.ovs_fix.sync_interval
        self._checks: list[Callable[[Survey], Check]] = [
            resources.rules,
            resources.ports,
            members.members,
            resources.networks,
            trunks.subports,
            resources.extensions,
            resources.neighbours,
            functools.partial(entries.entries, book),
            hosts.tunnels,
            hosts.routers,
        ]
        self._dice, now = random.Random(parts.agent.conf.host), self._clock()
        self._watermark, self._pruner = Watermark(now), Pruner(parts)
        #: When the last comparison that succeeded began.
        self.agreed_at: float | None = None
        #: How many have failed since.
        self.failures = 0
        self._due = now + self._interval * self._dice.uniform(0.5, 1 + JITTER)
        self._urgent_at, self._queues = math.inf, Broker.queues_declared
        self._running: list[object] = []
        # A broker that keeps failing, or pushes that are late, must not add much load.
        self._urgent = Budget(burst=3, period=min(self._interval, 60))
        self._memory, self._owes_a_thorough_one = Memory(), False

    def suspect(self) -> None:
        """Something shows that pushes may have been lost."""
        if self._urgent_at == math.inf:
            earliest = max(self._clock(), self._urgent.allows_at)
            self._urgent_at = earliest + self._dice.uniform(0, SPREAD)

    def poll(self, now: float) -> None:
        """The loop calls this. It asks nothing itself."""
        chores = self._memory.chores
        for _ in range(len(chores)):
            if (chore := chores.pop(0))() is False:
                chores.append(chore)
        if self._queues != Broker.queues_declared:
            self._queues = Broker.queues_declared
            self.suspect()
        # One that was asked as the broker went may wait for minutes, and in vain.
        is_urgent = self._urgent_at <= now and len(self._running) < 2
        if self._interval and (is_urgent or (self._due <= now and not self._running)):
            after_loss = self._urgent_at < math.inf or self._owes_a_thorough_one
            if is_urgent:
                self._urgent.spend(now)
            self._urgent_at, self._due = math.inf, now + self._interval
            jobs.start(functools.partial(self._run, after_loss))

    def _run(self, after_loss: bool) -> None:
        self._running.append(began := self._clock())
        self._owes_a_thorough_one, asked_at = after_loss, math.inf
        try:
            self._parts.cache.await_server()
            asked_at = self._clock()
            found = self.compare(after_loss)
            self._owes_a_thorough_one = False
            pause = max(self._rest(asked_at), self._interval)
            if found and not after_loss and pause == self._interval:
                self.suspect()  # The more thorough comparison may find more.
        except Exception as error:
            self.failures += 1
            LOG.warning(
                "Could not compare with neutron-server, and will try again: %r", error
            )
            LOG.debug("That error's traceback", exc_info=True)
            pause = min(2 << min(self.failures, 16), self._interval)
            pause = max(pause, self._rest(asked_at) if self.failures > 1 else 0)
        self._due = self._clock() + pause * self._dice.uniform(1 - JITTER, 1 + JITTER)
        self._running.remove(began)

    def _rest(self, asked_at: float) -> float:
        return float(
            min(REST * (self._clock() - asked_at - SETTLE), 4 * self._interval)
        )

    def compare(self, after_loss: bool = True) -> list[Difference]:
        """It waits for the server, so this is not for the loop.

        If one check fails, those that have their answers go on before that is raised.
        """
        began, survey = self._clock(), Survey(self._parts, after_loss, self._memory)
        survey.since, advance = self._watermark.begin(survey.ports.values(), began)
        errors: list[Exception] = []
        checks, found = [], []
        for check in (each(survey) for each in self._checks):
            with _noting(errors):
                next(check, None)
                checks.append(check)
            if errors and isinstance(errors[-1], jobs.SILENCE):
                break
        time.sleep(SETTLE)
        for check in checks:
            with _noting(errors):
                for difference in filter(None, check):
                    found.append(difference)
                    self._repairs.record_subject(*difference)
        self._pruner.prune(survey)
        if errors:
            raise errors[0]
        advance()
        self.agreed_at, self.failures = began, 0
        LOG.debug("Compared with the server, and found %d differences", len(found))
        return found


@contextlib.contextmanager
def _noting(errors: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        errors.append(error)
