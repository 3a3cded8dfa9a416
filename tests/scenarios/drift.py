"""Something other than the agent changes flows or tags."""

import re
import time

from tests.sandbox.processes import SLOWNESS
from tests.scenarios.registry import scenario
from tests.scenarios.steps import park, tag

DEFAULT_HEALING = {"ovs_fix": {"heal_interval": None}}
#: Seconds. Ample for two polling intervals, and far less than heal_interval.
SOON = 10 * SLOWNESS


def ofctl(trial, command, bridge, *words):
    trial.switch.run("ovs-ofctl", "-O", "OpenFlow13", command, bridge, *words)


def agents_cookie(trial, bridge="br-int", match="table=23"):
    return re.search(r"cookie=\w+", trial.switch.dump(bridge, match)[0])[0]


def expect_flows(trial, flows, complaint):
    trial.expect(lambda: trial.switch.flows() == flows, complaint)


def delete_filter(trial, guest):
    for match in (f"reg5={guest.ofport}", f"dl_dst={guest.mac}"):
        ofctl(trial, "del-flows", "br-int", match)


@scenario(drifts=True, hybrid=False, config=DEFAULT_HEALING, ci=True)
def filter_deleted_by_hand(trial):
    """at default settings, a guest's filter is deleted twice, which opens it"""
    guest = trial.boot(security_groups=[trial.stage.closed_group])
    flows = trial.switch.flows()
    for _time in range(2):  # One of the two might just meet a regular comparison.
        delete_filter(trial, guest)
        trial.expect(lambda: trial.switch.flows() == flows, "the filter is gone", SOON)
    trial.keep_trying(trial.expect_closed(trial.witness, guest))
    trial.expect_repair(guest, "flows_missing")


@scenario(drifts=True, hybrid=False, config=DEFAULT_HEALING, spoils=True)
def filter_deleted_again_and_again(trial):
    """a guest's filter never lasts, so it is closed, and opened once that has ended"""
    guest = trial.boot(security_groups=[trial.stage.closed_group])
    pings, began = trial.probes.forbidden(trial.witness, guest), time.monotonic()

    def is_closed_all_the_same():
        delete_filter(trial, guest)
        return time.monotonic() - max([began, *pings.arrivals[-1:]]) > 3

    trial.expect(is_closed_all_the_same, "it stays open", 3 * SOON)
    trial.probes.stop(pings)
    pings = trial.expect_closed(trial.witness, guest)
    trial.expect_reach(guest, timeout=12 * SOON)
    trial.expect_status(guest, "ACTIVE")
    trial.keep_trying(pings)


@scenario(drifts=True, hybrid=False)
def filter_altered_by_hand(trial):
    """the flow that leads into a guest's filter is made to deliver instead"""
    guest = trial.boot(security_groups=[trial.stage.closed_group])
    flows, way = trial.switch.flows(), f"table=73,dl_dst={guest.mac}"
    ofctl(trial, "mod-flows", "br-int", f"{way},actions=output:{guest.ofport}")
    expect_flows(trial, flows, "the flow is still altered")
    trial.keep_trying(trial.expect_closed(trial.witness, guest))
    trial.expect_repair(guest, "flows_missing")


@scenario(drifts=True, hybrid=False)
def flows_added_by_hand(trial):
    """two flows are added: one with the agent's cookie must go, and the other stay"""
    guest = trial.boot(security_groups=[trial.stage.closed_group])
    other = "cookie=0x7,table=0,priority=1,pkt_mark=7,actions=drop"
    ofctl(trial, "add-flow", "br-int", other)
    flows, way = trial.switch.flows(), f"table=82,priority=200,reg5={guest.ofport}"
    stray = f"{agents_cookie(trial)},{way},actions=output:{guest.ofport}"
    ofctl(trial, "add-flow", "br-int", stray)
    expect_flows(trial, flows, "a stray flow is left, or another program's is lost")
    trial.keep_trying(trial.expect_closed(trial.witness, guest))
    ofctl(trial, "del-flows", "br-int", "cookie=0x7/-1")


@scenario(drifts=True)
def other_bridges_emptied_by_hand(trial):
    """br-tun and the physical bridge lose all their flows, and br-int none"""
    trial.boot(network=trial.api.network("vlan"))
    flows = trial.switch.flows()
    for bridge in ("br-tun", "br-phys"):
        ofctl(trial, "del-flows", bridge)
    expect_flows(trial, flows, "the bridges lack their flows")


@scenario(drifts=True, ci=True)
def tag_set_to_the_dead_vlan(trial):
    """a running guest's tag is set to 4095"""
    guest = trial.boot()
    before = tag(trial, guest.name)
    trial.switch.vsctl("set", "Port", guest.name, "tag=4095")
    trial.expect(lambda: tag(trial, guest.name) == before, "it is still on 4095")
    trial.expect_live(guest)


@scenario(drifts=True)
def fence_taken_down_by_hand(trial):
    """a parked row is given the witnesses' tag, and then its disabled guest returns"""
    guest = trial.boot()
    park(trial, guest)
    trial.update(guest, admin_state_up=False)
    theirs = tag(trial, trial.witness.name)
    port = ("Port", guest.name)
    trial.switch.vsctl("set", *port, f"tag={theirs}", "vlan_mode=[]", "trunks=[]")
    trial.expect(lambda: tag(trial, guest.name) == "4095", "the row stays open", 6)
    guest.regain_device()
    trial.keep_trying(trial.expect_closed(guest, trial.witness))
