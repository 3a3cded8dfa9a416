"""What is measured. Each function returns {measure: figure}; lower is better."""

import random
import re
import signal
import statistics
import time

from tests.benchmark.agent.rig import CONFIG, PATIENCE
from tests.sandbox.agent import COMPLETED

INTERVAL = CONFIG["agent"]["polling_interval"]
#: What each agent logs when the server has answered a report.
REPORTED = {
    "stock": r"Configuration for devices up (\[.*?\])",
    "fix": r"Reported ports up (\[.*?\])",
}


def turn(rig, kind, spares, samples):
    """Without `samples`, only the restart and the burst."""
    yield restart(rig, kind, spares[0])
    yield burst(rig, spares)
    if samples:
        yield latency(rig, samples)
        yield cpu_for_one_port(rig, spares[:samples])
        yield idle(rig)


def wait_for_every_report(rig):
    ports = rig.count_ports()

    def all_reported():
        lists = re.findall(REPORTED[rig.agent.kind], rig.agent.output())
        return len(set(re.findall(r"'([^']+)'", "".join(lists)))) >= ports

    rig.agent.wait_for(all_reported, "every port to be reported", PATIENCE, 0.2)


def restart(rig, kind, spare):
    """From the start until the server has answered the report of every port."""
    rig.agent.stop(signal.SIGKILL)
    started = time.monotonic()
    rig.agent.start(kind)
    wait_for_every_report(rig)
    took = time.monotonic() - started
    # Keep the sweep out of later measures. Stock's waits for a port to change.
    rig.cycle([spare])
    rig.agent.wait_for_line("Cleaning stale br-tun flows", timeout=PATIENCE)
    rig.settle()
    return {"Restart to first sync (s)": took}


def idle(rig, seconds=2 * CONFIG["agent"]["report_interval"]):
    """A minute holds two state reports, and one comparison of the flows."""
    rig.settle()
    before = rig.cpu_seconds()
    time.sleep(seconds)
    return {
        "Idle CPU (%)": (rig.cpu_seconds() - before) / seconds * 100,
        "Resident memory (MB)": rig.resident_megabytes(),
    }


def latency(rig, samples):
    """One new port at a time, after pauses spread evenly over the polling interval."""
    pauses = [INTERVAL * (n + 0.5) / samples for n in range(samples)]
    shuffled = random.Random(0)
    plugs, unplugs = [], []
    with rig.watching_flows() as flows_gone:
        for before_plug, before_unplug in zip(
            shuffled.sample(pauses, samples), shuffled.sample(pauses, samples)
        ):
            (guest,) = rig.new_guests(1)
            guest.add_device()
            time.sleep(before_plug)
            started = time.monotonic()
            guest.add_row()
            rig.wait_for_status([guest], "ACTIVE")
            plugs.append(time.monotonic() - started)

            ofport = guest.ofport
            time.sleep(before_unplug)
            started = time.monotonic()
            guest.delete_row()
            unplugs.append(flows_gone(guest, ofport, started) - started)
            guest.delete_device()
            rig.host.api.call("DELETE", f"ports/{guest.id}")
    figures = {}
    for name, times in ("Unplug to flows gone", unplugs), ("Plug to ACTIVE", plugs):
        cuts = statistics.quantiles(times, n=20, method="inclusive")
        figures[f"{name}, median (s)"] = statistics.median(times)
        figures[f"{name}, 95th percentile (s)"] = cuts[-1]
    return figures


def cpu_for_one_port(rig, guests):
    """The median, since a state report or a comparison falls into some samples."""
    spent = []
    for guest in guests:
        before = rig.cpu_seconds()
        rig.cycle([guest])
        rig.agent.wait_for_line(COMPLETED, rig.agent.mark(), timeout=PATIENCE)
        spent.append(rig.cpu_seconds() - before)
    return {"CPU for one plug and unplug (s)": statistics.median(spent)}


def burst(rig, guests):
    rig.settle()
    with rig.counting_rpcs() as count:
        time.sleep(INTERVAL / 2)  # Stock's average wait.
        started = time.monotonic()
        rig.plug(guests)
        rig.wait_for_status(guests, "ACTIVE")
        took = time.monotonic() - started
        rig.settle()
        calls = count()
    rig.unplug(guests)
    rig.wait_for_status(guests, "DOWN")
    rig.settle()
    return {"100 plugs at once (s)": took, "100 plugs at once, RPC calls": calls}


def memory_over_cycles(rig, guests, cycles):
    """Yields (cycles done, resident MB) ten times."""
    rounds = max(1, cycles // len(guests) // 10)
    for tenth in range(1, 11):
        for _ in range(rounds):
            rig.cycle(guests)
        yield tenth * rounds * len(guests), rig.resident_megabytes()
