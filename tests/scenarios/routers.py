"""Distributed routing, where Neutron's own teardown of a port can raise every time."""

import re
import time

from tests.scenarios.registry import RELEASE, scenario

DVR = {
    "config": {"agent": {"enable_distributed_routing": True, "l2_population": True}},
    "spoils": True,
}


def plug_router(trial, network):
    """Stand in for the L3 plugin and agent: bind a distributed port, and plug it."""
    router = trial.guest(
        network=network,
        device_owner="network:router_interface_distributed",
        fixed_ips=[{"ip_address": "198.18.0.1"}],
        port_security_enabled=False,
        **{"binding:host_id": ""},
    )
    trial.cloud.database.sql(
        f"""USE neutron;
        INSERT INTO ml2_port_binding_levels (port_id, host, level, driver, segment_id)
        SELECT '{router.id}', '{trial.host.name}', 0, 'openvswitch', id
        FROM networksegments WHERE network_id = '{network}'"""
    )
    trial.update(router)
    return router.plug()


def outlive_the_router(trial):
    """A guest with an address pair, whose router has left, and a peer of it.

    Neutron 29 raises UnboundLocalError whenever it tries to unbind such a port.
    """
    network = trial.api.network()
    pair = {"ip_address": "198.18.255.252", "mac_address": "02:00:00:00:00:03"}
    guest, peer = trial.start(
        trial.guest(network=network, allowed_address_pairs=[pair]),
        trial.guest(network=network),
    )
    router = plug_router(trial, network)
    trial.agent.wait_for(
        lambda: trial.switch.dump("br-int", f"table=1,dl_dst={guest.mac}"),
        "the router's flow for the guest",
        timeout=30,
    )
    trial.rest()
    router.unplug()
    trial.rest()
    return guest, peer


@scenario(**DVR)
def replug_after_the_router_has_left(trial):
    """a guest with an address pair is replugged after its router has left"""
    guest, peer = outlive_the_router(trial)
    trial.expect_reach(guest, peer)
    guest.unplug()
    trial.rest(timeout=3)
    guest.plug()
    trial.expect_reach(guest, peer)
    trial.expect_status(guest, "ACTIVE")


@scenario(**DVR)
def teardown_keeps_failing(trial):
    """the same guest is unplugged for good: DOWN is sent once, whatever raises"""
    guest, _peer = outlive_the_router(trial)
    earlier = len(trial.cloud.server.reports(guest.id))
    guest.unplug()
    trial.expect_status(guest, "DOWN")
    time.sleep(6)  # Nothing is to happen, for as long as a few retries would take.
    trial.expect_reports(guest, earlier, ["DOWN"])


@scenario(**DVR)
def router_leaves_before_its_guests(trial):
    """the router leaves: nothing may name its ofport or route for the address pair"""
    network = trial.api.network()
    router = plug_router(trial, network)
    trial.agent.wait_for(
        lambda: (
            trial.switch.dump("br-int", f"dl_dst={router.mac}")
            or trial.switch.dump("br-tun", f"dl_dst={router.mac}")
        ),
        "the router's flows",
        timeout=30,
    )
    pair = {"ip_address": "198.18.255.252", "mac_address": "02:00:00:00:00:03"}
    guest = trial.boot(network=network, allowed_address_pairs=[pair])
    # Earlier releases do not route for address pairs.
    routed = pair["mac_address"] if RELEASE >= 26 else guest.mac
    assert trial.switch.dump("br-int", f"table=1,dl_dst={routed}")
    way_out = re.compile(rf"output:{router.ofport}\b|{pair['mac_address']}")
    router.unplug()
    trial.expect(
        lambda: (
            not any(
                way_out.search(flow)
                for table in (1, 2, 3)
                for flow in trial.switch.dump("br-int", f"table={table}")
            )
        ),
        "the router's flows stay",
    )
