"""Debian's agent, then ours, then Debian's again, under the same two guests.

The tests are the steps of one story, and run in order.
"""

import re

import pytest

from tests.debian.service import INIT_SCRIPT, LOG_FILE, NAME, PID_FILE, Service, choose
from tests.sandbox.agent import COMPLETED
from tests.sandbox.bench import CLEAN, Bench
from tests.sandbox.cloud import Cloud
from tests.sandbox.processes import run, wait_for
from tests.scenarios.departures import DEPARTURES

BANNER = "neutron-ovs-fix is running on Neutron 21.0.0"


@pytest.fixture(scope="module")
def bench():
    host = Cloud().host(
        {"DEFAULT": {"use_stderr": True, "state_path": "/var/lib/neutron"}}
    )
    host.agent = Service(host)
    yield Bench(host.start("stock"))
    host.stop()


def restart(bench, kind):
    """Returns the pings that the guests lost meanwhile."""
    one, other = bench.witnesses
    with one.pinging(other) as lost:
        bench.host.agent.stop()
        bench.host.start(kind)
        bench.swept()
    return lost


def owner(pid):
    return run("ps", "-o", "user=", pid, check=False).strip()


def test_with_the_package_installed_stock_still_runs(bench):
    assert run("dpkg-query", "-Wf", "${db:Status-Status}", "neutron-ovs-fix") == (
        "installed"
    )
    assert "neutron-ovs-fix is running" not in LOG_FILE.read_text()


def test_the_swap_loses_no_ping_and_removes_what_stock_leaked(bench):
    before = bench.host.switch.flows()
    assert bench.run(DEPARTURES["report_race"]).flows_left
    assert restart(bench, "fix") == []
    assert BANNER in LOG_FILE.read_text()
    assert bench.host.switch.flows() == before


def test_ours_runs_as_neutron_and_gains_root_through_rootwrap(bench):
    agent = bench.host.agent
    assert owner(agent.process.pid) == "neutron"
    assert "'sudo', 'neutron-rootwrap'" in agent.output()
    assert "Unauthorized command" not in agent.output()


@pytest.mark.parametrize(
    "name",
    [
        "detach",
        "detach_with_late_delete",
        "detach_with_qos",
        "report_race",
        "update_race",
        "dead_monitor",
        "ofport_reused",
    ],
)
def test_ours_leaves_nothing(bench, name):
    outcome = bench.run(DEPARTURES[name])
    assert outcome == CLEAN, str(outcome)


def test_the_way_back_loses_no_ping(bench):
    in_tracebacks = re.findall(r'File ".*neutron_ovs_fix/.*', LOG_FILE.read_text())
    assert in_tracebacks == []
    assert restart(bench, "stock") == []
    assert "neutron-ovs-fix is running" not in LOG_FILE.read_text()
    assert bench.run(DEPARTURES["detach"]) == CLEAN


def test_start_and_stop_without_systemd(bench):
    host = bench.host
    host.agent.stop()
    choose("fix")
    LOG_FILE.unlink()
    host.run(INIT_SCRIPT, "start")
    wait_for(
        lambda: LOG_FILE.exists() and COMPLETED.search(LOG_FILE.read_text()),
        "a first iteration",
        timeout=180,
    )
    assert BANNER in LOG_FILE.read_text()
    pid = PID_FILE.read_text().strip()
    assert owner(pid) == "neutron"
    host.run(INIT_SCRIPT, "stop")
    assert not owner(pid)


def test_removing_the_package_leaves_stock_whole():
    choose("stock")
    run("dpkg", "--purge", "neutron-ovs-fix")
    assert run("dpkg", "--verify", "python3-neutron", NAME, check=False) == ""
    assert run(INIT_SCRIPT, "show-args").split()[0] == f"/usr/bin/{NAME}"
