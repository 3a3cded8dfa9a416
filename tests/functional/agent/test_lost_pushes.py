"""A change of each kind is applied although its push is lost. Packets are the judge."""

import re

import pytest

from tests.sandbox import lossy
from tests.sandbox.lost_pushes import L2POP, Stage
from tests.sandbox.processes import wait_for
from tests.sandbox.trunks import UNBOUND, boot_trunk, tag


def reasons(host):
    return set(re.findall(r"Repaired .*: (lost_\w+)", host.agent.output()))


@pytest.fixture
def new_stage(new_host, kind):
    def make(interval):
        config = {"agent": L2POP, "ovs_fix": {"sync_interval": interval}}
        hosts = new_host(config), new_host(config)
        for host in hosts:
            host.agent.start(kind)
        return Stage(*(host.wait_until_ready() for host in hosts))

    return make


def test_after_a_restart_of_the_broker(new_stage):
    stage = new_stage(interval=3600)
    stage.lose_with_the_broker(timeout=90)
    assert stage.unapplied() == []
    assert reasons(stage.near) == stage.reasons


def test_when_nothing_shows_the_loss(new_stage):
    stage = new_stage(interval=10)
    stage.lose_silently(timeout=120)
    assert stage.unapplied() == []
    assert reasons(stage.near) >= stage.reasons


def test_a_trunk_recovers_from_a_subport_that_cannot_be_bound(new_host, kind):
    host = new_host({"ovs_fix": {"sync_interval": 2}})
    host.agent.start(kind)
    api = host.wait_until_ready().api
    _parent, path = boot_trunk(host, [])
    subport = host.guest(api.network(), **UNBOUND, **{"binding:vnic_type": "macvtap"})
    port, body = f"ports/{subport.id}", {"sub_ports": [tag(subport, 7)]}
    with lossy.losing(1, only_fanouts=True):
        api.call("PUT", f"{path}/add_subports", body)
        wait_for(lambda: "lost_trunk_update" in reasons(host), "a try to add it")
        wait_for(
            lambda: api.get(port)["binding:vif_type"] == "binding_failed", "an error"
        )
        api.call("PUT", f"{path}/remove_subports", body)
        wait_for(lambda: api.get(path)["status"] == "ACTIVE", "the trunk to recover")
