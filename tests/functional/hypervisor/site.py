"""Two hypervisors under one Nova, with l2population between them."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.cloud import Cloud
from tests.sandbox.compute import settings
from tests.sandbox.compute.users import User
from tests.sandbox.hypervisor import control
from tests.sandbox.hypervisor.node import Node, offer_the_apis
from tests.sandbox.machine import outside
from tests.sandbox.processes import SLOWNESS, STATE, wait_for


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
