"""Catalogs of several regions, read by the real keystoneauth."""

from unittest import mock

import pytest
from keystoneauth1 import access, adapter, noauth, session
from keystoneauth1.identity.access import AccessInfoPlugin

from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.leaked_ports.access import Catalog
from neutron_ovs_fix.commands.output.status import Failure


def logged_in(*endpoints):
    """Each endpoint is "TYPE REGION HOST", of which the last two may be left out."""
    catalog = []
    for endpoint in endpoints:
        service_type, region, host = [*endpoint.split(), None, None][:3]
        url = f"http://{host or region}.invalid/{service_type}"
        entry = {"interface": "public", "region_id": region, "url": url}
        catalog.append({"type": service_type, "endpoints": [entry]})
    token = {"project": {"id": "p"}, "catalog": catalog, "expires_at": "2999-01-01"}
    plugin = AccessInfoPlugin(access.create(body={"token": token}, auth_token="t"))
    return session.Session(plugin)


def neutron(login, region=None):
    proxy = adapter.Adapter(login, service_type="network", region_name=region)
    return Service.of("Neutron", proxy, 1000)


def catalog(*endpoints):
    connection = mock.Mock(session=logged_in(*endpoints))
    connection.config.get_endpoint.return_value = None
    connection.config.get_region_name.return_value = "One"
    return Catalog(connection, 1000)


@pytest.mark.parametrize(
    ("endpoints", "names"),
    [
        (["compute One", "compute Two", "network Two", "network One"], "One or Two"),
        (["compute One", "network Two"], "One or Two"),
        (["compute One", "network One", "load-balancer Two"], "One or Two"),
        (["network", "network Two"], "Two"),
    ],
)
def test_one_of_several_regions_must_be_chosen(endpoints, names):
    login = logged_in(*endpoints)
    with pytest.raises(Failure, match=f"Choose {names} with --os-region-name"):
        neutron(login)
    assert neutron(login, "Two")


@pytest.mark.parametrize(
    "login",
    [
        logged_in("compute One", "network One", "identity Two", "object-store Three"),
        logged_in("compute One", "network"),
        session.Session(noauth.NoAuth()),
    ],
)
def test_where_there_is_nothing_to_choose(login):
    assert neutron(login)


@pytest.mark.parametrize(
    ("other", "shared"),
    [
        ([], False),
        (["compute Two", "network Two"], False),
        (["compute Two", "network Two One"], True),
        (["compute Two"], True),
    ],
)
def test_a_neutron_that_two_novas_share(other, shared):
    assert catalog("compute One", "network One", *other).shares_neutron() is shared


@pytest.mark.parametrize(
    ("registered", "found"),
    [("container", True), ("application-container", True), ("container-infra", False)],
)
def test_zun_goes_by_two_names(registered, found):
    assert catalog(f"{registered} Two").has("application-container") is found
