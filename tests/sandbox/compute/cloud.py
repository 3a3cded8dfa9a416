"""Start and stop the services, and do to them what only an operator can."""

import contextlib
import json
import os
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from tests.sandbox.backends import MariaDB, RabbitMQ
from tests.sandbox.compute import settings
from tests.sandbox.compute.users import User
from tests.sandbox.processes import Daemon, run

BIN = Path(sys.executable).parent
#: Without cached bytecode, every service takes several times as long to start.
ENV = {"PYTHONDONTWRITEBYTECODE": ""}
WSGI = {
    "keystone": "keystone.wsgi.api",
    "glance": "glance.wsgi.api",
    "placement": "placement.wsgi.api",
    "nova": "nova.wsgi.osapi_compute",
    "neutron": "neutron.wsgi.api",
    "octavia": "octavia.wsgi.api",
}
CATALOG = {
    "glance": ("image", ""),
    "placement": ("placement", ""),
    "nova": ("compute", "/v2.1"),
    "neutron": ("network", ""),
}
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


def _run(program, *arguments, **options):
    return run(BIN / program, *arguments, env={**os.environ, **ENV}, **options)


def manage(service, *arguments, **options):
    config = ("--config-file", settings.path(service))
    return _run(f"{service}-manage", *config, *arguments, **options)


