"""The captured hosts. See capture.py for what happened on each."""

import json
from pathlib import Path

from neutron_ovs_fix.commands.audit.faults import findings, judge
from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.audit.model import parser
from neutron_ovs_fix.commands.audit.read import saved
from neutron_ovs_fix.commands.audit.read.cloud import Answer, CloudPort

DUMPS = Path(__file__).with_name("dumps")
LEAKING = DUMPS / "leaking"
HEALTHY = [DUMPS / "healthy-openvswitch", DUMPS / "healthy-iptables_hybrid"]

BR_INT = "ovs-ofctl_dump-flows_br-int"
BR_TUN = "ovs-ofctl_dump-flows_br-tun"
BR_PHYS = "ovs-ofctl_dump-flows_br-phys"
INTERFACES = "ovs-vsctl_-t_5_list_interface"
PORTS = "ovs-vsctl_-t_5_list_port"
SHOW = "ovs-vsctl_-t_5_show"
SPELLINGS = sorted(LEAKING.glob("openflow*.txt"))

#: The guests that left the leaking host, and the flows that it gained meanwhile.
FACTS = json.loads((LEAKING / "facts.json").read_text())


def read(*paths):
    return saved.read([str(path) for path in paths])


def found_in(snapshot):
    return findings.group(judge.judge(snapshot))


def summary(snapshot):
    """What must not depend on how the dumps were made or saved."""
    assert snapshot.damage == []
    return [
        (f.name, f.macs, f.addresses, f.ports, f.vlans, len(f.flows))
        for f in found_in(snapshot)
    ]


def audited(snapshot, answer=None):
    found = survey(snapshot, answer)
    return findings.group(found.leftovers, found.problems, answer and answer.of_rows)


def filtered_guest(snapshot, network_type="vxlan"):
    """A live guest with port security."""
    flows = [flow for bridge in snapshot.bridges for flow in bridge.flows]
    senders = {flow.source_mac for flow in flows if flow.table == 71}
    return next(
        row
        for row in snapshot.interfaces
        if row.mac in senders - {None}
        and row.ofport > 0
        and row.is_open
        and row.place.segment.type == network_type
    )


def change_row(snapshot, row, place=None, **fields):
    changed = row._replace(place=row.place._replace(**place or {}), **fields)
    snapshot.interfaces[snapshot.interfaces.index(row)] = changed
    return changed


def flows_of(snapshot, name="br-int"):
    return next(bridge.flows for bridge in snapshot.bridges if bridge.name == name)


def remove_flows(snapshot, condition, name="br-int"):
    flows = flows_of(snapshot, name)
    kept = [flow for flow in flows if not condition(flow)]
    assert len(kept) < len(flows)
    flows[:] = kept


def add_flow(snapshot, text):
    flows_of(snapshot).append(parser.parse(text))


def answer_for(snapshot, row=None, **fields):
    """What a cloud says that agrees with the switch, but for these fields of a port."""
    found, ports = survey(snapshot), {}
    for each in filter(lambda each: each.port_id, snapshot.interfaces):
        port_flows = found.wiring.flows_at(each)
        ports[each.name] = CloudPort(
            *(each.port_id, each.mac, (), frozenset(port_flows.permitted) - {each.mac}),
            *("ACTIVE", each.is_open, bool(port_flows.permitted), "compute:nova"),
            *(f"server of {each.name}", "project", "here", "ovs", ""),
        )
    if row:
        ports[row.name] = ports[row.name]._replace(**fields) if fields else None
    bound = [port for port in ports.values() if port and port.host == "here"]
    return Answer("here", True, bound, ports)
