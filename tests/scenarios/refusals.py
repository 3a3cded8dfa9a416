"""A call fails at an odd moment, and later works again."""

import contextlib
import shutil

from tests.scenarios.registry import scenario
from tests.scenarios.results import PINGS_A_SECOND
from tests.scenarios.trial import PATIENCE

#: Time for an agent that has failed several times, and pauses before it tries again.
RETRY = PATIENCE + 30
KILLED_TWICE = """#!/bin/sh
case "$*" in add-flows*br-phys*)
    for time in 1 2; do mkdir "$0.killed$time" 2>/dev/null && kill -9 $$; done
esac
exec {program} "$@"
"""


def restart_while_the_server_cannot_read(trial, table):
    guest = trial.boot()
    trial.expect_live(guest)
    trial.hold_status(guest)
    pings = trial.watch(guest)
    with trial.server_refusing(table):
        with trial.agent_stopped(ready=False, sweep=False):
            pass
        trial.agent.wait_for_line("iteration:0 started")
        trial.keep_trying(pings, 40 * PINGS_A_SECOND)
    trial.expect_sweep(RETRY)
    trial.expect_never_dark(pings)


@scenario
def restart_while_networks_cannot_be_read(trial):
    """the agent restarts, and for 40 s the server has ports but fails on networks"""
    restart_while_the_server_cannot_read(trial, "networks")


@scenario
def restart_while_rules_cannot_be_read(trial):
    """the same, while the server fails on security groups' rules"""
    restart_while_the_server_cannot_read(trial, "securitygrouprules")


@scenario(drifts=True)
def ofctl_killed_on_a_physical_bridge(trial):
    """ovs-ofctl is killed twice while a VLAN network's first port is wired"""
    network = trial.api.network("vlan")
    segment = trial.api.get(f"networks/{network}")["provider:segmentation_id"]
    script = KILLED_TWICE.format(program=shutil.which("ovs-ofctl"))
    with trial.agent.replacing("ovs-ofctl", script):
        trial.expect_status(trial.guest(network=network).plug(), "ACTIVE", RETRY)
        trial.expect(
            lambda: any(
                f"set_field:{segment + 4096}->vlan_vid" in flow
                for flow in trial.switch.dump("br-phys")
            ),
            "it is ACTIVE, and has no way to the physical network",
            timeout=0,
        )


@contextlib.contextmanager
def room_for(trial, count, table):
    """The table of br-int refuses more than so many new flows."""
    limit = len(trial.switch.dump("br-int", f"table={table}")) + count
    trial.switch.vsctl(
        *("--", "--id=@limit", "create", "Flow_Table", f"flow_limit={limit}"),
        *("overflow_policy=refuse", "--", "set", "Bridge", "br-int"),
        f"flow_tables:{table}=@limit",
    )
    yield
    trial.switch.vsctl("clear", "Bridge", "br-int", "flow_tables")


@scenario(hybrid=False, releases=range(18, 1000), drifts=True)
def address_group_does_not_fit(trial):
    """a guest boots whose address group exceeds a flow_limit, which is then lifted"""
    addresses = [trial.witness.address, *(f"203.0.113.{n}" for n in range(1, 100))]
    remote = trial.api.create(
        "address-groups", "address_group", addresses=[f"{a}/32" for a in addresses]
    )
    group = trial.api.closed_group()
    trial.api.add_rule(group, protocol="icmp", remote_address_group_id=remote["id"])
    guest, since = trial.guest(security_groups=[group]), trial.agent.mark()
    with room_for(trial, 60, table=82):
        guest.plug()
        trial.agent.wait_for_line("TABLE_FULL", since, timeout=60)
        trial.rest(timeout=4)
        if trial.statuses.of(guest) == "ACTIVE":
            trial.result.wrong_statuses.append(f"{guest} is ACTIVE without its group")
    trial.expect_reach(trial.witness, guest, RETRY)
    trial.expect_status(guest, "ACTIVE")
