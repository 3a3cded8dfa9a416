"""What is measured on a host whose ports share one large security group.

Each function returns {measure: figure}. A time runs from the change until the switch
shows all of it.
"""

import signal
import statistics
import time

from tests.benchmark.agent import measures
from tests.benchmark.agent.rig import PATIENCE

NETWORKS = 5
#: How many ports are plugged at once, and how many one after another.
BURST, TRICKLE = 50, 25
#: The TCP ports of the group's ten rules, and of the one that is added.
RULES, EXTRA_RULE = range(8000, 8010), 9000
#: The firewall's table of ingress rules, where a port has two flows for each rule.
RULES_TABLE = 82
#: Ports have flows in each of these tables, which the switch must get back.
TABLES = (0, 60, 71, RULES_TABLE)


def create_group(api):
    group = api.security_group(remote=True)
    for number in RULES:
        _admit(api, group, number)
    return group


def _admit(api, group, number):
    return api.add_rule(
        group, protocol="tcp", port_range_min=number, port_range_max=number
    )


def _wait_for_rule(rig, number, ports):
    match = f"table={RULES_TABLE},tcp,tp_dst={number}"
    rig.wait_for(lambda: rig.count_flows(match) >= 2 * ports, "the rule's flows")


def _profile(rig, before, what):
    """Where the time of a measure has gone."""
    return {
        f"{what}: CPU of {service} (s)": seconds - before[service]
        for service, seconds in rig.cpu_by_service().items()
    }


def turn(rig, kind, spares, samples, chosen=None):
    """No port is plugged twice under one agent.

    Stock forgets a port that has left. On its return it would take it for a new member
    of the group, and write every filter on the host again.
    """
    assert len(spares) > BURST + TRICKLE + samples, "too many samples"
    yield restart(rig, kind, spares[-1])
    for name in chosen or MEASURES:
        yield MEASURES[name](rig, spares, samples)
    _undo(rig, spares)


#: Those that can be chosen. The agent's restart is always measured.
MEASURES = {
    "switch": lambda rig, *_: switch_restart(rig),
    "both": lambda rig, *_: switch_restart(rig, with_database=True),
    "rule": lambda rig, *_: rule_comes_and_goes(rig),
    "member": lambda rig, *_: member_comes_and_goes(rig),
    "plug": lambda rig, spares, n: single_plugs(rig, spares[BURST + TRICKLE :][:n]),
    "burst": lambda rig, spares, _: burst(rig, spares[:BURST]),
    "trickle": lambda rig, spares, _: trickle(rig, spares[BURST:][:TRICKLE]),
    "idle": lambda rig, *_: idle(rig),
}


def _undo(rig, spares):
    """With the agent stopped, since stock would take minutes over it."""
    rig.agent.stop(signal.SIGKILL)
    rig.unplug(spares)
    rig.set_down(spares)
    rig.host.start("fix")
    rig.agent.wait_for_line("Cleaning stale br-tun flows", timeout=PATIENCE)
    measures.wait_for_every_report(rig)


def restart(rig, kind, spare):
    """The guest is plugged while no agent runs."""
    rig.agent.stop(signal.SIGKILL)
    rig.plug([spare])
    started = time.monotonic()
    rig.agent.start(kind)
    rig.wait_for_status([spare], "ACTIVE")
    took = time.monotonic() - started
    measures.wait_for_every_report(rig)
    rig.agent.wait_for_line("Cleaning stale br-tun flows", timeout=PATIENCE)
    rig.settle()
    return {"The agent restarts, until a new guest is ACTIVE (s)": took}


def idle(rig):
    """In the first minute after a change, ours compares the flows with the switch's."""
    first = measures.idle(rig)["Idle CPU (%)"]
    return {"Idle CPU, the first minute after changes (%)": first, **measures.idle(rig)}


def _timed(rig, change, wait):
    time.sleep(measures.INTERVAL / 2)  # Stock's average wait.
    started = time.monotonic()
    change()
    wait()
    took = time.monotonic() - started
    rig.settle()
    return took


