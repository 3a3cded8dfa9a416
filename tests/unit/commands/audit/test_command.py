"""The command line, as far as it gets without a switch."""

import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import neutron_ovs_fix
from tests.unit.commands.audit.hosts import BR_INT, FACTS, HEALTHY, INTERFACES, LEAKING
from tests.unit.commands.leaked_ports.test_command import PROGRAM

TEXT = (LEAKING / BR_INT).read_text() + (LEAKING / INTERFACES).read_text()


@pytest.fixture
def audit(tmp_path):
    """Runs where Neutron cannot be imported, and no program of OVS can be found."""

    def run(*arguments, text="", without=""):
        without += " neutron neutron_lib eventlet ovs ovsdbapp os_ken"
        return subprocess.run(
            [sys.executable, "-c", PROGRAM, without, "audit", *map(str, arguments)],
            cwd=tmp_path,
            env={
                "HOME": str(tmp_path),
                "PATH": os.devnull,
                "PYTHONPATH": str(Path(neutron_ovs_fix.__file__).parents[1]),
            },
            input=text,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def gauges(path):
    lines = (line.split() for line in path.read_text().splitlines() if line[0] != "#")
    return {name[len("neutron_ovs_fix_audit_") :]: float(n) for name, n in lines}


def test_clean(audit, tmp_path):
    done = audit(HEALTHY[0], "-f", "json", "--metrics-file", "m")
    assert (done.returncode, json.loads(done.stdout)) == (0, [])
    assert gauges(tmp_path / "m")["findings"] == 0


def test_findings(audit, tmp_path):
    done = audit(LEAKING, "-f", "json", "--metrics-file", "m")
    rows, written = json.loads(done.stdout), gauges(tmp_path / "m")
    assert done.returncode == written["status"] == 1
    assert written["findings"] == len(rows) == 5
    assert sum(row["Flows"] for row in rows) == len(FACTS["flows_left"])

    long = json.loads(audit(LEAKING, "-f", "json", "--long").stdout)
    for kind in ("port_flow", "vlan_flow", "qos_row", "stuck_row"):
        count = sum(row["Kind"] == kind for row in long)
        assert 0 < count == written[f'leftovers{{kind="{kind}"}}']


def test_an_unread_line_leaves_the_rows_but_no_verdict(audit, tmp_path):
    done = audit("-", "--metrics-file", "m", text=f"priority=1,in_port=\n{TEXT}")
    assert done.returncode == 2
    assert FACTS["detached"]["mac"] in done.stdout
    assert "Not read: (standard input):1: " in done.stderr
    assert gauges(tmp_path / "m").keys() == {"status", "last_run_timestamp_seconds"}


def test_a_name_stays_text(audit):
    name = json.dumps("=1+1\x1b[2J")
    text = TEXT.replace(f": {FACTS['stuck']['name']}\n", f": {name}\n")
    table, sheet = (audit("-", "-f", form, text=text) for form in ("table", "csv"))
    assert "\x1b" not in table.stdout + sheet.stdout
    names = [row["Port"] for row in csv.DictReader(sheet.stdout.splitlines())]
    assert any(name.startswith("'=1+1") for name in names)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--config-file", "absent.conf"], "absent.conf"),
        (["--config-file", "broken.conf"], "broken.conf"),
        (["--config-file", "slow.conf"], "polling_interval"),
        (["--config-file", os.devnull], "Cannot run ovsdb-client"),
        (["--config-file", "slow.conf", "broken.conf"], "Repeat --config-file"),
        ([LEAKING, "--fix"], "takes no saved dumps"),
        ([LEAKING, "--os-cloud", ""], "must not be empty"),
        ([LEAKING, "--os-clod", "x"], "no option --os-clod"),
        (["--dry-run"], "Give both"),
        (["--wait", "soon"], "not a whole number"),
        ([LEAKING, "--metrics-file", "absent/m"], "Cannot write metrics"),
        ([LEAKING, "--column", "Absent"], "No recognized column"),
    ],
)
def test_errors_name_their_cause(audit, tmp_path, arguments, cause):
    (tmp_path / "broken.conf").write_text("[ovs\n")
    (tmp_path / "slow.conf").write_text("[AGENT]\npolling_interval = slow\n")
    done = audit(*arguments)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_dumps_need_fewer_packages_than_a_host(audit):
    assert audit(LEAKING, without="oslo_config netaddr").returncode == 1
    done = audit(without="oslo_config")
    assert done.returncode == 2
    assert "pip install oslo.config" in done.stderr


def test_one_bad_host_does_not_hide_the_others(audit, tmp_path):
    (tmp_path / "cut.tar.gz").write_bytes(gzip.compress(b"x" * 999)[:20])
    hosts = "cut.tar.gz", LEAKING, HEALTHY[0]
    done = audit(*hosts, "-f", "json", "--metrics-file", "m")
    rows, written = json.loads(done.stdout), gauges(tmp_path / "m")
    assert done.returncode == 2
    assert [next(iter(row.items())) for row in rows] == [("Host", "leaking")] * 5
    assert "Hosts: 3. Clean: 1. With findings: 1. Could not tell: 1." in done.stderr
    names = "cut", "leaking", HEALTHY[0].name
    assert [written[f'host_status{{host="{name}"}}'] for name in names] == [2, 1, 0]
    assert written["findings"] == 5


def test_the_earlier_columns_keep_their_places(audit):
    def heading(*options):
        return next(
            csv.reader(audit(LEAKING, "-f", "csv", *options).stdout.split("\n"))
        )

    owner = ["Port", "MAC", "Address", "OFPort", "VLAN"]
    assert heading()[:9] == [*owner, "Flows", "QoS Rows", "Stuck", "Cure"]
    assert heading("--long")[:8] == [*owner, "Kind", "Where", "Leftover"]


def test_the_worst_of_all_hosts_comes_first(audit, tmp_path):
    broken = shutil.copytree(HEALTHY[0], tmp_path / "broken")
    flows = (broken / BR_INT).read_text()
    (broken / BR_INT).write_text(
        re.sub(r".*table=60.*in_port=.*,71\)\n", "", flows, count=1)
    )
    rows = json.loads(audit(LEAKING, broken, "-f", "json").stdout)
    assert (rows[0]["Host"], rows[0]["Kind"]) == ("broken", "no_filter")
    severities = list(dict.fromkeys(row["Severity"] for row in rows))
    assert severities == ["critical", "medium", "low"]


def test_a_cloud_that_cannot_be_asked_leaves_the_rows_but_no_verdict(audit):
    done = audit(LEAKING, "--os-cloud", "absent", "-f", "json")
    assert (done.returncode, len(json.loads(done.stdout))) == (2, 5)
    assert "Cloud absent was not found" in done.stderr
