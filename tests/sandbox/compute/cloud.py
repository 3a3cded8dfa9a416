"""Start and stop the services, and do to them what only an operator can."""

import contextlib
import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.backends import MariaDB, RabbitMQ
from tests.sandbox.compute import settings
from tests.sandbox.compute.services import BIN, ENV, Services, manage, run_program
from tests.sandbox.processes import Daemon

#: Far quicker than Neutron's migrations.
NEUTRON_SCHEMA = """
import sys, sqlalchemy
from neutron.db.migration.models import head
head.get_metadata().create_all(sqlalchemy.create_engine(sys.argv[1]))
"""
SERVER_TABLES = {
    "instances": "uuid",
    "instance_extra": "instance_uuid",
    "instance_info_caches": "instance_uuid",
    "instance_system_metadata": "instance_uuid",
}


class Cloud:
    """The real services, with Nova's fake hypervisor.

    Nova has two cells. Servers boot in "nova"; "nova_far" has no compute service and
    is there to go down.
    """

    def __init__(self, api_workers=1, overrides=None):
        self.overrides = overrides or {}
        self.api_workers = api_workers
        self._backends, self._services = [], None

    @property
    def admin(self):
        return self._services.admin

    @property
    def daemons(self):
        return [*self._backends, *(self._services.daemons if self._services else ())]

    def start(self):
        settings.write(self.overrides)
        self._backends.append(rabbitmq := RabbitMQ().start())
        self._backends.append(database := MariaDB().start())
        database.wait_until_ready()
        self._services = services = Services(database, self.api_workers)
        cells = {settings.HOST: "nova", settings.OTHER_HOST: "nova", "far": "nova_far"}
        with ThreadPoolExecutor(2) as pool:
            for step in [
                pool.submit(services.start_keystone),
                pool.submit(services.create_nova_schema, cells),
                pool.submit(self._neutron),
                pool.submit(services.start_glance_and_placement),
            ]:
                step.result()
        rabbitmq.wait_until_ready()
        compute = services.launch_nova("nova-compute")
        services.start_nova()
        compute.wait_for(
            services.count_hypervisors,
            "the hypervisor to offer its resources",
            interval=0.5,
        )

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.stop(signal.SIGKILL)

    def sql(self, statements):
        return self._services.sql(statements)

    def _neutron(self):
        run_program("python", "-c", NEUTRON_SCHEMA, settings.database("neutron"))
        for host in (settings.HOST, settings.OTHER_HOST):
            self.add_agent("Open vSwitch agent", host)
        self._services.serve("neutron")

    def add_agent(self, agent_type, host, heartbeat="UTC_TIMESTAMP"):
        """Add the row that an agent's first report would. Return its ID."""
        agent_id = str(uuid.uuid4())
        configurations = json.dumps({"bridge_mappings": {}, "tunnel_types": []})
        self.sql(
            "INSERT INTO neutron.agents (id, agent_type, `binary`, topic, host,"
            " created_at, started_at, heartbeat_timestamp, configurations) VALUES"
            f" ('{agent_id}', '{agent_type}', 'agent', 'N/A', '{host}', {heartbeat},"
            f" {heartbeat}, {heartbeat}, '{configurations}')"
        )
        return agent_id

    def set_active(self, port_id):
        """No agent is there to report the port up."""
        self.sql(f"UPDATE neutron.ports SET status = 'ACTIVE' WHERE id = '{port_id}'")

    @contextlib.contextmanager
    def octavia(self):
        """Octavia's API, which makes a load balancer's port. No worker runs."""
        config = ("--config-file", settings.path("octavia"))
        run_program("octavia-db-manage", *config, "upgrade", "head")
        self._services.serve("octavia", "--pyargv", " ".join(map(str, config)))
        service_id = self._services.register("octavia", "load-balancer")
        yield
        self.admin.call("keystone", "DELETE", f"/services/{service_id}")

    @contextlib.contextmanager
    def listed(self, service_type, region=None, url="http://127.0.0.1:9"):
        """Put a service in the catalog. Nothing answers at the default address."""
        service = self.admin.create("keystone", "service", type=service_type)["id"]
        if region and not self.admin.show("keystone", "region", region):
            self.admin.create("keystone", "region", id=region)
        place = {"interface": "public", "region_id": region, "url": url}
        self.admin.create("keystone", "endpoint", service_id=service, **place)
        try:
            yield
        finally:
            self.admin.call("keystone", "DELETE", f"/services/{service}")

    @contextlib.contextmanager
    def other_hypervisor(self):
        state = settings.ETC / settings.OTHER_HOST
        own = {"DEFAULT": {"host": settings.OTHER_HOST, "state_path": state}}
        file = settings.write_file(state / "nova.conf", own)
        (state / "instances").mkdir()
        config = ("--config-file", settings.path("nova"), "--config-file", file)
        compute = Daemon("nova-compute-2", BIN / "nova-compute", *config, env=ENV)
        self._services.launch(compute).wait_for(
            lambda: self._services.count_hypervisors() == 2,
            "the second hypervisor to offer its resources",
            interval=0.5,
        )
        yield
        # Or the scheduler would send the servers of later tests there.
        query = f"/os-services?host={settings.OTHER_HOST}"
        (service,) = self.admin.call("nova", "GET", query)["services"]
        path = f"/os-services/{service['id']}"
        self.admin.call("nova", "PUT", path, json={"status": "disabled"})

    def move_to_far_cell(self, server_id):
        steps = ["SET foreign_key_checks = 0"]
        for table, key in SERVER_TABLES.items():
            rows = f"FROM nova.{table} WHERE {key} = '{server_id}'"
            steps += [f"INSERT INTO nova_far.{table} SELECT * {rows}", f"DELETE {rows}"]
        steps.append(
            "UPDATE nova_api.instance_mappings SET cell_id ="
            " (SELECT id FROM nova_api.cell_mappings WHERE name = 'nova_far')"
            f" WHERE instance_uuid = '{server_id}'"
        )
        self.sql(";".join(steps))

    @contextlib.contextmanager
    def far_cell_down(self):
        """Cut Nova off from the far cell's database."""
        settings.FAR_SOCKET.unlink()
        try:
            query = "SELECT id FROM information_schema.processlist WHERE db='nova_far'"
            self.sql("".join(f"KILL {id_};" for id_ in self.sql(query).split()))
            yield
        finally:
            settings.FAR_SOCKET.symlink_to(MariaDB.SOCKET)

    def archive(self, server_id):
        """Archive one deleted server. nova-manage exits 1 when it has done so."""
        self.sql(
            "UPDATE nova.instances SET deleted_at = '2000-01-01'"
            f" WHERE uuid = '{server_id}'"
        )
        manage("nova", "db", "archive_deleted_rows", "--before=2001-01-01", check=False)
        assert not self.sql(f"SELECT id FROM nova.instances WHERE uuid = '{server_id}'")
