"""Log in, and settle what these credentials can scan."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any, Sequence

import openstack
from keystoneauth1 import exceptions

from neutron_ovs_fix.leaks import nova
from neutron_ovs_fix.leaks.api import Service
from neutron_ovs_fix.leaks.neutron import Neutron
from neutron_ovs_fix.reporting.status import Failure

#: The SDK's default is to wait for ever, which would stop a timer for good.
_TIMEOUT_SECONDS = 300


@dataclasses.dataclass(frozen=True)
class Cloud:
    nova: nova.Nova
    neutron: Neutron
    admin: bool
    #: The project to scan, or None for all.
    project_id: str | None


class Login:
    """clouds.yaml, the OS_* variables and the --os-* options."""

    def __init__(self, parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
        # The SDK takes every parsed option for a setting, so it gets only its own.
        self._foreign = set(vars(parser.parse_args([])))
        self._config: Any = openstack.config.OpenStackConfig(app_name="neutron-ovs-fix")
        self._config.register_argparse_arguments(parser, list(argv))

    def connect(self, args: argparse.Namespace) -> Cloud:
        own = {k: v for k, v in vars(args).items() if k not in self._foreign}
        try:
            region = self._config.get_one(argparse=argparse.Namespace(**own))
            if not region.config.get("api_timeout"):
                region.config["api_timeout"] = _TIMEOUT_SECONDS
            return _open(openstack.connection.Connection(config=region), args)
        except exceptions.MissingRequiredOptions as error:
            raise Failure(
                f"No credentials: give --os-cloud or set the OS_* variables. {error}"
            ) from error
        except (exceptions.ClientException, openstack.exceptions.SDKException) as error:
            raise Failure(f"Cannot connect to the cloud: {error}") from error


def _open(connection: Any, args: argparse.Namespace) -> Cloud:
    session = connection.session
    if not hasattr(session.auth, "get_access"):
        raise Failure("These credentials do not come from Keystone: no scope is known.")
    token = session.auth.get_access(session)
    if not token.project_id:
        raise Failure(
            "These credentials are not scoped to a project. Nova refuses such a token"
            " and Neutron shows it no ports: log in to a project, as admin or member."
        )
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
    return Cloud(nova.Nova(compute, admin), neutron, admin, project_id)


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
