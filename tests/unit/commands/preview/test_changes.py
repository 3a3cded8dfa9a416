"""preview on captured hosts. tests/functional/agent holds it to a real swap."""

import json

import pytest

from neutron_ovs_fix.cmd import cli
from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.preview.changes import changes
from tests.unit.commands.audit.hosts import (
    FACTS,
    HEALTHY,
    LEAKING,
    add_flow,
    answer_for,
    change_row,
    filtered_guest,
    read,
)


@pytest.fixture
def host():
    return read(HEALTHY[0])


def listed(host, answer):
    found = changes(survey(host, answer), long=False)
    return [(change.kind, change.subject, change.after) for change in found]


def agreeing(host, row=None, **fields):
    """A cloud that has a closed row's port as DOWN."""
    answer = answer_for(host, row, **fields)
    closed = {each.port_id for each in host.interfaces if not each.is_open}
    bound = [p._replace(status="DOWN") if p.id in closed else p for p in answer.bound]
    return answer._replace(bound=bound)


@pytest.mark.parametrize("folder", HEALTHY, ids=lambda path: path.name)
def test_a_swap_changes_nothing_on_a_healthy_host(folder):
    host = read(folder)
    assert listed(host, agreeing(host)) == []
    assert cli.main(["preview", "--no-cloud", str(folder)]) == 0


def test_leaked_flows_go_and_a_row_without_a_device_is_closed(capsys):
    assert cli.main(["preview", "--no-cloud", "-f", "json", str(LEAKING)]) == 1
    rows = json.loads(capsys.readouterr().out)
    stuck = [row["Change"] for row in rows if row["Subject"] == FACTS["stuck"]["name"]]
    assert stuck == ["tag", "flows"]


def test_a_stopped_guest_loses_its_flows_although_the_audit_spares_them(host):
    row, answer = filtered_guest(host), agreeing(host)
    change_row(host, row, ofport=-1)
    assert not survey(host, answer).leftovers.flows
    assert listed(host, answer) == [
        ("status", row.name, "DOWN"),
        ("tag", row.name, "4095, closed"),
        ("flows", row.name, "deleted"),
    ]


def test_a_subport_whose_trunk_has_gone_loses_its_flows_and_its_status(host):
    row = filtered_guest(host)
    change_row(host, row, name="spi-1", type="patch", peer="spt-1")
    found = listed(host, agreeing(host))
    assert [(kind, after) for kind, _subject, after in found] == [
        ("status", "DOWN"),
        ("flows", "deleted"),
    ]


def test_a_subport_that_is_on_no_bridge_is_reported_down(host):
    row = filtered_guest(host)
    answer = agreeing(host, row, owner="trunk:subport")
    host.interfaces.remove(row)
    assert ("status", row.mac, "DOWN") in listed(host, answer)


@pytest.mark.parametrize("is_quarantined", [False, True])
def test_a_port_that_must_pass_nothing_is_closed(host, is_quarantined):
    row = filtered_guest(host)
    answer = agreeing(host, row, enabled=is_quarantined)
    change_row(host, row, is_quarantined=is_quarantined)
    assert listed(host, answer) == [
        ("status", row.name, "DOWN"),
        ("tag", row.name, "4095, closed"),
    ]


def test_a_wrong_tag_and_a_wrong_status_are_put_back(host):
    row = filtered_guest(host)
    answer = agreeing(host, row, status="DOWN")
    change_row(host, row, place={"tag": 99})
    assert listed(host, answer) == [
        ("status", row.name, "ACTIVE"),
        ("tag", row.name, "its network's VLAN"),
    ]


def test_a_flow_that_was_added_by_hand_goes(host):
    add_flow(host, flow := "table=0, priority=77,udp actions=drop")
    (change,) = changes(survey(host), long=True)
    assert (change.now, change.after) == (f"br-int {flow}", "deleted")


def test_our_agent_s_flow_for_a_closed_row_stays(host):
    row = next(row for row in host.interfaces if row.port_id and not row.is_open)
    answer = agreeing(host)
    add_flow(
        host, f"cookie=0x66c82f002c19306, priority=3,in_port={row.ofport} actions=drop"
    )
    assert listed(host, answer) == listed(read(HEALTHY[0]), answer)
