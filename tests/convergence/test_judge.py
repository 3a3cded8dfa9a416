"""A mistake that is put into the agent shows in packets."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def findings():
    command = [sys.executable, "-m", f"{__package__}.sabotage"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


def test_nothing_is_found_without_a_mistake(findings):
    assert findings["none"] == {}


@pytest.mark.parametrize(
    ("mistake", "lost"),
    [
        ("pop_vlan", "IPv4 from web to blue router:80"),
        ("push_vlan", "IPv4 from blue router as member to web:80"),
        ("move", "ARP from web to blue router"),
    ],
)
def test_a_wrong_word_for_an_action_loses_a_packet(findings, mistake, lost):
    assert lost in findings[mistake]["unreached"]


def test_flows_that_are_forgotten_after_an_error_cut_a_guest_off(findings):
    [found] = [f for call, f in findings["forgetting"].items() if "br-phys" in call]
    assert found["unreached"]
