"""What can happen between the scan and the delete."""

import signal
import threading

import pytest


def before_relay(action):
    def handler(exchange):
        action()
        exchange.relay()

    return handler


def remaining(tenant):
    return sorted(port["id"] for port in tenant.ports(project_id=tenant.project_id))


@pytest.mark.usefixtures("each_sdk")
def test_if_match_saves_a_port_that_changes_last_thing(tenant, add_leaks, command):
    (port_id,) = add_leaks(1)
    adopt = before_relay(lambda: tenant.update("port", port_id, name="mine now"))
    with command.neutron.intercept("DELETE", adopt) as deletes:
        run = command(tenant, "--delete")
    assert remaining(tenant) == [port_id]
    assert [d.headers["If-Match"] for d in deletes] == ["revision_number=1"]
    assert (run.code, run.column("Result")) == (1, {port_id: "changed"})


def test_each_port_is_checked_again(tenant, add_leaks, add_floating_ip, command):
    first, adopted, floating, gone = add_leaks(4)

    def meddle():
        tenant.update("port", adopted, device_id="")
        # This does not bump the revision, so If-Match would not notice.
        add_floating_ip(tenant, port_id=floating)
        tenant.call("neutron", "DELETE", f"/ports/{gone}")

    with command.neutron.intercept("DELETE", before_relay(meddle), times=1):
        run = command(tenant, "--delete")
    assert run.column("Result") == {
        first: "deleted",
        adopted: "changed",
        floating: "changed",
        gone: "gone",
    }
    assert len(command.writes) == 1
    assert remaining(tenant) == [adopted, floating]


def test_a_retried_delete_is_checked_again(tenant, add_leaks, add_floating_ip, command):
    wanted, leak = add_leaks(2)

    def busy(exchange):
        if wanted in exchange.path:
            add_floating_ip(tenant, port_id=wanted)
        exchange.reply(503)

    with command.neutron.intercept("DELETE", busy, times=2):
        run = command(tenant, "--delete")
    assert run.column("Result") == {wanted: "changed", leak: "deleted"}


def test_killed_as_it_deletes(tenant, add_leaks, command):
    leaks = add_leaks(2)

    def kill(exchange):
        exchange.forward()
        process.kill()

    with command.neutron.intercept("DELETE", kill):
        process = command.start(tenant, "--delete")
        assert command.finish(process).code == -9
    assert [entry["port"]["id"] for entry in command.journaled()] == leaks[:1]

    assert command(tenant, "--delete").code == 0
    assert [entry["port"]["id"] for entry in command.journaled()] == leaks
    assert remaining(tenant) == []


def test_stopped_as_it_deletes(tenant, add_leaks, command):
    leaks = add_leaks(3)

    def stop(exchange):
        process.terminate()
        process.wait(120)

    with command.neutron.intercept(f"DELETE .*{leaks[1]}", stop):
        process = command.start(tenant, "--delete")
        run = command.finish(process)
    assert run.column("Result") == dict(zip(leaks, ["deleted", "failed", "skipped"]))
    assert f"Interrupted at port {leaks[1]}" in run.err
    assert run.code == -signal.SIGTERM


def test_malformed_answers_after_a_deletion(tenant, add_leaks, command):
    deleted, failed = add_leaks(2)
    quota = command.neutron.intercept(
        "GET /v2.0/quotas/", lambda e: e.reply(200, b"{}")
    )
    port = command.neutron.intercept(
        f"GET /v2.0/ports/{failed}", lambda e: e.reply(200, b'{"port": 1}')
    )
    with quota, port:
        run = command(tenant, "--delete")
    assert run.column("Result") == {deleted: "deleted", failed: "failed"}
    assert "regained 1 port, would regain 1 port (quota not readable)" in run.err
    assert f"Unexpected error at port {failed}" in run.err
    assert run.code == 2


def test_twice_at_once(tenant, add_leaks, command):
    leaks = add_leaks(3)
    kept = tenant.add_port()["id"]
    both_are_deleting = threading.Barrier(2, timeout=120)
    with command.neutron.intercept("DELETE", before_relay(both_are_deleting.wait), 2):
        processes = [command.start(tenant, "--delete") for _ in range(2)]
        runs = [command.finish(process) for process in processes]
    assert [run.code for run in runs] == [0, 0], [run.err for run in runs]
    assert remaining(tenant) == [kept]
    assert {entry["port"]["id"] for entry in command.journaled()} == set(leaks)


def test_the_cap(tenant, add_leaks, command):
    leaks = add_leaks(3)
    run = command(tenant, "--delete", "--max-deletions", "2")
    assert remaining(tenant) == leaks[2:]
    assert (run.code, run.rows[leaks[2]]["Result"]) == (1, "capped")


def test_no_journal_no_deletion(tenant, add_leaks, command):
    first, second = add_leaks(2)
    (command.home / "file").touch()
    run = command(tenant, "--delete", "--journal", "file/journal")
    assert (run.code, run.column("Result")) == (2, {first: "failed", second: "skipped"})
    assert "Cannot write the journal file/journal" in run.err
    assert not command.writes
