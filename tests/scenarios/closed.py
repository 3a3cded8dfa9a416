"""No packet passes that a port's rules, admin state or network forbid."""

from tests.scenarios.registry import scenario

#: An address that no port has, so that port security must drop its packets.
SPOOFED = "198.18.255.253"


def boot_on_the_lowest_free_vlan(trial):
    """Neutron hands out local VLANs in turn, and after a start begins at the lowest."""
    trial.restart_agent()
    return trial.boot(alone=True)


def shut_in(trial):
    """A guest whose rules admit nothing, and the probes that its filter must stop."""
    guest = trial.boot(security_groups=[trial.stage.closed_group])
    trial.expect_reach(guest)
    trial.forbid(trial.witness, guest)
    return guest, trial.forbid(guest, trial.witness, address=SPOOFED)


@scenario(ci=True)
def disabled_while_away(trial):
    """the device goes, the port is disabled, and the device returns"""
    guest = trial.boot()
    guest.lose_device()
    trial.rest()
    trial.update(guest, admin_state_up=False)
    trial.rest()
    pings = trial.forbid(guest, trial.witness)
    guest.regain_device()
    trial.rest()
    trial.keep_trying(pings)
    trial.expect_status(guest, "DOWN")


@scenario
def disabled_while_away_and_vlan_reused(trial):
    """the same, while another network asks for the local VLAN"""
    guest = boot_on_the_lowest_free_vlan(trial)
    guest.lose_device()
    trial.rest()
    trial.update(guest, admin_state_up=False)
    stranger = boot_on_the_lowest_free_vlan(trial)
    pings = trial.forbid(guest, stranger)
    guest.regain_device()
    trial.rest()
    trial.keep_trying(pings)
    trial.expect_status(guest, "DOWN")


@scenario
def away_at_the_start(trial):
    """a row is at ofport -1 when the agent starts, and its device returns later"""
    guest = boot_on_the_lowest_free_vlan(trial)
    with trial.agent_stopped():
        guest.lose_device()
    stranger = trial.boot(alone=True)
    pings = trial.forbid(guest, stranger)
    with trial.agent.paused():
        guest.regain_device()
        trial.keep_trying(pings)
    trial.expect_status(guest, "ACTIVE")
    trial.keep_trying(pings)


# A new row has no tag until an agent has seen it, so the switch sends it frames with
# their VLAN header. iptables does not look into those.
@scenario(ci=True, inherited_with_hybrid=("forbidden",))
def row_replaced(trial):
    """del-port and add-port in one transaction, as libvirt plugs, three times"""
    guest, _pings = shut_in(trial)
    for _time in range(3):
        guest.replace_row()
        trial.rest()
        trial.expect_reach(guest)
    trial.expect_status(guest, "ACTIVE")


@scenario
def attached_mac_changes_and_changes_back(trial):
    """a live row's attached-mac is another for a moment, three times"""
    guest, _pings = shut_in(trial)
    for _time in range(3):
        for mac in ("02:00:00:00:00:02", guest.mac):
            setting = f'external_ids:attached-mac="{mac}"'
            trial.switch.vsctl("set", "Interface", guest.name, setting)
        trial.rest()
        trial.expect_reach(guest)
    trial.expect_status(guest, "ACTIVE")


@scenario
def iface_id_removed(trial):
    """a live row loses its iface-id"""
    guest, pings = shut_in(trial)
    trial.watch(guest).expected = False
    trial.switch.vsctl("remove", "Interface", guest.name, "external_ids", "iface-id")
    trial.rest()
    trial.keep_trying(pings)


@scenario
def rule_revoked_beside_a_port_that_cannot_be_wired(trial):
    """with the agent stopped, one port loses its ACTIVE binding and another a rule"""
    group = trial.api.closed_group()
    rule = trial.api.add_rule(group, protocol="icmp")
    unbound, guest = trial.start(trial.guest(), trial.guest(security_groups=[group]))
    trial.expect_reach(trial.witness, guest)
    trial.watch(trial.witness, guest).expected = False
    trial.watch(guest)
    trial.bind_elsewhere_too(unbound)
    with trial.agent_stopped(sweep=False):
        trial.api.call("DELETE", f"ports/{unbound.id}/bindings/{trial.host.name}")
        trial.api.call("DELETE", f"security-group-rules/{rule}")
    trial.update(trial.witness)  # Stock sweeps only after an iteration with work.
    trial.expect_closed(trial.witness, guest)
    # Without a binding, no agent can set the port DOWN.
    unbound.unplug()
    trial.api.call("DELETE", f"ports/{unbound.id}")
    trial.expect_sweep()


@scenario(ci=True)
def disabled_and_then_a_restart(trial):
    """a running guest's port is disabled, and then the agent restarts"""
    guest = trial.boot()
    trial.update(guest, admin_state_up=False)
    pings = trial.expect_closed(guest, trial.witness)
    trial.expect_status(guest, "DOWN")
    trial.hold_status(guest)
    trial.restart_agent()
    trial.keep_trying(pings)
