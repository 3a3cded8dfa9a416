"""The manual's recipe for the timer of leaked-ports, against real Nova and Neutron."""

import shutil
from pathlib import Path

from tests.debian import systemd
from tests.sandbox.compute import settings
from tests.sandbox.machine import outside
from tests.sandbox.processes import log_dir

NAME = "neutron-ovs-fix-leaked-ports"
STATE = Path("/var/lib/neutron-ovs-fix")


def test_the_timer_reports_a_leaked_port():
    for service in "keystone", "nova", "neutron":
        outside.forward(settings.PORTS[service])
    shutil.copy(log_dir() / "clouds.yaml", systemd.CHECKOUT)
    systemd.follow("leaked-ports.md", "useradd")
    said = systemd.let_the_timer_fire(NAME)
    assert (log_dir() / "leaked-port").read_text() in said
    assert (STATE / "leaked-ports.prom").owner() == "neutron-ovs-fix"
