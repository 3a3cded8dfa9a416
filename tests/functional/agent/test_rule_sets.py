"""A short run of the random rule sets. `python -m tests.rulesets` makes a long one."""

import sys

from tests.sandbox.processes import run


def test_our_flows_are_a_fresh_stock_agents_after_every_step():
    command = sys.executable, "-m", "tests.rulesets", "--seeds", "1", "--steps", "40"
    assert "40 steps" in run(*command, timeout=600)
