"""A guest that has a device and ought to be reachable is reachable."""

from tests.sandbox.guest import Guest
from tests.scenarios.closed import SPOOFED
from tests.scenarios.registry import scenario


@scenario(ci=True)
def enabled_after_an_absence(trial):
    """a network's only port is disabled while its device goes and returns"""
    guest = trial.boot(alone=True)
    peer = trial.guest(network=guest.network)
    trial.update(guest, admin_state_up=False)
    trial.expect_status(guest, "DOWN")
    guest.lose_device()
    trial.rest()
    guest.regain_device()
    trial.rest()
    trial.update(guest, admin_state_up=True)
    trial.expect_status(guest, "ACTIVE")
    trial.start(peer)
    trial.watch(peer, guest)
    if trial.expect_reach(guest, peer):
        trial.expect_reach(peer, guest)


@scenario(ci=True)
def device_returns_after_a_failed_migration(trial):
    """a port has an INACTIVE binding elsewhere, and its device goes and returns"""
    guest = trial.boot()
    trial.bind_elsewhere_too(guest)
    trial.expect_live(guest)
    guest.lose_device()
    trial.rest()
    guest.regain_device()
    trial.expect_live(guest)


@scenario
def restart_during_an_outbound_migration(trial):
    """the agent restarts while a guest that still runs here is being migrated away"""
    guest = trial.boot()
    elsewhere = trial.bind_elsewhere_too(guest)
    trial.update(guest, **{"binding:profile": {"migrating_to": elsewhere}})
    # Its status is not judged: Neutron 29 keeps a migrating port DOWN on purpose.
    trial.expect_reach(guest)
    trial.expect_reach(trial.witness, guest)
    trial.stream(trial.witness, guest)
    pings = trial.forbid(guest, trial.witness, address=SPOOFED)
    trial.restart_agent()
    trial.expect_reach(guest)
    trial.expect_reach(trial.witness, guest)
    trial.keep_trying(pings)


@scenario(ci=True)
def group_member_moves_away(trial):
    """a member of a remote group moves to another host, and then another one joins"""
    members, servers = trial.api.closed_group(), trial.api.closed_group()
    trial.api.add_rule(servers, protocol="icmp", remote_group_id=members)
    # Once the member has gone, this guest sends what would come from the other host.
    stand_in = trial.guest(port_security_enabled=False)
    server, mover = trial.start(
        trial.guest(security_groups=[servers]), trial.guest(security_groups=[members])
    )
    trial.update(mover, **{"binding:host_id": trial.cloud.paper_host(trial.host)})
    mover.detach()
    stand_in.address = mover.address
    trial.start(stand_in)
    trial.expect_reach(stand_in, server)
    trial.expect_reach(trial.boot(security_groups=[members]), server)
    trial.expect_reach(stand_in, server)


def plug_beside_a_bad_mac(trial, **fields):
    bad, newcomer = trial.guest(**fields), trial.guest()
    bad.attached_mac = "no-mac"
    bad.plug()
    trial.rest(timeout=3)
    trial.expect_live(newcomer.plug())


@scenario
def unfiltered_port_with_a_bad_mac(trial):
    """a port without port security has an attached-mac that is no MAC"""
    plug_beside_a_bad_mac(trial, port_security_enabled=False)


@scenario(ci=True)
def filtered_port_with_a_bad_mac(trial):
    """a port with port security has an attached-mac that is no MAC"""
    plug_beside_a_bad_mac(trial)


def come_up_on_a_second_row(trial, old):
    new = Guest(trial.host, old.port)
    new.name = f"new{old.id[:11]}"
    trial.guests.append(new)
    trial.expect_live(new.plug())
    old.delete_row()
    trial.rest()
    trial.expect_live(new)


@scenario(hybrid=False)
def second_row_beside_a_live_one(trial):
    """a guest comes up on a second row, and its old row keeps an unused device"""
    old = trial.boot()
    old.ip("link set eth0 down")
    come_up_on_a_second_row(trial, old)


@scenario(hybrid=False)
def second_row_beside_a_dead_one(trial):
    """a guest comes up on a second row, and its old row stays at ofport -1"""
    old = trial.boot()
    old.lose_device()
    trial.rest()
    come_up_on_a_second_row(trial, old)