class Cloud:
    """The real services, with Nova's fake hypervisor.

    Nova has two cells. Servers boot in "nova"; "nova_far" has no compute service and
    is there to go down.
    """

    def __init__(self, api_workers=1, overrides=None):
        self.overrides = overrides or {}
        self.api_workers = api_workers
        self.daemons = []
        self.admin = User("admin")

    def start(self):
        settings.write(self.overrides)
        settings.FAR_SOCKET.symlink_to(MariaDB.SOCKET)
        rabbitmq = self._start(RabbitMQ())
        self.database = self._start(MariaDB())
        self.database.wait_until_ready()
        for name in (*WSGI, "nova_api", "nova_cell0", "nova_far"):
            self.database.create(name)
        with ThreadPoolExecutor(2) as pool:
            steps = [self._keystone, self._nova_schema, self._neutron, self._glance]
            for step in [pool.submit(step) for step in steps]:
                step.result()
        rabbitmq.wait_until_ready()
        self._nova()

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.stop(signal.SIGKILL)

    def sql(self, statements):
        return self.database.sql(statements)

    def _start(self, daemon):
        self.daemons.append(daemon)
        return daemon.start()

    def _serve(self, service, *options):
        # One request at a time per worker, or a busy one would take the next too.
        several = self.api_workers > 1 and service in ("nova", "neutron")
        workers = ("--processes", self.api_workers, "--lazy-apps", "--enable-threads")
        daemon = Daemon(
            f"{service}-api",
            BIN / "uwsgi",
            *("--http-socket", f"127.0.0.1:{settings.PORTS[service]}"),
            *("--module", f"{WSGI[service]}:application"),
            *("--add-header", "Connection: close", "--buffer-size", "65535"),
            *(workers if several else ("--threads", 4)),
            *("--need-app", "--die-on-term"),
            *("--set", "start-time=1", "--socket-timeout", "300"),
            *options,
            env={
                **ENV,
                f"OS_{service.upper()}_CONFIG_DIR": settings.ETC / service,
                "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
            },
        )
        self._start(daemon)

        def answers():
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(settings.url(service), timeout=180).ok

        daemon.wait_for(answers, f"{service} to answer")

    def _keystone(self):
        owner = ("--keystone-user", "root", "--keystone-group", "root")
        manage("keystone", "db_sync")
        manage("keystone", "fernet_setup", *owner)
        manage(
            *("keystone", "bootstrap", "--bootstrap-password", settings.PASSWORD),
            *("--bootstrap-public-url", settings.url("keystone") + "/v3"),
        )
        self._serve("keystone")
        for name, (kind, suffix) in CATALOG.items():
            self._register(name, kind, suffix)
        self.admin.create("keystone", "role", name=settings.BLINKERED)
        self.admin.grant(self.admin.user_id, self.admin.project_id, "service")
        self.admin = User("admin")

    def _register(self, name, kind, suffix=""):
        service = self.admin.create("keystone", "service", name=name, type=kind)
        for interface in ("public", "internal"):
            self.admin.create(
                "keystone",
                "endpoint",
                service_id=service["id"],
                interface=interface,
                url=settings.url(name) + suffix,
            )
        return service["id"]

    def _glance(self):
        manage("glance", "db_sync")
        self._serve("glance")
        self._serve("placement")

    def _neutron(self):
        _run("python", "-c", NEUTRON_SCHEMA, settings.database("neutron"))
        for host in (settings.HOST, settings.OTHER_HOST):
            self.add_agent("Open vSwitch agent", host)
        self._serve("neutron")

    def _nova_schema(self):
        manage("nova", "api_db", "sync")
        manage("nova", "db", "sync", "--local_cell")
        # Each nova-manage costs seconds, so the other cells are made by copying.
        tables = self.sql("SHOW TABLES IN nova").split()
        for cell in ("nova_cell0", "nova_far"):
            self.sql("".join(f"CREATE TABLE {cell}.{t} LIKE nova.{t};" for t in tables))
        for cell, cell_id, queue in (
            ("nova_cell0", "'00000000-0000-0000-0000-000000000000'", "none:///"),
            ("nova", "UUID()", RabbitMQ.url()),
            ("nova_far", "UUID()", RabbitMQ.url()),
        ):
            self.sql(
                "INSERT INTO nova_api.cell_mappings (created_at, uuid, name,"
                " transport_url, database_connection, disabled) VALUES (UTC_TIMESTAMP,"
                f" {cell_id}, '{cell}', '{queue}', '{settings.database(cell)}', 0)"
            )
        for cell, host in (
            ("nova", settings.HOST),
            ("nova", settings.OTHER_HOST),
            ("nova_far", "far"),
        ):
            self.sql(
                "INSERT INTO nova_api.host_mappings (cell_id, host) SELECT id,"
                f" '{host}' FROM nova_api.cell_mappings WHERE name = '{cell}'"
            )

    def _nova(self):
        config = ("--config-file", settings.path("nova"))
        *_, compute = (
            self._start(Daemon(name, BIN / name, *config, env=ENV))
            for name in ("nova-conductor", "nova-scheduler", "nova-compute")
        )
        self._serve("nova")
        flavor = {"id": "tiny", "name": "tiny", "ram": 1, "vcpus": 1, "disk": 1}
        self.admin.create("nova", "flavor", **flavor)
        image = {
            "id": settings.IMAGE,
            "name": "empty",
            "visibility": "public",
            "disk_format": "raw",
            "container_format": "bare",
        }
        self.admin.call("glance", "POST", "/images", json=image)
        self.admin.call(
            *("glance", "PUT", f"/images/{settings.IMAGE}/file"),
            data=bytes(1024),
            headers={"Content-Type": "application/octet-stream"},
        )
        compute.wait_for(
            lambda: self.sql("SELECT id FROM placement.inventories"),
            "the hypervisor to offer its resources",
            interval=0.5,
        )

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
        _run("octavia-db-manage", *config, "upgrade", "head")
        self._serve("octavia", "--pyargv", " ".join(map(str, config)))
        service_id = self._register("octavia", "load-balancer")
        yield
        self.admin.call("keystone", "DELETE", f"/services/{service_id}")

    @contextlib.contextmanager
    def other_hypervisor(self):
        state = settings.ETC / settings.OTHER_HOST
        own = {"DEFAULT": {"host": settings.OTHER_HOST, "state_path": state}}
        file = settings.write_file(state / "nova.conf", own)
        (state / "instances").mkdir()
        config = ("--config-file", settings.path("nova"), "--config-file", file)
        compute = Daemon("nova-compute-2", BIN / "nova-compute", *config, env=ENV)
        providers = "SELECT DISTINCT resource_provider_id FROM placement.inventories"
        self._start(compute).wait_for(
            lambda: len(self.sql(providers).split()) == 2,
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
