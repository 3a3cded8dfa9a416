"""Ports that are not plain rows on br-int: trunks, and those on ancillary bridges."""

import contextlib

from tests.sandbox.trunks import UNBOUND, tag
from tests.scenarios.registry import scenario


@contextlib.contextmanager
def trunk(trial):
    """A trunk's parent and subport, bound here. The parent has no row or device yet."""
    parent, subport = trial.guest(**UNBOUND), trial.guest(alone=True, **UNBOUND)
    trial.api.create("trunks", "trunk", port_id=parent.id, sub_ports=[tag(subport, 7)])
    port = trial.api.update_port(
        parent.id, device_owner="compute:nova", **{"binding:host_id": trial.host.name}
    )
    parent.bridge = port["binding:vif_details"]["bridge_name"]
    yield parent, subport
    parent.discard()
    trial.spoilt |= not trial.expect(
        lambda: not patch_ports(trial), "the trunk's patch ports stay", timeout=15
    )
    trial.switch.vsctl("--if-exists", "del-br", parent.bridge)


def start(trial, parent, subport):
    parent.add_device()
    trial.switch.add_bridge(parent.bridge, *parent.row())
    parent.connected = True
    trial.expect_status(subport, "ACTIVE", timeout=30)


@contextlib.contextmanager
def running_trunk(trial):
    with trunk(trial) as (parent, subport):
        start(trial, parent, subport)
        trial.expect_live(parent)
        yield parent, subport


def add_subports(trial, parent, count):
    (found,) = trial.api.get(f"trunks?port_id={parent.id}")
    ports = [trial.guest(**UNBOUND) for _ in range(count)]
    tags = [tag(port, vlan) for vlan, port in enumerate(ports, start=100)]
    trial.api.call("PUT", f"trunks/{found['id']}/add_subports", {"sub_ports": tags})
    for port in ports:
        trial.expect_status(port, "ACTIVE", timeout=60)
    return ports


def unplug_with_its_bridge(trial, parent):
    """As os-vif unplugs a trunk's parent."""
    parent.unplug()
    trial.switch.vsctl("--if-exists", "del-br", parent.bridge)


def patch_ports(trial):
    names = trial.switch.vsctl("list-ports", "br-int").split()
    return [name for name in names if name.startswith(("tpi-", "spi-"))]


@contextlib.contextmanager
def unheard(trial):
    """What happens meanwhile is in no event, because ovsdb-client is dead."""
    with trial.agent.paused():
        since = trial.agent.mark()
        trial.agent.kill_monitor()
        yield
    trial.agent.wait_for_line('"initial"', since, timeout=30)


@scenario(hybrid=False)
def trunk_wired_before_its_tap(trial):
    """a trunk's parent is wired, and then its tap first appears: os-vif's order"""
    with trunk(trial) as (parent, subport):
        trial.switch.add_bridge(parent.bridge, *parent.row())
        trial.expect_status(subport, "ACTIVE", timeout=30)
        trial.rest()
        parent.regain_device()
        trial.expect_live(parent)
        trial.rest()
        if "DOWN" in trial.cloud.server.reports(parent.id):
            trial.result.wrong_statuses.append(f"DOWN was sent for {parent}")


@scenario(hybrid=False)
def trunk_delete_unheard(trial):
    """the delete event of a trunk's parent is lost"""
    with running_trunk(trial) as (parent, _subport):
        trial.rest()
        with unheard(trial):
            parent.unplug()


@scenario(hybrid=False)
def trunk_bridge_deleted(trial):
    """a trunk's parent is unplugged, and its bridge is deleted straight afterwards"""
    with running_trunk(trial) as (parent, _subport):
        trial.rest()
        unplug_with_its_bridge(trial, parent)


@scenario(hybrid=False)
def trunk_bridge_deleted_while_stopped(trial):
    """a trunk's parent and its bridge go while the agent is stopped"""
    with running_trunk(trial) as (parent, _subport), trial.agent_stopped():
        unplug_with_its_bridge(trial, parent)


@scenario(hybrid=False)
def trunk_bridge_replaced(trial):
    """a trunk's parent and its bridge go and come back at once: a hard reboot"""
    with running_trunk(trial) as (parent, subport):
        trial.rest()
        unplug_with_its_bridge(trial, parent)
        start(trial, parent, subport)
        trial.expect_live(parent)
        trial.rest()
        trial.expect(lambda: len(patch_ports(trial)) == 2, "a patch port is missing")
        trial.expect_status(subport, "ACTIVE")


@scenario(hybrid=False, config={"ovs_fix": {"sync_interval": 2}})
def trunk_after_an_aborted_migration(trial):
    """a trunk stays here, but the migration's target has bound one of two subports"""
    with running_trunk(trial) as (parent, subport):
        (other,) = add_subports(trial, parent, 1)
        trial.rest()  # Later servers bind the subports when the parent becomes ACTIVE.
        before = trial.api.get(f"ports/{other.id}")
        target = trial.cloud.paper_host(trial.host)
        trial.update(subport, **{"binding:host_id": target})

        def is_back():
            port = trial.api.get(f"ports/{subport.id}")
            return port["binding:host_id"] == trial.host.name

        trial.expect(is_back, "the subport stays bound to the target", timeout=30)
        trial.expect_status(subport, "ACTIVE")
        trial.expect_live(parent)
        trial.rest()
        after = trial.api.get(f"ports/{other.id}")
        trial.expect(lambda: after == before, "the other was bound again", timeout=0)


@scenario(hybrid=False, spoils=True)
def ancillary_delete_unheard(trial):
    """the delete event of a port on an ancillary bridge is lost"""
    with trial.agent_stopped():  # Neutron looks for such bridges only at its start.
        trial.switch.add_bridge("br-ex", "external_ids:bridge-id=br-ex")
    guest = trial.guest()
    guest.bridge = "br-ex"
    trial.start(guest)
    with unheard(trial):
        guest.unplug()


@scenario(hybrid=False, stock_opens_early=True, allowance=4)
def trunk_across_a_restart_of_the_switch(trial):
    """ovs-vswitchd restarts under a trunk and a guest on a VLAN network"""
    with trunk(trial) as (parent, subport):
        start(trial, parent, subport)
        trial.boot(network=trial.api.network("vlan"))
        flows = trial.switch.flows()
        with trial.switch_away():
            pass
        trial.expect_recovery()
        trial.expect_live(parent)
        trial.expect(lambda: trial.switch.flows() == flows, "the flows differ")
