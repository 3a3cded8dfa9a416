"""What is measured. Each function returns {measure: figure}; lower is better."""

import random
import re
import signal
import statistics
import time

from tests.benchmark.agent.rig import CONFIG, PATIENCE

INTERVAL = CONFIG["agent"]["polling_interval"]
#: What each agent logs when the server has answered a report.
REPORTED = {
    "stock": r"Configuration for devices up (\[.*?\])",
    "fix": r"Reported ports up (\[.*?\])",
}


def restart(rig, kind, spare):
    """From the start until the server has answered the report of every port."""
    names = rig.host.switch.vsctl("list-ports", "br-int").split()
    ports = sum(name.startswith("tap") for name in names)

    def all_reported():
        lists = re.findall(REPORTED[kind], rig.agent.output())
        return len(set(re.findall(r"'([^']+)'", "".join(lists)))) >= ports

    rig.agent.stop(signal.SIGKILL)
    started = time.monotonic()
    rig.agent.start(kind)
    rig.agent.wait_for(all_reported, "every port to be reported", PATIENCE)
    took = time.monotonic() - started
    # Keep the sweep out of later measures. Stock's waits for a port to change.
    rig.cycle([spare])
    rig.agent.wait_for_line("Cleaning stale br-int flows", timeout=PATIENCE)
    rig.settle()
    return {"Restart to first sync (s)": took}


def idle(rig):
    """The median of three spans, since a single stray 0.1 s would decide one."""
    seconds = CONFIG["agent"]["report_interval"]  # So that one report falls inside.
    rig.settle()
    spent = []
    for _ in range(3):
        before = rig.cpu_seconds()
        time.sleep(seconds)
        spent.append(rig.cpu_seconds() - before)
    print("Idle CPU (s):", *(f"{cpu:.3f}" for cpu in spent), flush=True)
    return {
        "Idle CPU (%)": statistics.median(spent) / seconds * 100,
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
