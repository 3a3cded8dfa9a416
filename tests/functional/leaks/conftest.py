import os
import sys

import pytest

from tests.functional.leaks.command import Command
from tests.sandbox.compute.cloud import Cloud
from tests.sandbox.compute.faults import Faults

#: The longer suite has a cloud of its own, and runs only when its folder is named.
collect_ignore = ["long"]


@pytest.fixture(scope="session")
def faults():
    proxy = Faults()
    yield proxy
    proxy.close()


@pytest.fixture(scope="session")
def overrides():
    return {}


@pytest.fixture(scope="session")
def cloud(faults, overrides):
    cloud = Cloud(overrides=overrides)
    try:
        cloud.start()
        yield cloud
    finally:
        cloud.stop()


@pytest.fixture(scope="session")
def admin(cloud):
    return cloud.admin


@pytest.fixture
def command(cloud, tmp_path):
    command = Command(tmp_path)
    yield command
    command.close()


@pytest.fixture(scope="session")
def old_python():
    old = os.environ.get("LEAKS_OLD_PYTHON")
    assert old, "set LEAKS_OLD_PYTHON to a Python with requirements/leaks-debian12.txt"
    return old


@pytest.fixture(params=["newest", "debian12"])
def each_sdk(request, command, old_python):
    """Run the test's commands on the newest clients, then on Debian 12's."""
    command.python = old_python if request.param == "debian12" else sys.executable


@pytest.fixture(scope="session")
def _bereaved(admin, faults):
    tenant = admin.add_tenant()
    tenant.dead_server = faults.leak_by_timeout(tenant)["device_id"]
    return tenant


@pytest.fixture(scope="session")
def dead_server(_bereaved):
    return _bereaved.dead_server


@pytest.fixture
def tenant(_bereaved, admin):
    """A project with a deleted server and no ports."""
    for port in admin.ports(project_id=_bereaved.project_id):
        admin.call("neutron", "DELETE", f"/ports/{port['id']}")
    return _bereaved


@pytest.fixture
def add_leaks(tenant):
    """Repeat the create that Nova sent, which is much quicker than a boot."""

    def add(count, **fields):
        fields = {"device_id": tenant.dead_server, **fields}
        return sorted(tenant.add_port(**fields)["id"] for _ in range(count))

    return add


@pytest.fixture(scope="session")
def outside(admin):
    network_id = admin.create("neutron", "network", **{"router:external": True})["id"]
    subnet = {"cidr": "203.0.113.0/24", "ip_version": 4, "enable_dhcp": False}
    admin.create("neutron", "subnet", network_id=network_id, **subnet)
    return network_id


@pytest.fixture(scope="session")
def add_floating_ip(admin, outside):
    routed = set()

    def add(tenant, **fields):
        if tenant not in routed:
            routed.add(tenant)
            gateway = {"network_id": outside}
            router = admin.create("neutron", "router", external_gateway_info=gateway)
            # The admin's own port, so that the tenant's project holds none.
            port = admin.create(
                "neutron",
                "port",
                network_id=tenant.subnet["network_id"],
                fixed_ips=[{"ip_address": tenant.subnet["gateway_ip"]}],
            )
            path = f"/routers/{router['id']}/add_router_interface"
            admin.call("neutron", "PUT", path, json={"port_id": port["id"]})
        return tenant.create(
            "neutron", "floatingip", floating_network_id=outside, **fields
        )

    return add
