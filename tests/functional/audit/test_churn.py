"""`audit` and its `--fix`, run again and again while guests come and go."""

import collections
import concurrent.futures
import contextlib
import re
import signal
import threading

import pytest

from tests.churn.findings import Result
from tests.churn.run import churn
from tests.sandbox.audit import audit, backup_of, expect_silent_audit, fix

STEPS, ROUND_LENGTH = 240, 40
#: These take the switch or the server away, so that no audit could run.
WITHOUT = (
    *("ovs_vswitchd_restarted", "ovsdb_server_restarted"),
    *("server_silent", "rabbitmq_down", "agent_stopped"),
)
#: The steps leave rows without a device, and rows of ports that they have deleted.
LEFT_BY_STEPS = ("stuck_row", "deleted_port")


def live_guests(switch):
    """The row, MAC and ofport of each guest that has a device."""
    columns = "--columns=_uuid,external_ids,ofport"
    rows = switch.vsctl("--format=csv", "--data=bare", columns, "list", "Interface")
    return set(re.findall(r"(?m)^([\w-]+),.*attached-mac=([\w:]+).*,(\d+)$", rows))


@contextlib.contextmanager
def fixing(host):
    """Yields counts, and the removed flows that were of a guest who stayed."""
    counts, harm, stop = collections.Counter(), [], threading.Event()

    def repeat():
        while not stop.is_set():
            before = live_guests(host.switch)
            fixed = fix(host, cloud=counts["runs"] % 2, wait=1)
            assert fixed.status in (0, 1), fixed.stderr
            folder = backup_of(fixed)
            files = folder.glob("*.flows") if folder else ()
            flows = [line for file in files for line in file.read_text().splitlines()]
            counts.update(runs=1, flows=len(flows))
            for _row, mac, ofport in before & live_guests(host.switch):
                own = rf"(in_port={ofport}|:{int(ofport):#x}->reg5)\b"
                harm.extend(f for f in flows if mac in f and re.search(own, f))

    with concurrent.futures.ThreadPoolExecutor() as threads:
        repeating = threads.submit(repeat)
        try:
            yield counts, harm
        finally:
            stop.set()
    repeating.result()


@pytest.mark.parametrize("agent", ["stock", "fix"])
def test_no_live_guest_loses_a_packet(cloud, agent):
    with churn(cloud, agent, seed=1992109) as run:
        with fixing(run.host) as (counts, harm):
            result = run.run(STEPS, ROUND_LENGTH, 2, WITHOUT)
        print(
            counts,
            result,
            *re.findall(".*FOUND (?:dark|forb|brok).*", str(run)),
            sep="\n",
        )
        assert counts["runs"] > 10
        assert harm == []
        assert "steady pings" not in str(run)
        if agent == "fix":
            assert result == Result()
        else:
            assert counts["flows"]
            # Stock lets go of a departed port's VLAN and status only on its deletion.
            witnesses = run.host.switch.vsctl("list", "Interface")
            for port in cloud.api.get(f"ports?binding:host_id={run.host.name}"):
                if port["id"] not in witnesses:
                    cloud.api.call("DELETE", f"ports/{port['id']}")
            run.host.agent.settle()
        fixed = fix(run.host, cloud=True)
        if agent == "stock":
            # It remembers a remote group's flows even for a VLAN that it has given up,
            # so those are kept until it restarts.
            kept = audit(run.host, "--long", cloud=True).rows
            others = [
                row
                for row in kept
                if row["Severity"] != "low" or "conjunction(" not in row["Leftover"]
            ]
            assert others == [], fixed.stderr
            assert bool(kept) == ("may still count on them" in fixed.stderr)
            run.host.agent.stop(signal.SIGKILL)
            run.host.start("stock").agent.settle()
            fix(run.host, cloud=True)
        expect_silent_audit(run.host, cloud=True)


def test_a_healthy_host_has_no_finding_throughout(cloud):
    """Steps change rules, members, pairs and port security while the audits run."""
    counts, found, stop = collections.Counter(), [], threading.Event()

    def repeat(host):
        while not stop.is_set():
            process = host.agent.process
            has_swept = process and "Cleaning stale br-tun" in host.agent.output()
            audited = audit(host, "--long", cloud=True)
            assert audited.status in (0, 1), audited.stderr
            assert "groups" not in audited.stderr
            # From an agent's death until the next has swept, the findings are true.
            if not has_swept or process.poll() is not None:
                counts["without an agent"] += 1
                continue
            counts.update(["runs", *(row["Kind"] for row in audited.rows)])
            found.extend(
                row for row in audited.rows if row["Kind"] not in LEFT_BY_STEPS
            )

    with churn(
        cloud, "fix", seed=443
    ) as run, concurrent.futures.ThreadPoolExecutor() as threads:
        repeating = threads.submit(repeat, run.host)
        try:
            result = run.run(300, ROUND_LENGTH, 2, (*WITHOUT, "flows_and_tags_changed"))
        finally:
            stop.set()
        repeating.result()
        print(counts, result)
        assert counts["runs"] > 10
        assert not found, "\n".join([*map(str, found), str(run)])
