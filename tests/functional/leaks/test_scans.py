"""Paging, failing services, credentials and output."""

import csv
import io
import os
import pty
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

PREFIX = "neutron_ovs_fix_leaked_ports_"


def read_metrics(path):
    return {
        (sample.name[len(PREFIX) :], *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(path.read_text())
        for sample in family.samples
    }


def test_neutrons_marker_vanishes(tenant, add_leaks, command):
    leaks = add_leaks(5)
    answers = []

    def delete_marker(exchange):
        tenant.call("neutron", "DELETE", f"/ports/{exchange.marker}")
        answers.append(exchange.forward())
        exchange.reply(*answers[0])

    with command.neutron.intercept(r"GET /v2.0/ports\?.*marker", delete_marker, 1):
        run = command(tenant, "--page-size", "2")
    assert answers[0][0] == 404
    assert sorted(run.rows) == [leaks[0], *leaks[2:]]


@pytest.mark.usefixtures("each_sdk")
def test_busy_services_are_retried(tenant, add_leaks, command):
    (leak,) = add_leaks(1)
    nova = command.nova.intercept("GET /v2.1/servers", lambda e: e.reply(429), 2)
    neutron = command.neutron.intercept("GET /v2.0/ports", lambda e: e.reply(503), 2)
    with nova as too_many, neutron as unavailable:
        run = command(tenant)
    assert (len(too_many), len(unavailable)) == (2, 2)
    assert run.column("Verdict") == {leak: "leaked"}


@pytest.mark.parametrize(
    ("service", "pattern"),
    [
        ("neutron", r"GET /v2.0/ports\?.*marker"),
        ("neutron", r"GET /v2.0/floatingips"),
        ("nova", r"GET /v2.1/servers\?"),
        ("nova", r"GET /v2.1/servers/detail"),
    ],
)
def test_a_failed_listing_ends_the_run(service, pattern, tenant, add_leaks, command):
    add_leaks(2)
    with getattr(command, service).intercept(pattern, lambda e: e.reply(500)):
        run = command(tenant, "--delete", "--page-size", "1", "--metrics-file", "m")
    assert (run.code, run.out) == (2, "")
    assert re.search(f"{service.title()}: GET .* failed with HTTP 500", run.err)
    assert not command.writes
    metrics = read_metrics(command.home / "m")
    assert metrics.keys() == {("status",), ("last_run_timestamp_seconds",)}
    assert metrics["status",] == 2


def test_requests_do_not_grow_with_ports(tenant, admin, add_leaks, command):
    def requests():
        command.nova.seen.clear()
        command.neutron.seen.clear()
        assert command(admin, "--project", tenant.project_id).code == 1
        return len(command.nova.seen), len(command.neutron.seen)

    add_leaks(1)
    before = requests()
    server_id = tenant.boot()
    tenant.add_port()
    assert requests() == before
    tenant.destroy(server_id)


def test_credentials_that_cannot_give_proof(admin, tenant, add_leaks, command):
    add_leaks(1)
    system = {**admin.auth, "system_scope": "all"}
    del system["project_name"], system["project_domain_id"]
    admin.create("keystone", "role", name=f"guest-{tenant.name}")
    guest = admin.add_tenant(role=f"guest-{tenant.name}")
    cases = [
        ("not scoped to a project", admin, system, ()),
        ("Cannot connect to the cloud", tenant, {**tenant.auth, "password": "x"}, ()),
        ("Nova: GET /servers failed with HTTP 403", guest, None, ()),
        ("only their own project", tenant, None, ("--all-projects",)),
        ("only their own project", tenant, None, ("--project", "admin")),
        ("No project has the name or ID typo", admin, None, ("--project", "typo")),
    ]
    for message, user, auth, arguments in cases:
        run = command(user, "--delete", *arguments, auth=auth)
        assert (run.code, run.out) == (2, "")
        assert message in run.err
    assert not command.writes


def test_an_admin_whom_neutron_shows_no_ports(admin, add_leaks, command):
    """As where Neutron's policy names another role for its admins."""
    add_leaks(1)
    nobody = admin.add_tenant()

    def demote(exchange):
        exchange.headers.replace_header("X-Auth-Token", nobody.token)
        exchange.relay()

    with command.neutron.intercept(r"GET /v2.0/\w", demote):
        run = command(admin)
    assert (run.code, run.out) == (2, "")
    assert "a scan would miss ports" in run.err


@pytest.mark.usefixtures("each_sdk")
def test_formats_and_metrics(tenant, add_leaks, command):
    (leak,) = add_leaks(1)
    (odd,) = add_leaks(1, device_owner='compute:\x1b[2J"\n=1')
    spelled_out = 'compute:\\x1b[2J"\\n=1'

    run = command(tenant, "-f", "yaml", "--metrics-file", "m")
    owners = {row["ID"]: row["Device Owner"] for row in yaml.safe_load(run.out)}
    assert owners == {leak: "", odd: 'compute:\x1b[2J"\n=1'}
    metrics = read_metrics(command.home / "m")
    assert (metrics["status",], metrics["scanned",]) == (1, 2)
    assert metrics["remaining", tenant.project_id, "leaked"] == 1

    rows = csv.DictReader(io.StringIO(command(tenant, "--format", "csv").out))
    assert {row["ID"] for row in rows} == {leak, odd}
    table = command(tenant, "-f", "table").out
    assert spelled_out in table
    assert "\x1b" not in table


def test_progress_shows_only_on_a_terminal(tenant, command):
    ours, theirs = pty.openpty()
    command(tenant, stderr=theirs)
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "Reading ports" in shown
    assert "Reading ports" not in command(tenant).err
