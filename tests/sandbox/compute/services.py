"""Keystone, Glance, Placement and Nova's control plane, on a database that runs."""

import contextlib
import os

import requests

from tests.sandbox.backends import RabbitMQ
from tests.sandbox.compute import settings
from tests.sandbox.compute.users import User
from tests.sandbox.processes import Daemon, run

BIN = settings.PREFIX / "bin"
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


def run_program(program, *arguments, **options):
    return run(BIN / program, *arguments, env={**os.environ, **ENV}, **options)


def manage(service, *arguments, **options):
    config = ("--config-file", settings.path(service))
    return run_program(f"{service}-manage", *config, *arguments, **options)


class Services:
    def __init__(self, database, api_workers=1):
        self.sql, self.api_workers = database.sql, api_workers
        for name in (*WSGI, "nova_api", "nova_cell0", "nova_far"):
            self.sql(f"CREATE DATABASE IF NOT EXISTS {name}")
        self.daemons = []
        self.admin = User("admin")

    def launch(self, daemon):
        self.daemons.append(daemon)
        return daemon.start()

    def serve(self, service, *options):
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
        self.launch(daemon)

        def answers():
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(settings.url(service), timeout=180).ok

        daemon.wait_for(answers, f"{service} to answer")

    def start_keystone(self):
        owner = ("--keystone-user", "root", "--keystone-group", "root")
        manage("keystone", "db_sync")
        manage("keystone", "fernet_setup", *owner)
        manage(
            *("keystone", "bootstrap", "--bootstrap-password", settings.PASSWORD),
            *("--bootstrap-public-url", settings.url("keystone") + "/v3"),
        )
        self.serve("keystone")
        for name, (kind, suffix) in CATALOG.items():
            self.register(name, kind, suffix)
        self.admin.create("keystone", "role", name=settings.BLINKERED)
        self.admin.grant(self.admin.user_id, self.admin.project_id, "service")
        self.admin = User("admin")

    def register(self, name, kind, suffix=""):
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

    def start_glance_and_placement(self):
        manage("glance", "db_sync")
        self.serve("glance")
        self.serve("placement")

    def create_nova_schema(self, cells_by_host):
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
        for host, cell in cells_by_host.items():
            self.sql(
                "INSERT INTO nova_api.host_mappings (cell_id, host) SELECT id,"
                f" '{host}' FROM nova_api.cell_mappings WHERE name = '{cell}'"
            )

    def launch_nova(self, program):
        config = ("--config-file", settings.path("nova"))
        return self.launch(Daemon(program, BIN / program, *config, env=ENV))

    def start_nova(self, disk=bytes(1024), megabytes=1, gigabytes=1, **properties):
        """With one flavor of that size, and one image with those `properties`."""
        self.launch_nova("nova-conductor")
        self.launch_nova("nova-scheduler")
        self.serve("nova")
        size = {"ram": megabytes, "vcpus": 1, "disk": gigabytes}
        self.admin.create("nova", "flavor", id="tiny", name="tiny", **size)
        image = {
            "id": settings.IMAGE,
            "name": "tiny",
            "visibility": "public",
            "disk_format": "raw",
            "container_format": "bare",
            **properties,
        }
        self.admin.call("glance", "POST", "/images", json=image)
        self.admin.call(
            *("glance", "PUT", f"/images/{settings.IMAGE}/file"),
            data=disk,
            headers={"Content-Type": "application/octet-stream"},
        )

    def count_hypervisors(self):
        """Those that offer their resources."""
        providers = "SELECT DISTINCT resource_provider_id FROM placement.inventories"
        return len(self.sql(providers).split())
