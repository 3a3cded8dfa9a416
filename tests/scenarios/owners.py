"""What Neutron forgets to remove, and what lost its reason while no agent ran."""

import re

from tests.scenarios.registry import scenario
from tests.scenarios.steps import expect_arrival, heard, unused_address

PAIR_MAC = "02:00:00:00:00:0a"
L2POPULATION = {"agent": {"l2_population": True, "arp_responder": True}}


def naming(trial, text):
    return [flow for flow in trial.switch.flows() if text in flow]


def expect_gone(trial, text, what):
    trial.expect(lambda: not naming(trial, text), f"flows still name {what}")


def add_qos_rule(trial, policy, kind, **rule):
    path = f"qos/policies/{policy}/{kind}s"
    try:
        trial.api.call("POST", path, {kind: rule})
    except RuntimeError:  # Older releases need the project that newer refuse.
        trial.api.create(path, kind, **rule)


@scenario(hybrid=False, ci=True)
def address_pair_taken_off(trial):
    """an address pair with a MAC of its own is taken off a running guest"""
    pair = {"ip_address": unused_address(), "mac_address": PAIR_MAC}
    guest = trial.boot(allowed_address_pairs=[pair])
    trial.expect_live(guest)
    trial.update(guest, allowed_address_pairs=[])
    expect_gone(trial, PAIR_MAC, "the pair's MAC")


@scenario(hybrid=False)
def address_pair_typed_with_dashes(trial):
    """a guest has an address pair whose MAC was typed with dashes"""
    pair = {"ip_address": unused_address(), "mac_address": PAIR_MAC.replace(":", "-")}
    trial.expect_live(trial.boot(allowed_address_pairs=[pair]))
    trial.expect(lambda: naming(trial, PAIR_MAC), "it lacks the flows for its pair")


@scenario(hybrid=False)
def holder_of_a_shared_mac_leaves(trial):
    """two guests have an address pair with one MAC, and the later one leaves"""
    pair = {"ip_address": unused_address(), "mac_address": PAIR_MAC}
    trial.boot(allowed_address_pairs=[pair])
    flows = naming(trial, PAIR_MAC)
    trial.boot(allowed_address_pairs=[pair]).unplug()
    trial.expect(
        lambda: set(naming(trial, PAIR_MAC)) == set(flows),
        "the guest that stays lacks the flows for its pair",
    )


@scenario(hybrid=False)
def remote_group_emptied_and_deleted(trial):
    """a guest admits a remote group, which is emptied; then rule and group go"""
    group, remote = trial.api.closed_group(), trial.api.closed_group()
    rule = trial.api.add_rule(group, protocol="icmp", remote_group_id=remote)
    guest, member = trial.start(
        trial.guest(security_groups=[group]), trial.guest(security_groups=[remote])
    )
    expect_arrival(trial, member, guest)
    trial.update(member, security_groups=[trial.stage.group])
    trial.expect_closed(member, guest)
    with heard(trial, rule):
        trial.api.call("DELETE", f"security-group-rules/{rule}")
    trial.api.call("DELETE", f"security-groups/{remote}")
    expect_gone(trial, "conj", "a conjunction")


@scenario(hybrid=False)
def last_rule_for_a_remote_group_goes(trial):
    """the rule that admits a remote group is revoked, and its members stay"""
    group = trial.api.closed_group()
    rule = trial.api.add_rule(group, protocol="icmp", remote_group_id=trial.stage.group)
    guest = trial.boot(security_groups=[group])
    expect_arrival(trial, trial.witness, guest)
    trial.api.call("DELETE", f"security-group-rules/{rule}")
    trial.expect_closed(trial.witness, guest)
    expect_gone(trial, "conj", "a conjunction")


@scenario(hybrid=False)
def remote_group_across_a_restart(trial):
    """members of one group ping each other while the agent restarts and one joins"""
    group = trial.api.security_group(remote=True)
    first, second = trial.start(*(trial.guest(security_groups=[group]) for _ in "12"))
    trial.expect_reach(first, second)
    trial.forbid(trial.witness, first)
    with trial.agent_stopped():
        third = trial.guest(security_groups=[group]).plug()
    trial.expect_reach(third, first)
    trial.expect_reach(first, second)


