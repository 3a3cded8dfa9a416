"""A folder that an earlier release's `--fix` has saved can still be put back.

removed/ is from commit 38f9dc7: a departed guest with a QoS policy, and the row of a
deleted port. Do not make it anew.
"""

import json
from pathlib import Path

import pytest

from tests.sandbox.audit import restore
from tests.sandbox.processes import STATE, run
from tests.sandbox.switch import Switch

FOLDER = Path(__file__).with_name("removed")


@pytest.fixture
def switch():
    run("ip", "netns", "add", "bare")
    (STATE / "bare").mkdir()
    switch = Switch("bare", STATE / "bare")
    switch.start()
    switch.add_bridge("br-int", "fail_mode=secure")
    yield switch
    switch.stop()


def test_the_manual_s_commands_put_it_back(switch):
    restore(switch, FOLDER)

    saved = FOLDER / "br-int.flows"
    assert len(switch.dump("br-int")) == len(saved.read_text().splitlines()) > 30
    assert not switch.run(
        "ovs-ofctl", "-O", "OpenFlow13", "diff-flows", "br-int", saved
    )
    lines = (FOLDER / "rows.jsonl").read_text().splitlines()
    rows = [op for line in lines for op in json.loads(line)[1:] if op["op"] == "insert"]
    assert {row["table"] for row in rows} == {"Queue", "QoS", "Interface", "Port"}
    for row in rows:
        assert switch.vsctl("get", row["table"], row["uuid"], "_uuid") == row["uuid"]
