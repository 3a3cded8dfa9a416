import pytest

from neutron_ovs_fix.openflow import match
from neutron_ovs_fix.openflow.flow import read_flow


def key(words):
    return read_flow(f"table=82,priority=70,{words},actions=drop").key


@pytest.mark.parametrize(
    ("written", "dumped"),
    [
        ("dl_type=0x0800,nw_proto=6,tcp_dst=0x0016/0xffff", "tcp,tp_dst=22"),
        ("dl_type=0x86dd,nw_proto=58,icmp_type=135", "icmp6,icmp_type=135"),
        ("dl_type=34525,nw_proto=58,icmpv6_type=135", "icmp6,icmp_type=135"),
        ("reg5=10,ct_state=+new-est", "ct_state=-est+new,reg5=0xa"),
        ("dl_type=34887", "mpls"),
        ("dl_vlan=0xa", "vlan_tci=0x100a/0x1fff"),
        ("dl_vlan=65535", "vlan_tci=0x0000"),
        ("dl_type=0x0800,nw_src=192.0.2.7/32", "ip,nw_src=192.0.2.7"),
        ("ip,nw_src=192.0.2.7/255.255.255.0", "ip,nw_src=192.0.2.0/24"),
        ("ip,nw_src=0.0.0.0/0", "ip"),
        ("ipv6,ipv6_src=2001:DB8:0::1/128", "ipv6,ipv6_src=2001:db8::1"),
        ("eth_dst=FA:16:3E:00:00:01", "dl_dst=fa:16:3e:00:00:01"),
    ],
)
def test_spellings_of_one_match_have_one_key(written, dumped):
    assert key(written) == key(dumped)
    assert "?" not in key(written)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("dl_vlan=65535", "vlan_tci=0x0000/0x1fff"),
        ("tcp,tp_dst=22", "udp,tp_dst=22"),
        ("tcp,tp_dst=22", "tcp,tp_src=22"),
        ("ct_state=+est", "ct_state=+est-rpl"),
        ("nsh_spi=1", "nsh_spi=2"),
        ("dl_dst=not a MAC", "dl_dst=nor this"),
    ],
)
def test_different_matches_have_different_keys(one, other):
    assert key(one) != key(other)


@pytest.mark.parametrize(
    ("wide", "narrow", "is_taken"),
    [
        ("in_port=5", "arp,in_port=5", True),
        ("in_port=5", "in_port=50", False),
        ("arp,in_port=5", "in_port=5", False),
        ("ip,nw_src=192.0.2.0/24", "tcp,nw_src=192.0.2.7", True),
        ("ip,nw_src=192.0.2.7", "ip,nw_src=192.0.2.0/24", False),
        ("ct_state=+est", "ct_state=+est-rpl", True),
        ("nsh_spi=1", "nsh_spi=1,in_port=2", True),
        ("nsh_spi=1", "in_port=2", False),
    ],
)
def test_a_delete_takes_only_narrower_flows(wide, narrow, is_taken):
    wide, narrow = (match.fields(text.split(",")) for text in (wide, narrow))
    assert match.covers(wide, narrow) == is_taken
