"""Capture the dumps beside this file again, from a real cloud on Neutron 29.

python -m tests.sandbox.isolation python -m tests.unit.commands.audit.capture
"""

import json
import signal
from pathlib import Path

from tests.sandbox import isolation
from tests.sandbox.audit import save_dumps
from tests.sandbox.bench import Bench, Trial
from tests.sandbox.cloud import Cloud
from tests.sandbox.processes import wait_for
from tests.scenarios.departures import DEPARTURES

DUMPS = Path(__file__).with_name("dumps")
SPELLINGS = {
    "openflow11": "-O OpenFlow11 --no-stats",
    "openflow13-names": "-O OpenFlow13 --names",
    "openflow15-colour-sorted": "-O OpenFlow15 --no-stats --color=always --rsort",
}
PAIR = {"ip_address": "198.18.200.1", "mac_address": "02:00:00:00:00:aa"}


def leaking(cloud):
    """Stock leaks a port with QoS and a VLAN. Two more ports leave while it is down."""
    host = cloud.host().start("stock")
    host.switch.vsctl("set", "Bridge", "br-int", "protocols=[]")
    trial = Trial(Bench(host))
    before = host.switch.flows()
    DEPARTURES["detach_with_qos"](trial)
    DEPARTURES["update_race"](trial)
    trial.guests.append(host.boot(cloud.api.network("vlan")))
    trial.boot(alone=True)
    host.agent.stop(signal.SIGKILL)
    detached, _raced, unplugged, stuck = trial.guests
    unplugged.unplug()
    stuck.lose_device()

    folder = save_dumps(host, DUMPS / "leaking")
    for name, options in SPELLINGS.items():
        text = host.switch.run("ovs-ofctl", *options.split(), "dump-flows", "br-int")
        (folder / f"{name}.txt").write_text(text + "\n")
    guests = {"detached": detached, "unplugged": unplugged, "stuck": stuck}
    facts = {
        **{
            role: {"name": guest.name, "mac": guest.mac, "address": guest.address}
            for role, guest in guests.items()
        },
        "flows_left": sorted(host.switch.flows() - before),
    }
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    host.stop()


def healthy(cloud):
    """Two hosts with l2population, each with every kind of port that leaves flows."""
    api = cloud.api
    agent = dict.fromkeys(
        ("l2_population", "arp_responder", "explicitly_egress_direct"), True
    )
    hosts = {
        driver: cloud.host(
            {"agent": agent, "securitygroup": {"firewall_driver": driver}}
        ).start("fix")
        for driver in ("openvswitch", "iptables_hybrid")
    }
    tunnelled, group = api.network(), api.security_group(remote=True)
    members = []
    for host in hosts.values():
        members.append(
            host.boot(tunnelled, security_groups=[group], allowed_address_pairs=[PAIR])
        )
        host.boot(tunnelled, port_security_enabled=False)
        host.boot(tunnelled, device_owner="network:dhcp", security_groups=[])
        host.boot(api.network("vlan"), qos_policy_id=api.qos_policy())
        disabled = host.boot(api.network())
        api.update_port(disabled.id, admin_state_up=False)
        disabled.wait_for_status("DOWN")
    wait_for(lambda: members[0].reaches(members[1]), "the tunnel")
    for driver, host in hosts.items():
        host.agent.settle()
        save_dumps(host, DUMPS / f"healthy-{driver}")
    return hosts, members


if __name__ == "__main__":
    isolation.require()
    cloud = Cloud()
    leaking(cloud)
    healthy(cloud)
