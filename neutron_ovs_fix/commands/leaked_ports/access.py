"""Log in, and settle what these credentials can scan."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from typing import Any, Iterator, Sequence

import openstack
from keystoneauth1 import exceptions

from neutron_ovs_fix.commands.api import regions
from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.leaked_ports import nova
from neutron_ovs_fix.commands.leaked_ports.neutron import Neutron
from neutron_ovs_fix.commands.output.status import Failure

#: The SDK's default is to wait for ever, which would stop a timer for good.
_TIMEOUT_SECONDS = 300
PAGE_SIZE = 1000


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The services that only some scans need. Each is looked up on request."""

    connection: Any
    page_size: int

    def keystone(self) -> Service:
        return self._require("Keystone", "identity")

    def octavia(self) -> Service | None:
        if not self.has("load-balancer"):
            return None
        return self._require("Octavia", "load_balancer")

    def has(self, service_type: str) -> bool:
        """In any region."""
        catalog = _token(self.connection).service_catalog
        listed = any(catalog.get_endpoints_data(service_type).values())
        return listed or bool(self.connection.config.get_endpoint(service_type))

    def shares_neutron(self) -> bool:
        catalog = _token(self.connection).service_catalog
        region = self.connection.config.get_region_name("compute")
        return bool(region) and regions.shares_neutron(catalog, region)

    def _require(self, name: str, attribute: str) -> Service:
        try:
            return Service.of(name, getattr(self.connection, attribute), self.page_size)
        except (exceptions.ClientException, openstack.exceptions.SDKException) as error:
            raise Failure(f"Cannot connect to {name}: {error}") from error


@dataclasses.dataclass(frozen=True)
class Cloud:
    nova: nova.Nova
    neutron: Neutron
    admin: bool
    #: The project to scan, or None for all.
    project_id: str | None
    catalog: Catalog = dataclasses.field(default=Catalog(None, PAGE_SIZE))


class Login:
    """clouds.yaml, the OS_* variables and the --os-* options."""

    def __init__(self, parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
        # The SDK takes every parsed option for a setting, so it gets only its own.
        self._foreign = set(vars(parser.parse_args([])))
        self._config: Any = openstack.config.OpenStackConfig(app_name="neutron-ovs-fix")
        self._config.register_argparse_arguments(parser, list(argv))

    def connect(self, args: argparse.Namespace) -> Cloud:
        with self._connecting(args) as connection:
            return _open(connection, args)

    def connect_to_neutron(self, args: argparse.Namespace) -> Service:
        """For a command that scans nothing, and so needs no Nova."""
        with self._connecting(args) as connection:
            _token(connection)
            return Service.of("Neutron", connection.network, PAGE_SIZE)

    @contextlib.contextmanager
    def _connecting(self, args: argparse.Namespace) -> Iterator[Any]:
        own = {k: v for k, v in vars(args).items() if k not in self._foreign}
        try:
            region = self._config.get_one(argparse=argparse.Namespace(**own))
            if not region.config.get("api_timeout"):
                region.config["api_timeout"] = _TIMEOUT_SECONDS
            yield openstack.connection.Connection(config=region)
        except exceptions.MissingRequiredOptions as error:
            raise Failure(
                f"No credentials: give --os-cloud or set the OS_* variables. {error}"
            ) from error
        except (exceptions.ClientException, openstack.exceptions.SDKException) as error:
            raise Failure(f"Cannot connect to the cloud: {error}") from error


def _token(connection: Any) -> Any:
    session = connection.session
    if not hasattr(session.auth, "get_access"):
        raise Failure("These credentials do not come from Keystone: no scope is known.")
    token = session.auth.get_access(session)
    if not token.project_id:
        raise Failure(
            "These credentials are not scoped to a project. Nova refuses such a token"
            " and Neutron shows it no ports: log in to a project, as admin or member."
        )
    return token


def _open(connection: Any, args: argparse.Namespace) -> Cloud:
    token = _token(connection)
    compute = Service.of(
        "Nova", connection.compute, args.page_size, microversion=nova.MICROVERSION
    )
    has_role = "admin" in map(str.lower, token.role_names)
    admin = has_role and compute.allows("/servers", all_tenants=1, limit=1)
    neutron = Neutron(Service.of("Neutron", connection.network, args.page_size), admin)

    if args.project in (token.project_id, token.project_name):
        project_id = token.project_id
    elif admin:
        project_id = args.project and _find_project(connection, neutron, args.project)
    elif args.project or args.all_projects:
        raise Failure(
            f"These credentials can scan only their own project, {token.project_name}."
            " Other projects need an admin."
        )
    else:
        project_id = token.project_id
    if admin:
        neutron.require_admin()
    catalog = Catalog(connection, args.page_size)
    return Cloud(nova.Nova(compute, admin), neutron, admin, project_id, catalog)


def _find_project(connection: Any, neutron: Neutron, name_or_id: str) -> str:
    # By its ports first: they outlive a project that Keystone has forgotten.
    if next(neutron.outlines(name_or_id), None):
        return name_or_id
    keystone = Service.of("Keystone", connection.identity, page_size=2)
    found = keystone.get("/projects", name=name_or_id)["projects"]
    if len(found) > 1:
        raise Failure(f"Several projects are named {name_or_id}: give the ID.")
    if found:
        return str(found[0]["id"])
    if name_or_id.isalnum() and keystone.find(f"/projects/{name_or_id}"):
        return name_or_id
    raise Failure(f"No project has the name or ID {name_or_id}.")
