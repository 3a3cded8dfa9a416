"""The installed `check`, as a package build runs it.

test_audit.py holds its verdicts against what the stock agent really does.
"""

import json

from tests.sandbox import isolation
from tests.sandbox.processes import run
from tests.sandbox.server import BIN

#: No network, and no programs. It may read all files, since Python may be under /root.
NOBODY = (
    *("unshare", "--net", "setpriv", "--reuid=65534", "--regid=65534"),
    *("--clear-groups", "--inh-caps=+dac_read_search"),
    *("--ambient-caps=+dac_read_search", "env", "-i", "PATH=/nonexistent"),
)


def test_it_needs_neither_root_nor_open_vswitch():
    isolation.require()
    output = run(*NOBODY, BIN / "neutron-ovs-fix", "check", "--agent=fix", "-f", "json")
    rows = json.loads(output)
    assert {row["Fix"] for row in rows} == {"ok"}
    assert "affected" in {row["Stock"] for row in rows}
