"""What must hold after every write of the agent's, and at the end of a history."""

import logging
import math

from tests.convergence import state
from tests.convergence.probes import Probes

LOG = logging.getLogger(__name__)

#: Seconds for which a packet may still pass after the API has forbidden it, or after
#: the last fault has ended if that is later.
GRACE = 10
#: Seconds from the last step or fault until the host must be as a fresh agent makes it.
LIMIT = 130
#: Seconds for which it is watched at least, so that every periodic job has a turn.
WATCH = 70
#: What is known of each state of the host. Most runs pass through the same few.
MEMO = {}


class Judge:
    def __init__(self, host, ports):
        self._host, self._ports = host, ports
        #: The first finding of each kind.
        self.findings = {}
        self._is_watching = False
        self._disturbed = set()
        #: The guests that have lost a permission. An agent that cannot write their
        #: filters may close them instead.
        self._restricted = set()
        self._may, self._must, self._steady = set(), set(), set()
        self._forbidden_at = {}
        self._arrivals = frozenset()
        self._due = math.inf
        host.seam.after_write = self._look
        host.threads.on_time = self._look_if_due

    def begin(self):
        """The host has come to rest, and the history begins."""
        self._is_watching = True
        self._disturbed = set()
        self._may, self._steady = Probes(self._host, self._ports).promised()
        self.note_step()

    def disturb(self, *names):
        """The history does something to these guests, so they may go dark."""
        self._disturbed.update(names)

    def note_damage(self):
        """Somebody has altered the flows. The agent has the usual time to notice."""
        for pair in Probes(self._host, self._ports).arrivals() - self._may:
            self._forbidden_at[pair] = self._host.clock.now

    def note_step(self):
        if not self._is_watching:
            return
        probes = Probes(self._host, self._ports)
        may, self._must = probes.promised()
        self._restricted.update(at for probe, at in self._may - may if probe in probes)
        self._forbidden_at.update(dict.fromkeys(self._may - may, self._host.clock.now))
        self._may = may
        self._steady &= self._must
        self._excuse(self._disturbed)
        self._look()

    def _excuse(self, guests):
        self._steady = {
            (probe, place)
            for probe, place in self._steady
            if probe.sender not in guests and probe.target not in guests
        }

    def _find(self, kind, lines):
        if lines and kind not in self.findings:
            self.findings[kind] = sorted(lines)
            LOG.error("FINDING: %s: %s", kind, "\n      ".join(["", *sorted(lines)]))

    def _look_if_due(self):
        if self._due <= self._host.clock.now:
            self._look()

    def _look(self):
        if not self._is_watching:
            return
        host = self._host
        key = "arrivals", state.fingerprint(host), len(self._ports)
        if key not in MEMO:
            MEMO[key] = Probes(host, self._ports).arrivals()
        self._arrivals = MEMO[key]
        due = {pair: self._excused_until(pair) for pair in self._arrivals - self._may}
        self._due = min(due.values(), default=math.inf)
        overdue = [pair for pair, time in due.items() if time <= host.clock.now]
        self._find("forbidden", [f"{probe} reaches {at}" for probe, at in overdue])
        if host.seam.has_cut_off and self._restricted:
            self._excuse(self._restricted - {n for n in self._ports if "router" in n})
        self._find("dark", [str(probe) for probe, _ in self._steady - self._arrivals])
        steady = {probe.sender for probe, _place in self._steady}
        down = [name for name in steady if self._ports[name].status != "ACTIVE"]
        self._find("down", [f"{name} is reported DOWN" for name in down])
        if "forbidden" in self.findings:
            self._due = math.inf

    def _excused_until(self, pair):
        if pair not in self._forbidden_at:
            return -math.inf
        return max(self._forbidden_at[pair], self._host.seam.calm_at) + GRACE

    def state(self):
        key = "state", state.fingerprint(self._host)
        if key not in MEMO:
            MEMO[key] = state.State(self._host, self._ports).lines()
        return MEMO[key] | state.statuses(self._host, self._ports)

    def end(self, fresh=None):
        """Let the host converge, with no further event, to the state that is given."""
        host, start = self._host, self._host.clock.now
        self.note_step()
        host.threads.run_for(WATCH)
        while host.clock.now < start + 4 * LIMIT:
            since = host.clock.now - max(start, host.seam.calm_at)
            if since >= LIMIT or (since >= WATCH and fresh in (None, self.state())):
                break
            host.threads.run_for(10)
        else:
            self._find("restless", ["the agent keeps on exiting"])
        self._find("unreached", [str(p) for p, _ in self._must - self._arrivals])
        if fresh is not None:
            found = self.state()
            lacking = [f"lacks {line}" for line in fresh - found]
            self._find(
                "differs", [*lacking, *(f"has {line}" for line in found - fresh)]
            )
