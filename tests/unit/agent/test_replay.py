"""Every file in tests/recordings goes through Neutron's real parser and loop."""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.check.simulation import replay

FOLDER = Path(__file__).parents[2] / "recordings"
REPORT = FOLDER / "bug-1992109.log"
recordings = pytest.mark.parametrize(
    "path",
    sorted(set(FOLDER.iterdir()) - {FOLDER / "stock.json"}),
    ids=lambda path: path.name,
)


def read(path):
    return replay.parse(path.read_text(errors="replace"))


@recordings
def test_our_agent(path):
    assert list(replay.failures(Agent, read(path))) == []


@recordings
def test_stock(path, stock_verdict):
    failures = replay.failures(StockAgent, read(path))
    stock_verdict(path.name, set().union(*(f.problems for f in failures)))


def test_stock_on_the_report_as_it_happened():
    """An iteration between the two lines, and no race within one."""
    schedule = replay.Timing.SAME, replay.Timing.NEXT
    problems = replay.replay(StockAgent, read(REPORT), schedule)
    release = Version(stock.release())
    if release.major == 14:
        assert problems == {"leaves local VLAN"}
    elif release < Version("28.0.1"):
        assert problems == set()
    else:
        assert {"leaves flows", "leaves ACTIVE status"} <= problems


def test_the_report_is_replayed_with_every_timing():
    timings = [schedule[1] for schedule in replay.schedules(len(read(REPORT)))]
    assert sorted(timings, key=str) == sorted(replay.Timing, key=str)


def test_a_long_recording_has_every_timing_at_every_line():
    schedules = replay.schedules(12)
    for line in range(1, 12):
        assert {schedule[line] for schedule in schedules} == set(replay.Timing)


def test_a_pasted_log_may_have_other_lines_and_crlf():
    text = "$ grep monitor agent.log\nINFO started\n" + REPORT.read_text()
    assert replay.parse(text.replace("\n", "\r\n")) == read(REPORT)


def test_columns_may_come_in_any_order():
    line = {
        "data": [["r", "insert", ["map", []], 1500, "tap", 4]],
        "headings": ["row", "action", "external_ids", "mtu", "name", "ofport"],
    }
    assert replay.parse(json.dumps(line)) == [[["r", "insert", "tap", 4, ["map", []]]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row action name\n", "no output of"),
        ('\n{"data":[["650d', "line 2 is cut short"),
        ('{"data":[],"headings":["row","action"]}', "line 1 .* lacks"),
    ],
)
def test_an_unusable_recording_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        replay.parse(text)


def test_ofport_minus_one_is_not_a_move():
    before = {"lost": 47, "moved": 1, "still": 2, "gone": 3, "back": -1}
    after = {"lost": -1, "moved": 9, "still": 2, "back": 10}
    assert sorted(Agent._get_ofport_moves(after, before)) == ["back", "moved"]
