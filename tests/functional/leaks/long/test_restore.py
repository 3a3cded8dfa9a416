"""restore-ports, on a Neutron whose ports have every field."""

import pytest

from tests.functional.leaks.command import naming
from tests.functional.leaks.comparison import lasting, restored
from tests.functional.leaks.long.furnished import Furnisher
from tests.sandbox.compute.settings import HOST

EVERYTHING = ("--since", "2000-01-01")


@pytest.fixture(scope="module")
def shop(admin, add_floating_ip):
    return Furnisher(admin, add_floating_ip)


@pytest.fixture
def reclaim(admin, shop, command):
    def reclaim(action, *ports):
        scope = ("--project", shop.owner.project_id)
        run = command(admin, *scope, action, *naming(port["id"] for port in ports))
        assert run.code == 0, run.err

    return reclaim


def test_a_port_with_every_field(admin, shop, dead_server, reclaim, command):
    full = shop.full_port(dead_server)
    unset = {key for key, value in full.items() if value in (None, "", [], {})}
    assert unset <= {"device_owner", "qos_network_policy_id", "resource_request"}
    floating_ip = shop.add_floating_ip(port_id=full["id"])
    attached = {"device_owner": "compute:nova", "binding:host_id": HOST}
    bare = shop.port(device_id=dead_server, port_security_enabled=False, **attached)
    rules_path = shop.forward(bare)

    def rules(port):
        found = admin.call("neutron", "GET", rules_path)["port_forwardings"]
        assert [rule["internal_port_id"] for rule in found] == [port["id"]] * 2
        return sorted(str(lasting(rule, "internal_port_id")) for rule in found)

    rules_before = rules(bare)
    reclaim("--delete", full, bare)
    ids = [full["id"], bare["id"]]
    assert admin.ports(id=ids) == []

    shown = command.restore(admin, *naming(ids))
    assert (shown.code, shown.column("Result")) == (0, dict.fromkeys(ids, "restorable"))
    assert floating_ip["floating_ip_address"] in shown.rows[full["id"]]["Detail"]
    assert not command.writes

    run = command.restore(admin, *naming(ids), "--apply")
    assert run.column("Result") == dict.fromkeys(ids, "restored"), run.out
    assert run.code == 0
    new_full, new_bare = restored(admin, run, full), restored(admin, run, bare)
    assert lasting(new_full) == lasting({**full, "device_id": ""})
    unbound = {"binding:vif_type": "unbound", "binding:vif_details": {}}
    serverless = {**dict.fromkeys(["device_id", *attached], ""), **unbound}
    assert lasting(new_bare) == lasting({**bare, **serverless})
    assert (
        admin.show("neutron", "floatingip", floating_ip["id"])["port_id"]
        == (new_full["id"])
    )
    assert rules(new_bare) == rules_before

    again = command.restore(admin, *EVERYTHING, "--apply")
    assert (again.code, again.column("Result")) == (0, dict.fromkeys(ids, "present"))
    assert again.column("Current ID") == run.column("Current ID")
    assert not command.writes


def test_a_forwarding_on_another_projects_floating_ip(
    admin, shop, outside, dead_server, reclaim, command
):
    port = shop.port(device_id=dead_server)
    shop.add_floating_ip()  # This gives the network its router.
    foreign = admin.create("neutron", "floatingip", floating_network_id=outside)
    rules_path = shop.forward(port, foreign)
    reclaim("--delete", port)
    assert admin.call("neutron", "GET", rules_path)["port_forwardings"] == []

    run = command.restore(admin, *EVERYTHING, "--apply")
    rules = admin.call("neutron", "GET", rules_path)["port_forwardings"]
    new_id = restored(admin, run, port)["id"]
    assert [rule["internal_port_id"] for rule in rules] == [new_id] * 2


def test_a_detach(admin, shop, dead_server, reclaim, command):
    full, reused = shop.full_port(dead_server), shop.port(device_id=dead_server)
    admin.update("port", full["id"], device_owner="compute:nova")
    full = admin.show("neutron", "port", full["id"])
    reclaim("--detach", full, reused)
    assert admin.show("neutron", "port", full["id"])["binding:host_id"] == ""
    reused = admin.update("port", reused["id"], device_id="another")

    for result in ("restored", "present"):
        run = command.restore(admin, *EVERYTHING, "--apply")
        assert run.column("Result") == {full["id"]: result, reused["id"]: "refused"}
        assert lasting(admin.show("neutron", "port", full["id"])) == lasting(full)
    assert not command.writes
    assert "now in use by another" in run.rows[reused["id"]]["Detail"]
    assert run.code == 1


