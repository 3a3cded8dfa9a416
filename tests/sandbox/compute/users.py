"""Users of the cloud. They speak plain HTTP, and share no code with the product."""

import functools
import uuid

import requests

from tests.sandbox.compute import settings
from tests.sandbox.processes import SLOWNESS, wait_for

PREFIXES = {
    "keystone": "/v3",
    "glance": "/v2",
    "nova": "/v2.1",
    "neutron": "/v2.0",
    "octavia": "/v2/lbaas",
}


class User:
    """A user, logged in to the project of the same name."""

    def __init__(self, name):
        self.name = name

    @functools.cached_property
    def _login(self):
        named = {"name": self.name, "domain": {"id": "default"}}
        password = {"user": {**named, "password": settings.PASSWORD}}
        auth = {
            "identity": {"methods": ["password"], "password": password},
            "scope": {"project": named},
        }
        response = requests.post(
            settings.url("keystone") + "/v3/auth/tokens",
            json={"auth": auth},
            timeout=180,
        )
        response.raise_for_status()
        return response

    @property
    def token(self):
        return self._login.headers["X-Subject-Token"]

    @property
    def project_id(self):
        return self._login.json()["token"]["project"]["id"]

    @property
    def user_id(self):
        return self._login.json()["token"]["user"]["id"]

    @property
    def auth(self):
        """The auth section of this user's clouds.yaml."""
        return {
            "auth_url": settings.url("keystone") + "/v3",
            "username": self.name,
            "password": settings.PASSWORD,
            "project_name": self.name,
            "user_domain_id": "default",
            "project_domain_id": "default",
        }

    def call(self, service, method, path, headers=(), missing_ok=False, **options):
        response = requests.request(
            method,
            settings.url(service) + PREFIXES[service] + path,
            headers={
                "X-Auth-Token": self.token,
                "OpenStack-API-Version": "compute 2.69",
                **dict(headers),
            },
            timeout=180 * SLOWNESS,
            **options,
        )
        if missing_ok and response.status_code == 404:
            return None
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else {}

    def create(self, service, kind, /, **fields):
        return self.call(service, "POST", f"/{kind}s", json={kind: fields})[kind]

    def show(self, service, kind, item_id):
        """Return the item, or None if the service answers 404."""
        found = self.call(service, "GET", f"/{kind}s/{item_id}", missing_ok=True)
        return found and found[kind]

    def update(self, kind, item_id, /, **fields):
        path = f"/{kind}s/{item_id}"
        return self.call("neutron", "PUT", path, json={kind: fields})[kind]

    def ports(self, **filters):
        return self.call("neutron", "GET", "/ports", params=filters)["ports"]

    def bindings(self, port_id):
        found = self.call("neutron", "GET", f"/ports/{port_id}/bindings")["bindings"]
        return {binding["host"]: binding for binding in found}

    def grant(self, user_id, project_id, role):
        (found,) = self.call("keystone", "GET", f"/roles?name={role}")["roles"]
        path = f"/projects/{project_id}/users/{user_id}/roles/{found['id']}"
        self.call("keystone", "PUT", path)

    def add_tenant(self, role="member", *more_roles):
        name = f"tenant-{uuid.uuid4().hex[:8]}"
        project = self.create("keystone", "project", name=name, domain_id="default")
        user = self.create("keystone", "user", name=name, password=settings.PASSWORD)
        for each in (role, *more_roles):
            self.grant(user["id"], project["id"], each)
        return Tenant(name)


class Tenant(User):
    """A user with a network, who boots servers on it."""

    @functools.cached_property
    def network_id(self):
        return self.create("neutron", "network", name=self.name)["id"]

    @functools.cached_property
    def subnet(self):
        return self.create(
            "neutron",
            "subnet",
            network_id=self.network_id,
            cidr="198.51.100.0/24",
            ip_version=4,
            enable_dhcp=False,
        )

    def add_port(self, **fields):
        network_id = self.subnet["network_id"]
        return self.create("neutron", "port", network_id=network_id, **fields)

    def placement(self):
        """The fields with which an admin makes a port for this user."""
        return {"project_id": self.project_id, "network_id": self.subnet["network_id"]}

    def request_server(self, port_id=None, name="server"):
        nic = {"port": port_id} if port_id else {"uuid": self.subnet["network_id"]}
        return self.create(
            "nova",
            "server",
            name=name,
            flavorRef="tiny",
            imageRef=settings.IMAGE,
            networks=[nic],
        )["id"]

    def wait_for_status(self, server_id, status):
        """Wait until the server rests in that status. None stands for deleted."""

        def arrived():
            server = self.show("nova", "server", server_id)
            if server is None or status is None:
                return server is None and status is None
            assert server["status"] != "ERROR" or status == "ERROR", server
            return server["status"] == status and not server["OS-EXT-STS:task_state"]

        wait_for(arrived, f"server {server_id} to be {status}", 180, interval=0.4)

    def boot(self, port_id=None, **options):
        server_id = self.request_server(port_id, **options)
        self.wait_for_status(server_id, "ACTIVE")
        return server_id

    def act(self, server_id, action, status):
        self.call("nova", "POST", f"/servers/{server_id}/action", json={action: None})
        self.wait_for_status(server_id, status)

    def destroy(self, server_id):
        self.act(server_id, "forceDelete", None)

    def soft_delete(self, server_id):
        self.call("nova", "DELETE", f"/servers/{server_id}")
        self.wait_for_status(server_id, "SOFT_DELETED")
