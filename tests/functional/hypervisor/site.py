"""Two hypervisors under one Nova, with l2population between them."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.cloud import Cloud
from tests.sandbox.compute import settings
from tests.sandbox.compute.users import User
from tests.sandbox.hypervisor import control
from tests.sandbox.hypervisor.node import Node
from tests.sandbox.machine import outside
from tests.sandbox.processes import SLOWNESS, wait_for

_AGENT = {
    "agent": {
        "l2_population": True,
        "polling_interval": 2,
        "report_interval": 30,
    },
    # Neutron's own default, on a processor of ordinary speed.
    "DEFAULT": {"rpc_response_timeout": 60 * SLOWNESS},
}


class Site:
    def __init__(self):
        cloud = Cloud(settings=control.NEUTRON)
        self.api, self._neutron = cloud.api, cloud.server
        self.hosts = [cloud.host(_AGENT) for _ in range(2)]
        self.nodes = [Node(host) for host in self.hosts]
        for service in "keystone", "glance", "placement", "nova":
            outside.forward(settings.PORTS[service])
        self._kind = self._tap_maker = None
        names = [host.name for host in self.hosts]
        with ThreadPoolExecutor() as pool:
            booting = pool.submit(
                outside.create, control.ControlPlane, cloud.database, *names
            )
            self._start_agents("fix")
            nova = booting.result()
        self.admin = User("admin")
        for node in self.nodes:
            node.start()
        network = self.api.network()
        #: They stay on the two hosts throughout, and must notice nothing.
        self.bystanders = [host.boot(network) for host in self.hosts]
        for node in self.nodes:
            node.compute.wait_for(
                lambda: nova.count_hypervisors() == 2, "both hypervisors", interval=2
            )

    def _start_agents(self, kind):
        for host in self.hosts:
            host.agent.stop(signal.SIGKILL)
            host.agent.start(kind)
        for host in self.hosts:
            host.wait_until_ready()
        self._kind = kind

    def prepare(self, kind, tap_maker):
        if tap_maker != self._tap_maker:
            self._neutron.restart_with(
                "OVS_DRIVER", "ovs_create_tap", str(tap_maker == "os-vif")
            )
            self._tap_maker = tap_maker
        if kind != self._kind:
            self._start_agents(kind)
        for host, guest in zip(self.hosts, self.bystanders):
            # Stock sweeps only at the end of an iteration that has work.
            self.api.update_port(guest.id, name=str(uuid.uuid4()))
            host.agent.wait_for_line("Cleaning stale br-tun flows")
        self.settle()
        near, far = self.bystanders
        wait_for(lambda: near.reaches(far), "the bystanders to reach each other")

    def settle(self):
        for host in self.hosts:
            host.agent.settle()
