"""Work that stock gets done from its cache while the server is away."""

import uuid

from tests.sandbox.guest import Guest
from tests.scenarios.registry import scenario
from tests.scenarios.steps import park, unused_address

DURING = "during the outage"
#: From 27 on the API is a process of its own, which pushes changes to the agents even
#: while the process that answers their calls is away.
API_RUNS_APART = range(27, 1000)


@scenario
def hard_reboot_during_an_outage(trial):
    """a guest's row goes, and comes back some seconds later, with the server away"""
    guest = trial.boot()
    trial.expect_live(guest)
    with trial.server_away():
        guest.unplug()
        trial.rest(timeout=3)
        guest.plug()
        trial.expect_reach(guest, when=DURING)
    trial.expect_live(guest)


@scenario
def first_plug_during_an_outage(trial):
    """a port that was bound before an outage is first plugged during it"""
    guest = trial.guest()
    trial.update(guest)
    with trial.server_away():
        guest.plug()
        trial.expect_reach(guest, when=DURING)
    trial.expect_live(guest)


@scenario
def row_replaced_during_an_outage(trial):
    """a running guest's row is replaced in one transaction, with the server away"""
    guest = trial.boot()
    trial.stream(trial.witness, guest)
    trial.expect_live(guest)
    with trial.server_away():
        guest.replace_row()
        trial.rest(timeout=3)
        trial.expect_reach(guest, when=DURING)
    trial.expect_live(guest)


@scenario
def stranger_beside_a_returning_guest(trial):
    """with the server away, an unknown iface-id is plugged and a known guest returns"""
    guest = trial.boot()
    park(trial, guest)
    port = {
        "id": str(uuid.uuid4()),
        "mac_address": "02:00:00:00:00:03",
        "fixed_ips": [{"ip_address": unused_address()}],
    }
    stranger = Guest(trial.host, port)
    trial.guests.append(stranger)
    with trial.server_away():
        stranger.plug()
        trial.forbid(stranger, trial.witness)
        guest.regain_device()
        trial.expect_reach(guest, when=DURING)
    trial.expect_live(guest)


@scenario
def last_word_after_an_outage(trial):
    """in an outage one guest leaves and returns, and another comes and leaves"""
    stays, leaves = trial.boot(), trial.guest()
    trial.update(leaves)
    with trial.server_away():
        stays.lose_device()
        leaves.plug()
        trial.rest(timeout=3)
        stays.regain_device()
        leaves.unplug()
        trial.agent.wait_for_line("Timeout in RPC method", trial.agent.mark())
    trial.expect_live(stays)
    trial.expect_status(leaves, "DOWN")


@scenario(releases=API_RUNS_APART)
def disabled_and_enabled_during_an_outage(trial):
    """a guest is disabled and enabled again while the agent's calls go unanswered"""
    guest = trial.boot()
    with trial.server_away():
        trial.update(guest, admin_state_up=False)
        trial.probes.stop(trial.expect_closed(guest, trial.witness))
        trial.update(guest, admin_state_up=True)
        trial.expect_reach(guest, when=DURING)
    trial.expect_live(guest)


@scenario(releases=API_RUNS_APART)
def rule_revoked_during_an_outage(trial):
    """a rule is deleted while the agent's calls go unanswered, and a report is due"""
    group = trial.api.closed_group()
    rule = trial.api.add_rule(group, protocol="icmp")
    guest, leaver = trial.start(trial.guest(security_groups=[group]), trial.guest())
    trial.watch(guest)
    with trial.server_away():
        leaver.unplug()
        trial.api.call("DELETE", f"security-group-rules/{rule}")
        trial.expect_closed(trial.witness, guest)
    trial.expect_reach(guest)
