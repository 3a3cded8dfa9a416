"""The bug report, from the dropped connection to a server that boots again."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

REFERENCE = Path(__file__).parents[3] / "docs/leaked-ports-reference.md"


def variables(user):
    return {f"OS_{key.upper()}": value for key, value in user.auth.items()}


def test_quota_is_exhausted_then_reclaimed(admin, faults, command):
    nodepool = admin.add_tenant()
    leaks = {port["id"] for port in faults.leak(nodepool)}
    assert len(leaks) == 4
    admin.update("quota", nodepool.project_id, port=4)
    with pytest.raises(AssertionError, match=r"403.*ports"):
        nodepool.request_server()

    young = command(nodepool, "--delete", "--min-age", "3600")
    assert young.column("Verdict") == dict.fromkeys(leaks, "recent")
    assert young.code == 0

    report = command(nodepool)
    assert report.column("Verdict") == dict.fromkeys(leaks, "leaked")
    assert "would regain 4 ports (quota: 4 of 4 in use)" in report.err
    assert report.code == 1
    assert not command.writes

    reclaim = command(None, "--delete", env=variables(nodepool))
    assert reclaim.column("Result") == dict.fromkeys(leaks, "deleted")
    assert "regained 4 ports (quota: 0 of 4 in use)" in reclaim.err
    assert reclaim.code == 0
    assert nodepool.ports() == []
    nodepool.boot()


def test_the_reports_own_port(cloud, admin, faults, command):
    """Made by Nova, ACTIVE, owned by compute:az2, and its server deleted."""
    tenant = admin.add_tenant()
    users_own = faults.fail_unbind(tenant)["id"]
    server_id = tenant.boot()
    port_id = faults.leak_attached(tenant, server_id)["id"]
    # No agent is there to report the port up. And timestamps are whole seconds,
    # which this cloud can beat, so the server is dated back by one.
    admin.update("port", port_id, device_owner="compute:az2")
    cloud.sql(
        f"UPDATE neutron.ports SET status = 'ACTIVE' WHERE id = '{port_id}';"
        "UPDATE nova.instances SET created_at = created_at - INTERVAL 1 SECOND"
        f" WHERE uuid = '{server_id}'"
    )
    scope = ("--project", tenant.name)

    run = command(admin, *scope, "--delete")
    assert run.column("Verdict") == {port_id: "review", users_own: "review"}
    assert run.column("Needs") == {port_id: "include-compute-ports", users_own: "port"}
    assert not command.writes

    refused = command(tenant, "--delete", "--port", port_id)
    assert (refused.code, refused.column("Result")[port_id]) == (2, "failed")
    assert "HTTP 403" in refused.err

    run = command(admin, *scope, "--delete", "--include-compute-ports")
    assert run.column("Result") == {port_id: "deleted", users_own: ""}
    assert [port["id"] for port in tenant.ports()] == [users_own]

    with pytest.raises(AssertionError, match="409"):
        tenant.request_server(users_own)
    run = command(admin, *scope, "--detach", "--port", users_own)
    assert (run.code, run.column("Result")) == (0, {users_own: "detached"})
    assert not admin.show("neutron", "port", users_own)["binding:host_id"]
    tenant.boot(users_own)


@pytest.mark.usefixtures("each_sdk")
def test_a_member_detaches_a_compute_port(tenant, add_leaks, command):
    (port_id,) = add_leaks(1, device_owner="compute:az2")
    run = command(tenant, "--detach", "--port", port_id)
    assert run.column("Result") == {port_id: "detached"}
    port = tenant.show("neutron", "port", port_id)
    assert (port["device_id"], port["device_owner"]) == ("", "")
    assert [entry["action"] for entry in command.journaled()] == ["detach"]


def test_a_duplicate_goes_only_by_name(admin, faults, command):
    tenant = admin.add_tenant()
    duplicate = faults.duplicate(tenant)
    (used,) = tenant.ports(device_owner="compute:nova")

    run = command(tenant, "--delete", "--include-compute-ports")
    assert run.column("Verdict") == {duplicate["id"]: "review"}
    run = command(tenant, "--delete", "--port", duplicate["id"], "--port", used["id"])
    assert run.code == 2
    assert f"port {used['id']} is not among the findings" in run.err
    assert not command.writes

    assert command(tenant, "--delete", "--port", duplicate["id"]).code == 0
    assert tenant.ports() == [used]


def test_the_documented_recipe_recreates_a_port(tenant, add_leaks, command):
    (port_id,) = add_leaks(1)
    before = tenant.show("neutron", "port", port_id)
    assert command(tenant, "--delete").code == 0
    (entry,) = command.journaled()
    assert (entry["version"], entry["action"], entry["port"]) == (1, "delete", before)

    (recipe,) = re.findall(r"```python\n(.*?)```", REFERENCE.read_text(), re.S)
    subprocess.run(
        [sys.executable, "-c", recipe, command.journal, port_id],
        env=variables(tenant),
        check=True,
    )
    (after,) = tenant.ports(project_id=tenant.project_id)
    for key in ("mac_address", "fixed_ips", "network_id", "security_groups"):
        assert after[key] == before[key]
    assert after["device_id"] == ""
