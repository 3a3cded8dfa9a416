"""The manual's swap and roll-back, and the audit's timer, under systemd.

The tests are the steps of one story, and run in order.
"""

import re
import time
from pathlib import Path

import pytest

from tests.debian import systemd
from tests.debian.service import NAME, STOP_SECONDS
from tests.sandbox.bench import CLEAN, Bench
from tests.sandbox.cloud import Cloud
from tests.sandbox.processes import run
from tests.scenarios.departures import DEPARTURES

BANNER = "neutron-ovs-fix is running"
AUDIT = "neutron-ovs-fix-audit"


@pytest.fixture(scope="module")
def bench():
    host = Cloud().host({"DEFAULT": {"state_path": "/var/lib/neutron"}})
    host.agent = systemd.Unit(host)
    return Bench(host.start("stock"))


def restart(bench, kind, action):
    """Returns the pings that the guests lost meanwhile."""
    one, other = bench.witnesses
    with one.pinging(other) as lost:
        bench.host.agent.restart_by(action, kind)
        bench.host.wait_until_ready()
        bench.swept()
    return lost


def test_the_swap_loses_no_ping(bench):
    before = bench.host.switch.flows()
    assert BANNER not in bench.host.agent.output()

    def swap():
        systemd.follow("install.md", "echo DAEMON", only="DAEMON|tee|restart")

    assert restart(bench, "fix", swap) == []
    assert BANNER in systemd.follow("install.md", "echo DAEMON", only="grep")
    assert bench.host.switch.flows() == before


def test_ours_runs_as_neutron_and_gains_root_through_rootwrap(bench):
    agent = bench.host.agent
    assert run("ps", "-o", "user=", agent.pid).strip() == "neutron"
    assert "'sudo', 'neutron-rootwrap'" in agent.output()
    assert "Unauthorized command" not in agent.output()


def test_ours_leaves_nothing(bench):
    outcome = bench.run(DEPARTURES["detach_with_qos"])
    assert outcome == CLEAN, str(outcome)


def test_ours_stops_within_the_units_timeout_and_starts_again(bench):
    assert systemd.show(NAME, "TimeoutStopUSec") == f"{STOP_SECONDS}s"

    def stop_and_start():
        began = time.monotonic()
        run("systemctl", "stop", NAME)
        print(f"stopped in {time.monotonic() - began:.1f} s")
        # It is "timeout" if systemd has had to kill any of the unit's processes.
        assert systemd.show(NAME, "Result") == "success"
        run("systemctl", "start", NAME)

    assert restart(bench, "fix", stop_and_start) == []


def findings():
    metrics = Path(f"/var/lib/{AUDIT}/audit.prom").read_text()
    return float(re.search(r"^neutron_ovs_fix_audit_findings (\S+)", metrics, re.M)[1])


def test_the_audits_timer_finds_nothing_under_ours(bench):
    bench.host.agent.enter(f"{AUDIT}.service")
    ini = Path("/etc/neutron/plugins/ml2/openvswitch_agent.ini")
    ini.write_text(bench.host.config.read_text())
    systemd.follow("audit.md", "sudo cp", only="systemd/system|systemctl")
    systemd.let_the_timer_fire(AUDIT)
    assert findings() == 0


def test_the_way_back_loses_no_ping(bench):
    assert not re.findall(r'File ".*neutron_ovs_fix/', bench.host.agent.output(0))
    lost = restart(bench, "stock", lambda: systemd.follow("install.md", "sudo sed"))
    assert lost == []
    assert BANNER not in bench.host.agent.output()


def test_the_audits_timer_reports_a_port_that_has_left_unseen(bench):
    guest = bench.host.boot(bench.network)
    run("systemctl", "stop", NAME)
    guest.unplug()
    print(systemd.let_the_timer_fire(AUDIT))
    assert findings() > 0
