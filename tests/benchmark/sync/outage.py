"""A queue's model of the server when every host reconnects in the same instant."""

import collections
import heapq
import random

from neutron_ovs_fix.agent.sync.agreement import SETTLE, SPREAD

HOSTS, POLLING_INTERVAL = 1000, 2


def _run(calls, seconds, workers):
    """Each host makes one call after another, and each worker has a core."""
    dice = random.Random(workers)
    asking = [
        (dice.uniform(0, SPREAD) + dice.uniform(0, POLLING_INTERVAL), calls)
        for _ in range(HOSTS)
    ]
    heapq.heapify(asking)
    free_at, arrivals, longest = [0.0] * workers, collections.Counter(), 0
    while asking:
        at, left = heapq.heappop(asking)
        done = max(at, free_at[0]) + seconds / calls
        heapq.heapreplace(free_at, done)
        arrivals[int(at)] += 1
        longest = max(longest, done - at)
        if left > 1:
            heapq.heappush(asking, (done, left - 1))
    return max(arrivals.values()), longest, max(free_at) + SETTLE


def simulate(calls, seconds):
    print(f"{HOSTS} hosts:")
    print("| RPC workers | Most calls in a second | Longest wait | All agree after |")
    print("|---|---|---|---|")
    for workers in 8, 16, 48:
        peak, longest, end = _run(calls, seconds, workers)
        print(f"| {workers} | {peak} | {longest:.1f} s | {end:.0f} s |")
