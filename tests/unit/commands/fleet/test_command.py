"""fleet, on state reports as the API lists them. tests/functional has the real API."""

import json

import pytest

from neutron_ovs_fix.cmd import cli
from neutron_ovs_fix.commands.audit.read.cloud import Cloud

OURS = {"version": "0.4.0", "neutron": "29.0.0", "problems": [], "quarantined": 1}
REPAIRS = {"repairs": {"device_lost": 2, "replugged": 1}}
STUCK = {**OURS, "problems": ["loop_stuck", "of_a_later_release"]}
AGENTS = {
    "stock": (True, {"devices": 7}),
    "first-release": (True, REPAIRS),
    "well": (True, {**REPAIRS, "ovs_fix": OURS}),
    "unwell": (True, {**REPAIRS, "ovs_fix": STUCK}),
    "was-well": (False, {**REPAIRS, "ovs_fix": OURS}),
}


@pytest.fixture
def fleet(monkeypatch, capsys):
    def listing(_cloud, path, agent_type, host=None):
        assert (path, agent_type) == ("/agents", "Open vSwitch agent")
        for name, (alive, reported) in AGENTS.items():
            if host in (None, name):
                yield {"host": name, "alive": alive, "configurations": reported}

    def run(*words):
        status = cli.main(["fleet", "-f", "json", *words])
        return status, json.loads(capsys.readouterr().out or "[]")

    monkeypatch.setattr(Cloud, "_list", listing)
    return run


def test_the_worst_come_first(fleet):
    status, rows = fleet("--os-cloud=any")
    columns = "Host", "Agent", "Version", "Health", "Problems", "Repairs"
    assert [tuple(map(row.get, columns)) for row in rows] == [
        ("was-well", "fix", "0.4.0", "dead", "", 3),
        ("unwell", "fix", "0.4.0", "degraded", "loop_stuck,of_a_later_release", 3),
        ("well", "fix", "0.4.0", "ok", "", 3),
        ("first-release", "fix", "", "alive", "", 3),
        ("stock", "stock", "", "alive", "", None),
    ]
    assert status == 1


@pytest.mark.parametrize(
    ("host", "status"), [("well", 0), ("stock", 0), ("unwell", 1), ("unknown", 2)]
)
def test_one_host(fleet, host, status):
    assert fleet("--os-cloud=any", "--host", host)[0] == status


def test_it_cannot_tell_without_the_cloud(fleet):
    assert fleet("--no-cloud") == (2, [])
