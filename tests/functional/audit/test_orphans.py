"""A host like that of a public report: 1,591 of its 1,634 rows were orphaned."""

import time
import uuid

from tests.sandbox.audit import backup_of, expect_silent_audit, fix

ROWS, ORPHANED = 1634, 1591


def test_the_orphaned_rows_go_and_no_other(stock):
    host, switch = stock.host, stock.host.switch
    stopped = host.guest(stock.network)
    stopped.add_row()
    present = switch.vsctl("--bare", "--columns=name", "list", "Port").split()
    words = []
    for n in range(ROWS - len(present)):
        port, is_orphaned = str(uuid.uuid4()), n < ORPHANED
        name = f"qvo{port[:11]}" if is_orphaned else f"other{n}"
        words += ["--", "add-port", "br-int", name, "tag=4095"]
        if not is_orphaned:
            words += ["--", "set", "Interface", name, "type=dummy"]
        elif n % 2:
            words += ["--", "set", "Interface", name, f"external_ids:iface-id={port}"]
    switch.vsctl(*words)
    names = set(switch.vsctl("list-ports", "br-int").split())

    unasked = fix(host)
    assert (unasked.status, backup_of(unasked)) == (1, None)
    start = time.monotonic()
    with stock.witnesses[0].pinging(stock.witnesses[1]) as lost:
        fixed = fix(host, "--max-removals", ORPHANED - 1, cloud=True)
    print(f"The run took {time.monotonic() - start:.1f} s.")
    assert (fixed.status, len(fixed.rows), lost) == (1, ORPHANED, []), fixed.stderr
    assert sum(row["Fixed"] == "no" for row in fixed.rows) == 1
    assert fix(host, cloud=True).status == 0

    kept = set(switch.vsctl("list-ports", "br-int").split())
    assert kept == {name for name in names if not name.startswith("qvo")}
    assert stopped.name in kept
    expect_silent_audit(host, cloud=True)
