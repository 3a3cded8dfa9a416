"""Which pushes about subports a comparison hands to the trunk driver.

The simulated host has no trunk driver. The scenarios run the real one.
"""

import uuid
from types import SimpleNamespace as Fake

import pytest
from neutron.services.trunk.drivers.openvswitch.agent import ovsdb_handler

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.ports.snapshot import Row, Snapshot, TrunkBridge
from neutron_ovs_fix.agent.server.cache import Cache
from neutron_ovs_fix.agent.sync import trunks

TRUNK, PARENT, STAYS, SUB, NEW = (str(uuid.uuid4()) for _ in range(5))


class Cloud:
    """One trunk is wired here, and has two subports."""

    stays_here = Cache.stays_here

    def __init__(self):
        self.listed, self.wired = {STAYS: 6, SUB: 7}, {STAYS: 6, SUB: 7}
        self.status, self.elsewhere, self.profiles = "ACTIVE", set(), {}
        #: The VLANs on other trunks, and the ports that have no row on br-int.
        self.other_trunks, self.cut = {}, set()
        self.memory, self.threads = Fake(trunks={}), []
        self.pushes, self.error, self.unbindable = [], None, set()
        self.jobs = jobs.Jobs(interval=2, clock=lambda: 0)

    def port(self, port_id):
        binding = Fake(status="ACTIVE", profile=self.profiles.get(port_id))
        return Fake(bindings=[binding])

    def active_binding(self, port_id):
        return Fake(vif_type="binding_failed" if port_id in self.unbindable else "ovs")

    def is_bound_here(self, port_id):
        return port_id not in self.elsewhere

    def pull(self, _kind, port_id):
        ports = [Fake(port_id=i, segmentation_id=v) for i, v in self.listed.items()]
        trunk = Fake(id=TRUNK, port_id=PARENT, status=self.status, sub_ports=ports)
        return {TRUNK: trunk} if PARENT in port_id else {}

    def read(self):
        ends = {
            PARENT: "tpi",
            **dict.fromkeys([*self.wired, *self.other_trunks], "spi"),
        }
        rows = {
            id_: Row(id_, f"{kind}-{id_[:11]}", id_, "mac", 1)
            for id_, kind in ends.items()
            if id_ not in self.cut
        }
        bridge = TrunkBridge("bridge", Row("row", "tap", PARENT, "mac", 1), {})
        return Snapshot(rows, {"tbr-t": {PARENT, *self.wired}}, {"tbr-t": bridge})

    def read_ports(self, names, _columns):
        vlans = {**self.wired, **self.other_trunks}
        tags = {f"spt-{id_[:11]}": vlan for id_, vlan in vlans.items()}
        return [{"name": name, "tag": tags[name]} for name in names if name in tags]

    def push(self, _context, kind, subports, event):
        assert kind == "SubPort"
        self.pushes.append((event, {port.port_id for port in subports}))
        if self.error:
            raise self.error

    def update_trunk_status(self, _context, trunk_id, status):
        assert trunk_id == TRUNK
        if self.error:
            raise self.error
        self.status = status

    def compare(self, meanwhile=lambda: None, finish=True):
        parts = Fake(replica=self, cache=self, jobs=self.jobs, agent=Fake(context=None))
        survey = Fake(parts=parts, cache=self, memory=self.memory, local={PARENT})
        check = trunks.subports(survey)
        next(check)
        meanwhile()
        self.repairs, self.pushes = [each.reason for each in check], []
        while finish and self.threads:
            self.threads.pop()()
        return self.pushes


@pytest.fixture
def cloud(monkeypatch):
    cloud = Cloud()
    monkeypatch.setattr(jobs, "start", lambda work, _wait: cloud.threads.append(work))
    monkeypatch.setattr(trunks.registry, "push", cloud.push)
    monkeypatch.setattr(trunks, "TrunkStub", lambda: cloud)
    assert cloud.compare() == []
    return cloud


# Lost pushes


def test_only_what_differs_is_pushed_and_a_removal_frees_its_vlan_first(cloud):
    cloud.listed = {STAYS: 6, NEW: 7}
    assert cloud.compare() == [("deleted", {SUB}), ("created", {NEW})]
    assert cloud.repairs == ["lost_trunk_update"]


