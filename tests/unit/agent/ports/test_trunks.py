"""When the trunk driver is told that a trunk has come, or gone."""

import pytest

from neutron_ovs_fix.agent.ports.snapshot import Row, TrunkBridge
from neutron_ovs_fix.agent.ports.trunks import Trunks

NOTES = {"trunk_id": "trunk", "bridge_name": "tbr-1"}


def bridge(row="row1", ofport=1, notes=NOTES):
    parent = row and Row(row, "tap", "parent", "mac", ofport)
    return {"tbr-1": TrunkBridge("bridge1", parent, notes if row else {})}


@pytest.fixture
def trunks():
    trunks = Trunks(interval=2)
    assert trunks.observe(bridge(ofport=0), now=0) == (["tbr-1"], [], {})
    assert trunks.observe(bridge(), now=0) == ([], [], {"parent": False})
    return trunks


@pytest.mark.parametrize("left", [bridge(row=None), {}], ids=["the row", "the bridge"])
def test_a_trunk_is_removed_once_an_interval_after_its_parent(trunks, left):
    assert not any(trunks.observe(left, now=10))
    assert not any(trunks.observe(left, now=11))
    assert trunks.observe(left, now=12).removed == [bridge()["tbr-1"]]
    assert not any(trunks.observe(left, now=20))


def test_a_replugged_parent_keeps_its_trunk_and_the_notes_on_it(trunks):
    trunks.observe(bridge(row=None), now=10)
    replugged = bridge(row="row2", notes={})
    assert trunks.observe(replugged, now=11) == ([], [], {"parent": True})
    trunks.observe({}, now=20)
    (removed,) = trunks.observe({}, now=22).removed
    assert removed.external_ids == NOTES


def test_a_parent_that_returns_after_the_removal_is_wired_again(trunks):
    for now in (10, 12):
        trunks.observe(bridge(row=None), now)
    assert trunks.observe(bridge(row="row2"), now=20).added == ["tbr-1"]
