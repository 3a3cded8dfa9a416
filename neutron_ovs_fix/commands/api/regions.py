"""What the catalog says of regions."""

from __future__ import annotations

from typing import Any

from keystoneauth1 import exceptions

from neutron_ovs_fix.commands.output.status import Failure

#: The services whose answers about one port are compared with each other.
_REGIONAL = ("compute", "network", "load-balancer")


def require_choice(adapter: Any) -> None:
    """Given no region, keystoneauth takes each service's first endpoint, in any."""
    auth = adapter.session.auth
    if adapter.region_name or adapter.service_type not in _REGIONAL:
        return
    if not hasattr(auth, "get_access"):
        # Credentials that do not come from Keystone have no catalog.
        return
    try:
        catalog = auth.get_access(adapter.session).service_catalog
    except exceptions.ClientException as error:
        raise Failure(f"Cannot connect to the cloud: {error}") from error
    regions = [_urls(catalog, service_type).keys() for service_type in _REGIONAL]
    names = sorted({name for each in regions for name in each if name})
    if len(names) > 1 or any(len(each) > 1 for each in regions):
        raise Failure(
            f"The cloud has several regions. Choose {' or '.join(names)} with"
            " --os-region-name, OS_REGION_NAME or region_name in clouds.yaml."
        )


def shares_neutron(catalog: Any, region: str) -> bool:
    """Whether another region has a Nova, and no Neutron but that of this region."""
    neutrons = _urls(catalog, "network")
    ours = neutrons.get(region, set())
    return any(
        other not in neutrons or neutrons[other] & ours
        for other in _urls(catalog, "compute").keys() - {region, ""}
    )


def _urls(catalog: Any, service_type: str) -> dict[str, set[str]]:
    """By region. The endpoints that have none are under the empty name."""
    urls: dict[str, set[str]] = {}
    for endpoints in catalog.get_endpoints_data(service_type).values():
        for endpoint in endpoints:
            urls.setdefault(endpoint.region_name or "", set()).add(
                endpoint.url.rstrip("/")
            )
    return urls
