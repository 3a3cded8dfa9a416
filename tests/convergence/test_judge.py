"""A mistake in the agent's translator shows in packets."""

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
