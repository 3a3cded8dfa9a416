"""The command on the installed Neutron, as it is and as a packager might patch it."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

import neutron_ovs_fix
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.faults import FAULTS
from tests.unit.agent.steps import nearest_release

RECORDED = json.loads((Path(__file__).parents[3] / "recordings/stock.json").read_text())
#: The same sequences in the agent's own tests.
CASES = {
    "ofport_move": "ofport_move",
    "delete_without_ofport": "delete_event_without_an_ofport",
    "server_timeout": "timeout_during_teardown",
    "ovs_restart": "removal_during_an_ovs_restart",
}

#: Changes the agent's class as soon as its module has been run.
PATCHER = """
from importlib.machinery import SourceFileLoader
run = SourceFileLoader.exec_module
def exec_module(self, module):
    run(self, module)
    if module.__name__ == {module!r}:
        exec({patch!r}, {{"Agent": module.OVSNeutronAgent}})
SourceFileLoader.exec_module = exec_module
"""
FORGETS_TEARDOWN = "Agent.port_unbound = lambda self, vif_id, *args: None"
FREES_THE_VLAN = """
remove = Agent.treat_devices_removed
skip = Agent.treat_devices_skipped
def treat_devices_skipped(self, devices):
    skip(self, devices)
    remove(self, devices)
Agent.treat_devices_skipped = treat_devices_skipped
"""


def check(folder, *arguments, patch=""):
    site = PATCHER.format(module=stock.AGENT_MODULE, patch=patch)
    (folder / "sitecustomize.py").write_text(site)
    path = f"{folder}:{Path(neutron_ovs_fix.__file__).parents[1]}"
    command = [sys.executable, "-m", "neutron_ovs_fix.cmd.cli", "check", "-f", "json"]
    done = subprocess.run(
        [*command, *arguments],
        cwd=folder,
        env={"HOME": str(folder), "PATH": os.devnull, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=900,
    )
    done.rows = {row["Fault"]: row for row in json.loads(done.stdout or "[]")}
    return done


def column(done, name):
    return {row[name] for row in done.rows.values()}


@pytest.fixture(scope="module")
def unpatched(tmp_path_factory):
    return check(tmp_path_factory.mktemp("check"))


def test_stock_has_faults_and_ours_has_none(unpatched):
    assert unpatched.returncode == 1, unpatched.stderr
    assert list(unpatched.rows) == [fault.__name__ for fault in FAULTS]
    assert "affected" in column(unpatched, "Stock") <= {"affected", "ok"}
    assert column(unpatched, "Fix") == {"ok"}
    assert "This Neutron has all the methods that it needs" in unpatched.stderr
    for fault, case in CASES.items():
        recorded = RECORDED[nearest_release(RECORDED, stock.release())][case]
        assert (unpatched.rows[fault]["Stock"] == "affected") == bool(recorded)


def test_a_migrated_port_stays_down_where_it_does_under_real_nova(unpatched):
    is_affected = Version(stock.release()).major >= 29
    effect = unpatched.rows["migration"]["Effect"]
    assert effect == ("a live port stays DOWN" if is_affected else "")


def test_it_says_which_neutron_it_has_judged(unpatched):
    folder = importlib.util.find_spec("neutron").submodule_search_locations[0]
    assert f"Judged the Neutron in {folder}." in unpatched.stderr


def test_a_backport_shows_though_the_version_is_the_same(unpatched, tmp_path):
    patched = check(tmp_path, "--agent", "fix", patch=FREES_THE_VLAN)
    assert patched.returncode == 0, patched.stderr
    assert unpatched.rows["update_race"]["Stock"] == "affected"
    assert patched.rows["update_race"]["Stock"] == "ok"


def test_a_missing_method_is_named_and_stock_is_still_tried(tmp_path):
    done = check(tmp_path, "--agent", "fix", patch="del Agent._report_state")
    assert done.returncode == 1
    assert "OVSNeutronAgent._report_state is missing" in done.stderr
    assert column(done, "Fix") == {"cannot run"}
    assert "affected" in column(done, "Stock")


def test_an_agent_that_fails_a_plain_unplug_gets_no_verdict(tmp_path):
    done = check(tmp_path, patch=FORGETS_TEARDOWN)
    assert done.returncode == 2
    assert column(done, "Stock") == {"unknown"}
    assert "after a plain unplug" in done.stderr


def test_a_neutron_that_cannot_be_imported(tmp_path):
    done = check(tmp_path, patch="import a_library_that_is_missing")
    assert (done.returncode, done.rows) == (2, {})
    assert "No module named 'a_library_that_is_missing'" in done.stderr
    assert "Traceback" not in done.stderr
