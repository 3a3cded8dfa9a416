"""Time `neutron-ovs-fix leaked-ports` beside `openstack port list`.

    python -m tests.sandbox.isolation python -m tests.benchmark.leaks [PORTS...]

One real server and one real leak are copied in the databases: each port gets a server
of its own, and one in a hundred is a leak. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.sandbox.compute.cloud import Cloud
from tests.sandbox.compute.faults import Faults
from tests.sandbox.compute.services import BIN

LEAK_EVERY = 100
#: Most of a scan is Nova's work, which `openstack port list` does not ask for.
MAX_RATIO = 1.5
MAX_MEGABYTES = 300
#: Of the time per port at the largest size to that at the smallest.
MAX_GROWTH = 1.25

#: Room for the rows that the services made themselves.
FIRST_ROW = 1000
ROW = f"seq + {FIRST_ROW}"


def _uuid(kind):
    """SQL for an ID that is the same for one seq, and as scattered as a real one."""
    digest = f"MD5(CONCAT('{kind}', seq))"
    parts = ((1, 8), (9, 4), (13, 4), (17, 4), (21, 12))
    pieces = ", ".join(f"SUBSTR({digest}, {at}, {length})" for at, length in parts)
    return f"CONCAT_WS('-', {pieces})"


PORT, SERVER = _uuid("port"), _uuid("server")


def copy(cloud, port, numbers, condition):
    """Copy a port and its server, once for each number that meets the condition."""

    def rows(table, where, **changes):
        columns = cloud.sql(f"SHOW COLUMNS FROM {table}").splitlines()
        names = [column.split("\t")[0] for column in columns]
        values = ", ".join(changes.get(name, f"t.`{name}`") for name in names)
        cloud.sql(
            f"SET foreign_key_checks = 0; INSERT INTO {table} SELECT {values}"
            f" FROM {table} t, mysql.seq_{numbers[0]}_to_{numbers[-1]}"
            f" WHERE t.{where} AND {condition}"
        )

    this_port = f"id = '{port['id']}'"
    attributes = f"SELECT standard_attr_id FROM neutron.ports WHERE {this_port}"
    rows("neutron.standardattributes", f"id = {cloud.sql(attributes)}", id=ROW)
    rows(
        *("neutron.ports", this_port),
        id=PORT,
        device_id=SERVER,
        standard_attr_id=ROW,
        mac_address="CONCAT('02:00:00:', INSERT(INSERT("
        "LOWER(LPAD(HEX(seq), 6, '0')), 5, 0, ':'), 3, 0, ':'))",
    )
    for table in (
        "ipallocations",
        "ml2_port_bindings",
        "ml2_port_binding_levels",
        "portsecuritybindings",
        "securitygroupportbindings",
    ):
        address = "INET_NTOA(INET_ATON('198.18.0.0') + seq)"
        rows(f"neutron.{table}", f"port_{this_port}", port_id=PORT, ip_address=address)

    rows(
        *("nova.instances", f"uuid = '{port['device_id']}'"),
        id=ROW,
        uuid=SERVER,
        deleted=f"IF(t.deleted, {ROW}, 0)",
        created_at="t.created_at - INTERVAL seq SECOND",
    )
    for table in (
        "nova.instance_extra",
        "nova.instance_info_caches",
        "nova.instance_system_metadata",
        "nova_api.instance_mappings",
    ):
        this_server = f"instance_uuid = '{port['device_id']}'"
        rows(table, this_server, id="NULL", instance_uuid=SERVER)


@dataclasses.dataclass
class Cost:
    wall: float
    client_cpu: float
    cloud_cpu: float
    megabytes: float
    rows: list


def _cpu_of(daemons):
    """CPU seconds so far of the daemons' process groups."""
    groups = {str(daemon.process.pid) for daemon in daemons if daemon.running}
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            fields = stat.read_text().rpartition(")")[2].split()
            if fields[2] in groups:
                ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(cloud, exit_code, *command):
    env = {f"OS_{key.upper()}": value for key, value in cloud.admin.auth.items()}
    env["PYTHONPATH"] = str(Path(__file__).parents[2])
    with tempfile.TemporaryFile() as output:
        cpu, start = _cpu_of(cloud.daemons), time.monotonic()
        process = subprocess.Popen([*command, "-f", "json"], env=env, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - start
        if status != exit_code << 8:
            sys.exit(f"{command} ended with wait status {status}")
        output.seek(0)
        # Only what is checked is kept: a child's peak memory starts at its parent's.
        rows = json.load(output, object_hook=lambda row: row.get("Verdict"))
    client_cpu = usage.ru_utime + usage.ru_stime
    cloud_cpu = _cpu_of(cloud.daemons) - cpu
    return Cost(wall, client_cpu, cloud_cpu, usage.ru_maxrss * 1024 / 1e6, rows)


def compare(cloud, ports, leaks):
    scan = ("-m", "neutron_ovs_fix.cmd.cli", "leaked-ports", "-q", "--min-age", "0")
    ours = measure(cloud, 1, sys.executable, *scan)
    theirs = measure(cloud, 0, BIN / "openstack", "port", "list")
    if ours.rows != ["leaked"] * leaks or len(theirs.rows) != ports:
        sys.exit(f"{len(ours.rows)} findings among {len(theirs.rows)} ports")
    return ours, theirs


def benchmark(cloud, faults, sizes):
    tenant = cloud.admin.add_tenant()
    leak = faults.leak_by_timeout(tenant)
    (used,) = cloud.admin.ports(device_id=tenant.boot())
    # Its periodic tasks would start on all the copies.
    (compute,) = (d for d in cloud.daemons if d.name == "nova-compute")
    compute.stop(signal.SIGKILL)
    compare(cloud, ports=2, leaks=1)  # Warms the caches of both.

    print("| Ports | Command | Wall s | Client CPU s | Cloud CPU s | Peak MB |")
    print("|---|---|---|---|---|---|")
    missed, ratios, per_port, have = [], {}, [], 2
    for size in sizes:
        # Port 0 is the real leak and port 1 the real server's.
        copy(cloud, leak, range(have, size), f"seq % {LEAK_EVERY} = 0")
        copy(cloud, used, range(have, size), f"seq % {LEAK_EVERY} != 0")
        cloud.sql("ANALYZE TABLE neutron.ports, nova.instances")
        have = size
        ours, theirs = compare(cloud, size, len(range(0, size, LEAK_EVERY)))
        for name, cost in (("leaked-ports", ours), ("openstack port list", theirs)):
            print(
                f"| {size:,} | `{name}` | {cost.wall:.1f} | {cost.client_cpu:.1f}"
                f" | {cost.cloud_cpu:.1f} | {cost.megabytes:.0f} |",
                flush=True,
            )
        ratios[size] = ours.wall / theirs.wall
        per_port.append(ours.wall / size)
        if ours.megabytes >= MAX_MEGABYTES:
            missed.append(f"memory at {size:,} ports")

    for size, ratio in ratios.items():
        print(f"Wall time at {size:,} ports: {ratio:.2f} of `openstack port list`")
        if ratio > MAX_RATIO:
            missed.append(f"time at {size:,} ports")
    growth = per_port[-1] / per_port[0]
    print(f"Time per port, largest size to smallest: {growth:.2f}")
    return missed + ["linear growth"] * (growth > MAX_GROWTH)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ports", nargs="*", type=int, default=[5000, 50000])
    sizes = sorted(set(parser.parse_args().ports))
    if sizes[0] < LEAK_EVERY:
        parser.error(f"a size must be at least {LEAK_EVERY}")
    faults, cloud = Faults(), Cloud(api_workers=2)
    try:
        cloud.start()
        missed = benchmark(cloud, faults, sizes)
    finally:
        cloud.stop()
        faults.close()
    return f"Missed: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