@scenario(hybrid=False)
def new_group_arrives_during_a_restart(trial):
    """a guest of another self-admitting group is plugged while no agent runs"""
    old = trial.boot(security_groups=[trial.api.security_group(remote=True)])
    new = trial.guest(security_groups=[trial.api.security_group(remote=True)])
    with trial.agent_stopped(ready=False, sweep=False):
        new.plug()
    trial.expect_status(new, "ACTIVE", timeout=60)
    trial.forbid(old, new)
    trial.keep_trying(trial.forbid(new, old))
    trial.expect_sweep()


@scenario(releases=range(21, 1000))
def metered_guests_across_restarts(trial):
    """of two guests with a packet rate limit, one leaves while no agent runs"""

    def meters():
        dump = trial.switch.run(
            "ovs-ofctl", "-O", "OpenFlow13", "dump-meters", "br-int"
        )
        return dump.count("meter=")

    policy = trial.api.create("qos/policies", "policy", name="packets")["id"]
    add_qos_rule(
        trial, policy, "packet_rate_limit_rule", max_kpps=10, direction="ingress"
    )
    stays, leaves = trial.start(*(trial.guest(qos_policy_id=policy) for _ in "12"))
    trial.expect(lambda: meters() == 2, "each guest has no meter of its own")
    trial.expect_live(stays)
    with trial.agent_stopped():
        leaves.unplug()
    trial.expect(lambda: meters() == 1, "the meter of the guest that left is there")
    stays.unplug()
    trial.watch(stays).expected = trial.watch(trial.witness, stays).expected = False
    trial.expect(lambda: meters() == 0, "a meter is left")


def guests_with_a_minimum_bandwidth(trial, count):
    policy = trial.api.create("qos/policies", "policy", name="floor")["id"]
    network = trial.api.network("vlan")
    guests = [trial.guest(network=network, qos_policy_id=policy) for _ in range(count)]
    for guest in guests:
        # The server refuses this rule for a bound port of Nova's, without Placement.
        trial.update(guest, device_owner="other")
    add_qos_rule(trial, policy, "minimum_bandwidth_rule", min_kbps=1000)
    trial.start(*guests)
    return guests


@scenario(releases=range(17, 1000))
def minimum_bandwidth_guest_leaves(trial):
    """a guest with a minimum bandwidth on a VLAN network is unplugged"""
    guests_with_a_minimum_bandwidth(trial, 1)
    trial.expect(lambda: naming(trial, "pkt_mark"), "the rule has written no flow")


@scenario(releases=range(17, 1000))
def minimum_bandwidth_across_restarts(trial):
    """of two guests with a minimum bandwidth, each leaves while no agent runs"""

    def queues():
        """Those that are in force on the physical network."""
        row = trial.switch.vsctl("get", "Port", "physnet", "qos")
        listed = "" if row == "[]" else trial.switch.vsctl("get", "QoS", row, "queues")
        return listed.count("=")

    before = trial.switch.qos_rows()
    first, second = guests_with_a_minimum_bandwidth(trial, 2)
    for guest in first, second:  # Only Nova's ports must be DOWN without a row.
        trial.update(guest, device_owner="compute:nova")
    trial.expect(lambda: queues() == 2, "each guest has no queue of its own")
    with trial.agent_stopped():
        first.unplug()
    trial.expect(lambda: queues() == 1, "the guest that stays has no queue")
    trial.expect(lambda: trial.switch.qos_rows() == before + 2, "old rows are there")
    with trial.agent_stopped():
        second.unplug()
    trial.expect(lambda: queues() == 0, "a queue is still in force")


