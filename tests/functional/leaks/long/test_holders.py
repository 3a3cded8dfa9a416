"""Ports that other services hold. None of them runs: the ports are made as theirs."""

import uuid

import pytest

from tests.functional.leaks.command import naming


@pytest.mark.usefixtures("each_sdk")
def test_a_deleted_projects_ports_that_are_in_use(cloud, admin, command):
    gone, user = admin.add_tenant(), admin.add_tenant()

    def port(**fields):
        return admin.create("neutron", "port", **{**gone.placement(), **fields})

    def some_id():
        return str(uuid.uuid4())

    node = port(**{"binding:vnic_type": "baremetal", "binding:host_id": some_id()})
    assert (node["status"], node["binding:vif_type"]) == ("DOWN", "binding_failed")
    virtual_ip, idle = port(), port()["id"]
    pair = {"ip_address": virtual_ip["fixed_ips"][0]["ip_address"] + "/32"}
    port(
        project_id=user.project_id,
        device_id="a server",
        allowed_address_pairs=[{**pair, "mac_address": "02-BF-0A-00-00-64"}],
    )
    held = [
        node["id"],
        virtual_ip["id"],
        port(device_id=some_id())["id"],
        port(device_id=some_id(), device_owner="compute:kuryr")["id"],
        port(name=f"trove-{some_id()}")["id"],
    ]
    admin.call("keystone", "DELETE", f"/projects/{gone.project_id}")

    scope = ("--project", gone.project_id, "--kind", "all")
    with cloud.listed("container"), cloud.listed("database"):
        report = command(admin, *scope)
        refused = command(admin, *scope, "--delete", *naming(held))
    assert report.column("Needs") == {**dict.fromkeys(held, ""), idle: "port"}
    assert (refused.code, refused.err.count(" must stay.")) == (2, len(held))
    assert not command.writes
