"""A captured host beside its API. tests.tracing holds the model to real packets."""

import json
import logging
import shutil

import pytest

from neutron_ovs_fix.cmd import cli
from neutron_ovs_fix.commands.audit.faults import firewalls
from neutron_ovs_fix.commands.audit.faults.survey import Surveyor
from neutron_ovs_fix.commands.audit.read import cloud
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.audit.filtered_host import (
    ADDRESSES,
    AN_EXTENSIONS,
    FAR,
    MEMBER,
    NEW,
    OPEN,
    PAIR,
    api,
    host,
    only,
    rule,
    said,
    surveyed,
)
from tests.unit.commands.audit.hosts import (
    BR_INT,
    HEALTHY,
    add_flow,
    flows_of,
    read,
    remove_flows,
)

__all__ = ["api", "host"]


def add_neutrons(host, text):
    add_flow(host, f"cookie={flows_of(host)[0].cookie:#x}, {text}")


def test_a_healthy_host_is_compared_in_full(host, api):
    found = surveyed(host, api)
    assert not found
    assert not any("rules" in gap or "groups" in gap for gap in found.gaps)
    assert (
        len(list(firewalls.comparable(found.wiring, found.health, found.answer))) == 4
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"protocol": "tcp", "port_range_min": 80, "port_range_max": 90},
            "shuts out tcp ports 80-90 from 0.0.0.0/0,",
        ),
        (
            {"protocol": "47", "remote_ip_prefix": "192.0.2.7/24"},
            "gre from 192.0.2.0/24,",
        ),
        (
            {"protocol": "udp", "remote_group_id": "members"},
            f"udp from {ADDRESSES[MEMBER]}, {FAR}, 198.18.200.1,",
        ),
        (
            {"protocol": "udp", "remote_address_group_id": "list"},
            "udp from 192.0.2.0/25,",
        ),
        (
            {"ethertype": "IPv6", "protocol": "icmp", "port_range_min": 128},
            "shuts out ipv6-icmp type 128 from ::/0,",
        ),
        (
            {"ethertype": "IPv6", "direction": "egress"},
            "cannot send any protocol to ::/0,",
        ),
    ],
)
@pytest.mark.parametrize("stateful", [True, False])
def test_a_rule_without_flows_is_named(host, api, fields, words, stateful):
    api.of_groups["stateful"] = stateful
    api.listed.append({"id": "list", "addresses": ["192.0.2.0/25", "2001:db8::/64"]})
    api.rules["open"].append(rule("new", **fields))
    detail = only(host, api, OPEN, "missing_rule", "high")
    assert f"{words} which rule new of security group open allows." in detail


def test_a_rule_that_others_cover_needs_no_flows(host, api):
    api.rules["open"].append(rule("new", protocol="1", remote_ip_prefix="192.0.2.0/24"))
    assert said(host, api) == {}


def test_a_rule_that_has_been_narrowed_is_stale_for_the_rest(host, api):
    api.rules["open"][1]["remote_ip_prefix"] = "0.0.0.0/1"
    detail = only(host, api, OPEN, "stale_rule", "critical")
    assert "admits icmp from 128.0.0.0/1," in detail
    assert "table=82, priority=75" in detail


def test_members_that_have_left_or_joined(host, api):
    api.far["fixed_ips"] = [{"ip_address": "198.18.9.9"}]
    found = said(host, api)
    assert f"admits icmp from {FAR}," in found.pop((MEMBER, "stale_rule", "critical"))
    assert "icmp from 198.18.9.9," in found.pop((MEMBER, "missing_rule", "high"))
    assert found == {}


def test_address_pairs_that_have_gone_or_come(host, api):
    api.ports_at[MEMBER]["allowed_address_pairs"] = []
    api.far["allowed_address_pairs"] = [PAIR]
    own = api.ports_at[OPEN]
    own["allowed_address_pairs"] = [
        {"mac_address": own["mac_address"], "ip_address": "192.0.2.0/24"}
    ]
    found = said(host, api)
    assert "can send from 198.18.200.1 with" in found.pop(
        (MEMBER, "stale_rule", "critical")
    )
    assert "cannot send from 192.0.2.0/24 with" in found.pop(
        (OPEN, "missing_rule", "high")
    )
    assert found == {}


