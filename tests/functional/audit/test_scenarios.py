"""Whatever a scenario leaves wrong on stock, the audit finds."""

import re

import pytest

from tests.sandbox.audit import audit
from tests.scenarios import registry
from tests.scenarios.stage import Stage
from tests.scenarios.trial import WatchedTrial

SCENARIOS = {n: s for n, s in registry.load().items() if s.applies("openvswitch")}
#: tox has an environment for each half.
IDS = [f"{name}-stock{place % 2 + 1}" for place, name in enumerate(SCENARIOS)]


@pytest.fixture(scope="module")
def stage(cloud):
    stage = Stage(cloud)
    yield stage
    stage.close()


def look(trial):
    """The scenario may have taken the server away, and then the rest is still done."""
    return audit(trial.host, "--long", "--wait", 0, "--timeout", 10, cloud=True).rows


def cure_tunnels(trial, rows):
    """Follow the cure for each stale tunnel. Returns the flows that it took."""
    if not any(row["Kind"] == "stale_tunnel" for row in rows):
        return set()
    before = trial.switch.flows()
    with trial.agent_stopped():
        for row in audit(trial.host, "--wait", 0, cloud=True).rows:
            if row["Kind"] == "stale_tunnel":
                trial.switch.run("sh", "-c", row["Cure"].rpartition(": ")[2])
    assert not [row for row in look(trial) if row["Kind"] == "stale_tunnel"]
    return before - trial.switch.flows()


def cure_trunks(trial, rows):
    """Follow the cure for each abandoned patch port. Returns the flows that it took."""
    if not any(row["Kind"] == "empty_trunk" for row in rows):
        return set()
    before = trial.switch.flows()
    for row in audit(trial.host, "--wait", 0).rows:
        if row["Kind"] == "empty_trunk":
            trial.switch.run("sh", "-c", row["Cure"])
    trial.agent.settle()
    return before - trial.switch.flows()


@pytest.mark.parametrize("name", SCENARIOS, ids=IDS)
def test_the_audit_finds_what_stock_leaves(stage, name, monkeypatch):
    expect, end = WatchedTrial.expect, WatchedTrial.end
    missed = []

    def expect_and_look(trial, condition, complaint, *arguments, **options):
        held = expect(trial, condition, complaint, *arguments, **options)
        if not held and complaint.startswith(("still dark", "still open")):
            found = [
                row for row in look(trial) if row["Severity"] in ("critical", "high")
            ]
            print(complaint, {row["Detail"] for row in found})
            missed.extend([] if found else [complaint])
        return held

    def end_and_look(trial, *arguments):
        end(trial, *arguments)
        rows, result = look(trial), trial.result
        cured = cure_trunks(trial, rows) | cure_tunnels(trial, rows)
        rows += look(trial) if cured else []
        named = cured | {
            f"{r['Where']} {r['Leftover']}".replace("table=0, ", "") for r in rows
        }
        if any(row["Kind"] == "qos_row" for row in rows):
            named.add("a QoS or Queue row")
        missed.extend(sorted(set(result.leftovers) - named))
        absent = {
            row["Port ID"][:11]
            for row in rows
            if row["Kind"] in ("missing_row", "empty_trunk")
        }
        for complaint in result.wrong_statuses:
            left = re.match(r"<tap(\S+) .* has left, but is ACTIVE", complaint)
            missed.extend([complaint] if left and left[1] not in absent else [])
        print(result, *result.details()[:4], sep="\n")
        print({row["Detail"] for row in rows if row["Severity"] == "critical"})

    monkeypatch.setattr(WatchedTrial, "expect", expect_and_look)
    monkeypatch.setattr(WatchedTrial, "end", end_and_look)
    assert stage.run(SCENARIOS[name], "stock").error == ""
    assert missed == []
