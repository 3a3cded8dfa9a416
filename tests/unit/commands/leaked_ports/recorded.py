"""Answers of Nova 34 and Neutron 29, recorded from tests/sandbox/compute."""

import json
from pathlib import Path

from neutron_ovs_fix.commands.leaked_ports.records import PortRecord, Server

ANSWERS = json.loads(Path(__file__).with_suffix(".json").read_text())

#: The recorded times are replaced by these, so that a test can reason about ages.
BOOTED = "2026-01-01T10:00:00Z"
PORT_MADE = "2026-01-01T10:00:05Z"
DELETED = "2026-01-01T11:00:00.000000"


def port_json(name="leaked port", /, **changes):
    times = {"created_at": PORT_MADE, "updated_at": PORT_MADE}
    return {**ANSWERS[name], **times, **changes}


def port(name="leaked port", /, **changes):
    return PortRecord.parse(port_json(name, **changes))


def server(name="deleted server", /, **changes):
    times = {"created": BOOTED, "updated": DELETED}
    if name == "deleted server":
        times["OS-SRV-USG:terminated_at"] = DELETED
    return Server.parse({**ANSWERS[name], **times, **changes})
