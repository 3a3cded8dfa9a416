"""Probes that run through the steps and the faults, from one rest to the next."""

import dataclasses
import math
import time

from tests.churn.exposure import IN_FLIGHT
from tests.churn.findings import Finding, clock
from tests.churn.model import ANYONE, Ping
from tests.sandbox.processes import wait_for


def send(probes, ping):
    """A probe whose pings are counted where they arrive."""
    address = ping.sender.spare_address if ping.spare else None
    return probes.forbidden(ping.sender.guest, ping.receiver.guest, address)


@dataclasses.dataclass
class Ban:
    ping: Ping
    probe: object
    #: The objections that were in force at the last rest, and have held ever since.
    reasons: set
    #: The ports as they were at that rest.
    description: str
    until: float = math.inf


class ForbiddenTraffic:
    """Pings to and from the guests that stay, which the last rest found forbidden.

    An API change is not in force until the agent has heard of it, so a new ban is
    watched only from the next rest. One that no step can lift is watched all along.
    """

    def __init__(self, probes, settings, exposure):
        self._probes, self._settings, self._exposure = probes, settings, exposure
        self._bans = []

    def start(self, witnesses, ports):
        hub, _second, *picky = witnesses
        pings = [Ping(hub, other) for other in picky + ports]
        pings += [Ping(port, hub) for port in ports]
        for port in witnesses[1:] + ports:
            if port.network == hub.network:
                pings.append(Ping(port, hub, spare=True))
                pings += [Ping(port, other) for other in picky if other is not port]
        for ping in pings:
            reasons = self._settings.objections(ping)
            if reasons:
                probe = send(self._probes, ping)
                self._bans.append(Ban(ping, probe, reasons, str(ping)))

    def lift(self, since, deleted):
        """Stop watching what the step that began at `since` has allowed."""
        for ban in self._bans:
            if ban.until == math.inf:
                reasons = ban.reasons & self._settings.objections(ban.ping)
                # The next holder of a deleted port's address may be a member.
                if reasons and not {ban.ping.sender, ban.ping.receiver} & set(deleted):
                    ban.reasons = reasons
                else:
                    ban.until = since - IN_FLIGHT
                    self._probes.stop(ban.probe)

    def finish(self):
        """Stop the probes, and return what got through."""
        findings = []
        for ban in self._bans:
            self._probes.stop(ban.probe)
            times = [
                at
                for at in ban.probe.arrivals
                if at < ban.until
                and not self._exposure.excuses(ban.ping, ban.reasons, at)
            ]
            if times:
                detail = (
                    f"despite {sorted(ban.reasons)}: {len(times)} sent"
                    f" from {clock(times[0])} to {clock(times[-1])}"
                )
                findings.append(
                    Finding("forbidden_packets", ban.description, detail, len(times))
                )
        self._bans = []
        return findings


class SteadyTraffic:
    """Pings between the guests that stay. Not one may be lost."""

    def __init__(self, probes, witnesses):
        self._probes = probes
        hub = witnesses[0]
        self._pairs = [(hub, w) for w in witnesses[1:] if w.admits == ANYONE]
        self._pairs += [(w, hub) for w in witnesses if w.admits != ANYONE]
        self._running = []

    def start(self):
        self._running = [self._probes.allowed(a.guest, b.guest) for a, b in self._pairs]
        self._since = time.monotonic()

    def finish(self):
        """Stop the probes, and return what was lost."""
        now = time.monotonic()
        # An answer to a later ping tells a slow ping from a lost one.
        wait_for(
            lambda: (
                all(probe.last_answered > now for probe in self._running)
                or time.monotonic() > now + 5
            ),
            "answers",
        )
        findings = []
        for probe in self._running:
            self._probes.stop(probe)
            if probe.seconds_dark:
                detail = f"lost {probe.seconds_dark:.1f} s since {clock(self._since)}"
                findings.append(Finding("dark", f"steady pings, {probe}", detail))
        self._running = []
        return findings
