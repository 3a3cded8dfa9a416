"""Run Neutron's own functional tests, and its fullstack restart test, on our classes.

Exits 1 if a test fails, is skipped or has not built our classes, or if our loop has
caught an error.
"""

import argparse
import collections
import fnmatch
import inspect
import json
import logging
import os
import signal
import sys
import time
import traceback
import unittest
from pathlib import Path

from tests.sandbox import isolation
from tests.sandbox.processes import STATE, run, wait_for
from tests.sandbox.switch import Switch
from tests.upstream import revive

#: Seconds for one test.
PATIENCE = 300
OUTCOME = STATE / "outcome.json"
#: The tests that expect what we leave out on purpose, each with the line that fails.
DIFFERENCES = {
    # We do not report DOWN for a port that the server has deleted.
    "test_no_stale_flows_after_port_delete": "ports_state(self.ports, up=False)",
}


def place_of_difference(test):
    """A traceback's words for the test's last line that has the listed text."""
    name = test._testMethodName
    if name not in DIFFERENCES:
        return None
    lines, first = inspect.getsourcelines(getattr(test, name))
    last = max(n for n, line in enumerate(lines, first) if DIFFERENCES[name] in line)
    return f"line {last}, in {name}"


def judge(test, agent):
    """Returns the verdict and its details."""
    built = [agent]
    if agent == "fix":
        from tests.upstream import ours

        built = ours.use_in(test)
    result = unittest.TestResult()
    errors = []

    def note_error(record):
        if record.exc_info:
            errors.append(record.exc_info[1])
        return True

    loop = logging.getLogger("neutron_ovs_fix.agent.iteration.loop")
    loop.addFilter(note_error)
    test.run(result)
    if errors:
        return "failed", f"our loop went on after {errors[0]!r}"
    difference = agent == "fix" and place_of_difference(test)
    for _test, details in result.errors + result.failures:
        return "differs" if difference and difference in details else "failed", details
    if difference:
        return "failed", "it passes now, and is listed as a difference"
    for _test, reason in result.skipped:
        return "for iptables" if reason == revive.FOR_IPTABLES else "failed", reason
    return ("passed", "") if built else ("failed", "stock's classes ran")


def run_alone(test, agent):
    OUTCOME.unlink(missing_ok=True)
    child = os.fork()
    if not child:
        os.setsid()
        try:
            outcome = judge(test, agent)
        except BaseException:
            outcome = "failed", traceback.format_exc()
        OUTCOME.with_suffix("").write_text(json.dumps(outcome))
        OUTCOME.with_suffix("").rename(OUTCOME)
        os._exit(0)
    try:
        wait_for(OUTCOME.exists, "the test to end", PATIENCE)
        return json.loads(OUTCOME.read_text())
    except TimeoutError as error:
        return "failed", str(error)
    finally:
        os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)


def start_switch():
    """In this namespace and at the usual path, where the tests look for it."""
    isolation.require()
    run("ip", "netns", "attach", "upstream", os.getpid())
    home = Path("/run/openvswitch")
    home.mkdir()
    switch = Switch("upstream", home)
    switch.start()
    return switch


def main():
    parser = argparse.ArgumentParser("python -m tests.upstream", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="parts of tests' ids"
    )
    parser.add_argument("--agent", choices=("fix", "stock"), default="fix")
    arguments = parser.parse_args()
    switch = start_switch()
    functional = revive.load()
    from tests.upstream import fullstack  # Neutron's modules must be loaded as above.

    tests = [
        test
        for test in [*functional, *fullstack.load()]
        if any(fnmatch.fnmatch(test.id(), f"*{each}*") for each in arguments.patterns)
    ]
    if not tests:
        return "no test matches"
    counts = collections.Counter()
    for test in tests:
        started = time.monotonic()
        run_test = run_alone if test in functional else fullstack.judge
        verdict, details = run_test(test, arguments.agent)
        counts[verdict] += 1
        name = ".".join(test.id().split(".")[-2:])
        print(f"{name}: {verdict} ({time.monotonic() - started:.0f} s)", flush=True)
        if verdict == "failed":
            print(details, flush=True)
        for bridge in switch.vsctl("list-br").split():
            switch.vsctl("del-br", bridge)
    print(f"{counts['for iptables']} are only for the iptables firewall")
    print(f"{counts['differs']} expect what our agent leaves out on purpose")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return int(bool(counts["failed"]))


if __name__ == "__main__":
    sys.exit(main())
