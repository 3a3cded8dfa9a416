"""The kinds that --kind asks for, among ports that only look like them."""

import uuid

import pytest
from neutron.common.utils import get_dhcp_agent_device_id

from tests.functional.leaks.command import naming
from tests.functional.leaks.comparison import lasting, restored
from tests.sandbox.compute.settings import BLINKERED, HOST, OTHER_HOST

ALL = ("--kind", "all")


class Scene:
    def __init__(self, cloud):
        self.cloud, self.admin = cloud, cloud.admin
        self.owner = self.admin.add_tenant()
        self.server = self.owner.boot()
        #: Each is description -> (port, kind). Those that are quiet have no kind.
        self.takeable, self.listed, self.quiet = {}, {}, {}

    def port(self, host=None, active=False, **fields):
        bound = {"binding:host_id": host} if host else {}
        fields = {**self.owner.placement(), **bound, **fields}
        port_id = self.admin.create("neutron", "port", **fields)["id"]
        if active:
            self.cloud.set_active(port_id)
        return port_id

    def servers_port(self, host, **fields):
        device = {"device_id": self.server, "device_owner": "compute:nova"}
        return self.port(host, **device, **fields)

    def bind(self, port_id, host):
        body = {"binding": {"host": host, "profile": {"note": "left behind"}}}
        self.admin.call("neutron", "POST", f"/ports/{port_id}/bindings", json=body)
        return port_id

    def router(self, outside, **fields):
        """Return the IDs of a router, its gateway port and its interface."""
        gateway = {"external_gateway_info": {"network_id": outside}}
        router = self.admin.create("neutron", "router", **gateway, **fields)["id"]
        (gateway_port,) = self.admin.ports(device_id=router)
        interface = {"port_id": self.port(**fields)}
        path = f"/routers/{router}/add_router_interface"
        self.admin.call("neutron", "PUT", path, json=interface)
        return router, gateway_port["id"], interface["port_id"]

    def add_routers(self, outside):
        _, gateway, interface = self.router(outside)
        self.quiet["a router's gateway"] = gateway, None
        self.quiet["a router's interface"] = interface, None
        self.quiet["reserved for a router"] = (
            self.port(device_owner="network:router_interface"),
            None,
        )
        router, gateway, interface = self.router(outside)
        self.cloud.sql(f"DELETE FROM neutron.routers WHERE id = '{router}'")
        self.takeable["a lost router's gateway"] = gateway, "router"
        self.takeable["a lost router's interface"] = interface, "router"

    def add_agents(self):
        def dhcp(host, **fields):
            device_id = get_dhcp_agent_device_id(self.owner.network_id, host)
            return self.port(device_owner="network:dhcp", device_id=device_id, **fields)

        def gateway(agent):
            owner = "network:floatingip_agent_gateway"
            return self.port(device_owner=owner, device_id=agent)

        add = self.cloud.add_agent
        add("DHCP agent", "alive.example.org")
        add("DHCP agent", "dead", heartbeat="'2000-01-01'")
        self.quiet["a DHCP agent's"] = dhcp("alive"), None
        self.quiet["a dead DHCP agent's"] = dhcp("dead"), None
        self.quiet["an L3 agent's"] = gateway(add("L3 agent", "alive")), None
        for device_id in ("reserved_dhcp_port", f"ovnmeta-{self.owner.network_id}"):
            port = self.port(device_owner="network:dhcp", device_id=device_id)
            self.quiet[device_id] = port, None
        # The host keeps its Open vSwitch agent, which must not count.
        gone = [add("DHCP agent", HOST), add("L3 agent", HOST)]
        self.takeable["a removed DHCP agent's"] = dhcp(HOST, active=True), "dhcp"
        self.takeable["a removed L3 agent's"] = gateway(gone[1]), "router"
        for agent in gone:
            self.admin.call("neutron", "DELETE", f"/agents/{agent}")

    def add_bindings(self):
        failed, inactive = "failed-binding", "inactive-binding"
        self.quiet["bound"] = self.servers_port(HOST), None
        self.quiet["unbound"] = self.port(), None
        self.takeable["failed, of nobody"] = self.port("nowhere"), failed
        self.listed["failed, of a server"] = self.servers_port("nowhere"), failed
        self.listed["failed, of a node"] = (
            self.port("nowhere", device_owner="baremetal:none"),
            failed,
        )
        left = self.bind(self.servers_port(HOST), OTHER_HOST)
        self.takeable["left behind"] = left, inactive
        needed = self.bind(self.servers_port(OTHER_HOST), HOST)
        self.listed["inactive where the server is"] = needed, inactive

    def add_projects(self, outside):
        def project():
            fields = {"name": uuid.uuid4().hex, "domain_id": "default"}
            return self.admin.create("keystone", "project", **fields)["id"]

        gone, disabled = project(), project()
        of_gone = {"project_id": gone}
        self.quiet["a disabled project's"] = self.port(project_id=disabled), None
        self.takeable["a deleted project's"] = self.port(**of_gone), "project"
        *_, interface = self.router(outside, **of_gone)
        for name, port in {
            "on a server": self.servers_port(HOST, **of_gone),
            "on a router": interface,
            "plugged in": self.port(HOST, active=True, **of_gone),
            "on a share": self.port(device_owner="manila:share", **of_gone),
        }.items():
            self.listed[f"a deleted project's, {name}"] = port, "project"
        path, off = f"/projects/{disabled}", {"project": {"enabled": False}}
        self.admin.call("keystone", "PATCH", path, json=off)
        self.admin.call("keystone", "DELETE", f"/projects/{gone}")

    def snapshot(self, *groups):
        ids = [port for group in groups for port, _ in group.values()]
        return {port["id"]: port for port in self.admin.ports(id=ids)}


