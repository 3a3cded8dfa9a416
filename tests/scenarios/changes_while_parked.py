"""A port changes while its device is away. It must return as it is, not as it was."""

from tests.scenarios.registry import scenario
from tests.scenarios.steps import (
    expect_arrival,
    heard,
    park,
    parked,
    unused_address,
)


@scenario
def rule_revoked_while_parked(trial):
    """the rule that admits pings is deleted while the guest's device is away"""
    group = trial.api.closed_group()
    rule = trial.api.add_rule(group, protocol="icmp")
    guest = trial.boot(security_groups=[group])
    expect_arrival(trial, trial.witness, guest)
    with parked(trial, guest):
        with heard(trial, rule):
            trial.api.call("DELETE", f"security-group-rules/{rule}")
        pings = trial.forbid(trial.witness, guest)
    trial.expect_reach(guest)
    trial.keep_trying(pings)


@scenario
def group_changed_while_parked(trial):
    """a parked port is moved to a group that the agent has never seen"""
    guest = trial.boot(security_groups=[trial.stage.closed_group])
    with parked(trial, guest):
        trial.update(guest, security_groups=[trial.api.security_group()])
    trial.expect_live(guest)


# Neutron keeps a remote group's flows for as long as the network has a port here.
@scenario
def members_changed_while_parked(trial):
    """one guest leaves a remote group and one joins, while its server is parked"""
    group = trial.api.security_group(remote=True)
    server, leaver, joiner = trial.start(
        *(trial.guest(security_groups=[g]) for g in (group, group, trial.stage.group))
    )
    expect_arrival(trial, leaver, server)
    with parked(trial, server):
        trial.update(leaver, security_groups=[trial.stage.group])
        trial.update(joiner, security_groups=[group])
        trial.rest()
        pings = trial.forbid(leaver, server)
    trial.expect_reach(joiner, server)
    trial.keep_trying(pings)


@scenario
def address_changed_while_parked(trial):
    """a parked port gets another address, and may no longer use the old one"""
    guest = trial.boot()
    old = guest.address
    with parked(trial, guest):
        guest.address = unused_address()
        trial.update(guest, fixed_ips=[{"ip_address": guest.address}])
        trial.rest()
        pings = trial.forbid(guest, trial.witness, address=old)
    trial.expect_live(guest)
    trial.keep_trying(pings)


@scenario
def address_pair_changed_while_parked(trial):
    """a parked port's address pair is replaced by another"""
    old, new = unused_address(), unused_address()
    guest = trial.boot(allowed_address_pairs=[{"ip_address": old}])
    expect_arrival(trial, guest, trial.witness, address=old)
    with parked(trial, guest):
        trial.update(guest, allowed_address_pairs=[{"ip_address": new}])
        trial.rest()
        pings = trial.forbid(guest, trial.witness, address=old)
    trial.expect_reach(guest)
    expect_arrival(trial, guest, trial.witness, address=new)
    trial.keep_trying(pings)


@scenario
def secured_while_parked(trial):
    """port security is turned on while the guest's device is away"""
    guest = trial.boot(port_security_enabled=False)
    with parked(trial, guest):
        groups = [trial.stage.closed_group]
        trial.update(guest, port_security_enabled=True, security_groups=groups)
        trial.rest()
        trial.forbid(trial.witness, guest)
        pings = trial.forbid(guest, trial.witness, address=unused_address())
    trial.expect_reach(guest)
    trial.keep_trying(pings)


@scenario
def unsecured_while_parked(trial):
    """port security is turned off while the guest's device is away"""
    guest = trial.boot(security_groups=[trial.stage.closed_group])
    with parked(trial, guest):
        trial.update(guest, port_security_enabled=False, security_groups=[])
    trial.expect_live(guest)
    expect_arrival(trial, guest, trial.witness, address=unused_address())


@scenario
def qos_changed_while_parked(trial):
    """one parked port loses its QoS policy, and another gains it"""
    policy = trial.api.qos_policy()
    loser, gainer = trial.start(trial.guest(qos_policy_id=policy), trial.guest())
    loser.lose_device()
    with parked(trial, gainer):
        trial.update(loser, qos_policy_id=None)
        trial.update(gainer, qos_policy_id=policy)
        loser.regain_device()
    trial.expect_live(loser, gainer)

    def shaping(guest):
        flows = trial.switch.dump("br-int", f"in_port={guest.ofport}")
        limited = trial.switch.vsctl("get", "Port", guest.name, "qos") != "[]"
        return {limited, any("ip_dscp" in f or "nw_tos" in f for f in flows)}

    trial.expect(lambda: shaping(gainer) == {True}, "the new policy is not applied")
    trial.expect(lambda: shaping(loser) == {False}, "the old policy is still applied")


@scenario
def deleted_while_parked(trial):
    """a parked port is deleted, and then its device returns"""
    guest = trial.boot()
    with parked(trial, guest):
        with heard(trial, guest.id):
            trial.api.call("DELETE", f"ports/{guest.id}")
        trial.forbid(trial.witness, guest)
        pings = trial.forbid(guest, trial.witness)
    trial.rest()
    trial.keep_trying(pings)


@scenario
def evacuated_while_parked(trial):
    """a parked port is bound to another host, and then its old device returns"""
    guest = trial.boot()
    with parked(trial, guest):
        trial.update(guest, **{"binding:host_id": trial.cloud.paper_host(trial.host)})
        trial.rest()
        pings = trial.forbid(guest, trial.witness)
    trial.rest()
    trial.keep_trying(pings)
    trial.expect_status(guest, "DOWN")


@scenario
def unbound_and_bound_while_parked(trial):
    """a parked port is unbound and bound here again, as by a shelve and an unshelve"""
    guest = trial.boot()
    with parked(trial, guest):
        for host in ("", trial.host.name):
            trial.update(guest, **{"binding:host_id": host})
            trial.rest()
    trial.expect_live(guest)


@scenario
def segment_changed_while_parked(trial):
    """a provider network gets another VLAN id while its only port here is parked"""
    network = trial.api.network("vlan")
    guest = trial.boot(network=network)
    old = trial.api.get(f"networks/{network}")["provider:segmentation_id"]
    new = old + 2000
    park(trial, guest)
    with heard(trial, network):
        change = {"network": {"provider:segmentation_id": new}}
        trial.api.call("PUT", f"networks/{network}", change)
    guest.regain_device()
    trial.expect_status(guest, "ACTIVE")

    def admitted(vlan):
        return trial.switch.dump("br-int", f"table=0,dl_vlan={vlan}")

    trial.expect(lambda: admitted(new), "the new VLAN is not admitted")
    trial.expect(lambda: not admitted(old), "the old VLAN is still admitted")
