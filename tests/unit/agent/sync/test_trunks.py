"""When a comparison has the trunk driver bind a trunk's subports again.

The simulated host has no trunk driver. The scenarios run the real one.
"""

from types import SimpleNamespace as Fake

import pytest

from neutron_ovs_fix.agent.ports.snapshot import Row, TrunkBridge
from neutron_ovs_fix.agent.sync import resources


class Cloud:
    """One trunk is wired here, and has one subport."""

    def __init__(self):
        self.elsewhere, self.profiles, self.memory = set(), {}, Fake(trunks={})
        subports = [Fake(port_id="sub", segmentation_id=7)]
        self.trunk = Fake(id="t", port_id="parent", status="ACTIVE", sub_ports=subports)

    def port(self, port_id):
        binding = Fake(status="ACTIVE", profile=self.profiles.get(port_id))
        return Fake(bindings=[binding])

    def is_bound_here(self, port_id):
        return port_id not in self.elsewhere

    def pull(self, _kind, **_query):
        return {"t": self.trunk}

    def compare(self):
        """The bridges that the driver is told to wire again."""
        parent, told = Row("row", "tap", "parent", "mac", 1), []
        bridge = TrunkBridge("bridge", parent, {"subport_ids": '["sub"]'})
        replica = Fake(
            last=Fake(trunks={"tbr-t": bridge}),
            read_ports=lambda *_: [{"name": "spt-sub", "tag": 7}],
        )
        parts = Fake(replica=replica, trunks=Fake(announce_again=told.append))
        survey = Fake(parts=parts, cache=self, memory=self.memory)
        survey.on_loop = lambda chore: chore()
        assert not any(resources.trunks(survey))  # No push was lost.
        return told


@pytest.fixture
def cloud():
    cloud = Cloud()
    assert cloud.compare() == []
    cloud.elsewhere = {"sub"}
    return cloud


def test_the_subports_stay_with_the_target_until_a_migration_has_ended(cloud):
    cloud.profiles["parent"] = {"migrating_to": "target"}
    assert cloud.compare() == []
    cloud.profiles.clear()
    assert cloud.compare() == ["tbr-t"]


def test_the_subports_of_a_guest_that_has_moved_are_left_alone(cloud):
    cloud.elsewhere.add("parent")
    assert cloud.compare() == []


def test_a_trunk_that_is_down_because_its_parent_was_unbound_stays_so(cloud):
    assert cloud.compare() == ["tbr-t"]
    cloud.elsewhere, cloud.trunk.status = {"parent"}, "DOWN"
    assert cloud.compare() == []


@pytest.mark.parametrize("status", ["BUILD", "ERROR"])
def test_a_wiring_that_fails_is_repeated_until_the_trunk_is_active(cloud, status):
    assert cloud.compare() == ["tbr-t"]
    cloud.elsewhere, cloud.trunk.status = set(), status
    assert cloud.compare() == cloud.compare() == ["tbr-t"]
    cloud.trunk.status = "ACTIVE"
    assert cloud.compare() == []