@pytest.mark.parametrize("sends_unfiltered", [False, True])
def test_a_filter_that_outlives_port_security(host, api, sends_unfiltered):
    if sends_unfiltered:
        remove_flows(host, lambda flow: (flow.table, flow.in_port) == (60, OPEN))
        actions = "set_field:0x6->reg5,set_field:0x2->reg6,resubmit(,73)"
        add_neutrons(host, f"table=60, priority=100,in_port=6 actions={actions}")
    api.ports_at[OPEN].update(port_security_enabled=False, security_groups=[])
    assert "no port security" in only(host, api, OPEN, "missing_rule", "high")


@pytest.mark.parametrize(
    ("state", "words"),
    [("+est-rel-rpl", "rule pings"), ("+est-rel+rpl", "the replies")],
)
def test_a_connection_s_later_packets_count(host, api, state, words):
    remove_flows(host, lambda f: (f.table, f.reg5) == (82, OPEN) and state in f.match)
    assert words in only(host, api, OPEN, "missing_rule", "high")


@pytest.mark.parametrize(
    ("flow", "ofport"),
    [
        (f"table=82, priority=99,tcp,reg5=0x6,tp_dst=22 actions=output:{OPEN}", OPEN),
        ("table=82, priority=99,udp6,reg5=0x6,tp_src=53 actions=output:6", OPEN),
        ("table=82, priority=99,tcp,dl_src=02:00:00:00:00:07 actions=output:6", OPEN),
        ("cookie=0xbad, table=81, priority=200,reg5=0x6 actions=output:6", OPEN),
        ("table=82, priority=99,ip,reg5=0x6 actions=mod_tp_src:1,output:6", OPEN),
        ("table=82, priority=99,ip,reg5=0x6 actions=output:NXM_NX_REG5[]", OPEN),
        ("table=82, priority=99,ip,reg5=0x6,nw_tos=16 actions=output:6", OPEN),
        ("table=82, priority=99,ct_state=+inv+trk,ip,reg5=0x6 actions=output:6", OPEN),
        ("table=82, priority=99,dl_dst=02:00:00:00:00:aa actions=output:3", MEMBER),
        ("table=72, priority=99,ipv6,reg5=0x6 actions=resubmit(,73)", OPEN),
        ("table=71, priority=200,ip,in_port=6 actions=NORMAL", OPEN),
        ("table=73, priority=200,tcp,tp_dst=22 actions=output:3", MEMBER),
        ("priority=900,tcp,in_port=5,nw_dst=198.18.0.141 actions=NORMAL", MEMBER),
        ("table=60, priority=900,tcp,dl_vlan=1,tp_dst=22 actions=NORMAL", MEMBER),
    ],
)
def test_a_flow_added_by_hand_is_named(host, api, flow, ofport):
    add_flow(host, flow)
    detail = said(host, api)[ofport, "foreign_flow", "critical"]
    assert detail.endswith(flow.rpartition(", ")[2])


def test_so_is_one_that_drops_and_not_one_that_changes_nothing(host, api):
    add_flow(host, "table=82, priority=99,icmp,reg5=0x6 actions=output:6")
    assert said(host, api) == {}
    add_flow(host, "table=72, priority=99,tcp,reg5=0x6,tp_dst=25 actions=drop")
    assert "cannot send tcp port 25" in only(host, api, OPEN, "foreign_flow", "high")


