"""Measure `neutron-ovs-fix audit` on large saved dumps: python -m tests.benchmark.audit

A real port's flows and row are copied, each copy with its own ofport, MAC, address and
counters. Every tenth copy gets no row, and so is a finding. With `--only full_host`, it
audits 1,000 ports on real services instead. The exit code is 1 if a target is missed.
"""

import argparse
import io
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from neutron_ovs_fix.commands.audit.model import parser as flow_parser
from neutron_ovs_fix.commands.audit.read.text.dumps import MAX_BYTES, Dumps
from neutron_ovs_fix.commands.audit.read.text.stream import read_into
from tests.benchmark.awkward import SHAPES
from tests.sandbox.processes import STATE, wait_for

TOP = Path(__file__).parents[2]
SAMPLE = TOP / "tests/unit/commands/audit/dumps/leaking"
SIZES = (100_000, 1_000_000)
GONE_EVERY = 10
HOSTS, FLOWS_OF_A_HOST = 400, 5000
#: Of the time and the memory to the released version's.
RELEASED, MAX_RATIO = "c6f5a08", 1.2
#: Of the memory for all hosts to that for one.
MAX_FOR_ALL_HOSTS = 2
#: Of the time for ten times as long an awkward text. The square would be 100.
MAX_GROWTH = 30
#: By the clock, for a host whose firewalls are compared with a real API.
PORTS, MAX_SECONDS = 1000, 30


def templates():
    """The sample's bridges' rows, and the row and flows of one of its live guests."""
    rows = (SAMPLE / "ovs-vsctl_-t_5_list_interface").read_text().strip().split("\n\n")
    row = next(r for r in rows if "iface-id" in r and not re.search(r": -1\n", r))
    number = int(re.search(r"ofport +: (\d+)", row)[1])
    mac = re.search(r'attached-mac="(.*?)"', row)[1]
    row = row.replace("{", "{{").replace("}", "}}").replace(mac, "{mac}")
    row = re.sub(r"(?m)^(ofport +: ).*", r"\1{n}", row)
    row = re.sub(r"(?m)^(name +: ).*", r"\1tap{n}", row)
    row = re.sub(r"(?m)^(_uuid +: ).{8}", r"\1{n:08x}", row)
    flows, defaults = [], []
    for line in (SAMPLE / "ovs-ofctl_dump-flows_br-int").read_text().splitlines():
        flow = re.sub(rf"(in_port=|output:){number}\b", r"\1{n}", line)
        flow = re.sub(rf"(?<=reg5=){number:#x}\b", "{n:#x}", flow)
        flow = flow.replace(f"{number:#x}->NXM_NX_REG5", "{n:#x}->NXM_NX_REG5")
        if flow != line:
            flow = re.sub(r"198\.18\.\d+\.\d+", "{address}", flow.replace(mac, "{mac}"))
            flow = re.sub(r"fe80::[0-9a-f:]+", "fe80::{n:x}", flow)
            flows.append(re.sub(r"(duration|n_bytes)=\d+", r"\1={count}", flow))
        elif re.search(r"priority=\d actions", line):
            defaults.append(line)
    return [r for r in rows if "iface-id" not in r], row, flows, defaults


