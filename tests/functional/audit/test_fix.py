"""`audit --fix` and the cloud's findings, beside a running stock agent."""

import copy
import signal
import subprocess
import time
import uuid

import pytest

from neutron_ovs_fix.commands.audit.fix.rows import TABLES, Rows
from neutron_ovs_fix.commands.audit.read.live import Switch
from tests.sandbox.audit import (
    audit,
    backup_of,
    command,
    diagnose,
    expect_silent_audit,
    fix,
    put_back,
)
from tests.sandbox.bench import Trial
from tests.sandbox.probes import Probes
from tests.sandbox.processes import wait_for
from tests.sandbox.server import PROJECT
from tests.scenarios.departures import DEPARTURES


@pytest.fixture
def trial(stock):
    """Afterwards its ports are deleted, and the host must be curable."""
    trial = Trial(stock)
    with stock.witnesses[0].pinging(stock.witnesses[1]) as lost:
        yield trial
        for guest in trial.guests:
            guest.discard()
        trial.agent.settle()
        for port in trial.api.statuses().keys() & {guest.id for guest in trial.guests}:
            trial.api.call("DELETE", f"ports/{port}")
        trial.agent.settle()
        fix(trial.host, cloud=True)
    assert lost == []
    expect_silent_audit(trial.host, cloud=True)


def leave_unseen(trial, guest):
    """Its row goes while stock's monitor is dead, so stock leaves all that it had."""
    with trial.agent.paused():
        since = trial.agent.mark()
        trial.agent.kill_monitor()
        guest.unplug()
    trial.agent.wait_for_line('"initial"', since)
    trial.agent.settle()


def rows_of(switch):
    columns = {
        "Interface": "_uuid,name,type,external_ids,ofport",
        "Port": "_uuid,name,tag,other_config,qos,interfaces",
        "Bridge": "name,ports",
        "QoS": "_uuid,type,queues,other_config,external_ids",
        "Queue": "_uuid,other_config,external_ids",
    }
    return {
        row
        for table, names in columns.items()
        for row in switch.vsctl(f"--columns={names}", "list", table).split("\n\n")
    }


def test_the_manual_s_commands_put_back_all_that_was_removed(trial):
    host, switch = trial.host, trial.host.switch
    gone, deleted = (trial.boot(qos_policy_id=trial.api.qos_policy()) for _ in range(2))
    trial.guests.append(host.boot(trial.api.network("vlan")))
    with trial.agent.paused():
        gone.unplug()
        trial.guests[-1].unplug()
        deleted.lose_device()
        trial.api.call("DELETE", f"ports/{deleted.id}")
        flows, rows = switch.flows(), rows_of(switch)

        planned = fix(host, "--dry-run", cloud=True)
        assert (planned.status, switch.flows(), rows_of(switch)) == (1, flows, rows)
        kinds = [row["Kind"] for row in planned.rows if row["Kind"] != "port_flow"]
        assert sorted(kinds) == ["deleted_port", *["qos_row"] * 4]

        fixed = fix(host, cloud=True)
        assert "QoS rows: 4. Ports' rows: 1." in fixed.stderr
        assert not any(
            guest.mac in flow for guest in trial.guests for flow in switch.flows()
        )
        assert not any(
            deleted.name in row or gone.name in row for row in rows_of(switch)
        )

        put_back(host, fixed)
        wait_for(lambda: switch.ofport(deleted.name) == -1, "the row to be looked at")
        assert (switch.flows(), rows_of(switch)) == (flows, rows)


def test_it_names_the_victim_and_ends_its_exposure(trial):
    departed = trial.boot()
    server = "5e5e5e5e-0000-4000-8000-000000000001"
    victim = trial.guest(alone=True, device_id=server)
    number = departed.ofport
    leave_unseen(trial, departed)
    victim.plug(number).wait_for_status("ACTIVE")
    trial.agent.settle()
    # Pings to the departed guest, counted in the newcomer's namespace.
    misled = copy.copy(victim)
    misled.mac, misled.address = departed.mac, departed.address
    with Probes() as probes:
        pings = probes.forbidden(trial.bench.witnesses[0], misled)
        wait_for(lambda: pings.arrivals, "the newcomer to get the other's pings")

        (finding,) = audit(trial.host, "--wait", 0, cloud=True).rows[:1]
        assert (finding["Severity"], finding["MAC"]) == ("critical", departed.mac)
        victims = [finding[f"Victim{name}"] for name in ("", " Port ID", " Server")]
        assert victims == [victim.name, victim.id, server]
        assert (finding["Port ID"], finding["Project"]) == (departed.id, PROJECT)

        assert fix(trial.host).status == 0
        since, sent = time.monotonic(), pings.sent
        wait_for(lambda: pings.sent > sent + 20, "more pings")
        assert pings.passed(since) == 0


def test_a_deleted_port_s_row_on_the_dead_vlan_goes(trial):
    guest = trial.boot()
    trial.api.call("DELETE", f"ports/{guest.id}")
    tag = "get", "Port", guest.name, "tag"
    wait_for(lambda: trial.host.switch.vsctl(*tag) == "4095", "the dead VLAN")
    trial.agent.settle()
    assert backup_of(fix(trial.host)) is None
    assert "Ports' rows: 1." in fix(trial.host, cloud=True).stderr
    expect_silent_audit(trial.host, cloud=True)


