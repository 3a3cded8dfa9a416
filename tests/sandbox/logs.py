"""What the agents and the server logged during a test, short enough to print."""

import re

from tests.sandbox.processes import log_dir

ROUTINE = re.compile(r"rpc_loop - iteration|\.wsgi |HTTP/1\.1\"|async_process")
CONTEXT = re.compile(r" \[[^]]*req-[^]]*\]|\x1b\[\d+m")
LINES, WIDTH = 20, 240


def marks():
    """Where each log ends now."""
    return {log: log.stat().st_size for log in log_dir().glob("*.log")}


def tails(since):
    """The name and last lines of each of Neutron's logs that has grown since."""
    for log in sorted([*log_dir().glob("server*.log"), *log_dir().glob("*-agent.log")]):
        text = log.read_bytes()[since.get(log, 0) :].decode(errors="replace")
        lines = [line for line in text.splitlines() if not ROUTINE.search(line)]
        if lines:
            short = (CONTEXT.sub("", line)[:WIDTH] for line in lines[-LINES:])
            yield log.name, "\n".join(short)
