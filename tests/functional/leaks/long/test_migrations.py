"""The kind inactive-binding, on Nova's real live migrations between two hosts."""

import threading

import pytest

from tests.sandbox.compute.settings import HOST, OTHER_HOST
from tests.sandbox.processes import wait_for


@pytest.fixture(scope="module")
def owner(cloud, admin):
    owner = admin.add_tenant()
    owner.server = owner.boot()
    (owner.port,) = (port["id"] for port in owner.ports(device_id=owner.server))
    with cloud.other_hypervisor():
        yield owner


def test_bug_1979072(owner, admin, faults, command):
    kind = ("--kind", "inactive-binding", "--project", owner.project_id)
    named = (*kind, "--delete", "--port", owner.port)
    bindings = f"/v2.0/ports/{owner.port}/bindings"

    def migrate(host):
        body = {"os-migrateLive": {"host": host, "block_migration": "auto"}}
        path = f"/servers/{owner.server}/action"
        admin.call("nova", "POST", path, json=body)

    def arrival():
        """Wait for the newest migration to end, and return the server's host."""

        def ended():
            path = f"/os-migrations?instance_uuid={owner.server}"
            newest, *_ = admin.call("nova", "GET", path)["migrations"]
            return newest["status"] in ("completed", "error", "failed")

        wait_for(ended, "the migration to end", interval=0.5)
        owner.wait_for_status(owner.server, "ACTIVE")
        return admin.show("nova", "server", owner.server)["OS-EXT-SRV-ATTR:host"]

    # While a migration runs, its inactive binding is no finding.
    release = threading.Event()

    def hold(exchange):
        release.wait(300)
        exchange.relay()

    activate = faults.intercept(f"PUT {bindings}/.*/activate", hold)
    lost_cleanup = faults.intercept(f"DELETE {bindings}", lambda e: e.reply(504))
    with activate as held, lost_cleanup:
        migrate(OTHER_HOST)
        wait_for(lambda: held, "Nova to activate the new binding")
        assert admin.bindings(owner.port)[OTHER_HOST]["status"] == "INACTIVE"
        during = command(admin, *named)
        release.set()
        assert arrival() == OTHER_HOST
    assert (during.code, command.writes) == (2, [])
    assert "not among the findings" in during.err

    # Nova could not delete the binding on the first host, and never tries again.
    assert admin.bindings(owner.port)[HOST]["status"] == "INACTIVE"
    young = command(admin, *kind, "--min-age", "3600")
    assert young.column("Verdict") == {owner.port: "recent"}

    # Neutron 29 leaves the deletion of a binding to the role "service".
    refused = command(admin.add_tenant("admin"), *named)
    assert (refused.code, refused.column("Result")) == (2, {owner.port: "failed"})
    assert "HTTP 403" in refused.err

    run = command(admin, *named)
    assert (run.code, run.column("Result")) == (0, {owner.port: "binding-deleted"})
    assert list(admin.bindings(owner.port)) == [OTHER_HOST]
    migrate(HOST)
    assert arrival() == HOST


def test_a_migration_that_broke_off_years_ago(owner, cloud, admin, command):
    server = admin.show("nova", "server", owner.server)
    (other,) = {HOST, OTHER_HOST} - {server["OS-EXT-SRV-ATTR:host"]}
    body = {"binding": {"host": other}}
    admin.call("neutron", "POST", f"/ports/{owner.port}/bindings", json=body)
    cloud.sql(
        f"DELETE FROM nova.migrations WHERE instance_uuid = '{owner.server}';"
        "INSERT INTO nova.migrations (created_at, uuid, instance_uuid, status,"
        " migration_type, hidden, deleted) VALUES (UTC_TIMESTAMP - INTERVAL 2 YEAR,"
        f" UUID(), '{owner.server}', 'accepted', 'live-migration', 0, 0)"
    )
    kind = ("--kind", "inactive-binding", "--project", owner.project_id)

    def delete_in(state):
        body = {"os-resetState": {"state": state}}
        admin.call("nova", "POST", f"/servers/{owner.server}/action", json=body)
        return command(admin, *kind, "--delete", "--port", owner.port)

    run = delete_in("error")
    assert (run.code, command.writes) == (2, [])
    assert "The server is ERROR, so its guest may be on that host" in run.err
    assert delete_in("active").column("Result") == {owner.port: "binding-deleted"}