@pytest.mark.parametrize("load", ["", f"set_field:{MEMBER:#x}->reg5,"])
@pytest.mark.parametrize(
    "actions", [f"output:{MEMBER}", "NORMAL", "resubmit(,62)", "resubmit(,94)"]
)
@pytest.mark.parametrize(
    ("table", "field"), [(60, "in_port"), (60, "dl_dst"), (73, "dl_dst")]
)
def test_a_flow_that_was_altered_to_go_around_the_filter_is_found(
    host, api, table, field, load, actions
):
    value = MEMBER if field == "in_port" else api.ports_at[MEMBER]["mac_address"]
    way = f"{field}={value}"
    (flow,) = (f for f in flows_of(host) if f.table == table and way in f.match)
    remove_flows(host, lambda each: each == flow)
    add_neutrons(host, f"table={table}, {flow.match} actions={load}{actions}")
    found = surveyed(host, api).problems
    assert {(p.interface.ofport, str(p.severity)) for p in found} == {
        (MEMBER, "critical")
    }


@pytest.mark.parametrize(
    "flow",
    [
        "table=92, priority=77,icmp,reg5=0x6 actions=CONTROLLER:65535",
        "table=91, priority=74,ip,reg5=0x6 actions=resubmit(,94),CONTROLLER:65535",
        "table=93, priority=53,reg5=0x6 actions=meter:1,CONTROLLER:65535",
        "priority=8,in_port=6 actions=resubmit(,30)",
        "table=59, priority=100,in_port=6 actions=meter:1,goto_table:60",
    ],
)
def test_an_extension_s_flow_that_only_looks_on_hides_nothing(host, api, flow):
    add_flow(host, f"{AN_EXTENSIONS}, {flow}")
    assert said(host, api) == {}
    del api.rules["open"][0]
    assert "can send any protocol" in only(host, api, OPEN, "stale_rule", "critical")


@pytest.mark.parametrize(
    "flow",
    [
        "table=60, priority=105,in_port=6 actions=resubmit(,64)",
        "priority=30,tcp,in_port=6,tp_dst=80 actions=group:1",
        "priority=30,ipv6,in_port=6 actions=NORMAL",
        "table=60, priority=200,ip,in_port=6,nw_dst=169.254.169.254 actions=output:9",
        "table=60, priority=102,udp,tp_dst=53 actions=CONTROLLER:0",
        "table=60, priority=101,ip,in_port=6 actions=ct(table=60,nat)",
        "table=82, priority=99,tcp,reg5=0x6,tcp_flags=+syn actions=output:6",
    ],
    ids=["fwaas", "sfc", "sfc's last hop", "metadata", "dns", "local_ip", "flags"],
)
def test_what_cannot_be_followed_is_said_and_not_judged(host, api, flow):
    add_flow(host, f"{AN_EXTENSIONS}, {flow}")
    found = surveyed(host, api)
    assert found.problems == []
    assert flow.rpartition(", ")[2] in found.gaps[-1]


@pytest.mark.parametrize(
    ("fields", "match"),
    [
        ({"protocol": "0"}, "ip,nw_proto=0"),
        (
            {"protocol": "dccp", "port_range_min": 5, "port_range_max": 5},
            "ip,nw_proto=33",
        ),
    ],
)
def test_what_no_agent_can_write_is_no_finding(host, api, fields, match):
    api.rules["open"].append(rule("odd", **fields))
    add_neutrons(host, f"table=82, priority=77,{NEW},{match},reg5=0x6 actions=output:6")
    assert said(host, api) == {}


@pytest.mark.parametrize("since_ussuri", ["", ",dl_src=02:00:00:00:00:01"])
def test_a_member_s_pair_for_all_addresses_on_each_release(host, api, since_ussuri):
    match = f"priority=71,{NEW},ip,reg6=0x1{since_ussuri}"
    add_neutrons(host, f"table=82, {match} actions=conjunction(19,1/2)")
    assert only(host, api, MEMBER, "stale_rule", "critical")
    api.far["allowed_address_pairs"] = [
        {"mac_address": api.far["mac_address"], "ip_address": "0.0.0.0/0"}
    ]
    assert said(host, api) == {}


def test_a_port_that_gets_another_s_packets_is_not_to_blame(host, api):
    mac = api.ports_at[OPEN]["mac_address"]
    actions = "load:0x3->NXM_NX_REG5[],load:0x1->NXM_NX_REG6[],resubmit(,81)"
    add_neutrons(
        host, f"table=60, priority=91,dl_vlan=2,dl_dst={mac} actions={actions}"
    )
    assert said(host, api) == {}