def test_what_was_taken_or_deleted_meanwhile(
    admin, shop, dead_server, reclaim, command
):
    dead = {"device_id": dead_server}
    group, policy = shop.add_group(), shop.add_policy()
    network = shop.owner.create("neutron", "network")["id"]
    no_address, no_mac, lessened = (
        shop.port(**dead),
        shop.port(**dead),
        shop.port(**dead, security_groups=[group], qos_policy_id=policy),
    )
    no_network = shop.owner.create("neutron", "port", network_id=network, **dead)
    floating_ip = shop.add_floating_ip(port_id=lessened["id"])
    reclaim("--delete", no_address, no_mac, lessened, no_network)

    taker = shop.port(fixed_ips=no_address["fixed_ips"][:1])
    mac_taker = shop.port(mac_address=no_mac["mac_address"], fixed_ips=[])
    admin.update("floatingip", floating_ip["id"], port_id=taker["id"])
    for path in (
        f"/networks/{network}",
        f"/security-groups/{group}",
        f"/qos/policies/{policy}",
    ):
        admin.call("neutron", "DELETE", path)

    address = no_address["fixed_ips"][0]["ip_address"]
    reasons = {
        no_address["id"]: f"address {address} has been taken by port {taker['id']}",
        no_mac["id"]: f"has been taken by port {mac_taker['id']}",
        no_network["id"]: f"network {network} is gone",
    }
    lost = "security_groups,qos_policy_id,floating IP "
    for options, result in (((), "restorable"), (("--apply",), "partial")):
        run = command.restore(admin, *EVERYTHING, *options)
        refused = dict.fromkeys(reasons, "refused")
        assert run.column("Result") == {**refused, lessened["id"]: result}
        for port_id, reason in reasons.items():
            assert reason in run.rows[port_id]["Detail"]
        assert run.rows[lessened["id"]]["Not Restored"] == (
            lost + floating_ip["floating_ip_address"]
        )
        assert run.code == 1
    assert [write.command for write in command.writes] == ["POST"]
    # Not the default group, which would let in what the deleted one kept out.
    assert restored(admin, run, lessened)["security_groups"] == []


def test_a_member_restores_what_a_member_may(
    admin, shop, dead_server, reclaim, command
):
    full = shop.full_port(dead_server)
    reclaim("--delete", full)

    with command.neutron.intercept("PUT .*/tags", lambda e: e.reply(500)):
        broken = command.restore(shop.owner, *EVERYTHING, "--apply")
    assert (broken.code, broken.column("Result")) == (2, {full["id"]: "failed"})

    run = command.restore(shop.owner, *EVERYTHING, "--apply")
    assert (run.code, run.column("Result")) == (1, {full["id"]: "partial"})
    assert run.column("Current ID") == broken.column("Current ID")
    named = set(run.rows[full["id"]]["Not Restored"].split(","))
    before, after = lasting(full), lasting(restored(admin, run, full))
    derived = {"binding:vif_type", "binding:vif_details"}
    differing = {key for key in before if before[key] != after[key]}
    assert differing - derived == {"device_id", *named}
    assert named == {
        "binding:host_id",
        "binding:profile",
        "data_plane_status",
        "hints",
        "trusted",
    }


def test_a_create_that_commits_though_its_connection_drops(
    admin, shop, dead_server, reclaim, command
):
    port = shop.port(device_id=dead_server)
    reclaim("--delete", port)

    def drop(exchange):
        exchange.commit()
        exchange.reset()

    with command.neutron.intercept("POST /v2.0/ports", drop, times=1):
        broken = command.restore(admin, *EVERYTHING, "--apply")
    # Not "refused", which would say that nothing was changed.
    assert (broken.code, broken.column("Result")) == (2, {port["id"]: "failed"})

    run = command.restore(admin, *EVERYTHING, "--apply")
    assert (run.code, run.column("Result")) == (0, {port["id"]: "present"})
    assert lasting(restored(admin, run, port)) == lasting({**port, "device_id": ""})
