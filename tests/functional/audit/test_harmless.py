"""On random hosts, `--fix` changes the trace of no live or stopped guest.

AUDIT_SEEDS=N tries N hosts with each firewall. The default is one.
"""

import os
import random
import re

import pytest

from tests.functional.audit.random_host import RandomHost
from tests.sandbox.audit import backup_of, fix

SEEDS = range(int(os.environ.get("AUDIT_SEEDS", "1")))
GUESTS = 8


def without_actions(flows):
    return {re.sub("table=0, | actions=.*", "", flow) for flow in flows}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("firewall", ["openvswitch", "iptables_hybrid"])
def test_no_guest_s_trace_changes(new_host, firewall, seed):
    chance = random.Random(f"{firewall} {seed}")
    config = {
        "securitygroup": {"firewall_driver": firewall},
        "agent": {"explicitly_egress_direct": chance.random() < 0.5},
    }
    host = new_host(config)
    made = RandomHost(host, chance)
    made.populate(GUESTS)
    made.stop(made.loner)

    for cloud in chance.sample([False, True], 2):
        for happen in (made.add_another_program_s_flows, made.stop, made.delete_a_port):
            happen()
        gone = made.depart()
        made.restore_flows()
        traces, flows = made.traces(), host.switch.flows()
        for guest in made.guests:
            assert any(guest.name in actions for actions in traces.values()), guest

        planned = fix(host, "--dry-run", cloud=cloud)
        assert (backup_of(planned), host.switch.flows()) == (None, flows)
        fixed = fix(host, cloud=cloud)
        removed = flows - host.switch.flows()
        print(f"{len(traces)} traces, {len(flows)} flows.", fixed.stderr)

        assert made.traces() == traces
        assert not any("02:00:00:00:fe" in flow for flow in removed)
        assert without_actions(removed) == without_actions(
            f"{row['Where']} {row['Leftover']}"
            for row in planned.rows
            if row["Kind"].endswith("_flow")
        )
        counts = re.search(r"Would remove (.*)", planned.stderr)[1]
        assert f"Removed {counts}" in fixed.stderr or not (removed or planned.rows)
        assert not any(f"dl_src={gone.mac}" in flow for flow in host.switch.flows())
