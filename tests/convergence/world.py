"""A small cloud around the host, and what users, Nova and operators do to it."""

import contextlib
import logging
from unittest import mock

from neutron_ovs_fix.commands.check.simulation.resources import Binding, id_for
from neutron_ovs_fix.commands.check.simulation.rows import Row
from tests.convergence import probes
from tests.convergence.cloud import POLICY
from tests.convergence.judge import GRACE, Judge
from tests.convergence.machine import Machine
from tests.convergence.netfilter import Netfilter

LOG = logging.getLogger(__name__)

NETWORKS = {"blue": "vxlan", "green": "vxlan", "copper": "vlan", "silver": "vlan"}
#: How os-vif plugs a row.
_ISOLATED = {"tag": 4095, "vlan_mode": "trunk", "trunks": 4095}


class World:
    """Two guests run here, `web` on a VXLAN network and `db` on a provider VLAN.

    Both admit the group `clients`: web for both ethertypes, and db for IPv6 alone.
    """

    def __init__(self, agent_class, firewall):
        self.host = host = Machine(agent_class, firewall)
        self.server = server = host.server
        self.ports, self.groups, self._rows = {}, {}, {}
        self.judge = Judge(host, self.ports)
        self._add_nic()
        for name, kind in NETWORKS.items():
            server.network(name, kind)
            self.create(f"{name} router", name, host="network-node")
        self.create_group("clients")
        self.create_group("web", "IPv4", "IPv6")
        self.create_group("db", "IPv6")
        self.create_group("old", "IPv4")
        self.create("member", "copper", "clients", host="network-node")
        self.create("outsider", "copper", host="network-node")
        self.create("web", "blue", "web", qos_policy=POLICY)
        self.create("db", "copper", "db")
        self.plug("web", 1)
        self.plug("db", 2)
        self.start_agent()
        self.rest()

    # Time

    def wait(self, seconds):
        """The next step comes after this time, whatever has failed."""
        self.host.seam.note_change()
        self.judge.note_step()
        self.host.threads.run_for(seconds)

    def rest(self):
        """The next step comes once the agent has had time to apply the last."""
        clock, seam = self.host.clock, self.host.seam
        self.wait(GRACE + 1)
        for _ in range(5):  # An agent that keeps on exiting would never be calm.
            self.host.threads.run_for(max(0, seam.calm_at + GRACE + 1 - clock.now))

    @contextlib.contextmanager
    def no_excuse_for_a_lost_push(self):
        with mock.patch.object(self.host.seam, "unnoticed", 0):
            yield

    # The API

    def create_group(self, name, *ethertypes):
        group = self.groups[name] = self.server.create_group()
        for ethertype in ethertypes:
            self.admit(name, probes.SERVICE, "clients", ethertype=ethertype)
        for ethertype in ("IPv4", "IPv6"):
            self.server.add_rule(
                group, probes.SERVICE, direction="egress", ethertype=ethertype
            )

    def admit(self, group, port, remote=None, **fields):
        remote = self.groups.get(remote)
        return self.server.add_rule(self.groups[group], port, remote, **fields)

    def create(self, name, network, *groups, host=Machine.NAME, **fields):
        number = len(self.ports) + 1
        self.server.create_port(
            id_for(name),
            f"fa:16:3e:00:00:{number:02x}",
            network,
            address=f"198.18.0.{number}",
            address6=f"2001:db8::{number}",
            groups=tuple(self.groups[group] for group in groups),
            bindings=[Binding(host)],
            status="DOWN" if host == Machine.NAME else "ACTIVE",
            **fields,
        )
        self.ports[name] = self.server.ports[id_for(name)]

    def update(self, name, **fields):
        LOG.info("step: %s gets %s", name, fields)
        if "groups" in fields:
            fields["groups"] = tuple(self.groups[group] for group in fields["groups"])
        self.judge.disturb(name)
        self.server.update_port(id_for(name), **fields)

    def delete(self, name):
        LOG.info("step: %s is deleted", name)
        self.judge.disturb(name)
        self.server.delete_port(id_for(name))

    # Nova and libvirt

    def plug(self, name, ofport):
        LOG.info("step: %s is plugged at %d", name, ofport)
        device = ("qvo" if self.host.is_hybrid else "tap") + id_for(name)[:11]
        row = self.host.new_row(id_for(name), ofport, name=device, port={**_ISOLATED})
        self._rows[name] = row
        self.judge.disturb(name)
        self.host.deliver(self.host.ovsdb.insert(row))

    def set_ofport(self, name, ofport):
        """At -1 the device has gone, and the row stays."""
        LOG.info("step: %s goes to ofport %d", name, ofport)
        self.judge.disturb(name)
        self.host.deliver(self.host.ovsdb.update(self._rows[name], ofport=[ofport]))

    def unplug(self, name):
        LOG.info("step: %s is unplugged", name)
        self.judge.disturb(name)
        row = self._rows.pop(name)
        if row.uuid in self.host.ovsdb.rows:  # The agent deletes a migrated guest's.
            self.host.deliver(self.host.ovsdb.delete(row))

    def boot(self, name, ofport, network, *groups, **fields):
        self.create(name, network, *groups, **fields)
        self.wait(0.5)
        self.plug(name, ofport)
        self.rest()

    # The operator

    def start_agent(self):
        LOG.info("step: the agent starts")
        self.host.wants_agent = True
        self.host.seam.disturb(0)

    def stop_agent(self):
        LOG.info("step: the agent is killed")
        self.host.wants_agent = False
        self.host.threads.run_for(0)

    def stop_switch(self):
        LOG.info("step: ovs-vswitchd stops")
        self.judge.disturb(*self.ports)
        self.host.has_switch = False
        self.host.restart_ovs()

    def start_switch(self):
        LOG.info("step: ovs-vswitchd starts")
        self.host.has_switch = True
        self.host.seam.disturb(0)

    def connect_database(self, is_connected):
        LOG.info("step: OVSDB is %s", "back" if is_connected else "away")
        self.host.ovsdb.connected = is_connected
        if is_connected:  # The replica announces every row as new.
            self.host.ovsdb.idl.new_bridges.append("br-phys")
        self.host.seam.disturb(0)

    def remake_physical_bridge(self):
        LOG.info("step: br-phys is made anew")
        on_it = (n for n, port in self.ports.items() if port.network.type == "vlan")
        self.judge.disturb(*on_it)
        for row in list(self.host.ovsdb.rows.values()):
            if row.bridge == "br-phys":
                self.host.deliver(self.host.ovsdb.delete(row))
        self._add_nic()
        self.host.recreate_physical_bridge()

    def delete_flows(self, name, bridge, match):
        LOG.info("step: somebody deletes the flows of %s with %s", bridge, match)
        self.judge.disturb(name)
        self.host.tables[bridge].run_ofctl("del-flows", [match])
        self.judge.note_damage()

    def _add_nic(self):
        self.host.ovsdb.insert(Row("nic", probes.NIC, [1], {}, "br-phys"))

    def begin_afresh(self):
        """The same guests on a host where no agent has ever run."""
        host = self.host
        self.stop_agent()
        self.judge.disturb(*self.ports)
        host.restart_ovs()
        host.netfilter = Netfilter()
        for row in list(host.ovsdb.rows.values()):
            host.ovsdb.delete(row)
        self._add_nic()
        for name, row in list(self._rows.items()):
            self.plug(name, row.ofport[0])
        for port in self.server.ports.values():
            if port.host == host.NAME:
                port.status = "DOWN"
        self.start_agent()
        self.rest()