@pytest.mark.parametrize(
    "keep", [lambda f: "icmp" not in f.match, lambda f: f.table != 82]
)
def test_a_partial_dump_is_not_compared(host, api, keep):
    remove_flows(host, lambda flow: not keep(flow))
    host.bridges[:] = [bridge._replace(is_whole=False) for bridge in host.bridges]
    assert said(host, api) == {}


def test_nor_is_a_host_that_uses_iptables(api):
    host = read(HEALTHY[1])
    assert Surveyor(api, None).compare_firewalls(surveyed(host, None)) is None
    found = surveyed(host, None)
    assert not any("--os-cloud" in gap and "filters" in gap for gap in found.gaps)


def test_nor_a_group_that_the_api_no_longer_shows(host, api):
    del api.rules["open"]
    found = surveyed(host, api)
    assert found.problems == []
    assert "has not shown in full" in found.gaps[-1]


def test_an_api_that_fails_leaves_the_result_in_doubt(host, api):
    def having(path, *arguments):
        if path == "/security-groups":
            raise Failure("It is away.")
        return cloud.Cloud.having(api, path, *arguments)

    api.having = having
    assert surveyed(host, api).problems == []
    assert host.damage == ["Not checked: security groups. It is away."]


@pytest.mark.parametrize("action", ["drop", "output:9"])
def test_a_flow_with_an_unknown_condition_hides_no_stale_rule(host, api, action):
    del api.rules["open"][1]
    add_flow(host, f"{AN_EXTENSIONS}, priority=900,ip,nw_ttl=1 actions={action}")
    assert only(host, api, OPEN, "stale_rule", "critical")


def test_only_the_owner_network_is_trusted(host, api):
    api.ports_at[OPEN]["device_owner"] = "neutron:LOADBALANCERV2"
    assert said(host, api) == {}


def test_a_copied_cookie_hides_no_way_around_the_firewall(host, api):
    add_neutrons(host, "table=60, priority=900,tcp,tp_dst=22 actions=output:6")
    assert "priority=900" in said(host, api)[OPEN, "stale_rule", "critical"]


@pytest.fixture
def command(api, monkeypatch, capsys):
    def run(*words):
        # The command sets logging up for the whole process.
        monkeypatch.setattr(logging.root, "handlers", [])
        monkeypatch.setattr(logging.root, "level", logging.root.level)
        status = cli.main([*map(str, words), "--os-cloud=any", "-f", "json"])
        output = capsys.readouterr()
        return status, json.loads(output.out), output.err

    monkeypatch.setattr(cloud, "Cloud", lambda *_options: api)
    return run


def test_diagnose_compares_its_own_port(api, command):
    def rules_of(ofport):
        status, rows, _ = command("diagnose", ADDRESSES[ofport], HEALTHY[0])
        return status, next(row["Result"] for row in rows if row["Check"] == "rules")

    del api.rules["open"][1]
    assert (rules_of(OPEN), rules_of(MEMBER)) == ((1, "failed"), (0, "ok"))


@pytest.mark.parametrize(
    ("unreadable", "missing"),
    [
        (None, "absent.example.org, dead (its agent is dead)"),
        ("absent", "dead (its agent is dead)"),
    ],
)
def test_a_folder_s_missing_hosts_are_named(command, tmp_path, unreadable, missing):
    shutil.copytree(HEALTHY[0], tmp_path / "cmp01")
    if unreadable:
        (tmp_path / unreadable).mkdir()
        shutil.copy(HEALTHY[0] / BR_INT, tmp_path / unreadable)
    status, _rows, errors = command("audit", tmp_path)
    assert status == (2 if unreadable else 0)
    assert f"Hosts of the cloud that have no dump: {missing}.\n" in errors
    assert "no dump" not in command("audit", tmp_path / "cmp01")[2]
