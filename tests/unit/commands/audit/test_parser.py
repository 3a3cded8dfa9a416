import re

import pytest

from neutron_ovs_fix.commands.audit.model import parser
from neutron_ovs_fix.openflow.flow import read_flow
from tests.unit.commands.audit.hosts import BR_INT, BR_TUN, DUMPS, LEAKING, SPELLINGS


def lines(path):
    text = re.sub(r"\x1b\[[\d;]*[mK]", "", path.read_text())
    return [line for line in text.splitlines() if "_FLOW reply" not in line]


def fields(path):
    """What does not depend on the spelling. --names replaces the ports' numbers."""
    flows = [parser.parse(line) for line in lines(path)]
    return sorted(
        repr((f[3:7], f[8:], f.actions[1:], f.in_port is None, not f.actions.output))
        for f in flows
    )


@pytest.mark.parametrize("spelling", SPELLINGS, ids=lambda path: path.stem)
def test_every_spelling_means_the_same(spelling):
    assert fields(spelling) == fields(LEAKING / BR_INT)


def test_a_flow_reads_back_as_it_prints():
    paths = list(DUMPS.glob("*/ovs-ofctl_*"))
    assert len(paths) == 9
    for flow in (parser.parse(line) for path in paths for line in lines(path)):
        assert parser.parse(str(flow)) == flow._replace(cookie=0, expires=False)


def test_the_audit_and_the_agent_read_a_line_as_the_same_flow():
    dump = lines(LEAKING / BR_INT)
    assert dump
    for line in dump:
        no_stats = re.sub(r"(duration|n_packets|n_bytes|\w+_age)=\S+", "", line)
        assert parser.parse(line).as_flow() == read_flow(no_stats)


def test_the_firewall_s_way_in():
    line = next(t for t in lines(LEAKING / BR_INT) if "=60," in t and "dl_dst" in t)
    pattern = r"dl_vlan=(\d+),dl_dst=(\S+) actions=load:(\w+)->.*?load:(\w+)->"
    vlan, mac, reg5, reg6 = re.search(pattern, line).groups()
    flow = parser.parse(line)
    assert (flow.table, flow.priority, bool(flow.cookie)) == (60, 90, True)
    assert (flow.vlan, flow.destination_mac) == (int(vlan), mac)
    assert flow.actions == (None, int(reg5, 16), int(reg6, 16), None)


def test_what_learn_would_write_is_not_the_flow_s_own():
    flow = parser.parse(next(t for t in lines(LEAKING / BR_TUN) if "learn(" in t))
    assert (flow.table, flow.expires) == (10, False)
    assert isinstance(flow.actions.output, int)


@pytest.mark.parametrize(
    ("match", "field", "value"),
    [
        ("", "priority", 32768),
        ("in_port=LOCAL", "in_port", "LOCAL"),
        ('in_port="a, b",ip', "in_port", "a, b"),
        ("reg5=0x1/0x1", "reg5", None),
        ("vlan_tci=0x1005/0x1fff", "vlan", 5),
        ("vlan_tci=0x0000/0x1fff", "vlan", None),
        ("vlan_tci=0x1000/0x1000", "vlan", None),
        ("dl_dst=01:00:00:00:00:00/01:00:00:00:00:00", "destination_mac", None),
        ("table_id=71, priority=5", "table", 71),
        ("priority=5,igmp", "match", "priority=5,ip,nw_proto=2"),
        ("hard_timeout=300, send_flow_rem a_new_field=1", "match", "a_new_field=1"),
    ],
)
def test_matches_that_no_capture_has(match, field, value):
    assert getattr(parser.parse(f"{match} actions=drop"), field) == value


def test_a_line_cut_anywhere_is_refused_or_keeps_its_match():
    line = max(lines(LEAKING / BR_INT), key=len)
    whole, refused = parser.parse(line), 0
    for length in range(len(line)):
        try:
            assert parser.parse(line[:length]).match == whole.match
        except ValueError:
            refused += 1
    assert refused > line.index("actions=")