def test_a_row_whose_device_has_just_returned_is_refused_by_the_database(trial):
    guest = trial.boot(qos_policy_id=trial.api.qos_policy())
    config = trial.host.home / "direct.conf"
    config.write_text(f"[ovs]\novsdb_connection = unix:{trial.host.home}/db.sock\n")
    switch = Switch([f"--config-file={config}"], timeout=60)
    with trial.agent.paused():
        guest.lose_device()
        (row,) = (row for row in switch.interfaces() if row.name == guest.name)
        removal = Rows(switch.select(dict.fromkeys(TABLES, ()))).of_interface(row)
        guest.regain_device()
        assert switch.transact(removal.operations)[0]["error"] == "timed out"
        assert guest.ofport > 0


def test_the_next_guest_of_a_network_that_stock_still_holds_is_not_cut_off(trial):
    DEPARTURES["detach"](trial)
    trial.agent.settle()
    fixed = fix(trial.host)
    assert (fixed.status, [row["Fixed"] for row in fixed.rows]) == (1, ["partly"])
    assert {row["Kind"] for row in audit(trial.host, "--wait", 0).rows} == {"vlan_flow"}
    trial.guests.append(trial.host.boot(trial.guests[0].network))
    expect_silent_audit(trial.host)


def test_a_stopped_guest_keeps_its_row_and_comes_back(trial):
    guest = trial.boot(qos_policy_id=trial.api.qos_policy())
    guest.lose_device()
    trial.agent.settle()
    before = trial.host.switch.flows(), rows_of(trial.host.switch)
    assert (fix(trial.host).status, fix(trial.host, cloud=True).status) == (1, 0)
    assert (trial.host.switch.flows(), rows_of(trial.host.switch)) == before
    guest.regain_device()
    wait_for(lambda: guest.reaches(trial.bench.witnesses[0]), "the guest's pings")


def test_a_guest_that_returns_between_the_snapshots_keeps_its_flows(trial):
    guest = trial.boot()
    number = guest.ofport
    leave_unseen(trial, guest)
    options = "--fix", "--backup-dir", trial.host.home / "removed", "--verbose"
    with subprocess.Popen(**command(trial.host, "--wait", 2, *options)) as process:
        next(line for line in process.stderr if "Next snapshot" in line)
        process.send_signal(signal.SIGSTOP)
        try:
            guest.plug(number)
            trial.agent.settle()
            flows = trial.host.switch.flows()
        finally:
            process.send_signal(signal.SIGCONT)
        process.communicate()
    assert (process.returncode, trial.host.switch.flows()) == (0, flows)


def test_without_a_backup_nothing_is_removed(trial):
    leave_unseen(trial, trial.boot())
    flows = trial.host.switch.flows()
    fixed = fix(trial.host, "--backup-dir", trial.host.config / "below a file")
    assert (fixed.status, trial.host.switch.flows()) == (2, flows)
    assert "Nothing was removed" in fixed.stderr


def test_another_host_s_name_is_refused(trial):
    leave_unseen(trial, trial.boot())
    flows = trial.host.switch.flows()
    fixed = fix(
        trial.host, "--host", trial.host.cloud.paper_host(trial.host), cloud=True
    )
    assert (fixed.status, trial.host.switch.flows()) == (2, flows)
    assert f"most of its ports are bound to {trial.host.name}" in fixed.stderr
    assert "del-port" not in str(fixed.rows)


def test_a_guest_that_is_not_neutron_s_keeps_its_row(trial):
    switch = trial.host.switch
    ids = (
        f"external_ids:iface-id={uuid.uuid4()}",
        "external_ids:attached-mac=2-0-0-0-0-9",
    )
    row = "set", "Interface", "vnet0"
    switch.vsctl("add-port", "br-phys", "vnet0", "--", *row, "type=dummy", *ids)
    expect_silent_audit(trial.host, cloud=True)
    assert diagnose(trial.host, "vnet0", cloud=True)[:2] == (2, [])
    switch.vsctl(*row, "type=system")
    wait_for(lambda: switch.ofport("vnet0") == -1, "the row to lose its device")
    assert backup_of(fix(trial.host, cloud=True)) is None
    switch.vsctl("del-port", "vnet0")


@pytest.mark.parametrize("slip", ["web-01", "192.0.2.99", str(uuid.UUID(int=1))])
def test_a_slip_of_the_keyboard_gets_no_diagnosis(stock, slip):
    found = diagnose(stock.host, slip, cloud=True)
    assert (found.status, found.rows) == (2, [])
    assert f"was found for {slip}" in found.stderr


def test_a_cloud_that_does_not_know_the_host_confirms_nothing(trial):
    leave_unseen(trial, trial.boot())
    flows = trial.host.switch.flows()
    fixed = fix(trial.host, "--host", "another", cloud=True)
    assert (fixed.status, trial.host.switch.flows()) == (2, flows)
    assert "no Open vSwitch agent on another" in fixed.stderr
