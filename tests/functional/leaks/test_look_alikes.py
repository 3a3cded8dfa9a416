"""Real leaks, among ports that only look like them."""

import re
import threading
import types
import uuid

import pytest

from tests.functional.leaks.command import naming
from tests.sandbox.compute.faults import CREATE
from tests.sandbox.compute.settings import HOST
from tests.sandbox.processes import wait_for

EVERYTHING = ("--delete", "--include-compute-ports")


@pytest.fixture(scope="module")
def scene(cloud, admin, faults, add_floating_ip):
    """Ports that must survive, by description: .quiet ones and those to .review."""
    owner, other = admin.add_tenant(), admin.add_tenant()
    quiet, review = {}, {}

    def port_of(server_id):
        return admin.ports(device_id=server_id)[0]["id"]

    archived = faults.leak_by_timeout(owner)
    cloud.archive(archived["device_id"])
    review["archived"] = archived["id"]
    leak = faults.leak_by_timeout(owner)
    dead = {"device_id": leak["device_id"]}

    names = ["stopped", "shelved", "soft-deleted", "unmapped", "far", "far and soft"]
    servers = {name: owner.request_server() for name in names}
    for name, server_id in servers.items():
        owner.wait_for_status(server_id, "ACTIVE")
        quiet[name] = port_of(server_id)
    owner.act(servers["stopped"], "os-stop", "SHUTOFF")
    owner.act(servers["shelved"], "shelve", "SHELVED_OFFLOADED")
    owner.soft_delete(servers["soft-deleted"])
    owner.soft_delete(servers["far and soft"])
    cloud.move_to_far_cell(servers["far"])
    cloud.move_to_far_cell(servers["far and soft"])
    cloud.sql(
        "DELETE FROM nova_api.instance_mappings"
        f" WHERE instance_uuid = '{servers['unmapped']}'"
    )

    # To the network's owner, this is a compute:* port whose server is a 404.
    admin.update("network", owner.network_id, shared=True)
    other.subnet = owner.subnet
    foreign = other.boot()
    quiet["another project's"] = port_of(foreign)
    lent = owner.add_port(device_id=foreign, device_owner="compute:nova")
    quiet["attached to another project's server"] = lent["id"]
    quiet["reserved"] = owner.add_port()["id"]
    quiet["reserved by name"] = owner.add_port(device_id="keep-for-vip")["id"]

    review["failed unbind"] = faults.fail_unbind(owner)["id"]
    container = owner.add_port(device_id=str(uuid.uuid4()), device_owner="compute:zun")
    admin.update("port", container["id"], **{"binding:host_id": HOST})
    cloud.set_active(container["id"])
    review["a container's"] = container["id"]
    review["a new container's"] = owner.add_port(device_id=str(uuid.uuid4()))["id"]
    review["named"] = owner.add_port(name="vip", **dead)["id"]
    review["not the server's project"] = other.add_port(**dead)["id"]
    for name in ("tagged", "floating IP", "forwarded", "trunk"):
        review[name] = owner.add_port(**dead)["id"]
    review["subport"] = owner.add_port()["id"]
    owner.call("neutron", "PUT", f"/ports/{review['tagged']}/tags/keep")
    add_floating_ip(owner, port_id=review["floating IP"])
    (address,) = owner.show("neutron", "port", review["forwarded"])["fixed_ips"]
    rule = {
        "internal_port_id": review["forwarded"],
        "internal_ip_address": address["ip_address"],
        "internal_port": 22,
        "external_port": 2222,
        "protocol": "tcp",
    }
    path = f"/floatingips/{add_floating_ip(owner)['id']}/port_forwardings"
    owner.call("neutron", "POST", path, json={"port_forwarding": rule})
    vlan = {"segmentation_type": "vlan", "segmentation_id": 7}
    subports = [{"port_id": review["subport"], **vlan}]
    owner.create("neutron", "trunk", port_id=review["trunk"], sub_ports=subports)
    owner.update("port", review["subport"], **dead)

    # Nova waits for the answer to its create, so the port has a leak's very shape.
    release = threading.Event()

    def hold(exchange):
        answer = exchange.forward()
        release.wait(900)
        exchange.reply(*answer)

    with faults.intercept(CREATE, hold, times=1):
        building = owner.request_server()
        wait_for(lambda: admin.ports(device_id=building), "a port", interval=0.5)
    quiet["building"] = port_of(building)

    yield types.SimpleNamespace(
        owner=owner,
        quiet=quiet,
        review=review,
        snapshot=lambda: {
            port["id"]: port
            for port in admin.ports(id=[*quiet.values(), *review.values()])
        },
        add_leak=lambda: owner.add_port(**dead)["id"],
    )
    release.set()
    owner.wait_for_status(building, "ACTIVE")


