"""The captured hosts. See capture.py for what happened on each."""

import json
from pathlib import Path

from neutron_ovs_fix.audit import findings, judge, saved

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
