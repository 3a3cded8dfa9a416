"""Journals that earlier releases wrote, read with Debian 12's clients."""

import json
from pathlib import Path

import pytest

from tests.functional.leaks.comparison import lasting, restored
from tests.functional.leaks.long.furnished import Furnisher
from tests.sandbox.compute.settings import HOST

JOURNALS = Path(__file__).parents[3] / "unit/commands/leaked_ports"


@pytest.fixture
def shop(admin, add_floating_ip):
    """A new network, on which the journal's addresses are free."""
    shop = Furnisher(admin, add_floating_ip)
    shop.add_floating_ip()  # This gives the network its router.
    return shop


@pytest.fixture
def restore(admin, shop, old_python, command):
    def restore(name):
        """Move a journal to this cloud by its IDs. Return its lines, and the run."""
        text = (JOURNALS / name).read_text()
        for old, new in counterparts(shop, map(json.loads, text.splitlines())).items():
            text = text.replace(old, new)
        (command.home / name).write_text(text)
        command.python = old_python
        options = ("--journal", name, "--since", "2000-01-01", "--apply")
        lines = list(map(json.loads, text.splitlines()))
        return lines, command.restore(admin, *options)

    return restore


def counterparts(shop, lines):
    """Make what the lines refer to. Return the new ID for each old one."""
    ids = {}
    for line in lines:
        port = line["port"]
        ids[port["project_id"]] = shop.owner.project_id
        ids[port["network_id"]] = shop.owner.network_id
        ids.update(zip((a["subnet_id"] for a in port["fixed_ips"]), shop.subnets))
        ids.update((group, shop.add_group()) for group in port["security_groups"])
        if port["qos_policy_id"]:
            ids[port["qos_policy_id"]] = shop.policy
        for floating_ip in line.get("floating_ips", ()):
            ids[floating_ip["id"]] = shop.add_floating_ip()["id"]
        for rule in line.get("port_forwardings", ()):
            ids[rule["floatingip_id"]] = shop.add_floating_ip()["id"]
        kept = {}
        if line["action"] == "detach":
            # Those releases left the DNS name and the profile on the port.
            kept = {key: port[key] for key in ("dns_name", "binding:profile")}
        elif line["action"] == "delete-binding":
            kept = {key: port[key] for key in ("device_id", "device_owner")}
            kept["binding:host_id"] = HOST
        if kept:
            ids[port["id"]] = shop.port(fixed_ips=[], **kept)["id"]
    return ids


def assert_restored(admin, run, deleted, detached):
    for port in deleted:
        assert lasting(restored(admin, run, port)) == lasting({**port, "device_id": ""})
    attached = admin.show("neutron", "port", detached["id"])
    for key in ("device_id", "device_owner", "binding:host_id", "binding:profile"):
        assert attached[key] == detached[key]
    assert attached["device_id"]


def test_the_first_releases(admin, restore):
    lines, run = restore("journal-c6f5a08.jsonl")
    full, plain, detached = (line["port"] for line in lines)
    assert run.column("Result") == {
        full["id"]: "partial",
        plain["id"]: "restored",
        detached["id"]: "restored",
    }
    assert run.rows[full["id"]]["Not Restored"] == "floating IP"
    assert_restored(admin, run, [full, plain], detached)


def test_one_with_lines_of_versions_1_and_2(admin, restore):
    lines, run = restore("journal-38f9dc7.jsonl")
    full, forwarded, detached, migrated = (line["port"] for line in lines)
    assert (run.code, list(run.column("Result").values())) == (0, ["restored"] * 4)
    assert_restored(admin, run, [full, forwarded], detached)

    new_ids = run.column("Current ID")
    floating_ip = admin.show("neutron", "floatingip", lines[0]["floating_ips"][0]["id"])
    assert floating_ip["port_id"] == new_ids[full["id"]]
    forwarding = lines[1]["port_forwardings"][0]["floatingip_id"]
    path = f"/floatingips/{forwarding}/port_forwardings"
    rules = admin.call("neutron", "GET", path)["port_forwardings"]
    assert [r["internal_port_id"] for r in rules] == [new_ids[forwarded["id"]]] * 2
    (binding,) = lines[3]["bindings"]
    assert admin.bindings(migrated["id"])[binding["host"]] == binding