def write(folder, size, first=100):
    """Returns the number of ports that have no row."""
    bridges, row, flows, defaults = templates()
    gone = 0
    with (folder / "br-int").open("w") as dump, (folder / "rows").open("w") as rows:
        print(*bridges, sep="\n\n", file=rows)
        # Without the tables' default flows, the audit would take it for an excerpt.
        print(*defaults, sep="\n", file=dump)
        for n in range(first, first + -(-size // len(flows))):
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


class Measured(NamedTuple):
    status: int
    findings: int
    #: Of CPU, which a busy machine changes less than the clock's.
    seconds: float
    megabytes: float


def measure(*arguments, source=TOP):
    command = [sys.executable, "-m", "neutron_ovs_fix.cmd.cli", "audit", "-f", "json"]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [*command, *arguments],
            cwd=source,
            env={"PYTHONPATH": str(source)},
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        _pid, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.WEXITSTATUS(status)
        output.seek(0)
        rows = json.loads(output.read() or "[]")
    cpu = usage.ru_utime + usage.ru_stime
    return Measured(process.returncode, len(rows), cpu, usage.ru_maxrss / 1024)


def one_host(folder, arguments):
    """The released version and this one take turns on the same files."""
    released, files = folder / "released", (folder / "br-int", folder / "rows")
    released.mkdir()
    packed = subprocess.check_output(["git", "archive", RELEASED], cwd=TOP)
    subprocess.run(["tar", "-x"], input=packed, cwd=released, check=True)
    for size in SIZES[:1] if arguments.small else SIZES:
        gone = write(folder, size)
        turns = [
            [measure(*files, source=source) for source in (released, TOP)]
            for _ in range(arguments.runs)
        ]
        old, new = (
            Measured(*map(statistics.median, zip(*runs))) for runs in zip(*turns)
        )
        ratios = new.seconds / old.seconds, new.megabytes / old.megabytes
        print(
            f"{size:>9,} flows, {RELEASED} / now: {old.seconds:.1f} /"
            f" {new.seconds:.1f} s ({ratios[0]:.2f}), {old.megabytes:.0f} /"
            f" {new.megabytes:.0f} MB ({ratios[1]:.2f})"
        )
        if {run[:2] for turn in turns for run in turn} != {(1, gone)}:
            yield f"{gone} findings in {size} flows"
        if max(ratios) > MAX_RATIO:
            yield f"{MAX_RATIO} times the released version's cost for {size} flows"
    os.truncate(files[0], MAX_BYTES + 1)
    refused = measure(*files)
    print(f"over {MAX_BYTES >> 20} MiB: exit {refused.status}, {refused.seconds:.1f} s")
    if refused.status != 2 or refused.seconds > new.seconds / 2:
        yield "refusing too large a dump at once"


def many_hosts(folder, arguments):
    count, gone = HOSTS // 10 if arguments.small else HOSTS, 0
    for number in range(count):
        (folder / f"host{number}").mkdir()
        gone += write(folder / f"host{number}", FLOWS_OF_A_HOST, 100 + 110 * number)
    one, everyone = measure(folder / "host0"), measure(folder)
    ratio = everyone.megabytes / one.megabytes
    print(
        f"1 / {count} hosts of {FLOWS_OF_A_HOST:,} flows: {one.seconds:.1f} /"
        f" {everyone.seconds:.1f} s, {one.megabytes:.0f} / {everyone.megabytes:.0f} MB"
        f" ({ratio:.2f})"
    )
    if everyone[:2] != (1, gone):
        yield f"{gone} findings on {count} hosts"
    if ratio > MAX_FOR_ALL_HOSTS:
        yield f"{MAX_FOR_ALL_HOSTS} times one host's memory"


def awkward_texts(_folder, _arguments):
    def seconds(text):
        flow_parser.forget()
        start = time.process_time()
        read_into(Dumps(), "text", io.BufferedReader(io.BytesIO(text.encode())))
        return time.process_time() - start

    growth = {}
    for name, shape in SHAPES.items():
        short, long = (min(seconds(shape(n)) for _ in range(2)) for n in (2000, 20000))
        growth[name] = long / short
    worst = max(growth, key=growth.get)
    print(
        f"{len(SHAPES)} awkward texts, ten times as long: {growth[worst]:.0f} ({worst})"
    )
    yield from (f"linear time for {n}" for n in growth if growth[n] > MAX_GROWTH)


def full_host(folder, arguments):
    """On real services: ports in one group, which admits its members and ten ports."""
    # Imported here, since the other parts need neither root nor these.
    from tests.benchmark.agent.full_host import NETWORKS, create_group
    from tests.benchmark.agent.rig import Rig
    from tests.sandbox import audit
    from tests.sandbox.cloud import Cloud

    cloud, count = Cloud(l2population=False), PORTS // 10 if arguments.small else PORTS
    rig = Rig(cloud, NETWORKS, create_group(cloud.api))
    host = rig.host.start("fix")
    guests = rig.new_guests(count)
    rig.plug(guests)
    rig.wait_for(rig.all_rows_are_open, "the ports to be wired")
    rig.settle()
    # The server would take minutes over the agent's reports, and nothing needs them.
    for daemon in (host.agent, *cloud.server.daemons[1:]):
        daemon.stop(signal.SIGKILL)

    def timed(what, expected, *options, **how):
        seconds = []
        for _ in range(arguments.runs):
            start = time.monotonic()
            found = audit.audit(host, *options, cloud=True, **how)
            seconds.append(time.monotonic() - start)
            if len(found.rows) != expected or "groups" in found.stderr:
                yield f"{expected} findings {what}: {found.stderr}"
        print(f"{count} ports, {what}: {statistics.median(seconds):.1f} s", flush=True)
        if statistics.median(seconds) > MAX_SECONDS:
            yield f"{MAX_SECONDS} s {what}"

    yield from timed("on the host", 0)
    rule = cloud.api.get("security-group-rules?protocol=tcp")[0]
    cloud.api.call("DELETE", f"security-group-rules/{rule['id']}")
    deleted = time.time()
    wait_for(lambda: time.time() > deleted + 2, "the dumps to be clearly the newer")
    dumps = audit.save_dumps(host, folder / host.name)
    yield from timed("in dumps, each with a stale rule", count, dumps, live=False)


def main():
    usual = one_host, many_hosts, awkward_texts
    parts = {part.__name__: part for part in (*usual, full_host)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=parts, help="run one part, as full_host must be"
    )
    parser.add_argument("--small", action="store_true", help="a tenth of the sizes")
    parser.add_argument(
        "--runs", type=int, default=3, help="of each version on one host"
    )
    arguments = parser.parse_args()
    if arguments.only == "full_host" and not STATE.is_dir():
        isolated = sys.executable, "-m", "tests.sandbox.isolation", sys.executable
        return subprocess.call([*isolated, "-m", __spec__.name, *sys.argv[1:]])
    missed = []
    for part in [parts[arguments.only]] if arguments.only else usual:
        with tempfile.TemporaryDirectory() as folder:
            missed += part(Path(folder), arguments)
    return f"Missed: {'; '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
