"""Run the installed `neutron-ovs-fix audit` on a sandbox host."""

import json
import os
import subprocess
from typing import NamedTuple

from tests.sandbox.server import BIN

AUDIT = (str(BIN / "neutron-ovs-fix"), "audit")


class Audited(NamedTuple):
    status: int
    rows: list
    stderr: str


def command(host, *options, prefix=()):
    """The arguments for subprocess, for an audit of a live host that prints JSON."""
    return {
        "args": [
            *("ip", "netns", "exec", host.name, *prefix, *AUDIT),
            *("--config-file", str(host.config), "--format", "json", *options),
        ],
        "env": {**os.environ, **{k: str(v) for k, v in host.switch.env.items()}},
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }


def audit(host, *options, prefix=()):
    done = subprocess.run(**command(host, *options, prefix=prefix), timeout=300)
    return Audited(done.returncode, json.loads(done.stdout or "[]"), done.stderr)


def expect_silent_audit(host):
    found = audit(host, "--long")
    leftovers = "\n".join(f"{row['Where']} {row['Leftover']}" for row in found.rows)
    assert (found.status, found.rows) == (0, []), f"{leftovers}\n{found.stderr}"


def save_dumps(host, folder):
    """Save what a sosreport would, under its names, and the tables that it omits."""
    folder.mkdir(parents=True, exist_ok=True)
    commands = [
        "ovs-vsctl -t 5 show",
        *(f"ovs-vsctl -t 5 list {t}" for t in ("interface", "port", "qos", "queue")),
        *(f"ovs-ofctl dump-flows {b}" for b in ("br-int", "br-tun", "br-phys")),
    ]
    for line in commands:
        output = host.switch.run(*line.split())
        (folder / line.replace(" ", "_")).write_text(f"{output}\n" if output else "")
    return folder
