"""libvirt's detach, in the configurations that clouds really have."""

import pytest

from tests.sandbox.audit import expect_silent_audit
from tests.sandbox.bench import CLEAN, Bench, Trial
from tests.sandbox.processes import wait_for

#: The agent's settings, and the kind of network. Paired up, to start fewer hosts.
HOSTS = {
    "iptables_hybrid": (
        {"securitygroup": {"firewall_driver": "iptables_hybrid"}},
        "vxlan",
    ),
    "noop-egress_direct-always_polling-vlan": (
        {
            "securitygroup": {"firewall_driver": "noop"},
            "agent": {"explicitly_egress_direct": True, "minimize_polling": False},
        },
        "vlan",
    ),
    "openvswitch-egress_direct-stock_timing-vlan": (
        {
            "agent": {"explicitly_egress_direct": True},
            "ovs_fix": {"wake_on_change": False},
        },
        "vlan",
    ),
}


def detach(trial, *guests):
    trial.expect_live(*(g for g in guests if g.network == trial.bench.network))
    expect_silent_audit(trial.host)
    for guest in guests:
        guest.detach()
    outcome = trial.outcome()
    assert outcome == CLEAN, str(outcome)


@pytest.mark.parametrize("name", HOSTS)
def test_host(new_host, kind, name):
    config, network_kind = HOSTS[name]
    host = new_host(config).start(kind)
    trial = Trial(Bench(host, network_kind))
    guests = trial.boot(), trial.boot(alone=True)
    chains = [guest.id[:10] for guest in guests]
    assert all(chain in host.run("iptables-save") for chain in chains) == host.hybrid
    detach(trial, *guests)
    assert not any(chain in host.run("iptables-save") for chain in chains)


def test_remote_security_group(bench):
    trial = Trial(bench)
    network, group = trial.api.network(), trial.api.security_group(remote=True)
    one, other, victim = trial.guests = [
        trial.host.boot(network, security_groups=[group]) for _ in range(3)
    ]
    wait_for(lambda: victim.reaches(one), "the group's members to reach each other")
    # A member elsewhere: its flows are written by a refresh, under another cookie.
    member = trial.host.guest(network, security_groups=[group])
    wait_for(
        lambda: trial.host.switch.dump("br-int", f"ip,nw_src={member.address}"),
        "flows for the new member",
    )
    victim.detach()
    trial.agent.settle()
    assert not any(victim.mac in flow for flow in trial.host.switch.flows())
    assert one.reaches(other)
    detach(trial, one, other)


def test_port_security_off(bench):
    trial = Trial(bench)
    detach(
        trial,
        trial.boot(port_security_enabled=False),
        trial.boot(port_security_enabled=False, alone=True),
    )


def test_trunk(bench):
    trial = Trial(bench)
    api, switch = trial.api, trial.host.switch
    unbound = {"binding:host_id": "", "device_owner": ""}
    parent, subport = trial.guest(**unbound), trial.guest(alone=True, **unbound)
    tag = {"port_id": subport.id, "segmentation_type": "vlan", "segmentation_id": 7}
    api.create("trunks", "trunk", port_id=parent.id, sub_ports=[tag])
    port = api.update_port(
        parent.id, device_owner="compute:nova", **{"binding:host_id": trial.host.name}
    )

    # As os-vif plugs it: on a bridge of the trunk's own.
    parent.bridge = port["binding:vif_details"]["bridge_name"]
    parent.add_device()
    switch.add_bridge(parent.bridge, *parent.row())
    subport.wait_for_status("ACTIVE")
    trial.expect_live(parent)
    expect_silent_audit(trial.host)
    parent.detach()
    subport.wait_for_status("DOWN")  # Some releases first wait for the guest's return.
    detach(trial)
