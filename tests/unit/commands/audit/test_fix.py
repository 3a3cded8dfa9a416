"""What --fix asks of a switch that is a captured host, while things change under it."""

import collections
import re
import shutil
import time

import pytest

from neutron_ovs_fix.commands.audit.faults import findings
from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.audit.fix.fixer import Fixer
from tests.unit.commands.audit.hosts import (
    BR_INT,
    FACTS,
    HEALTHY,
    LEAKING,
    change_row,
    filtered_guest,
    found_in,
    read,
)

UNPLUGGED, STUCK = FACTS["unplugged"]["mac"], FACTS["stuck"]["mac"]


class Switch:
    """It has no rows to remove. tests/functional has the real switch's answers."""

    def __init__(self, folder):
        self.snapshot = read(folder)
        self.rows = self.snapshot.interfaces
        self.dumps = {
            bridge.name: (folder / f"ovs-ofctl_dump-flows_{bridge.name}").read_text()
            for bridge in self.snapshot.bridges
        }
        self.deleted, self.notes = [], []

    def select(self, columns):
        return collections.defaultdict(list)

    def interfaces(self):
        return self.rows

    def flow_lines(self, bridge):
        return [line.strip() for line in self.dumps[bridge].splitlines()[1:]]

    def delete_flows(self, bridge, matches):
        self.deleted += [f"{bridge} {match}" for match in matches]

    def rewrite(self, words):
        """The agent has just written the flows of br-int that have these words."""
        pattern = rf"duration=[\d.]+s(?=.*{words})"
        self.dumps["br-int"] = re.sub(pattern, "duration=0.000s", self.dumps["br-int"])

    def has_deleted(self, words):
        return any(words in match for match in self.deleted)


@pytest.fixture
def switch():
    return Switch(LEAKING)


@pytest.fixture
def fix(tmp_path):
    def run(switch, limit=100):
        found = survey(switch.snapshot)
        fixer = Fixer(switch, None, tmp_path, lambda note: switch.notes.append(note[1]))
        grouped = findings.group(found.leftovers, found.problems)
        fixer.remove(fixer.plan(found, grouped, time.monotonic() - 0.001, limit), found)
        return "\n".join(switch.notes)

    return run


def test_each_flow_is_saved_and_deleted_by_its_cookie(switch, fix, tmp_path):
    fix(switch)
    (saved,) = tmp_path.glob("*/br-int.flows")
    assert len(saved.read_text().splitlines()) == len(switch.deleted) > 60
    assert all(
        re.match(r"br-int cookie=0x\w+/0x7f{15},table=", m) for m in switch.deleted
    )
    assert switch.has_deleted(UNPLUGGED)


def test_the_flows_of_a_row_that_may_get_its_device_back_stay(switch, fix):
    assert "may return" in fix(switch)
    assert not switch.has_deleted(STUCK)


def test_a_vlan_s_flows_stay_even_if_they_look_older_than_the_agent(switch, fix):
    """They do once ovs-save has restored the flows."""
    switch.rewrite("table=23")
    switch.dumps["br-int"] = switch.dumps["br-int"].replace("=0.000s", "=0.001s")
    assert "may still count on them" in fix(switch)
    assert not (switch.has_deleted("br-tun") or switch.has_deleted("br-phys"))


def test_flows_with_an_earlier_cookie_are_named_but_stay(fix, tmp_path):
    folder = shutil.copytree(LEAKING, tmp_path / "host")
    text = (folder / BR_INT).read_text()
    (folder / BR_INT).write_text(re.sub(r"0x\w+(?=, \S+ table=23)", "0x1", text))
    switch = Switch(folder)
    (finding,) = (f for f in found_in(switch.snapshot) if UNPLUGGED in f.macs)
    assert finding.cure == "restart the agent"
    assert "not that of the agent's latest run" in fix(switch)
    assert not switch.has_deleted(UNPLUGGED)


@pytest.mark.parametrize("folder", HEALTHY, ids=lambda path: path.name)
def test_each_kind_of_guest_keeps_its_flows_while_it_is_stopped(fix, folder):
    for row in filter(lambda row: row.port_id, read(folder).interfaces):
        switch = Switch(folder)
        change_row(switch.snapshot, row, ofport=-1)
        fix(switch)
        assert switch.deleted == []


def test_a_flow_that_was_written_again_since_the_first_look_stays(switch, fix):
    switch.rewrite(UNPLUGGED)
    assert "have changed" in fix(switch)
    assert not switch.has_deleted(UNPLUGGED)


@pytest.mark.parametrize(
    "arrival", [{"mac": UNPLUGGED, "ofport": 99}, {"ofport": 8}, {"ofport": None}]
)
def test_the_flows_that_a_new_row_may_get_stay(switch, fix, arrival):
    newcomer = filtered_guest(switch.snapshot)._replace(uuid="new", **arrival)
    switch.rows = [*switch.rows, newcomer]
    assert "have changed" in fix(switch)
    assert not switch.has_deleted(UNPLUGGED)


@pytest.mark.parametrize(
    "change", [{"mac": "02:00:00:00:00:01"}, {"port_id": None, "mac": None}]
)
def test_a_live_guest_whose_row_was_edited_keeps_its_filter(fix, change):
    switch = Switch(HEALTHY[0])
    change_row(switch.snapshot, filtered_guest(switch.snapshot), **change)
    assert "all the filter" in fix(switch)
    assert switch.deleted == []


def test_a_guest_on_a_new_ofport_is_not_left_to_unfiltered_traffic(fix):
    switch = Switch(HEALTHY[0])
    guest = change_row(switch.snapshot, filtered_guest(switch.snapshot), ofport=99)
    fix(switch)
    assert switch.has_deleted(f"dl_src={guest.mac}")
    assert not switch.has_deleted(f"dl_dst={guest.mac}")


def test_a_newcomer_that_no_agent_has_wired_loses_only_another_s_traffic(switch, fix):
    guest = filtered_guest(switch.snapshot)
    place = guest.place._replace(tag=0, vlans=frozenset(), segment=None)
    mac = "02:00:00:00:00:01"
    switch.rows.append(guest._replace(name="tap0", ofport=8, mac=mac, place=place))
    assert "all the filter" in fix(switch)
    assert switch.has_deleted(f"dl_dst={UNPLUGGED}")
    assert not switch.has_deleted("in_port=8")


def test_the_cap(switch, fix):
    assert "raise it to 2" in fix(switch, limit=1)
    assert switch.has_deleted(UNPLUGGED) != switch.has_deleted(FACTS["detached"]["mac"])


def test_nothing_is_removed_in_doubt(switch, fix):
    switch.snapshot.damage.append("a line")
    assert "Nothing was removed" in fix(switch)
    assert switch.deleted == []
