"""A detach and a restore, beside Nova's own unbind."""

import pytest

from tests.functional.leaks.comparison import lasting, restored

#: What Nova writes for a virtual function, which the fake hypervisor does not have.
PROFILE = {
    "pci_slot": "0000:03:00.1",
    "pci_vendor_info": "8086:10ed",
    "physical_network": "physnet1",
    "colour": "blue",
}
OF_ONE_PORT = ("mac_address", "fixed_ips", "dns_assignment")


@pytest.fixture(scope="module")
def owner(admin):
    return admin.add_tenant()


@pytest.fixture(scope="module")
def attach(admin, owner):
    def attach():
        port_id = owner.add_port()["id"]
        owner.boot(port_id)
        port = admin.update("port", port_id, **{"binding:profile": PROFILE})
        assert port["dns_name"] == "server"
        return port

    return attach


@pytest.fixture(scope="module")
def unbound_by_nova(admin, owner, attach):
    port = attach()
    # Nova reads the profile as the caller. For a member, it therefore clears every key.
    path = f"/servers/{port['device_id']}/action"
    admin.call("nova", "POST", path, json={"forceDelete": None})
    owner.wait_for_status(port["device_id"], None)
    return lasting(admin.show("neutron", "port", port["id"]), *OF_ONE_PORT)


@pytest.fixture
def stuck(admin, owner, attach, faults):
    port = attach()
    with faults.intercept(f"PUT /v2.0/ports/{port['id']}", lambda e: e.reply(504)):
        owner.destroy(port["device_id"])
    return admin.show("neutron", "port", port["id"])


def test_a_detach(admin, owner, stuck, unbound_by_nova, command):
    detach = ("--project", owner.name, "--detach", "--port", stuck["id"])

    def now(*but):
        return lasting(admin.show("neutron", "port", stuck["id"]), *but)

    # Neutron 29 leaves the binding profile to the role "service".
    refused = command(admin.add_tenant("admin"), *detach)
    assert (refused.code, now()) == (2, lasting(stuck))
    assert "update_port:binding:profile" in refused.err

    assert command(admin, *detach).code == 0
    assert now(*OF_ONE_PORT) == unbound_by_nova
    run = command.restore(admin, "--port", stuck["id"], "--apply")
    assert (run.code, now()) == (0, lasting(stuck))

    assert command(admin, *detach).code == 0
    owner.boot(stuck["id"], name="another")


def test_a_members_detach(owner, stuck, command):
    assert command(owner, "--detach", "--port", stuck["id"]).code == 0
    owner.boot(stuck["id"], name="another")


def test_a_restore(admin, owner, stuck, unbound_by_nova, command):
    named = ("--port", stuck["id"])
    assert command(admin, "--project", owner.name, "--delete", *named).code == 0
    run = command.restore(admin, *named, "--apply")
    assert (run.code, run.column("Result")) == (0, {stuck["id"]: "restored"})
    port = restored(admin, run, stuck)
    assert lasting(port, *OF_ONE_PORT) == unbound_by_nova
    owner.boot(port["id"], name="another")