@pytest.fixture(scope="module")
def scene(cloud, outside):
    scene = Scene(cloud)
    scene.add_routers(outside)
    scene.add_agents()
    scene.add_bindings()
    scene.add_projects(outside)
    return scene


def test_none_is_listed_or_changed_unless_asked_for(scene, admin, command):
    ours = scene.snapshot(scene.takeable, scene.listed, scene.quiet)
    run = command(admin, "--delete", "--include-compute-ports", "-f", "csv")
    assert run.out.splitlines()[0].endswith('"Result","Evidence"')
    assert [port_id for port_id in ours if port_id in run.out] == []
    assert scene.snapshot(scene.takeable, scene.listed, scene.quiet) == ours


@pytest.mark.usefixtures("each_sdk")
def test_each_is_found_and_none_changed_unless_named(scene, admin, command):
    before = scene.snapshot(scene.takeable, scene.listed, scene.quiet)
    run = command(admin, *ALL, "--delete", "--include-compute-ports")
    for group, needs in ((scene.takeable, "port"), (scene.listed, "")):
        found = {
            name: tuple(
                run.rows.get(port, {}).get(c) for c in ("Kind", "Verdict", "Needs")
            )
            for name, (port, _) in group.items()
        }
        assert found == {name: (k, "review", needs) for name, (_, k) in group.items()}
    assert [name for name, (port, _) in scene.quiet.items() if port in run.rows] == []
    assert scene.snapshot(scene.takeable, scene.listed, scene.quiet) == before
    assert run.code == 0, run.err


def test_look_alikes_stay_even_when_named(scene, admin, command):
    ports = scene.snapshot(scene.listed, scene.quiet)
    run = command(admin, *ALL, "--delete", *naming(ports))
    assert run.err.count(" must stay.") == len(scene.listed)
    assert run.err.count(" is of no kind that was scanned") == len(scene.quiet)
    assert (run.code, command.writes) == (2, [])


def test_a_missing_right_or_service_is_no_proof(scene, admin, command):
    octavias = scene.port(device_owner="Octavia", device_id=f"lb-{uuid.uuid4()}")
    run = command(admin.add_tenant("admin", BLINKERED), *ALL)
    admin.call("neutron", "DELETE", f"/ports/{octavias}")
    for kind in ("router", "dhcp", "load-balancer", "inactive-binding"):
        assert f"Could not tell for the kind {kind}." in run.err
        assert kind not in run.column("Kind").values()
    assert "failed-binding" in run.column("Kind").values()
    assert run.code == 2

    run = command(scene.owner, "--kind", "project")
    assert (run.code, run.rows) == (2, {})
    assert "It needs an admin's credentials" in run.err


def test_the_proof_is_checked_again(scene, cloud, admin, command):
    first, _ = scene.takeable.pop("a removed L3 agent's")
    port_id, _ = scene.takeable["a removed DHCP agent's"]
    agents = []

    def come_back(exchange):
        agents.append(cloud.add_agent("DHCP agent", HOST))
        exchange.relay()

    kinds = ("--kind", "router", "--kind", "dhcp")
    with command.neutron.intercept("DELETE", come_back):
        run = command(admin, *kinds, "--delete", *naming([first, port_id]))
    admin.call("neutron", "DELETE", f"/agents/{agents[0]}")
    assert [run.rows[p]["Result"] for p in (first, port_id)] == ["deleted", "changed"]


def test_each_goes_when_named_and_comes_back(scene, admin, command):
    others = scene.snapshot(scene.listed, scene.quiet)
    before = scene.snapshot(scene.takeable)
    migrated, _ = scene.takeable["left behind"]
    bindings = admin.bindings(migrated)

    run = command(admin, *ALL, "--delete", *naming(before))
    results = {port_id: run.rows[port_id]["Result"] for port_id in before}
    assert results == {**dict.fromkeys(before, "deleted"), migrated: "binding-deleted"}
    (kept,) = scene.snapshot(scene.takeable).values()
    assert (kept["id"], lasting(kept)) == (migrated, lasting(before[migrated]))
    assert admin.bindings(migrated) == {HOST: bindings[HOST]}
    assert scene.snapshot(scene.listed, scene.quiet) == others

    run = command.restore(admin, *naming(before), "--apply")
    assert run.column("Result") == dict.fromkeys(before, "restored"), run.out
    assert admin.bindings(migrated) == bindings
    for old in before.values():
        assert lasting(restored(admin, run, old), "status") == lasting(old, "status")
