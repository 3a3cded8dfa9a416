"""A short run of `python -m tests.tracing`. tox's tracing-nNN makes a long one."""

import sys

from tests.sandbox.processes import run


def test_trace_and_audit_agree_with_packets_that_are_really_sent():
    command = sys.executable, "-m", "tests.tracing", "--seed", "2", "--steps", "12"
    counts = run(*command, timeout=600)
    assert "rule sets: 24" in counts
    assert "findings that a packet has confirmed" in counts
