"""A private cloud: one server, and hosts that each have a namespace of their own."""

import itertools
import signal
import uuid

from tests.sandbox.agent import COMPLETED, Agent
from tests.sandbox.backends import MariaDB, RabbitMQ
from tests.sandbox.guest import Guest, HybridGuest
from tests.sandbox.machine import outside
from tests.sandbox.processes import STATE, run
from tests.sandbox.server import Api, Server, write_config
from tests.sandbox.switch import DATAPATH, Switch

# Linux bridges that join the hosts, and the documentation prefixes on them.
LINKS = ("mgmt", "underlay", "physnet")
MANAGEMENT, UNDERLAY = "192.0.2", "198.51.100"


class ControlPlane:
    def __init__(self, progress, settings):
        progress("Starting RabbitMQ and MariaDB")
        self.queue = RabbitMQ().start()
        self.database = MariaDB().start()
        self.database.wait_until_ready()
        self.server = Server(
            self.database.create("neutron"), self.queue.url(), settings
        )
        self.server.create_schema()
        self.queue.wait_until_ready()
        progress("Starting neutron-server")
        self.server.start()
        self.server.wait_until_ready()


def create_links():
    for link in LINKS:
        run("ip", "link", "add", link, "up", "type", "bridge")
    run("ip", "address", "add", f"{MANAGEMENT}.1/24", "dev", "mgmt")


class Cloud:
    def __init__(self, progress=lambda message: None, l2population=True, settings=None):
        """Without l2population, the server does much less for each port.

        `settings` is laid over the server's configuration.
        """
        plain = {} if l2population else {"ml2": {"mechanism_drivers": "openvswitch"}}
        plane = outside.create(ControlPlane, progress, {**plain, **(settings or {})})
        self.queue, self.database = plane.queue, plane.database
        self.server = plane.server
        create_links()
        outside.forward(5672)
        outside.forward(9696)
        outside.forward(3306, MariaDB.SOCKET)
        self.api = Api()
        self.security_group = self.api.security_group()
        self._numbers = itertools.count(1)

    def host(self, config=None):
        """A host with OVS running. `config` is laid over the agent's."""
        return Host(self, next(self._numbers), config or {})

    def paper_host(self, like):
        """The name of a host that ports can be bound to, though nothing runs there."""
        number = next(self._numbers)
        self.database.sql(
            f"""USE neutron;
            CREATE TEMPORARY TABLE copy SELECT * FROM agents WHERE host = '{like.name}';
            UPDATE copy SET id = UUID(), host = 'host{number}', configurations =
                JSON_SET(configurations, '$.tunneling_ip', '{UNDERLAY}.{number}');
            INSERT INTO agents SELECT * FROM copy;"""
        )
        return f"host{number}"


class Host:
    def __init__(self, cloud, number, config):
        self.cloud = cloud
        self.api = cloud.api
        self.name = f"host{number}"
        self.home = STATE / self.name
        self.home.mkdir()
        self.switch = Switch(self.name, self.home)
        local_ip = f"{UNDERLAY}.{number}"
        self.address = f"{MANAGEMENT}.{number + 1}"
        self._connect(self.address, local_ip)
        self.config = write_config(
            self.home / "agent.conf", self._defaults(local_ip), config
        )
        self.hybrid = "iptables_hybrid" in self.config.read_text()
        self.agent = Agent(self.name, self.config, self.switch.env)

    def _connect(self, management_ip, local_ip):
        run("ip", "netns", "add", self.name)
        self.run("sysctl", "net.ipv6.conf.default.disable_ipv6=1")
        for link in LINKS:
            run(
                *("ip", "link", "add", f"{self.name}-{link[:4]}", "master", link, "up"),
                *("type", "veth", "peer", "name", link, "netns", self.name),
            )
            self.ip(f"link set {link} arp {'on' if link == 'mgmt' else 'off'} up")
        self.ip("link set lo up", f"address add {management_ip}/24 dev mgmt")
        self.switch.start()
        # Userspace tunnels need their address on a bridge.
        for bridge, link in (("br-underlay", "underlay"), ("br-phys", "physnet")):
            self.switch.add_bridge(bridge)
            self.switch.vsctl("add-port", bridge, link)
        self.ip(f"address add {local_ip}/24 dev br-underlay", "link set br-underlay up")

    def _defaults(self, local_ip):
        return {
            "DEFAULT": {
                "host": self.name,
                "transport_url": self.cloud.queue.url(f"{MANAGEMENT}.1"),
                "state_path": self.home,
                "default_log_levels": "amqp=WARN,oslo.messaging=INFO,stevedore=WARN,"
                # Tests wait for the monitor's output and for the server's pushes.
                "neutron.agent.common.async_process=DEBUG,"
                "neutron.agent.resource_cache=DEBUG,oslo.privsep.daemon=ERROR,"
                "neutron_ovs_fix.agent.recovery.healer=DEBUG,"
                "neutron_ovs_fix.agent.sync.agreement=DEBUG",
            },
            "oslo_concurrency": {"lock_path": self.home},
            "oslo_messaging_notifications": {"driver": "messagingv2"},
            "agent": {
                "root_helper": "env",
                "extensions": "qos",
                "tunnel_types": "vxlan",
                "polling_interval": 1,
                "report_interval": 3,
                "ovsdb_monitor_respawn_interval": 1,
            },
            "ovs": {
                "datapath_type": DATAPATH,
                "local_ip": local_ip,
                "bridge_mappings": "physnet:br-phys",
            },
            "securitygroup": {"firewall_driver": "openvswitch"},
        }

    def run(self, *command, **options):
        return run("ip", "netns", "exec", self.name, *command, **options)

    def ip(self, *commands):
        run("ip", "-n", self.name, "-batch", "-", input="\n".join(commands) + "\n")

    def start(self, kind=None, script=None):
        self.agent.start(kind, script)
        return self.wait_until_ready()

    def wait_until_ready(self):
        """Wait for the agent's first iteration and its first report."""
        self.agent.wait_for_line(COMPLETED)
        self.agent.wait_for(lambda: self.api.agent(self.name), "a state report")
        return self

    def wait_for_sweep(self, *port_ids):
        """Change these ports, so that stock too deletes the earlier run's flows."""
        self.agent.wait_until_work_brings_the_sweep()
        for port_id in port_ids:
            self.api.update_port(port_id, description=str(uuid.uuid4()))
        self.agent.wait_for_line("Cleaning stale br-tun flows")

    def stop(self):
        self.agent.stop(signal.SIGKILL)
        self.switch.stop()

    def port_fields(self, network, **fields):
        if fields.get("port_security_enabled", True):
            fields.setdefault("security_groups", [self.cloud.security_group])
        return {
            "network_id": network,
            "device_owner": "compute:nova",
            "binding:host_id": self.name,
            **fields,
        }

    def guest(self, network, **fields):
        """A guest whose port is bound to this host, and not yet plugged."""
        port = self.api.create("ports", "port", **self.port_fields(network, **fields))
        if port["binding:vif_type"] == "binding_failed":
            raise RuntimeError(f"port {port['id']} did not bind on {self.name}")
        return (HybridGuest if self.hybrid else Guest)(self, port)

    def boot(self, network, **fields):
        """A guest that is plugged and ACTIVE."""
        guest = self.guest(network, **fields).plug()
        guest.wait_for_status("ACTIVE")
        return guest
