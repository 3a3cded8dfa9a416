"""One look at a host that nobody is changing: does it do what the model says?"""

import itertools
import time

from tests.churn.findings import Finding
from tests.churn.model import ANYONE, LIVE, OUT, Ping
from tests.churn.watch import send
from tests.sandbox.oracle import comparable_flows
from tests.sandbox.processes import wait_for

#: A look sends each ping at least this often, and at most this often.
FEWEST_PINGS, MOST_PINGS = 3, 15


def traffic(probes, settings, ports):
    """Ping from every live port to every other. Allowed pings alone must arrive."""
    live = [port for port in ports if port.place == LIVE]
    pings = [Ping(*pair) for pair in itertools.permutations(live, 2)]
    pings += [Ping(p.sender, p.receiver, True) for p in pings if _may_spoof(p)]
    sent = {ping: send(probes, ping) for ping in pings}
    allowed = [ping for ping in pings if not settings.objections(ping)]
    # Those pings go one way, with no ARP. One for each sender needs ARP and an answer.
    asking = {ping.sender: ping for ping in reversed(allowed) if not ping.spare}
    asked = {
        ping: probes.allowed(ping.sender.guest, ping.receiver.guest)
        for ping in asking.values()
    }

    def missing():
        lost = [ping for ping in allowed if not sent[ping].arrivals]
        return lost + [ping for ping in asked if not asked[ping].last_answered]

    def over():
        count = min((probe.sent for probe in sent.values()), default=MOST_PINGS)
        return count >= (MOST_PINGS if missing() else FEWEST_PINGS)

    wait_for(over, "the probes to be sent", interval=0.05)
    for probe in [*sent.values(), *asked.values()]:
        probes.stop(probe)
    findings = [
        Finding("dark", str(port), f"lost {len(own)} probes, such as {own[0]}")
        for port, own in _blame(missing())
    ]
    passed = [ping for ping in pings if sent[ping].arrivals and ping not in allowed]
    for port, own in _blame(passed):
        reasons = sorted(settings.objections(own[0]))
        detail = f"in {len(own)} probes, such as {own[0]} despite {reasons}"
        count = sum(len(sent[ping].arrivals) for ping in own)
        findings.append(Finding("forbidden_packets", str(port), detail, count))
    return findings


def _may_spoof(ping):
    return ping.sender.network == ping.receiver.network and (
        ping.receiver.admits == ANYONE or ping.sender.has_pair
    )


def _blame(pings):
    """As few ports as will explain these pings, each with those that it explains."""
    while pings:
        ends = [end for ping in pings for end in (ping.sender, ping.receiver)]
        port = max(ends, key=ends.count)
        own = [ping for ping in pings if port in (ping.sender, ping.receiver)]
        yield port, own
        pings = [ping for ping in pings if ping not in own]


def statuses(api, ports):
    found = api.statuses()
    return [
        Finding("wrong_statuses", str(port), f"is {found[port.guest.id]}")
        for port in ports
        if (found[port.guest.id] == "ACTIVE") != port.up
    ]


def leaks(switch, ports):
    flows = switch.flows()
    named = {
        port: sorted(flow for flow in flows if port.guest.mac in flow)
        for port in ports
        if port.place == OUT
    }
    return [
        Finding("leaked", str(port), f"in {len(found)} flows, such as {found[0]}")
        for port, found in named.items()
        if found
    ]


class Baseline:
    """The switch before the first step. It must be the same once the pool has left."""

    def __init__(self, switch):
        self._switch = switch
        self._flows, self._qos_rows = self._present_flows(), switch.qos_rows()

    def _present_flows(self):
        return comparable_flows(self._switch)

    def differences(self):
        flows, rows = self._present_flows(), self._switch.qos_rows() - self._qos_rows
        return [
            *(Finding("flows_left", flow) for flow in sorted(flows - self._flows)),
            *(Finding("flows_lost", flow) for flow in sorted(self._flows - flows)),
            *[Finding("qos_rows_left", "a QoS or Queue row")] * rows,
        ]


def lasting(look, patience):
    """Look until nothing is wrong, or nothing has mended for `patience` seconds.

    The server may still be working when the agent has come to rest.
    """
    always_wrong, deadline = None, None
    while True:
        findings = look()
        if not findings:
            return []
        still_wrong = set(findings) if always_wrong is None else always_wrong
        still_wrong = still_wrong & set(findings)
        if still_wrong != always_wrong:
            always_wrong, deadline = still_wrong, time.monotonic() + patience
        elif time.monotonic() > deadline:
            return findings
        time.sleep(0.3)
