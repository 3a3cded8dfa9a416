"""What happens to the host. Each ends with no guest half way between two states.

A history is a generator. What comes before its `yield` sets the stage, and no call
fails there.
"""

from neutron_ovs_fix.commands.check.simulation.host import Host
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.convergence.cloud import POLICY
from tests.convergence.probes import OTHER

HERE, THERE = Host.NAME, "other-host"
#: By name, each history's function and its firewall.
HISTORIES = {}


def history(*firewalls):
    def register(function):
        for firewall in firewalls:
            name = function.__name__ + "_hybrid" * (firewall == HYBRID)
            HISTORIES[name] = function, firewall
        return function

    return register


FLOWS, HYBRID = BOTH = "openvswitch", "iptables_hybrid"


@history(*BOTH)
def plug(world):
    yield
    world.boot("guest", 3, "blue", "old", "clients", qos_policy=POLICY)


@history(FLOWS)
def plug_on_a_new_tunnelled_network(world):
    yield
    world.boot("guest", 3, "green", "db")


@history(FLOWS)
def plug_on_a_new_provider_network(world):
    yield
    world.boot("guest", 3, "silver", "old")


@history(*BOTH)
def unplug_and_delete(world):
    world.boot("guest", 3, "green", "old", "clients", qos_policy=POLICY)
    yield
    world.set_ofport("guest", -1)
    world.wait(0.5)
    world.unplug("guest")
    world.wait(1)
    world.delete("guest")


@history(FLOWS)
def one_guest_takes_the_place_of_another(world):
    world.boot("leaver", 3, "silver", "old")
    yield
    world.unplug("leaver")
    world.delete("leaver")
    world.rest()
    world.boot("guest", 3, "green", "clients")


@history(*BOTH)
def reboot(world):
    yield
    world.unplug("web")
    world.wait(1)
    world.plug("web", 3)


@history(*BOTH)
def stop_and_start(world):
    yield
    world.set_ofport("web", -1)
    world.rest()
    world.set_ofport("web", 3)


@history(*BOTH)
def disable_and_enable(world):
    yield
    world.update("web", admin_state_up=False)
    world.rest()
    world.update("web", admin_state_up=True)


@history(FLOWS)
def disable_while_unplugged(world):
    world.boot("guest", 3, "blue", "old")
    world.unplug("guest")
    world.rest()
    yield
    with world.no_excuse_for_a_lost_push():
        world.update("guest", admin_state_up=False)
        world.rest()
    world.plug("guest", 4)


def _migrating(source, target):
    profile = {"migrating_to": target}
    return [Binding(source, profile=profile), Binding(target, "INACTIVE")]


def _activated(source, target):
    return [Binding(source, "INACTIVE"), Binding(target)]


@history(*BOTH)
def migration_in(world):
    world.create("guest", "blue", "old", "clients", host=THERE, qos_policy=POLICY)
    yield
    world.update("guest", bindings=_migrating(THERE, HERE))
    world.wait(1)
    world.plug("guest", 3 if world.host.is_hybrid else -1)
    world.wait(4)
    world.set_ofport("guest", 3)
    world.wait(4)
    world.update("guest", bindings=_activated(THERE, HERE), status="DOWN")
    world.wait(4)
    world.update("guest", bindings=[Binding(HERE)])


@history(*BOTH)
def migration_out(world):
    world.boot("guest", 3, "blue", "old", "clients", qos_policy=POLICY)
    yield
    world.update("guest", bindings=_migrating(HERE, THERE))
    world.wait(4)
    world.update("guest", bindings=_activated(HERE, THERE), status="DOWN")
    world.wait(1)
    world.unplug("guest")
    world.wait(1)
    world.update("guest", bindings=[Binding(THERE)], status="ACTIVE")


@history(*BOTH)
def rule_added_and_revoked(world):
    old = world.admit("db", OTHER, remote_prefix="198.18.0.0/24")
    yield
    world.admit("web", OTHER, "clients")
    world.rest()
    world.server.delete_rule(old)


@history(*BOTH)
def member_joins_and_another_leaves(world):
    yield
    world.update("outsider", groups=["clients"])
    world.rest()
    world.update("member", groups=[])


@history(FLOWS)
def far_host_comes_and_goes(world):
    yield
    world.create("far", "blue", host=THERE)
    world.rest()
    world.delete("far")


@history(FLOWS)
def policy_changes(world):
    yield
    world.server.change_policy(mark=32, limit=2000)
    world.rest()
    world.update("web", qos_policy=None)
    world.update("db", qos_policy=POLICY)


@history(FLOWS)
def flows_are_deleted_by_hand(world):
    yield
    world.delete_flows("web", "br-int", "table=60,in_port=1")
    world.rest()
    world.delete_flows("web", "br-tun", "table=22")


@history(*BOTH)
def switch_restarts(world):
    old = world.admit("web", OTHER)
    yield
    world.stop_switch()
    world.server.delete_rule(old)
    world.wait(3)
    world.start_switch()


@history(FLOWS)
def both_daemons_restart(world):
    yield
    world.stop_switch()
    world.connect_database(False)
    world.wait(3)
    world.start_switch()
    world.wait(1)  # The replica takes this long to connect again.
    world.connect_database(True)


@history(*BOTH)
def physical_bridge_is_made_anew(world):
    yield
    world.remake_physical_bridge()


# These have the dearest runs. As the last, they have the fewest calls that are new.


@history(*BOTH)
def start_on_a_full_host(world):
    world.boot("guest", 3, "green", "old")
    world.stop_agent()
    world.unplug("guest")
    world.delete("guest")
    yield
    world.start_agent()


@history(*BOTH)
def start_on_an_empty_switch(world):
    yield
    world.stop_agent()
    world.stop_switch()
    world.start_switch()
    world.start_agent()
