"""The bug report, from the dropped connection to a server that boots again."""

import pytest

from tests.functional.leaks.comparison import lasting, restored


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
    assert f"in use by server {used['device_id']}, which is ACTIVE" in run.err
    assert not command.writes

    assert command(tenant, "--delete", "--port", duplicate["id"]).code == 0
    assert tenant.ports() == [used]


def test_a_member_undoes_a_deletion(tenant, add_leaks, add_floating_ip, command):
    pairs = [{"ip_address": "192.0.2.99"}]
    (port_id,) = add_leaks(1, description="ours", allowed_address_pairs=pairs)
    tenant.call("neutron", "PUT", f"/ports/{port_id}/tags/keep")
    floating_ip = add_floating_ip(tenant, port_id=port_id)["id"]
    before = tenant.show("neutron", "port", port_id)
    assert command(tenant, "--delete", "--port", port_id).code == 0
    (entry,) = command.journaled()
    assert (entry["version"], entry["action"], entry["port"]) == (1, "delete", before)

    run = command.restore(tenant, "--port", port_id, "--apply")
    assert (run.code, run.column("Result")) == (0, {port_id: "restored"})
    after = restored(tenant, run, before)
    assert lasting(after) == lasting({**before, "device_id": ""})
    assert tenant.show("neutron", "floatingip", floating_ip)["port_id"] == after["id"]


def test_a_deleted_projects_port_goes_only_by_kind_and_name(admin, command):
    gone = admin.add_tenant()
    orphan = gone.add_port()["id"]
    shares = gone.add_port(device_owner="manila:share")["id"]
    admin.call("keystone", "DELETE", f"/projects/{gone.project_id}")
    delete = ("--project", gone.project_id, "--delete")

    assert command(admin, *delete).rows == {}
    run = command(admin, *delete, "--kind", "all", "--port", orphan)
    assert run.column("Kind") == {orphan: "project", shares: "project"}
    assert run.column("Needs") == {orphan: "port", shares: ""}
    assert [port["id"] for port in admin.ports(project_id=gone.project_id)] == [shares]