def test_a_subport_that_came_back_with_another_vlan_gets_that(cloud):
    cloud.listed[SUB] = 9
    assert cloud.compare() == [("created", {SUB})]


def test_a_trunk_that_keeps_changing_is_healed_by_the_second_comparison(cloud):
    cloud.listed = {STAYS: 6, NEW: 8}
    assert cloud.compare(lambda: cloud.wired.update({NEW: 8})) == []
    del cloud.listed[NEW]
    assert cloud.compare(lambda: cloud.wired.pop(NEW)) == [("deleted", {SUB})]


def test_a_patch_port_with_one_end_is_completed_or_removed(cloud):
    cloud.cut = {STAYS, SUB}
    del cloud.listed[SUB]
    assert cloud.compare() == [("deleted", {SUB}), ("created", {STAYS})]


def test_many_are_bound_in_batches_of_which_one_may_fail(cloud):
    many = sorted(str(uuid.uuid4()) for _ in range(trunks.BATCH + 1))
    cloud.listed.update({id_: vlan for vlan, id_ in enumerate(many, start=100)})
    cloud.error = KeyError(many[0])
    assert cloud.compare() == [("created", set(many[:-1])), ("created", {many[-1]})]


def test_an_addition_is_repeated_if_its_status_did_not_reach_the_server(cloud):
    cloud.listed[NEW], cloud.status = 8, "DOWN"
    assert cloud.compare() == [("created", {NEW})]
    cloud.wired[NEW], cloud.status = 8, "BUILD"
    assert cloud.compare() == [("created", {NEW})]
    cloud.status = "ACTIVE"
    assert cloud.compare() == []


def test_a_subport_that_is_removed_meanwhile_is_not_brought_back(cloud):
    cloud.listed[NEW] = 8
    assert cloud.compare(lambda: cloud.listed.pop(NEW)) == []


def test_a_subport_that_is_added_again_meanwhile_is_not_removed(cloud):
    del cloud.listed[SUB]
    assert cloud.compare(lambda: cloud.listed.update({SUB: 7})) == [("created", {SUB})]


def test_a_driver_that_is_binding_has_until_the_next_comparison(cloud):
    cloud.listed[NEW], cloud.status = 8, "BUILD"
    assert cloud.compare() == []
    assert cloud.compare() == [("created", {NEW})]
    assert not cloud.repairs


def test_a_subport_that_cannot_be_bound_is_tried_alone_and_counted_once(cloud):
    cloud.listed[NEW], cloud.status, cloud.error = 8, "ERROR", KeyError(NEW)
    assert cloud.compare() == [("created", {NEW})]
    del cloud.listed[SUB]
    cloud.error = None
    assert cloud.compare() == [("deleted", {SUB}), ("created", {NEW})]
    del cloud.wired[SUB]
    assert cloud.compare() == [("created", {NEW})]
    assert not cloud.repairs


def test_such_a_subport_does_not_put_a_trunk_back_in_error(cloud):
    cloud.listed[NEW], cloud.unbindable = 8, {NEW}
    assert cloud.compare() == []
    cloud.status = "ERROR"
    assert cloud.compare() == [("created", {NEW})]
    assert cloud.compare(lambda: setattr(cloud, "status", "ACTIVE")) == []


@pytest.mark.parametrize("status", ["DOWN", "ERROR"])
def test_a_trunk_is_active_again_once_such_a_subport_is_removed(cloud, status):
    cloud.listed[NEW], cloud.status, cloud.error = 8, "ERROR", TimeoutError()
    assert cloud.compare() == cloud.compare() == [("created", {NEW})]
    del cloud.listed[NEW]
    cloud.status = status
    assert cloud.compare() == []
    cloud.error, cloud.jobs.clock = None, lambda: 60
    cloud.jobs.poll()
    cloud.threads.pop()()
    assert cloud.status == "ACTIVE"


