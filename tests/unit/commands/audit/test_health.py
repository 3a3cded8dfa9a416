"""What a captured, healthy host shows once one thing is taken from it."""

import pytest

from neutron_ovs_fix.commands.audit.faults.problems import Severity
from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.audit.model.parser import parse
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.audit.hosts import (
    BR_INT,
    FACTS,
    HEALTHY,
    INTERFACES,
    LEAKING,
    PORTS,
    SHOW,
    add_flow,
    answer_for,
    audited,
    change_row,
    filtered_guest,
    flows_of,
    read,
    remove_flows,
)


@pytest.fixture
def host():
    return read(HEALTHY[0])


def only(snapshot, answer=None):
    (finding,) = audited(snapshot, answer)
    return finding.name, finding.kinds, str(finding.severity)


@pytest.mark.parametrize("folder", HEALTHY, ids=lambda path: path.name)
@pytest.mark.parametrize("more", [(), (SHOW,), (PORTS,), (SHOW, PORTS)])
def test_a_healthy_host_has_no_problem_however_little_is_known(folder, more):
    assert not survey(read(*(folder / name for name in (BR_INT, INTERFACES, *more))))


@pytest.mark.parametrize(
    ("table", "kind", "severity"),
    [
        (60, "no_filter", "critical"),
        (73, "no_filter", "critical"),
        *((table, "no_forwarding", "high") for table in (71, 72, 81, 82)),
    ],
)
def test_a_port_that_lacks_one_table_s_flows(host, table, kind, severity):
    guest = filtered_guest(host)
    remove_flows(
        host, lambda f: f.table == table and guest.ofport in (f.reg5, f.actions.reg5)
    )
    assert only(host) == (guest.name, [kind], severity)


@pytest.mark.parametrize(
    ("network", "bridge", "table"),
    [("vxlan", "br-tun", 4), ("vlan", "br-phys", 0), ("vlan", "br-int", 0)],
)
def test_a_port_that_is_cut_off_from_other_hosts(host, network, bridge, table):
    guest = filtered_guest(host, network)
    vlan = guest.place.tag
    remove_flows(
        host, lambda f: f.table == table and vlan in (f.vlan, f.actions.vlan), bridge
    )
    (finding,) = (found for found in audited(host) if found.name == guest.name)
    assert finding.kinds == ["no_forwarding"]
    assert bridge in finding.detail


@pytest.mark.parametrize("bridge", ["br-int", "br-tun", "br-phys"])
def test_a_bridge_without_flows_is_one_finding(host, bridge):
    remove_flows(host, lambda flow: True, bridge)
    assert only(host) == (bridge, ["lost_flows"], "high")


def test_a_bridge_that_passes_everything_is_critical(host):
    remove_flows(host, lambda flow: True)
    add_flow(host, "priority=0 actions=NORMAL")
    assert only(host) == ("br-int", ["lost_flows"], "critical")


def test_the_agent_s_setting_shows_a_firewall_that_has_gone_altogether():
    host = read(HEALTHY[1])
    assert not survey(host)
    host.has_firewall = True
    assert {finding.kinds[0] for finding in audited(host)} == {"no_filter"}


@pytest.mark.parametrize(
    ("tag", "kind", "severity"),
    [
        (77, "wrong_tag", "critical"),
        (0, "wrong_tag", "critical"),
        (4095, "dead_vlan", "high"),
    ],
)
def test_a_tag_that_disagrees(host, tag, kind, severity):
    guest = change_row(host, filtered_guest(host), {"tag": tag})
    assert only(host) == (guest.name, [kind], severity)


def test_a_closed_row_counts_if_it_was_never_wired_or_the_cloud_says_so(host):
    disabled = next(row for row in host.interfaces if not row.is_open)
    assert any("the agent has closed" in gap for gap in survey(host).gaps)
    assert not survey(host, answer_for(host))
    expected = disabled.name, ["dead_vlan"], "high"
    assert only(host, answer_for(host, disabled, enabled=True)) == expected
    change_row(host, disabled, {"segment": None})
    assert only(host) == expected


def test_no_cure_enables_a_port_that_may_have_been_disabled_on_purpose(host):
    guest = change_row(host, filtered_guest(host), {"tag": 0})
    (finding,) = audited(host)
    assert finding.cure.startswith("unless its port is disabled: ")
    (finding,) = audited(host, answer_for(host, guest, enabled=False))
    assert finding.severity is Severity.CRITICAL
    assert "its port is disabled" in finding.detail
    assert finding.cure == "run our agent, which closes the port, or detach it"


