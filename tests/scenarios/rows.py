"""Rows that change in odd ways, and rows that are not a plain guest's."""

from tests.sandbox.guest import Guest
from tests.sandbox.processes import run
from tests.scenarios.registry import scenario
from tests.scenarios.steps import heard, park, parked, tag, unused_address


@scenario
def flapping_device(trial):
    """a device goes and returns ten times, as fast as it can"""
    guest = trial.boot()
    trial.stream(trial.witness, guest)
    for _ in range(10):
        guest.lose_device()
        guest.regain_device()
    trial.expect_live(guest)
    trial.rest()
    trial.expect_status(guest, "ACTIVE")
    pings = trial.expect_closed(guest, trial.witness, address=unused_address())
    trial.keep_trying(pings)


@scenario
def two_ports_swap_ofports(trial):
    """two live rows, with different rules, swap their ofports in one transaction"""
    guest, closed = trial.start(
        trial.guest(), trial.guest(security_groups=[trial.stage.closed_group])
    )
    trial.stream(trial.witness, guest)
    trial.watch(guest)
    trial.watch(closed)
    wanted = {guest: closed.ofport, closed: guest.ofport}
    words = []
    for each, number in wanted.items():
        words += ["--", "set", "Interface", each.name, f"ofport_request={number}"]
    trial.switch.vsctl(*words)
    assert {each: each.ofport for each in wanted} == wanted
    trial.expect_live(guest)
    trial.expect_reach(closed)
    trial.keep_trying(trial.expect_closed(trial.witness, closed))


@scenario
def quick_replug_reports_down_and_up(trial):
    """a hard reboot within one iteration: Nova waits for the port to go DOWN and UP"""
    guest = trial.boot()
    before = len(trial.statuses.history(guest))
    with trial.agent.paused():
        guest.unplug()
        guest.plug()
    trial.expect_live(guest)

    def changes():
        return [s for s in trial.statuses.history(guest)[before:] if s != "BUILD"]

    trial.expect(lambda: changes() == ["DOWN", "ACTIVE"], "not DOWN and then ACTIVE")


@scenario(hybrid=False)
def row_is_given_to_another_port(trial):
    """a live row's iface-id and MAC become those of a port on another network"""
    old, new = trial.boot(alone=True), trial.guest()
    neighbour = trial.boot(network=old.network)
    old.lose_device()
    new.name = old.name
    with trial.agent.paused():
        trial.switch.vsctl(
            *("set", "Interface", old.name, f"external_ids:iface-id={new.id}"),
            f'external_ids:attached-mac="{new.mac}"',
        )
        new.regain_device()
    trial.expect_live(new)
    trial.expect_status(old, "DOWN")
    trial.keep_trying(trial.expect_closed(new, neighbour))


@scenario
def operators_own_row(trial):
    """a row with no iface-id keeps its tag through a lost device and a restart"""
    port = {
        "id": "by-operator",
        "mac_address": "02:00:00:00:00:02",
        "fixed_ips": [{"ip_address": unused_address()}],
    }
    own, vlan = Guest(trial.host, port), tag(trial, trial.witness.name)
    trial.guests.append(own)
    own.add_device()
    trial.switch.vsctl("add-port", "br-int", own.name, f"tag={vlan}")
    own.connected = True
    before = trial.switch.vsctl("list", "Port", own.name)
    with parked(trial, own):
        trial.restart_agent()
    trial.rest()
    trial.expect(
        lambda: trial.switch.vsctl("list", "Port", own.name) == before,
        "the operator's row was changed",
        timeout=0,
    )


def _service_port_returns(trial, owner):
    """The firewall trusts such a port: it has no filter, and needs none."""
    fields = {"device_owner": owner, "port_security_enabled": False}
    service = trial.boot(**fields)
    trial.expect_live(service)
    trial.stream(service, trial.witness)
    with parked(trial, service):
        pass
    trial.expect_live(service)
    service.replace_row()
    trial.rest()
    trial.expect_live(service)
    trial.keep_trying(trial.forbid(service, trial.bench.closed))


@scenario
def dhcp_port_returns(trial):
    """a DHCP port's device goes and returns, and then its row is replaced"""
    _service_port_returns(trial, "network:dhcp")


@scenario
def router_port_returns(trial):
    """a router port's device goes and returns, and then its row is replaced"""
    _service_port_returns(trial, "network:router_interface")


@scenario
def address_reused_before_the_old_row_goes(trial):
    """a deleted port's address and MAC go to a new guest, and then its row goes"""
    address = [{"ip_address": unused_address()}]
    old = trial.boot(fixed_ips=address)
    park(trial, old)
    with heard(trial, old.id):
        trial.api.call("DELETE", f"ports/{old.id}")
    new = trial.boot(fixed_ips=address, mac_address=old.mac)
    trial.expect_live(new)
    trial.stream(trial.witness, new)
    trial.hold_status(new)
    old.delete_row()
    trial.rest()
    trial.expect_live(new)


@scenario
def address_reused_before_the_old_port_is_deleted(trial):
    """a parked port's address goes to a new guest, and then the port is deleted"""
    address = [{"ip_address": unused_address()}]
    old = trial.boot(fixed_ips=address)
    park(trial, old)
    trial.update(old, fixed_ips=[{"ip_address": unused_address()}])
    new = trial.boot(fixed_ips=address)
    trial.expect_live(new)
    trial.stream(trial.witness, new)
    with heard(trial, old.id):
        trial.api.call("DELETE", f"ports/{old.id}")
    old.delete_row()
    trial.rest()
    trial.expect_live(new)


@scenario
def address_pair_outlives_one_holder(trial):
    """two guests share a virtual address, and the one that is not serving is deleted"""
    shared = unused_address()
    pairs = [{"ip_address": shared}]
    active, standby = trial.start(
        *(trial.guest(allowed_address_pairs=pairs) for _ in range(2))
    )
    run("ip", "-n", active.namespace, "address", "add", f"{shared}/16", "dev", "eth0")
    trial.stream(active, trial.witness, shared)
    with heard(trial, standby.id):
        trial.api.call("DELETE", f"ports/{standby.id}")
    standby.unplug()
    trial.rest()


@scenario
def provider_network_is_suspended(trial):
    """both guests of a VLAN provider network are suspended, and resume"""
    network = trial.api.network("vlan")
    server, client = trial.start(*(trial.guest(network=network) for _ in range(2)))
    trial.stream(server, client)
    pings = trial.forbid(client, trial.witness)
    server.lose_device()
    with parked(trial, client):
        server.regain_device()
    trial.expect_reach(client, server)
    trial.expect(
        lambda: trial.switch.dump("br-phys", f"dl_vlan={tag(trial, client.name)}"),
        "the network's traffic cannot leave the host",
    )
    trial.keep_trying(pings)


# Neutron keeps a remote group's flows for as long as the network has a port here.
@scenario
def group_mate_is_suspended(trial):
    """two servers' group admits a remote group, and one of them loses its device"""
    clients, servers = trial.api.closed_group(), trial.api.closed_group()
    trial.api.add_rule(servers, protocol="icmp", remote_group_id=clients)
    client, server, mate = trial.start(
        *(trial.guest(security_groups=[g]) for g in (clients, servers, servers))
    )
    trial.expect_reach(client, server)
    park(trial, mate)
    trial.expect_reach(client, server)
