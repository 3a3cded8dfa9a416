"""Two hypervisors under one Nova, with l2population between them."""

import configparser
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.cloud import Cloud
from tests.sandbox.compute import settings
from tests.sandbox.compute.users import User
from tests.sandbox.hypervisor import control
from tests.sandbox.hypervisor.node import Node, offer_the_apis
from tests.sandbox.machine import outside
from tests.sandbox.processes import SLOWNESS, STATE, wait_for
from tests.sandbox.server import write_config
from tests.sandbox.switch import DATAPATH


def _agent_settings(host):
    """The timeouts are Neutron's own defaults, on a processor of ordinary speed."""
    return {
        "DEFAULT": {
            "rpc_response_timeout": 60 * SLOWNESS,
            # Each idle thread wakes now and then, which is dear when it is emulated.
            "executor_thread_pool_size": 4,
        },
        "agent": {"l2_population": True, "polling_interval": 2, "report_interval": 60},
        "ovs": {
            # Over TCP, ovsdb-server drops a client that is busy for ten seconds.
            "ovsdb_connection": f"unix:{STATE / host}/db.sock",
            "ovsdb_timeout": 10 * SLOWNESS,
            "of_inactivity_probe": 10 * SLOWNESS,
        },
    }


class Site:
    def __init__(self):
        cloud = Cloud(settings=control.NEUTRON)
        self.api, self._neutron = cloud.api, cloud.server
        names = "host1", "host2"
        self.hosts = [cloud.host(_agent_settings(name)) for name in names]
        self.nodes = [Node(host) for host in self.hosts]
        if outside.INSIDE:
            for service in "keystone", "glance", "placement", "nova":
                outside.forward(settings.PORTS[service])
        else:
            offer_the_apis()
        self._kind = self._tap_maker = None
        with ThreadPoolExecutor() as pool:
            booting = pool.submit(
                outside.create, control.ControlPlane, cloud.database, *names
            )
            self._start_agents("fix")
            nova = booting.result()
        self.admin = User("admin")
        for node in self.nodes:
            node.start()
        self._boot_bystanders()
        for node in self.nodes:
            node.compute.wait_for(
                lambda: nova.count_hypervisors() == 2, "both hypervisors", interval=2
            )

    def _boot_bystanders(self):
        kinds = ["vxlan"] + ["vlan"] * (DATAPATH == "netdev")
        networks = {kind: self.api.network(kind) for kind in kinds}
        #: Pairs that stay on the two hosts throughout, and must notice nothing.
        self.bystanders = {
            kind: [host.boot(network) for host in self.hosts]
            for kind, network in networks.items()
        }

    def _change_firewall(self, kind, hybrid):
        """The two firewalls plug a guest differently, so no guest can stay."""
        for pair in self.bystanders.values():
            for guest in pair:
                guest.discard()
        self.settle()
        driver = "iptables_hybrid" if hybrid else "openvswitch"
        for host in self.hosts:
            before = configparser.ConfigParser(interpolation=None, default_section="")
            before.read(host.config)
            write_config(
                host.config, before, {"securitygroup": {"firewall_driver": driver}}
            )
            host.hybrid = hybrid
        self._start_agents(kind)

        def reported(host):
            return self.api.agent(host.name)["configurations"]["ovs_hybrid_plug"]

        wait_for(lambda: all(reported(h) == hybrid for h in self.hosts), "the reports")
        self._boot_bystanders()

    def _start_agents(self, kind):
        for host in self.hosts:
            host.agent.stop(signal.SIGKILL)
            host.agent.start(kind)
        for host in self.hosts:
            host.wait_until_ready()
        self._kind = kind

    def prepare(self, kind, tap_maker, hybrid=False):
        if DATAPATH == "system" and tap_maker != self._tap_maker:
            self._neutron.restart_with(
                "OVS_DRIVER", "ovs_create_tap", str(tap_maker == "os-vif")
            )
            self._tap_maker = tap_maker
        if hybrid != self.hosts[0].hybrid:
            self._change_firewall(kind, hybrid)
        if kind != self._kind:
            self._start_agents(kind)
        self.wait_for_sweeps()
        wait_for(
            lambda: all(near.reaches(far) for near, far in self.bystanders.values()),
            "the bystanders to reach each other",
        )

    def wait_for_sweeps(self):
        for host, guest in zip(self.hosts, self.bystanders["vxlan"]):
            host.wait_for_sweep(guest.id)
        self.settle()

    def settle(self):
        for host in self.hosts:
            # An agent that has died by itself still has a process, and fails this.
            if host.agent.process:
                host.agent.settle()
