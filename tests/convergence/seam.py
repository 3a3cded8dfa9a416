"""The one place through which every call out of the agent passes, and every push in."""

import logging
from typing import NamedTuple

LOG = logging.getLogger(__name__)

WAYS = {
    "refused": "it is not carried out, and fails at once",
    "unconfirmed": "it is carried out, but reported as failed",
    "silent": "it is not carried out, and fails when its time is up",
    "stubborn": "it is refused for a while, and so is each call of its name",
    "outage": "every call on its channel fails for a while",
    "kill": "the agent is killed before it, and started again",
    "late": "the push is held up, and with it those behind it in its queue",
    "lost": "the push never arrives",
}
#: Seconds for which a lasting fault lasts, and for which a late push is held up.
WHILE, DELAY = 35, 10
#: Seconds until a call without an answer fails. Those of OVSDB and RPC are Neutron's
#: defaults. A program has no limit, and is taken to be killed.
PATIENCE = {"ovsdb": 10, "rpc": 60, "openflow": 30, "program": 30}


class Call(NamedTuple):
    #: "program", "openflow", "ovsdb", "rpc" or "push".
    channel: str
    #: Such as the command and its bridge.
    name: str
    detail: str = ""
    writes: bool = True

    def __str__(self):
        return f"{self.channel} {self.name}"


class Failed(Exception):
    """The caller turns this into what the real thing does when it fails."""

    def __init__(self, timed_out):
        super().__init__()
        self.timed_out = timed_out


class Seam:
    def __init__(self, clock, threads):
        self._clock, self._threads = clock, threads
        #: Given a call's number, the call and its ways, says how it fails, if at all.
        self.choose = None
        #: Called before and after each call, where another thread may get a turn.
        self.pause = lambda: None
        self.after_write = lambda: None
        #: Seconds for which a lost push may go unnoticed. The judge allows 10 more.
        self.unnoticed = 80
        self.count = 0
        #: When the last fault ended, or will end.
        self.calm_at = 0.0
        #: A way to the switch or the kernel has failed for a while.
        self.has_cut_off = False
        self._failing_until = {}
        self._lost_until = 0.0
        self._reads = set()
        self._has_changed = True

    def note_change(self):
        self._reads.clear()
        self._has_changed = True

    def disturb(self, seconds):
        self.calm_at = max(self.calm_at, self._clock.now + seconds)

    def call(self, call, carry_out):
        self._threads.check_alive()
        self.pause()
        way = self._way(call)
        if way == "kill":
            self._threads.kill_agent()
            self._threads.check_alive()
        # Only neutron-server's answers can show a loss, so its failure renews the time.
        hides_a_loss = (
            way and call.channel == "rpc" and self._clock.now < self._lost_until
        )
        if way == "lost" or hides_a_loss:
            self._lost_until = self._clock.now + self.unnoticed
            self.disturb(self.unnoticed)
        if way == "lost":
            return None
        if way == "late":
            self.hang(DELAY)
        elif way == "silent" or (way == "outage" and call.channel in ("rpc", "ovsdb")):
            # A broker or a database that is away says nothing.
            self.hang(PATIENCE[call.channel])
            raise Failed(timed_out=True)
        elif way in ("refused", "stubborn", "outage"):
            self.hang(0.01)
            raise Failed(timed_out=False)
        result = carry_out()
        if call.writes:
            self.note_change()
            self.after_write()
        self.pause()
        if way == "unconfirmed":
            self.hang(PATIENCE[call.channel] if call.channel == "rpc" else 0.01)
            raise Failed(timed_out=True)
        return result

    def hang(self, seconds):
        self.disturb(seconds)
        self._threads.wait(seconds)

    def _way(self, call):
        lasting = {"stubborn": call[:2], "outage": call.channel}
        now, label = self._clock.now, "-"
        way = next(
            (w for w, key in lasting.items() if self._failing_until.get(key, 0) > now),
            None,
        )
        # A poll that is repeated while nothing has changed is the same call.
        if self.choose and not way and call not in self._reads:
            if not call.writes:
                self._reads.add(call)
            self.count += 1
            label, way = self.count, self.choose(self.count, call, self._ways(call))
            if way in lasting:
                self._failing_until[lasting[way]] = now + WHILE
                self.disturb(WHILE)
                self.has_cut_off |= call.channel != "rpc"
        if way:
            self.disturb(0)
        LOG.info(
            "call %s: %s %s%s", label, call, way.upper() if way else "", Text(call)
        )
        return way

    def _ways(self, call):
        if call.channel == "push":
            return ["late", "lost"]
        ways = [
            "refused",
            *["unconfirmed"] * call.writes,
            "silent",
            "stubborn",
            "outage",
        ]
        # Two kills with no change between them leave the next agent the same host.
        has_changed, self._has_changed = self._has_changed, False
        return [*ways, *["kill"] * has_changed]


class Text(NamedTuple):
    """A call's detail in the log. It is put into words only if it is printed."""

    call: Call

    def __str__(self):
        lines = self.call.detail.splitlines()
        if LOG.isEnabledFor(logging.DEBUG) or len(lines) < 2:
            return "\n      ".join(["", *lines]) if lines[1:] else f" {''.join(lines)}"
        return f" ({len(lines)} lines)"
