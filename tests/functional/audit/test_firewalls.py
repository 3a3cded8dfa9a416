"""A stock host whose firewall has come to differ from the API, judged by pings."""

import contextlib
import re
import shlex
import signal
import time
import uuid

import pytest

from tests.sandbox.audit import (
    audit,
    diagnose,
    expect_silent_audit,
    fix,
    save_dumps,
    trace,
)
from tests.sandbox.processes import run, wait_for


def reaches(source, target):
    source.host.switch.run("ovs-appctl", "revalidator/purge")
    return "bytes from" in run(*source.ping(target, "-c3", "-i0.2", "-W1"), check=False)


def found_on(host, *options):
    found = audit(host, *options, cloud=True)
    print(found.stderr, *(row["Detail"] for row in found.rows), sep="\n")
    assert found.status == bool(found.rows), found.stderr
    return {row["Port ID"]: row for row in found.rows}


@contextlib.contextmanager
def losing_pushes(host, listener):
    """The broker restarts, and the agent is not back yet. `listener`'s agent is."""
    cloud, agent = host.cloud, listener.host.agent

    def wait_until_heard():
        name = str(uuid.uuid4())

        def heard():
            cloud.api.update_port(listener.id, name=f"{name} {time.time()}")
            return name in agent.output()

        agent.wait_for(heard, "a push to arrive", 180, interval=1)

    host.ip("link set mgmt down")
    cloud.queue.stop()
    cloud.queue.start().wait_until_ready()
    wait_until_heard()
    yield
    wait_until_heard()
    beat = cloud.api.agent(host.name)["heartbeat_timestamp"]
    host.ip("link set mgmt up")
    host.agent.wait_for(
        lambda: cloud.api.agent(host.name)["heartbeat_timestamp"] != beat,
        "the agent to be back",
        300,
    )
    host.agent.settle()


def test_a_flow_added_by_hand_is_named_and_left_alone(stock):
    host, (sender, _other) = stock.host, stock.witnesses
    guest = host.boot(stock.network, security_groups=[host.api.closed_group()])
    host.agent.settle()
    expect_silent_audit(host, cloud=True)
    assert not reaches(sender, guest)
    for flow in (
        f"table=82,priority=500,icmp,reg5={guest.ofport}",
        f"table=81,priority=500,cookie=0xbad,ip,reg5={guest.ofport}",
        f"priority=500,icmp,in_port={sender.ofport},nw_dst={guest.address}",
    ):
        actions = f"ct(commit,zone={guest_tag(guest)}),output:{guest.ofport}"
        host.switch.run("ovs-ofctl", "add-flow", "br-int", f"{flow},actions={actions}")
        assert reaches(sender, guest)
        fixed = fix(host, cloud=True)
        (row,) = (row for row in fixed.rows if row["Port ID"] == guest.id)
        print(row["Detail"])
        assert (row["Kind"], row["Severity"]) == ("foreign_flow", "critical")
        assert "priority=500" in row["Detail"]
        assert (row["Fixed"], reaches(sender, guest)) == ("no", True)
        traced = trace(host, sender.id, guest.id)
        assert (traced.status, traced.rows["api"]["Result"]) == (0, "disagrees")
        assert "priority=500" in traced.rows["ingress"]["Detail"]
        host.switch.run(*shlex.split(re.search("ovs-ofctl .*", row["Cure"])[0]))
    expect_silent_audit(host, cloud=True)


def guest_tag(guest):
    return guest.host.switch.vsctl("get", "Port", guest.name, "tag")


def test_a_dump_is_not_blamed_for_what_the_api_has_changed_since(stock, tmp_path):
    host, api = stock.host, stock.host.api
    group, friends = api.closed_group(), api.closed_group()
    rule = api.add_rule(group, protocol="udp")
    api.add_rule(group, protocol="icmp", remote_group_id=friends)
    members = [host.guest(stock.network, security_groups=[friends]) for _ in "ab"]
    host.boot(stock.network, security_groups=[group])
    host.agent.settle()
    dumps = save_dumps(host, tmp_path / host.name)
    for change in (
        lambda: api.update_port(members[0].id, security_groups=[]),
        lambda: host.guest(stock.network, security_groups=[friends]),
        lambda: api.call("DELETE", f"security-group-rules/{rule}"),
    ):
        change()
        found = audit(host, dumps, cloud=True, live=False)
        assert (found.status, found.rows) == (0, []), found.stderr
        assert "have changed since the dump" in found.stderr


@pytest.fixture
def listener(new_host, stock):
    return new_host().start("stock").boot(stock.network)


def test_each_of_five_lost_changes_is_found(stock, listener, tmp_path):
    host, api, network = stock.host, stock.host.api, stock.network
    friends, revoking, granting, admitting = (api.closed_group() for _ in range(4))
    revoked = api.add_rule(revoking, protocol="icmp")
    api.add_rule(admitting, protocol="icmp", remote_group_id=friends)
    stale, lacking, guarded = (
        host.boot(network, security_groups=[group])
        for group in (revoking, granting, admitting)
    )
    disabled, witness = host.boot(network), stock.witnesses[0]
    everybody = [host.cloud.security_group]
    leaver = listener.host.boot(network, security_groups=[*everybody, friends])
    joiner = listener
    wait_for(lambda: leaver.reaches(guarded), "a member to be admitted")
    host.agent.settle()
    expect_silent_audit(host, cloud=True)

    with losing_pushes(host, listener):
        api.call("DELETE", f"security-group-rules/{revoked}")
        granted = api.add_rule(granting, protocol="icmp")
        api.update_port(disabled.id, admin_state_up=False)
        api.update_port(leaver.id, security_groups=everybody)
        api.update_port(joiner.id, security_groups=[*everybody, friends])
    pings = [(witness, stale), (witness, lacking), (witness, disabled)]
    pings += [(leaver, guarded), (joiner, guarded)]
    assert [reaches(*ping) for ping in pings] == [True, False, True, True, False]

    live = found_on(host, "--wait", 1)
    saved = audit(host, save_dumps(host, tmp_path / host.name), cloud=True, live=False)
    for found in (live, {row["Port ID"]: row for row in saved.rows}):
        assert {i: (row["Kind"], row["Severity"]) for i, row in found.items()} == {
            stale.id: ("stale_rule", "critical"),
            lacking.id: ("missing_rule", "high"),
            disabled.id: ("wrong_tag", "critical"),
            guarded.id: ("stale_rule,missing_rule", "critical"),
        }
        assert "admits icmp from 0.0.0.0/0" in found[stale.id]["Detail"]
        assert granted in found[lacking.id]["Detail"]
        assert f"admits icmp from {leaver.address}," in found[guarded.id]["Detail"]
        assert f"shuts out icmp from {joiner.address}," in found[guarded.id]["Detail"]

    for guest in (stale, lacking, guarded):
        diagnosed = diagnose(host, guest.id, "--wait", 0, cloud=True)
        results = {row["Check"]: row["Result"] for row in diagnosed.rows}
        assert (diagnosed.status, results["rules"]) == (1, "failed")
    for ends, status in zip(pings, (0, 1, 0, 0, 1)):
        traced = trace(host, *(guest.id for guest in ends))
        print(traced.rows["verdict"])
        assert (traced.status, traced.rows["api"]["Result"]) == (status, "disagrees")

    host.agent.stop(signal.SIGKILL)
    host.start("stock")
    stock.swept()
    expect_silent_audit(host, cloud=True)