@pytest.mark.parametrize(
    ("before", "meanwhile"),
    [
        ({"listed": {STAYS: 6, NEW: 8}, "status": "BUILD"}, {}),
        ({"unbindable": {STAYS}, "status": "ERROR"}, {}),
        ({"elsewhere": {PARENT}}, {}),
        ({}, {"listed": {STAYS: 6, NEW: 8}}),
        ({}, {"status": "ERROR"}),
        ({}, {"cut": {PARENT}}),
    ],
)
def test_a_trunk_that_is_not_whole_is_not_reported_active(cloud, before, meanwhile):
    del cloud.listed[SUB]
    cloud.compare()
    del cloud.wired[SUB]
    vars(cloud).update({"status": "DOWN", **before})
    cloud.compare(finish=False)
    vars(cloud).update(meanwhile)
    for work in cloud.threads:
        work()
    assert cloud.status != "ACTIVE"


def test_a_status_that_no_repair_has_caused_is_left_alone(cloud):
    cloud.status = "DEGRADED"
    cloud.compare()
    assert cloud.status == "DEGRADED"


def test_a_subport_that_only_another_host_could_not_bind_is_bound_here(cloud):
    cloud.elsewhere = cloud.unbindable = {SUB}
    assert cloud.compare() == [("created", {SUB})]


def test_nothing_is_added_while_the_removals_cannot_be_seen(cloud):
    cloud.listed = {STAYS: 6, NEW: 7}
    cloud.compare(finish=False)
    cloud.read = lambda: None
    cloud.threads.pop()()
    assert cloud.pushes == []


def test_a_former_subport_that_another_trunk_has_is_no_difference(cloud):
    del cloud.listed[SUB]
    cloud.other_trunks[SUB] = cloud.wired.pop(SUB)
    assert cloud.compare() == cloud.repairs == []


@ovsdb_handler.lock_on_bridge_name(required_parameter="bridge_name")
def while_the_driver_wires(bridge_name, function):
    return function()


def test_subports_wait_for_the_driver_to_have_wired_their_trunk(cloud):
    cloud.wired, cloud.cut = {}, {PARENT}
    assert cloud.compare() == []
    cloud.cut = set()
    assert while_the_driver_wires("tbr-t", cloud.compare) == []
    assert while_the_driver_wires("tbr-u", cloud.compare) == [("created", {STAYS, SUB})]


# Migrations


def test_the_subports_stay_with_the_target_until_a_migration_has_ended(cloud):
    cloud.elsewhere, cloud.profiles = {SUB}, {PARENT: {"migrating_to": "target"}}
    assert cloud.compare() == []
    cloud.profiles.clear()
    assert cloud.compare() == [("created", {SUB})]
    assert not cloud.repairs


def test_the_subports_of_a_guest_that_has_moved_are_left_alone(cloud):
    cloud.elsewhere = {PARENT, SUB}
    assert cloud.compare() == []


def test_a_trunk_that_is_down_because_its_parent_was_unbound_stays_so(cloud):
    cloud.elsewhere = {SUB}
    assert cloud.compare() == [("created", {SUB})]
    cloud.elsewhere, cloud.status = {PARENT}, "DOWN"
    assert cloud.compare() == []
    assert cloud.status == "DOWN"


@pytest.mark.parametrize("status", ["BUILD", "ERROR"])
def test_a_binding_that_fails_is_repeated_until_the_trunk_is_active(cloud, status):
    cloud.elsewhere = {SUB}
    assert cloud.compare() == [("created", {SUB})]
    cloud.elsewhere, cloud.status = set(), status
    assert cloud.compare() == [("created", {SUB})]
    cloud.profiles[PARENT] = {"migrating_to": "target"}
    assert cloud.compare() == []
    cloud.profiles.clear()
    assert cloud.compare() == [("created", {SUB})]
    cloud.status = "ACTIVE"
    assert cloud.compare() == []


def test_a_slow_binding_is_not_begun_again(cloud):
    cloud.elsewhere = {SUB}
    cloud.compare(finish=False)
    cloud.elsewhere, cloud.status = set(), "BUILD"
    assert cloud.compare(meanwhile=cloud.threads.pop()) == []
