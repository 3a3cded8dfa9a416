"""Things that tests do to a simulated host, and ask of it."""

import contextlib
import re
from types import SimpleNamespace

import oslo_messaging
from packaging.version import Version

from neutron_ovs_fix.agent.extensions.base import Extension
from neutron_ovs_fix.commands.check.simulation.host import Host
from neutron_ovs_fix.commands.check.simulation.resources import Binding

_CONJUNCTION = re.compile(
    r"(cookie=|conj_id=|conjunction\(|set_field:(?=\w+->reg7))\w+"
)
HERE, ELSEWHERE = Host.NAME, "another-host"
FLOODING = ["00:00:00:00:00:00", "0.0.0.0"]
#: The bindings of a port that no host has.
UNBOUND = [Binding("", vif_type="unbound")]


def nearest_release(recorded, release):
    """The newest recorded release up to this one, or else the oldest."""
    older = [name for name in recorded if Version(name) <= Version(release)]
    return max(older, key=Version) if older else min(recorded, key=Version)


def load_foreign_extension(host):
    host.agent.ext_manager.loaded["foreign"] = Extension(object(), None)


def id_of(row):
    return row.external_ids["iface-id"]


def on_call(host, name, action, times=1):
    """Run `action` as the agent makes its next calls of one kind to the server."""
    left = [times]

    def before_call(call):
        if call == name and left[0]:
            left[0] -= 1
            action()

    host.server.before_call = before_call


def calls_of(host):
    """A list that gets each call to the server, with its arguments and its answer."""
    calls, answer = [], host.server.call

    def call(context, method, **arguments):
        calls.append(SimpleNamespace(method=method, at=host.clock.now, **arguments))
        calls[-1].answer = answer(context, method, **arguments)
        return calls[-1].answer

    host.server.call = call
    return calls


def time_out():
    raise oslo_messaging.MessagingTimeout("no reply")


@contextlib.contextmanager
def unheard(host):
    """The pushes about what is changed in this block are lost."""
    host.server.send_pushes()
    agent, host.server.agent = host.server.agent, None
    yield
    host.server.agent = agent


def plug(host, ofport, port_id=None, **fields):
    row = host.new_row(port_id or host.new_port(), ofport, **fields)
    host.deliver(host.ovsdb.insert(row))
    return row


def unplug(host, row):
    host.deliver(host.ovsdb.delete(row))


def set_ofport(host, row, ofport):
    """At -1 the device has gone, and the row stays."""
    host.deliver(host.ovsdb.update(row, ofport=[ofport]))


def set_ids(host, row, ids):
    """Change keys of the row's external_ids. None removes a key."""
    merged = {key: v for key, v in {**row.external_ids, **ids}.items() if v is not None}
    host.deliver(host.ovsdb.update(row, external_ids=merged))


def update(host, row, **fields):
    host.server.update_port(id_of(row), **fields)


def update_by_api(host, row):
    """An update that changes nothing which the agent acts on."""
    host.agent.port_update(None, port={"id": id_of(row)})


def running(host, ofport, network="network", **fields):
    """A guest that is wired, on a host that has come to rest."""
    row = host.boot(ofport, network, **fields)
    host.settle(6)
    return row


def assert_sound(host):
    """Once at rest, no port is dark, no row is open and nothing is left."""
    host.settle()
    assert host.problems() == set()
    assert host.open_rows() == set()


def statuses(host, row):
    """What has been reported for the row's port, in order."""
    return [status for port_id, status in host.server.reports if port_id == id_of(row)]


def repairs(host):
    host.agent._report_state()
    counts = host.agent.agent_state["configurations"]["repairs"]
    return {reason: count for reason, count in counts.items() if count}


def flushes(host):
    """The runs of conntrack(8), as the zone and the address, or None for all of it."""
    return {
        (int(words[words.index("-w") + 1]), words[-1] if len(words) > 6 else None)
        for words in host.commands
        if words[:2] == ["conntrack", "-D"]
    }


def all_flows(host):
    return {bridge: dict(table.flows) for bridge, table in host.tables.items()}


def flows_of_running_networks(host):
    """br-int's, without cookies. A fresh agent writes none for a parked network."""
    running = {row.port.get("tag") for row in host.ovsdb.plugged()}
    return {
        key: flow.actions
        for key, flow in host.table.flows.items()
        for sets in [re.search(r"set_field:(\d+)->vlan_vid", flow.actions)]
        if not sets or int(sets[1]) - 4096 in running
    }


def without_cookies(host):
    """Every bridge's flows, and without the ids of conjunctions too."""
    return {
        (
            bridge,
            _CONJUNCTION.sub(r"\1N", f"{sorted(map('='.join, key))} {flow.actions}"),
        )
        for bridge, table in host.tables.items()
        for key, flow in table.flows.items()
    }


def conjunction_flows(host):
    flows = host.table.flows.items()
    return {key: flow.actions for key, flow in flows if "conjunction" in flow.actions}


def admitted(host, ofport):
    """The addresses that complete one of the conjunctions of the port's filter."""
    flows = conjunction_flows(host)
    ids = {
        number
        for key, actions in flows.items()
        if ("reg5", str(ofport)) in key
        for number in re.findall(r"(\d+),2/2", actions)
    }
    return {
        dict(key)["nw_src"]
        for key, actions in flows.items()
        if ids.intersection(re.findall(r"(\d+),1/2", actions))
    }


def group_of_its_own(host):
    """A group whose members admit each other."""
    group = host.server.create_group()
    host.server.add_rule(group, 80, remote=group)
    return group


def after_each_bundle(table, look):
    run = table.run_ofctl

    def run_and_look(*args, **options):
        output = run(*args, **options)
        look()
        return output

    table.run_ofctl = run_and_look
