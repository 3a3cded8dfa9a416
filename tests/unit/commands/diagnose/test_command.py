"""diagnose on captured hosts. tests/functional/audit breaks ports on a real switch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import neutron_ovs_fix
from neutron_ovs_fix.commands.audit.faults.survey import Surveyor, survey
from neutron_ovs_fix.commands.audit.read.cloud import UnknownHost
from neutron_ovs_fix.commands.diagnose import checks
from neutron_ovs_fix.commands.diagnose.target import Query
from tests.unit.commands.audit.hosts import (
    FACTS,
    HEALTHY,
    LEAKING,
    add_flow,
    answer_for,
    change_row,
    filtered_guest,
    read,
    remove_flows,
)

STUCK = FACTS["stuck"]


def diagnose(*arguments):
    command = [
        sys.executable,
        "-m",
        "neutron_ovs_fix.cmd.cli",
        "diagnose",
        "-f",
        "json",
    ]
    top = str(Path(neutron_ovs_fix.__file__).parents[1])
    done = subprocess.run(
        [*command, *map(str, arguments)],
        env={"PATH": os.devnull, "PYTHONPATH": top},
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.returncode, json.loads(done.stdout or "[]"), done.stderr


@pytest.mark.parametrize(
    "name", [*STUCK.values(), STUCK["name"][3:], STUCK["mac"].upper().replace(":", "-")]
)
def test_each_name_of_a_port_ends_with_the_cause_and_its_cure(name):
    status, rows, _ = diagnose(name, LEAKING)
    order = [
        "status",
        "binding",
        "row",
        "ofport",
        "tag",
        "filter",
        "network",
        "rules",
        "cause",
    ]
    assert (status, [row["Check"] for row in rows]) == (1, order)
    assert rows[-1]["Detail"].startswith(f"{STUCK['name']} has no device")
    assert "start its server" in rows[-1]["Cure"]


def test_of_many_hosts_it_shows_the_one_that_has_the_port():
    guest = filtered_guest(read(HEALTHY[0]))
    status, rows, _ = diagnose(guest.port_id, "--long", LEAKING, *HEALTHY)
    assert (status, {row["Host"] for row in rows}) == (0, {HEALTHY[0].name})
    assert any(row["Check"] == "flow" and guest.mac in row["Detail"] for row in rows)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(
            ([slip, LEAKING], f"No port of Neutron's was found for {slip}")
            for slip in (
                *("192.0.2.1", "198.18.3.1000", "web-01", "fa:16:3e:00:00:01"),
                *("tap00000000-00", "00000000-0000-4000-8000-000000000000", "physnet"),
            )
        ),
        (["tap0", *HEALTHY], "No host"),
        (["198.18.200.1", LEAKING / "absent"], "No such file"),
        (["", LEAKING], "must not be empty"),
    ],
)
def test_it_says_why_it_cannot_tell(arguments, cause):
    status, rows, errors = diagnose(*arguments)
    assert (status, rows) == (2, [])
    assert cause in errors


@pytest.mark.parametrize("name", ["198.18.200.1", "02-00-00-00-00-AA", "200.0.aa"])
def test_an_address_pair_stands_for_its_port(name):
    status, rows, _ = diagnose(name, HEALTHY[0])
    assert (status, rows[2]["Result"]) == (0, "ok")


def test_a_port_that_has_left_only_flows_gets_no_reboot_unconditionally():
    status, rows, _ = diagnose(FACTS["unplugged"]["address"], LEAKING)
    assert (status, rows[-1]["Detail"]) == (1, "The port is on no bridge of this host.")
    assert rows[-1]["Cure"].startswith("if its server is to run here")


def cause_in(snapshot, guest, answer=None):
    found = survey(snapshot, answer)
    verdicts = checks.Checks(found, Query(guest.name).find(found, None)).run()
    cause = checks.cause(verdicts)
    return next((name for name, verdict in verdicts.items() if verdict is cause), None)


def test_the_first_of_several_faults_is_the_cause():
    host = read(HEALTHY[0])
    guest = filtered_guest(host)
    assert cause_in(host, guest) is None
    remove_flows(host, lambda flow: flow.table == 4, "br-tun")
    assert cause_in(host, guest) == "network"
    add_flow(host, f"priority=900,in_port={guest.ofport} actions=drop")
    assert cause_in(host, guest) == "filter"
    guest = change_row(host, guest, {"tag": 77})
    assert cause_in(host, guest) == "tag"
    guest = change_row(host, guest, link_is_down=True)
    assert cause_in(host, guest) == "ofport"
    assert cause_in(host, guest, answer_for(host, guest, mac="another")) == "row"
    assert cause_in(host, guest, answer_for(host, guest, host="")) == "binding"
    assert cause_in(host, guest, answer_for(host, guest, enabled=False)) == "status"


@pytest.mark.parametrize("place", [{}, {"tag": 0}])
def test_a_disabled_port_that_is_open_is_to_be_closed_and_not_enabled(place):
    host = read(HEALTHY[0])
    guest = change_row(host, filtered_guest(host), place)
    found = survey(host, answer_for(host, guest, enabled=False))
    verdicts = checks.Checks(found, Query(guest.name).find(found, None)).run()
    cause = checks.cause(verdicts)
    assert "its port is disabled" in cause.detail
    assert "enable" not in cause.cure


def test_a_status_is_the_cause_only_if_nothing_explains_it():
    host = read(HEALTHY[0])
    guest = filtered_guest(host)
    answer = answer_for(host, guest, status="DOWN")
    assert cause_in(host, guest, answer) == "status"
    change_row(host, guest, ofport=-1)
    assert cause_in(host, guest, answer) == "ofport"


def test_it_says_why_a_cloud_that_was_asked_is_of_no_help():
    class OtherCloud:
        def about(self, *_arguments):
            raise UnknownHost("There is no agent on leaking.")

    host = read(HEALTHY[0])
    found = Surveyor(OtherCloud(), None).survey(host)
    target = Query(filtered_guest(host).name).find(found, None)
    verdicts = checks.Checks(found, target).run()
    assert verdicts["status"].detail == "There is no agent on leaking."
