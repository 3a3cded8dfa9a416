"""Real hosts, as captured and with single rows changed."""

import pytest

from neutron_ovs_fix.commands.audit.faults.judge import judge
from neutron_ovs_fix.commands.audit.model.snapshot import QosRow
from tests.unit.commands.audit.hosts import (
    BR_INT,
    BR_PHYS,
    BR_TUN,
    FACTS,
    HEALTHY,
    INTERFACES,
    LEAKING,
    PORTS,
    SHOW,
    found_in,
    read,
    summary,
)

healthy = pytest.mark.parametrize("host", HEALTHY, ids=lambda path: path.name)
FLOWS = (BR_INT, BR_TUN, BR_PHYS)


def guests(snapshot):
    return [i for i in snapshot.interfaces if i.port_id and i.ofport != -1]


def finding_for(snapshot, mac):
    (finding,) = (f for f in found_in(snapshot) if mac in f.macs)
    return finding


def test_it_names_exactly_the_flows_that_the_host_gained():
    def identity(text):
        return text.partition(" actions=")[0].replace("table=0, ", "")

    flows = judge(read(LEAKING)).flows
    assert sorted(
        identity(f"{stale.bridge} {stale.flow}") for stale in flows
    ) == sorted(map(identity, FACTS["flows_left"]))


def test_findings_are_grouped_by_port():
    snapshot = read(LEAKING)
    detached, unplugged, stuck = (
        finding_for(snapshot, FACTS[role]["mac"])
        for role in ("detached", "unplugged", "stuck")
    )
    assert {stale.bridge for stale in detached.flows} == {"br-int", "br-tun"}
    assert {stale.bridge for stale in unplugged.flows} == {"br-int", "br-phys"}
    assert unplugged.addresses == [FACTS["unplugged"]["address"]]
    assert stuck.name == FACTS["stuck"]["name"]
    assert stuck.cure.endswith(f"ovs-vsctl del-port {stuck.name}")
    assert all(len(f.ports) == len(f.vlans) == 1 for f in (detached, unplugged, stuck))

    vlan, qos = (f for f in found_in(snapshot) if not f.macs)
    assert (len(vlan.vlans), len(vlan.flows)) == (1, 1)
    assert qos.name == FACTS["detached"]["name"]
    assert [orphan.row.table for orphan in qos.rows] == ["QoS", "Queue"]


@healthy
@pytest.mark.parametrize("more", [(), (SHOW,), (PORTS,), (SHOW, PORTS)])
def test_a_healthy_host_is_silent_however_little_is_known(host, more):
    assert summary(read(*(host / name for name in (*FLOWS, INTERFACES, *more)))) == []


@healthy
def test_any_port_that_goes_is_found_and_no_other(host):
    snapshot = read(host)
    assert summary(snapshot) == []
    everyone = list(snapshot.interfaces)
    assert len(guests(snapshot)) == 5
    for guest in guests(snapshot):
        snapshot.interfaces = [i for i in everyone if i is not guest]
        left = judge(snapshot)
        assert {s.claim.port for s in left.flows} - {None} == {guest.ofport}
        mentions = {
            flow
            for bridge in snapshot.bridges
            for flow in bridge.flows
            if bridge.name == "br-int" and guest.mac in flow.match
        }
        assert mentions <= {stale.flow for stale in left.flows}
        alone = not any(i.place.vlans == guest.place.vlans for i in guests(snapshot))
        of_vlans = [s.flow for s in left.flows if not s.port_is_gone]
        assert any("conjunction" not in f.action_text for f in of_vlans) == alone
        assert [f for f in found_in(snapshot) if f.flows] == [
            finding_for(snapshot, guest.mac)
        ]


def test_a_new_holder_of_the_ofport_does_not_hide_the_old_one():
    snapshot = read(LEAKING)
    before = summary(snapshot)
    for role in ("detached", "unplugged"):
        (number,) = finding_for(snapshot, FACTS[role]["mac"]).ports
        newcomer = guests(snapshot)[0]._replace(
            name=role, ofport=int(number), mac="02:00:00:00:00:01"
        )
        snapshot.interfaces.append(newcomer)
        finding = finding_for(snapshot, FACTS[role]["mac"])
        assert all(
            stale.claim.mac != guests(snapshot)[0].mac for stale in finding.flows
        )
    assert [row[:5] for row in summary(snapshot)] == [row[:5] for row in before]


def test_a_nic_of_another_bridge_with_the_same_ofport_hides_no_firewall_flow():
    snapshot = read(LEAKING / BR_INT, LEAKING / INTERFACES)
    mac = FACTS["detached"]["mac"]
    before = [s for s in finding_for(snapshot, mac).flows if s.flow.table]
    nic = next(i for i in snapshot.interfaces if i.name == "physnet")
    snapshot.interfaces.append(nic._replace(ofport=before[0].claim.port))
    assert finding_for(snapshot, mac).flows == before


def test_vlans_are_not_judged_while_a_port_s_is_unknown():
    snapshot = read(LEAKING / BR_TUN, LEAKING / INTERFACES)
    left = judge(snapshot)
    assert (left.knows_vlans, left.flows) == (False, [])


def test_only_what_both_looks_saw_counts():
    leaking, clean = judge(read(LEAKING)), judge(read(HEALTHY[0]))
    assert leaking.also_in(leaking) == leaking
    assert not leaking.also_in(clean)
    assert not clean.also_in(leaking)


def queue(uuid, port):
    ids = {"port": port, "queue-num": "9", "type": "minimum_bandwidth"}
    return QosRow("Queue", uuid, ids, "", {})


@pytest.mark.parametrize(
    ("ids", "is_neutrons"),
    [
        ({}, False),
        ({"id": "5d1f1bd4", "_type": "linux-noop"}, False),  # os-vif's
        ({"id": "tap-gone", "owner": "someone"}, False),
        ({"id": "tap-gone"}, True),  # before Neutron wrote _type
    ],
)
def test_whose_qos_row_it_is(ids, is_neutrons):
    snapshot = read(HEALTHY[0])
    snapshot.qos_rows.append(QosRow("QoS", "row", ids, "linux-htb", {}))
    assert len(judge(snapshot).rows) == is_neutrons


def test_the_shared_minimum_bandwidth_row_stays_while_a_port_needs_it():
    snapshot = read(HEALTHY[0])
    ids = {"id": "drawn-at-random", "_type": "minimum_bandwidth"}
    snapshot.qos_rows += [
        QosRow("QoS", "shared", ids, "linux-htb", {"8": "used", "9": "orphan"}),
        queue("used", guests(snapshot)[0].port_id),
        queue("orphan", "gone"),
    ]
    assert [finding.cure for finding in found_in(snapshot)] == [
        "ovs-vsctl remove QoS shared queues 9 -- destroy Queue orphan"
    ]


def test_a_cure_quotes_a_name_for_the_shell():
    snapshot = read(HEALTHY[0])
    row = guests(snapshot)[0]._replace(name="a; b", ofport=-1)
    snapshot.interfaces.append(row)
    assert found_in(snapshot)[0].cure.endswith("del-port 'a; b'")
