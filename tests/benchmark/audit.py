"""Time `neutron-ovs-fix audit` on large saved dumps: python -m tests.benchmark.audit

A real port's flows and row are copied, each copy with its own ofport, MAC, address and
counters. Every tenth copy gets no row, and so is a finding. Exits 1 if a target is
missed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from neutron_ovs_fix.audit.dumps import MAX_BYTES

SAMPLE = Path(__file__).parents[1] / "unit/audit/dumps/leaking"
SIZES = (100_000, 1_000_000)
GONE_EVERY = 10
RUNS = 3
MAX_SECONDS, MAX_MEGABYTES = 5, 300
#: Of the cost per flow at the larger size to that at the smaller.
MAX_GROWTH = 1.25


def templates():
    """The sample's bridges' rows, and the row and flows of one of its live guests."""
    rows = (SAMPLE / "ovs-vsctl_-t_5_list_interface").read_text().strip().split("\n\n")
    row = next(r for r in rows if "iface-id" in r and not re.search(r": -1\n", r))
    number = int(re.search(r"ofport +: (\d+)", row)[1])
    mac = re.search(r'attached-mac="(.*?)"', row)[1]
    row = row.replace("{", "{{").replace("}", "}}").replace(mac, "{mac}")
    row = re.sub(r"(?m)^(ofport +: ).*", r"\1{n}", row)
    row = re.sub(r"(?m)^(name +: ).*", r"\1tap{n}", row)
    flows = []
    for line in (SAMPLE / "ovs-ofctl_dump-flows_br-int").read_text().splitlines():
        flow = re.sub(rf"(in_port=|output:){number}\b", r"\1{n}", line)
        flow = re.sub(rf"(?<=reg5=){number:#x}\b", "{n:#x}", flow)
        flow = flow.replace(f"{number:#x}->NXM_NX_REG5", "{n:#x}->NXM_NX_REG5")
        if flow != line:
            flow = re.sub(r"198\.18\.\d+\.\d+", "{address}", flow.replace(mac, "{mac}"))
            flow = re.sub(r"fe80::[0-9a-f:]+", "fe80::{n:x}", flow)
            flows.append(re.sub(r"(duration|n_bytes)=\d+", r"\1={count}", flow))
    return [r for r in rows if "iface-id" not in r], row, flows


def write(folder, size):
    """Returns the number of ports that have no row."""
    bridges, row, flows = templates()
    gone = 0
    with (folder / "br-int").open("w") as dump, (folder / "rows").open("w") as rows:
        print(*bridges, sep="\n\n", file=rows)
        for n in range(100, 100 + -(-size // len(flows))):
            high, low = divmod(n, 256)
            port = {
                "n": n,
                "mac": f"fa:16:3e:00:{high:02x}:{low:02x}",
                "address": f"198.18.{high}.{low}",
            }
            for count, flow in enumerate(flows, n * len(flows)):
                print(flow.format(count=count, **port), file=dump)
            if n % GONE_EVERY:
                print(f"\n{row.format(**port)}", file=rows)
            else:
                gone += 1
    return gone


def measure(*files):
    """Exit code, rows, seconds by the clock, seconds of CPU, and peak megabytes."""
    command = [sys.executable, "-m", "neutron_ovs_fix.cmd.cli", "audit", "-f", "json"]
    with tempfile.TemporaryFile() as output:
        start = time.monotonic()
        process = subprocess.Popen(
            [*command, *files], stdout=output, stderr=subprocess.DEVNULL
        )
        _pid, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.WEXITSTATUS(status)
        output.seek(0)
        rows = json.loads(output.read() or "[]")
    cpu = usage.ru_utime + usage.ru_stime
    return process.returncode, rows, seconds, cpu, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only the smaller size")
    sizes = SIZES[:1] if parser.parse_args().small else SIZES
    missed, costs = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = folder / "br-int", folder / "rows"
        for size in sizes:
            gone = write(folder, size)
            runs = sorted((measure(*files) for _ in range(RUNS)), key=lambda r: r[2])
            status, rows, seconds, cpu, megabytes = runs[RUNS // 2]
            print(
                f"{size:>9,} flows, {files[0].stat().st_size >> 20:>3} MiB:"
                f" {seconds:5.1f} s ({cpu:.1f} s of CPU), {megabytes:4.0f} MB,"
                f" {len(rows)} findings",
                flush=True,
            )
            if (status, len(rows)) != (1, gone):
                missed.append(f"{gone} findings in {size} flows")
            costs.append((seconds, megabytes))

        os.truncate(files[0], MAX_BYTES + 1)
        status, _rows, seconds, _cpu, _megabytes = measure(*files)
        print(f"over {MAX_BYTES >> 20} MiB: exit {status} after {seconds:.1f} s")
        if status != 2 or seconds > costs[0][0]:
            missed.append("refusing too large a dump at once")

    if costs[0][0] > MAX_SECONDS or costs[0][1] > MAX_MEGABYTES:
        missed.append(f"{MAX_SECONDS} s and {MAX_MEGABYTES} MB")
    limit = MAX_GROWTH * SIZES[1] / SIZES[0]
    if any(large > limit * small for small, large in zip(costs[0], costs[-1])):
        missed.append("linear growth")
    return f"Missed: {'; '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
