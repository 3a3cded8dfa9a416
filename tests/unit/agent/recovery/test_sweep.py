"""After a start, an earlier run's flows go from every bridge, and no others."""

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    all_flows,
    assert_sound,
    id_of,
    on_call,
    running,
    time_out,
    unplug,
    update,
)

BRIDGES = ("br-int", "br-tun", "br-phys")
#: How the firewall writes TCP port 8080.
HTTP = "0x1f90"


@pytest.fixture(params=[Agent, StockAgent], ids=["after ours", "after stock"])
def host(bare_host, request):
    """A host on which either agent runs, to be followed by ours."""
    bare_host.start_agent(request.param)
    bare_host.server.network("provider", "vlan")
    bare_host.server.network("old provider", "vlan")
    return bare_host


def cookies(host):
    return {bridge: host.tables[bridge].cookies() for bridge in BRIDGES}


def test_what_left_while_no_agent_ran_goes_from_all_three_bridges(host):
    running(host, 1)
    running(host, 2, "provider")
    rows = [running(host, 5, "old tenant"), running(host, 6, "old provider")]
    vlans = [row.column("tag") for row in rows]
    old = cookies(host)
    host.stop_agent()
    for row in rows:
        unplug(host, row)
        host.server.delete_port(id_of(row))
    assert host.table.has(in_port=5)
    assert host.tables["br-tun"].has(dl_vlan=vlans[0])
    assert host.tables["br-phys"].has(dl_vlan=vlans[1])
    host.start_agent(Agent)
    assert_sound(host)
    for bridge, now in cookies(host).items():
        assert not now & old[bridge], bridge
    assert set(vlans) <= host.agent.available_local_vlans


def test_it_runs_on_a_host_without_ports(host):
    rows = [running(host, 5), running(host, 6, "provider")]
    host.stop_agent()
    for row in rows:
        unplug(host, row)
        host.server.delete_port(id_of(row))
    host.start_agent(Agent)
    assert host.leftovers() == {"flows"}
    assert_sound(host)


def test_a_running_guest_never_misses_a_flow(host):
    group = host.server.create_group()
    host.server.add_rule(group, 22, remote=group)
    for ofport, network in enumerate(["network", "network", "provider"], 5):
        running(host, ofport, network, groups=(group,))

    def matches():
        """Conjunctions get new ids in each run."""
        return {
            (bridge, key)
            for bridge, flows in all_flows(host).items()
            for key in flows
            if "conj_id" not in dict(key)
        }

    before = matches()
    host.start_agent(Agent)
    for _ in range(10):
        host.iterate()
        assert before <= matches()
    assert_sound(host)


def test_tunnels_are_swept_only_when_l2population_has_been_asked(host):
    vlan = running(host, 5).column("tag")
    running(host, 6)
    old = cookies(host)
    host.start_agent(Agent)
    on_call(host, "status", time_out, times=1000)
    host.settle(60)
    assert not cookies(host)["br-int"] & old["br-int"]
    assert host.tables["br-tun"].has(table=22, dl_vlan=vlan)
    on_call(host, None, None)
    assert_sound(host)
    assert not cookies(host)["br-tun"] & old["br-tun"]


@pytest.mark.parametrize("fault", ["no active binding", "no details", "bad flows"])
def test_a_revoked_rule_goes_although_another_port_cannot_be_wired(host, fault):
    group = host.server.create_group()
    rule = host.server.add_rule(group, 8080)
    broken = running(host, 5)
    running(host, 6, groups=(group,))
    host.stop_agent()
    host.server.delete_rule(rule)
    if fault == "no active binding":
        update(host, broken, bindings=[Binding(host.NAME, "INACTIVE")])
    elif fault == "no details":
        host.server.failing.add(id_of(broken))
    else:
        host.table.rejected.add("reg5=5")
    assert host.table.has(tcp_dst=HTTP)
    host.start_agent(Agent)
    host.settle(6)
    assert not host.table.has(tcp_dst=HTTP)
    assert host.dark() <= {id_of(broken)}
    assert host.open_rows() == set()


def test_an_old_flow_never_leads_into_a_new_network(host):
    old = running(host, 5, "old tenant")
    vlan = old.column("tag")
    host.stop_agent()
    unplug(host, old)
    host.start_agent(Agent)
    assert running(host, 6, "new tenant").column("tag") != vlan


@pytest.mark.parametrize("second_sweep", [False, True])
def test_a_member_that_joins_a_remote_group_is_not_swept(host, second_sweep):
    """Its flows bear the cookie that the firewall takes for the length of an update."""
    group = host.server.create_group()
    host.server.add_rule(group, 22, remote=group)
    running(host, 5, groups=(group,))
    running(host, 6, "provider")
    host.start_agent(Agent)
    host.settle(16 if second_sweep else 0.1)
    host.new_port(groups=(group,), address="198.18.9.9")
    host.settle(4)
    if second_sweep:
        host.recreate_physical_bridge()
    assert_sound(host)
    assert "198.18.9.9/32" in host.table.values("nw_src")