@pytest.mark.usefixtures("each_sdk")
def test_an_admin_reclaims_the_leaks_of_the_cloud(scene, admin, command):
    leak = scene.add_leak()
    before = scene.snapshot()
    assert len(before) == len(scene.quiet) + len(scene.review)

    run = command(admin, "--all-projects", *EVERYTHING)

    assert scene.snapshot() == before
    assert admin.show("neutron", "port", leak) is None
    verdicts = run.column("Verdict")
    for ports, verdict in ((scene.quiet, None), (scene.review, "review")):
        found = {name: verdicts.get(port_id) for name, port_id in ports.items()}
        assert found == dict.fromkeys(ports, verdict)
    assert run.rows[scene.review["subport"]]["Needs"] == ""
    assert run.code == 0, run.err


@pytest.mark.usefixtures("each_sdk")
def test_a_member_reclaims_their_own_leaks(scene, command):
    leak = scene.add_leak()
    before = scene.snapshot()
    run = command(scene.owner, *EVERYTHING)
    assert [write.path for write in command.writes] == [f"/v2.0/ports/{leak}"]
    assert scene.snapshot() == before
    assert run.rows[leak]["Result"] == "deleted"
    assert scene.quiet["another project's"] not in run.rows
    assert run.rows[scene.quiet["attached to another project's server"]]["Needs"] == ""


@pytest.mark.parametrize("who", ["admin", "member"])
def test_a_down_cell_is_never_all_clean(who, scene, cloud, admin, command):
    user = admin if who == "admin" else scene.owner
    leak = scene.add_leak()
    before = scene.snapshot()
    with cloud.far_cell_down():
        run = command(user, "--project", scene.owner.project_id, *EVERYTHING)
    assert scene.snapshot() == before
    for name in ("far", "far and soft"):
        row = run.rows[scene.quiet[name]]
        assert (row["Verdict"], row["Needs"]) == ("review", "")
    assert run.rows[leak]["Result"] == "deleted"
    assert run.code == 2
    assert "cell does not answer" in run.err


def test_a_down_cell_that_holds_only_the_proof(cloud, admin, faults, command):
    owner = admin.add_tenant()
    leak = faults.leak_by_timeout(owner)
    scope = ("--project", owner.name)
    cloud.move_to_far_cell(leak["device_id"])
    with cloud.far_cell_down():
        run = command(admin, *scope, "--delete")
    assert (run.code, run.column("Verdict")) == (2, {leak["id"]: "review"})


def test_naming_a_port_is_not_always_enough(scene, admin, command):
    scope = ("--project", scene.owner.project_id)
    (routers,) = admin.ports(
        network_id=scene.owner.network_id, device_owner="network:router_interface"
    )
    reasons = {
        scene.review["a container's"]: "must stay. Nova has no record",
        scene.quiet["stopped"]: "It is in use by server .*, which is SHUTOFF",
        scene.quiet["building"]: "Nova is working on its server",
        scene.quiet["reserved"]: "It names no server",
        scene.owner.add_port(device_owner="network:dhcp")["id"]: "is network:dhcp",
        routers["id"]: f"It is in project {admin.project_id}, which was not scanned",
        str(uuid.uuid4()): "Neutron has no such port",
        "vip": "That is not a port's ID",
    }
    refused = command(admin, *scope, "--delete", *naming(reasons))
    assert refused.code == 2
    for told, (port_id, reason) in zip(refused.err.split("Also,"), reasons.items()):
        assert re.search(f"port {port_id} .*{reason}", told)
    assert refused.err.count("Also,") == len(reasons) - 1
    assert not command.writes

    archived = scene.review.pop("archived")
    assert command(admin, *scope, "--delete", "--port", archived).code == 0
    assert [write.path for write in command.writes] == [f"/v2.0/ports/{archived}"]