@scenario()
def named_qos_rows_outlive_their_port(trial):
    """a start finds two QoS rows that are named after departed ports, one in use"""
    vsctl, before = trial.switch.vsctl, trial.switch.qos_rows()
    with trial.agent_stopped():
        used, _unused = (
            vsctl("create", "QoS", "type=linux-noop", f"external_ids:id={name}")
            for name in ("tap00000000-01", "tap00000000-02")
        )
        vsctl("set", "Port", "br-tun", f"qos={used}")
    trial.expect(lambda: trial.switch.qos_rows() == before + 1, "the unused row stays")
    trial.expect(lambda: "Could not delete" not in trial.agent.output(), "it tries on")
    vsctl("clear", "Port", "br-tun", "qos", "--", "--all", "destroy", "QoS")


@scenario(config=L2POPULATION)
def other_host_leaves_while_the_agent_is_stopped(trial):
    """another host's last port on a network is deleted while no agent runs"""

    def tunnels():
        return [
            n for n in trial.switch.vsctl("list-ports", "br-tun").split() if "vx" in n
        ]

    trial.stage.forget_remote_ports()
    before = tunnels()
    (port,) = trial.stage.remote_ports(1)
    trial.restart_agent()
    trial.expect(lambda: len(tunnels()) > len(before), "there is no tunnel to the host")
    trial.expect(lambda: naming(trial, port["mac_address"]), "its port has no flows")
    with trial.agent_stopped():
        trial.stage.forget_remote_ports()
    trial.expect(lambda: tunnels() == before, "the tunnel port stays")


@scenario(config=L2POPULATION)
def restart_with_many_ports_on_another_host(trial):
    """the agent restarts while l2population has 200 addresses to send again"""

    def known():
        """The hosts of earlier scenarios have entries too."""
        flows = "\n".join(trial.switch.dump("br-tun", "table=20"))
        return sum(f"dl_dst={port['mac_address']}" in flows for port in ports)

    trial.stage.forget_remote_ports()
    ports = trial.stage.remote_ports(200)
    trial.restart_agent()
    trial.expect(lambda: known() == 200, "the other host's ports have no flows", 60)
    counts = []

    def has_logged(pattern):
        counts.append(known())
        return re.search(pattern, trial.agent.output())

    with trial.agent_stopped(ready=False, sweep=False):
        pass
    trial.agent.wait_for(lambda: has_logged("ports processed"), "the first ports")
    # Stock sweeps only at the end of a later iteration that has work.
    trial.api.update_port(trial.witness.id, name="after the restart")
    trial.agent.wait_for(lambda: has_logged("Cleaning stale br-tun"), "the sweep")
    trial.expect(lambda: min(*counts, known()) == 200, "addresses were lost", 0)
    trial.expect_other_flows()


@scenario(hybrid=False, ci=True)
def remote_group_admitted_for_the_other_ethertype(trial):
    """a guest admits a group for IPv4; one boots elsewhere that admits it for IPv6"""
    groups = {kind: trial.api.closed_group() for kind in ("IPv4", "IPv6")}
    for kind, group in groups.items():
        trial.api.add_rule(group, ethertype=kind, remote_group_id=trial.stage.group)
    running = trial.boot(security_groups=[groups["IPv4"]])
    # Each of these pings is a new connection, which the rules must admit.
    expect_arrival(trial, trial.witness, running)
    pings = trial.watch(trial.witness, running)
    trial.boot(alone=True, security_groups=[groups["IPv6"]])
    expect_arrival(trial, trial.witness, running)
    trial.expect_never_dark(pings)


@scenario(releases=range(17, 1000))
def provider_network_gets_another_segment(trial):
    """a running guest's VLAN network is given another segmentation id"""
    network = trial.api.network("vlan")
    old = trial.api.get(f"networks/{network}")["provider:segmentation_id"]
    trial.boot(network=network)

    def for_segment(segment):
        words = re.compile(rf"dl_vlan={segment}\b|set_field:{segment + 4096}->vlan")
        return list(filter(words.search, trial.switch.flows()))

    count, new = len(for_segment(old)), old + 2000
    change = {"network": {"provider:segmentation_id": new}}
    trial.api.call("PUT", f"networks/{network}", change)
    trial.expect(lambda: len(for_segment(new)) == count, "the new VLAN lacks flows")
    trial.expect(lambda: not for_segment(old), "flows for the old VLAN stay")