def test_a_row_without_a_device_or_ids(host):
    row = filtered_guest(host)._replace(name="qvo0", ofport=-1, port_id=None, mac=None)
    host.interfaces.append(row)
    assert only(host) == ("qvo0", ["stuck_row"], "low")


def test_the_guest_that_takes_a_departed_port_s_ofport_is_its_victim():
    host, mac = read(LEAKING), FACTS["unplugged"]["mac"]
    (before,) = (finding for finding in audited(host) if mac in finding.macs)
    assert (before.severity, before.victims) == (Severity.MEDIUM, [])
    fields = {"name": "tap0", "mac": "02:00:00:00:00:01", "server": "the server"}
    newcomer = filtered_guest(host)._replace(ofport=int(before.ports[0]), **fields)
    host.interfaces.append(newcomer)
    (after,) = (finding for finding in audited(host) if mac in finding.macs)
    assert (after.severity, after.victims) == (Severity.CRITICAL, [newcomer])
    assert "tap0, of another network, now receives" in after.detail


def test_nothing_follows_from_what_an_excerpt_lacks(tmp_path):
    lines = (HEALTHY[0] / BR_INT).read_text().splitlines(keepends=True)
    excerpt = "".join(line for line in lines if "table=60" not in line)
    command = "$ ovs-ofctl dump-flows br-int | grep -v table=60\n"
    (tmp_path / "flows").write_text(command + excerpt)
    found = survey(read(tmp_path / "flows", HEALTHY[0] / INTERFACES))
    assert not found
    assert any("only a part of the flows" in gap for gap in found.gaps)


def test_an_ovn_host_is_refused(tmp_path):
    flow = "cookie=0x1, table=0, priority=100,in_port=1 actions=set_field:0x2->metadata"
    (tmp_path / "flows").write_text(flow)
    with pytest.raises(Failure, match="OVN host"):
        read(tmp_path / "flows", HEALTHY[0] / INTERFACES)


@pytest.mark.parametrize(
    ("fields", "kind", "severity"),
    [
        ({}, "deleted_port", "critical"),
        ({"host": ""}, "unbound_port", "critical"),
        ({"host": "elsewhere"}, "unbound_port", "critical"),
        ({"vif_type": "binding_failed"}, "failed_binding", "high"),
        ({"enabled": False}, "wrong_tag", "critical"),
    ],
)
def test_a_live_row_that_the_cloud_disagrees_with(host, fields, kind, severity):
    guest = filtered_guest(host)
    assert only(host, answer_for(host, guest, **fields)) == (
        guest.name,
        [kind],
        severity,
    )


def test_both_ends_of_a_migration_are_no_finding(host):
    guest = filtered_guest(host)
    assert not survey(host, answer_for(host, guest, host="source", migrating_to="here"))
    assert not survey(host, answer_for(host, guest, migrating_to="destination"))


@pytest.mark.parametrize(
    ("status", "kinds"), [("ACTIVE", ["missing_row"]), ("DOWN", [])]
)
def test_a_port_of_this_host_that_is_on_no_bridge(host, status, kinds):
    answer = answer_for(host)
    answer.bound.append(answer.bound[0]._replace(id="absent", status=status))
    assert [problem.kind for problem in survey(host, answer).problems] == kinds


def test_a_stopped_guest_is_no_finding_once_the_cloud_is_asked(host):
    answer = answer_for(host)
    guest = change_row(host, filtered_guest(host, "vlan"), ofport=-1)
    assert "stuck_row" in only(host)[1]
    assert not survey(host, answer)
    (finding,) = audited(host, answer_for(host, guest))
    assert finding.kinds[0] == "deleted_port"


def test_a_departed_port_s_minimum_bandwidth_flow_on_a_physical_bridge(host):
    for ofport in (filtered_guest(host).ofport, 999):
        flows_of(host, "br-phys").append(
            parse(
                f"cookie=0x1, priority=200,pkt_mark={ofport:#x},reg4=0,in_port=2"
                f" actions=set_queue:{ofport},load:0x1->NXM_NX_REG4[0],resubmit(,0)"
            )
        )
    (stale,) = survey(host).leftovers.flows
    assert (stale.bridge, stale.claim.port) == ("br-phys", 999)
    assert only(host)[1:] == (["port_flow"], "medium")
