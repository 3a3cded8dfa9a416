"""Connections belong to a port, not to its device or its row."""

import time

from tests.scenarios.registry import scenario


@scenario(ci=True)
def all_rows_of_a_network_replaced(trial):
    """every row of a network is deleted and added in one transaction"""
    network = trial.api.network()
    server, client = trial.start(*(trial.guest(network=network) for _ in range(2)))
    trial.expect_reach(client, server)
    trial.stream(server, client)

    def vlan():
        return trial.switch.vsctl("get", "Port", server.name, "tag")

    before = vlan()
    trial.switch.vsctl(
        *("del-port", server.name, "--", "del-port", client.name),
        *server.row(),
        *client.row(),
    )
    trial.rest()
    trial.expect_reach(client, server)
    trial.expect(lambda: vlan() == before, "the network got another local VLAN", 2)


@scenario(ci=True)
def suspend_and_resume(trial):
    """the device is away for some seconds, while the guest's sockets live on"""
    guest = trial.boot()
    trial.expect_live(guest)
    trial.stream(trial.witness, guest)
    guest.lose_device()
    time.sleep(3)  # Not a wait for anything: the length is the fault.
    guest.regain_device()
    trial.expect_live(guest)


@scenario
def owner_of_a_shared_address_leaves(trial):
    """a guest without port security serves on the address of a port that leaves"""
    owner, server, client = trial.start(
        trial.guest(), trial.guest(port_security_enabled=False), trial.guest()
    )
    owner.ip("address flush dev eth0")
    server.ip(f"address add {owner.address}/16 dev eth0")
    trial.stream(server, client, owner.address)
    owner.unplug()
    trial.expect_status(owner, "DOWN")
    trial.rest()
    trial.api.call("DELETE", f"ports/{owner.id}")
    trial.rest()


@scenario(hybrid=False)
def unplug_flushes_no_connections(trial):
    """an unplug makes the switch flush nothing, which would stall it on a full table"""
    guest = trial.boot()
    trial.expect_reach(guest)

    def entries():
        # Those of pings last 30 s.
        return {e for e in trial.switch.connections() if f"src={guest.address}," in e}

    before = entries()
    assert before, "the guest's pings have made no conntrack entries"
    guest.unplug()
    trial.expect_status(guest, "DOWN")
    trial.rest()
    trial.expect(lambda: before <= entries(), "its connections were flushed", 0)