def rule_comes_and_goes(rig):
    api, ports, rules = rig.host.api, rig.count_ports(), []
    match = f"table={RULES_TABLE},tcp,tp_dst={EXTRA_RULE}"
    return {
        "A rule is added (s)": _timed(
            rig,
            lambda: rules.append(_admit(api, rig.group, EXTRA_RULE)),
            lambda: _wait_for_rule(rig, EXTRA_RULE, ports),
        ),
        "A rule is revoked (s)": _timed(
            rig,
            lambda: api.call("DELETE", f"security-group-rules/{rules[0]}"),
            lambda: rig.wait_for(lambda: not rig.count_flows(match), "the rule to go"),
        ),
    }


def wait_for_member(rig, address, is_member):
    """Each network has two flows for it."""
    match, count = f"table={RULES_TABLE},ip,nw_src={address}", 2 * NETWORKS * is_member
    rig.wait_for(lambda: rig.count_flows(match) == count, "the member's flows")


def member_comes_and_goes(rig):
    port = rig.far_port(security_groups=[])

    def timed(groups):
        return _timed(
            rig,
            lambda: rig.host.api.update_port(port["id"], security_groups=groups),
            lambda: wait_for_member(
                rig, port["fixed_ips"][0]["ip_address"], len(groups)
            ),
        )

    return {
        "A port of another host joins the group (s)": timed([rig.group]),
        "A port of another host leaves the group (s)": timed([]),
    }


def switch_restart(rig, with_database=False):
    switch = rig.host.switch
    before = {table: rig.count_flows(f"table={table}") for table in TABLES}
    switch.daemon.stop(signal.SIGKILL)
    if with_database:
        switch.database.stop(signal.SIGKILL)
    started = time.monotonic()
    if with_database:
        switch.start()
    else:
        switch.daemon.start()
    for table, count in reversed(before.items()):
        rig.wait_for(
            lambda t=table, count=count: rig.count_flows(f"table={t}") >= count,
            f"the flows of table {table}",
        )
    rig.wait_for(rig.all_rows_are_open, "the rows' tags")
    took = time.monotonic() - started
    rig.settle()
    what = "Both daemons restart" if with_database else "ovs-vswitchd restarts"
    return {f"{what} (s)": took}


def burst(rig, guests):
    ports = rig.count_ports() + len(guests)
    time.sleep(measures.INTERVAL / 2)
    before, started = rig.cpu_by_service(), time.monotonic()
    rig.plug(guests)
    _wait_for_rule(rig, RULES[0], ports)
    rig.wait_for(rig.all_rows_are_open, "the rows' tags")
    filtered = time.monotonic() - started
    profile = _profile(rig, before, "Until filtered")
    rig.wait_for_status(guests, "ACTIVE")
    active = time.monotonic() - started
    rig.settle()
    return {
        f"{len(guests)} plugs at once, until filtered (s)": filtered,
        **profile,
        f"{len(guests)} plugs at once, until ACTIVE (s)": active,
    }


def one_plug(rig, guest):
    started = time.monotonic()
    rig.plug([guest])
    rig.wait_for_status([guest], "ACTIVE")
    return time.monotonic() - started


def single_plugs(rig, guests):
    """After pauses that are spread evenly over the polling interval."""
    samples = []
    for number, guest in enumerate(guests):
        rig.settle()
        time.sleep(measures.INTERVAL * (number + 0.5) / len(guests))
        before = rig.cpu_by_service()
        took = {"One plug, until ACTIVE (s)": one_plug(rig, guest)}
        samples.append({**took, **_profile(rig, before, "One plug")})
    rig.settle()
    return {
        measure: statistics.median(sample[measure] for sample in samples)
        for measure in samples[0]
    }


def trickle(rig, guests, pause=0.3):
    before = rig.server_queries()
    for guest in guests:
        rig.plug([guest])
        time.sleep(pause)
    rig.wait_for_status(guests, "ACTIVE")
    rig.settle()
    queries = rig.server_queries() - before
    return {f"{len(guests)} plugs in a trickle, database queries": queries}


def switch_alone(rig):
    """How many flows br-int has, and the seconds in which a new bridge takes them."""
    switch = rig.host.switch
    flows = switch.dump("br-int")
    switch.add_bridge("br-alone")
    started = time.monotonic()
    switch.run(
        *("ovs-ofctl", "-O", "OpenFlow13", "--bundle", "add-flows", "br-alone", "-"),
        input="\n".join(flows),
    )
    took = time.monotonic() - started
    switch.vsctl("del-br", "br-alone")
    return len(flows), took
