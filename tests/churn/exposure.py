"""The moments at which no agent can keep a row closed.

An agent reacts to OVSDB, so it is always a little late. Three steps open a row before
it can react. Each excuses only the packets that it explains, and only until the agent
has had time to look: for as long as it is stopped or has no OVSDB, or for a few of its
iterations.
"""

import dataclasses
import math
import re
import time

from tests.churn.model import DISABLED, OTHER_NETWORK
from tests.sandbox.agent import COMPLETED

#: A new row has no tag, so Open vSwitch floods every network's packets to it. What the
#: guest sends reaches no tagged row, so nothing that it sends is excused.
NEW_ROW = "new row"
#: A device returns before the agent has seen it go. The row still has its network's
#: tag, and no filter names its new ofport.
QUICK_RETURN = "quick return"
#: A row takes an ofport that the last holder's flows may still name.
USED_OFPORT = "used ofport"

#: The iteration under way, one that may read OVSDB just too early, and one that cannot.
ITERATIONS_TO_NOTICE = 3
#: A packet that was sent this many seconds before a step may be switched after it.
IN_FLIGHT = 1
_STARTED = re.compile(r"iteration:\d+ started")


@dataclasses.dataclass
class Window:
    port: object
    kind: str
    start: float
    #: The count of the agent's iterations that closes the window.
    closes_at: float = math.inf
    end: float = math.inf

    def excuses(self, ping, reasons, sent_at):
        if not self.start <= sent_at <= self.end:
            return False
        if self.port is ping.receiver:
            return True
        if self.port is not ping.sender:
            return False
        if self.kind == QUICK_RETURN:
            return not reasons & {OTHER_NETWORK, DISABLED}
        return self.kind == USED_OFPORT


class Exposure:
    def __init__(self, agent):
        self._agent = agent
        self._read_up_to = agent.mark()
        self._iterations = 0
        #: Whether OVSDB is there, and has been since the iteration began.
        self._has_ovsdb = self._can_look = True
        self._windows = []
        self._parking_noticed_at = {}

    def _count_iterations(self):
        with self._agent.log.open("rb") as log:
            log.seek(self._read_up_to)
            lines, newline, _unfinished = log.read().rpartition(b"\n")
        self._read_up_to += len(lines + newline)
        for line in lines.decode(errors="replace").splitlines():
            if "ovsdb-client" in line and "receive failed" in line:
                self._has_ovsdb = self._can_look = False
            elif '"initial"' in line:
                self._has_ovsdb = True
            elif _STARTED.search(line):
                self._can_look = self._has_ovsdb
            elif self._can_look and COMPLETED.search(line):
                self._iterations += 1
        return self._iterations

    def opening(self, port, kind):
        """Call this before the change to the switch, and tick() after it."""
        self._windows.append(Window(port, kind, time.monotonic() - IN_FLIGHT))

    def parked(self, port):
        self._parking_noticed_at[port] = self._count_iterations() + ITERATIONS_TO_NOTICE

    def returning(self, port):
        if self._count_iterations() < self._parking_noticed_at[port]:
            self.opening(port, QUICK_RETURN)

    def tick(self):
        iterations = self._count_iterations()
        for window in self._windows:
            window.closes_at = min(window.closes_at, iterations + ITERATIONS_TO_NOTICE)
            if iterations >= window.closes_at:
                window.end = min(window.end, time.monotonic())

    def at_rest(self):
        """The agent has seen everything, and the packets so far have been judged."""
        self._windows.clear()
        self._parking_noticed_at = dict.fromkeys(self._parking_noticed_at, 0)

    def excuses(self, ping, reasons, sent_at):
        return any(window.excuses(ping, reasons, sent_at) for window in self._windows)
