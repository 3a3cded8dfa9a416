"""The kind load-balancer, on the real API of Octavia."""

import uuid

import pytest

from tests.functional.leaks.command import naming
from tests.sandbox.compute.faults import CREATE
from tests.sandbox.compute.settings import HOST

KIND = ("--kind", "load-balancer")


@pytest.fixture(scope="module")
def owner(cloud, admin):
    with cloud.octavia():
        yield admin.add_tenant()


@pytest.fixture(scope="module")
def scene(cloud, admin, owner, faults):
    """Description -> port, and for each what the column Needs must say."""

    def balance(**vip):
        vip = vip or {"vip_subnet_id": owner.subnet["id"]}
        return owner.create("octavia", "loadbalancer", **vip)

    def leak():
        """Octavia's create seems to fail and commits late, as Nova's can."""
        failure = pytest.raises(AssertionError, match="POST /loadbalancers: 50")
        with faults.intercept(CREATE, lambda e: e.reply(504)) as creates, failure:
            balance()
        return creates[0].commit()["port"]["id"]

    def amphoras_port(status, **fields):
        """No worker runs, so this makes the row and the port as it would."""
        amphora = uuid.uuid4()
        cloud.sql(
            "INSERT INTO octavia.amphora (id, status, cert_busy)"
            f" VALUES ('{amphora}', '{status}', 0)"
        )
        return owner.add_port(name=f"octavia-lb-vrrp-{amphora}", **fields)["id"]

    deleted, broken = balance(), balance()
    for balancer, status in ((deleted, "DELETED"), (broken, "ERROR")):
        cloud.sql(
            f"UPDATE octavia.load_balancer SET provisioning_status = '{status}'"
            f" WHERE id = '{balancer['id']}'"
        )
    reused, plugged = leak(), amphoras_port("DELETED")
    # Octavia refuses a port that names a device, so it has none for a moment.
    device_id = admin.show("neutron", "port", reused)["device_id"]
    admin.update("port", reused, device_id="")
    balance(vip_port_id=reused)
    admin.update("port", reused, device_id=device_id)
    admin.update("port", plugged, **{"binding:host_id": HOST})
    cloud.set_active(plugged)
    octavias = {"device_owner": "Octavia"}
    return {
        "leaked by a timeout": (leak(), "port"),
        "a deleted load balancer's": (deleted["vip_port_id"], "port"),
        "a deleted amphora's": (amphoras_port("DELETED", **octavias), "port"),
        "a deleted amphora's, unbound by Nova": (amphoras_port("DELETED"), "port"),
        "given to another load balancer": (reused, ""),
        "plugged in": (plugged, ""),
        "a new load balancer's": (balance()["vip_port_id"], None),
        "a broken load balancer's": (broken["vip_port_id"], None),
        "a booting amphora's": (amphoras_port("BOOTING", **octavias), None),
        "only named so": (
            owner.add_port(name=f"octavia-lb-{uuid.uuid4()}")["id"],
            None,
        ),
        "the health manager's": (
            owner.add_port(device_owner="Octavia:health-mgr")["id"],
            None,
        ),
    }


@pytest.mark.usefixtures("each_sdk")
def test_each_is_found_and_none_changed_unless_named(scene, admin, command):
    run = command(admin, *KIND, "--delete", "--page-size", "2")
    assert run.code == 0, run.err
    needs = run.column("Needs")
    assert {name: (port, needs.get(port)) for name, (port, _) in scene.items()} == scene
    assert set(run.column("Kind").values()) == {"load-balancer"}
    assert not command.writes


def test_a_wrong_address_of_octavia_is_no_proof(scene, admin, command):
    """Keystone answers 404 for every load balancer."""
    wrong = {"OS_LOAD_BALANCER_ENDPOINT_OVERRIDE": admin.auth["auth_url"]}
    variables = {f"OS_{key.upper()}": value for key, value in admin.auth.items()}
    run = command(None, *KIND, env={**variables, **wrong})
    assert (run.code, run.rows) == (2, {})
    assert "Could not tell for the kind load-balancer" in run.err


def test_a_deleted_projects_port_that_a_load_balancer_uses(owner, admin, command):
    user = admin.add_tenant()
    used, unused = user.add_port()["id"], user.add_port()["id"]
    user.create("octavia", "loadbalancer", vip_port_id=used)
    admin.call("keystone", "DELETE", f"/projects/{user.project_id}")
    run = command(admin, "--kind", "project", "--project", user.project_id)
    assert run.column("Needs") == {used: "", unused: "port"}


def test_only_the_orphans_go_when_named(scene, admin, owner, command):
    orphans = [port for port, needs in scene.values() if needs]
    others = [port for port, needs in scene.values() if not needs]
    before = admin.ports(id=others)

    run = command(admin, *KIND, "--delete", *naming(others))
    assert (run.code, run.err.count("Also, port")) == (2, len(others) - 1)
    run = command(admin, *KIND, "--delete", *naming(orphans))
    assert run.code == 0, run.err
    assert admin.ports(id=orphans + others) == before
