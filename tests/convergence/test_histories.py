"""Whichever call fails, nothing forbidden passes and the host converges."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.convergence.histories import HISTORIES

COMMAND = [sys.executable, "-m", __package__]
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def report(request, tmp_path_factory):
    """One process runs all the chosen histories, since it is slow to load Neutron."""
    chosen = [
        item.callspec.params["history"]
        for item in request.session.items
        if item.module is request.module
    ]
    path = tmp_path_factory.mktemp("convergence") / "report.json"
    done = subprocess.run(
        [*COMMAND, ",".join(chosen), "--json", path],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert path.exists(), done.stderr
    capture = request.config.pluginmanager.getplugin("capturemanager")
    with capture.global_and_fixture_disabled():
        print(f"\n{done.stdout.splitlines()[-1]}")
    return json.loads(path.read_text())


@pytest.mark.parametrize("history", HISTORIES)
def test_every_call_may_fail(report, history):
    outcome = report[history]
    assert outcome["runs"] > outcome["calls"] > 0
    if outcome["failed"]:
        advice = f"Repeat a run with: python -m {__package__} HISTORY CALL WAY"
        pytest.fail("\n".join([advice, *outcome["summary"]]), pytrace=False)
