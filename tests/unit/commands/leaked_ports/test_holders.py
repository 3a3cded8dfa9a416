"""Ports as other services leave them, going by the sources of those services."""

import dataclasses
import uuid
from datetime import timedelta
from unittest import mock

import pytest

from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.leaked_ports.access import Catalog, Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import Consent, Kind
from neutron_ovs_fix.commands.leaked_ports.neutron import Neutron
from neutron_ovs_fix.commands.leaked_ports.nova import Nova
from neutron_ovs_fix.commands.leaked_ports.orphans.search import search
from neutron_ovs_fix.commands.leaked_ports.reclaim import Reclaimer, Result
from tests.unit.commands.leaked_ports.recorded import port_json, server
from tests.unit.commands.leaked_ports.test_api import answer

DEVICE = port_json()["device_id"]
FIXED_IPS = [{"ip_address": "198.51.100.19"}, {"ip_address": "2001:db8::a"}]
NODE = {
    "binding:vnic_type": "baremetal",
    "binding:host_id": str(uuid.uuid4()),
    "binding:vif_type": "binding_failed",
}
NOVAS = {"device_id": DEVICE, "device_owner": "compute:nova"}


@dataclasses.dataclass
class World:
    """A port of a deleted project, with no device unless it is given one."""

    fields: dict
    services: str = ""
    record: object = None
    neighbours: list = dataclasses.field(default_factory=list)

    def request(self, path, method, params, **_):
        assert method == "GET"
        port = port_json(**{"device_id": "", "fixed_ips": FIXED_IPS, **self.fields})
        ports = [port, *(self.neighbours if "network_id" in params else ())]
        extensions = [{"alias": "revision-if-match"}]
        return answer(200, {"port": port, "ports": ports, "extensions": extensions})

    @property
    def cloud(self):
        catalog, nova = mock.Mock(Catalog), mock.Mock(Nova)
        catalog.has.side_effect = self.services.split().__contains__
        catalog.shares_neutron.return_value = "another-nova" in self.services
        catalog.octavia.return_value = None
        catalog.keystone.return_value.listing.return_value = []
        nova.live_ids.return_value = nova.records.return_value = []
        nova.find.return_value = nova.show.return_value = self.record
        nova.has_down_cell.return_value = False
        neutron = Neutron(Service("Neutron", self.request, 1000), True)
        return Cloud(nova, neutron, True, None, catalog)

    def look(self, *kinds):
        return search(self.cloud, kinds or (Kind.PROJECT,), timedelta(), lambda _: None)

    def consents(self):
        """One for each kind that lists the port."""
        kinds = (Kind.SERVER, Kind.FAILED_BINDING, Kind.PROJECT)
        return {f.consent for kind in kinds for f in self.look(kind).findings}


def neighbour(address, device_id="a server"):
    pairs = [{"ip_address": address, "mac_address": "02-BF-0A-00-00-64"}]
    return {"id": "other", "device_id": device_id, "allowed_address_pairs": pairs}


HELD = {
    "a node without Nova": World(NODE),
    "a node with a smart NIC": World({**NODE, "binding:vnic_type": "smart-nic"}),
    "a node that is being rescued": World({"binding:vnic_type": "baremetal"}),
    "a node that has outlived its server": World({**NODE, **NOVAS}, record=server()),
    "a share server": World({"device_owner": "manila:share", "device_id": DEVICE}),
    "a database": World({"name": f"trove-{DEVICE}"}, "database"),
    "a capsule": World({"device_owner": "compute:zun", "device_id": DEVICE}),
    "a pod": World({"device_owner": "compute:kuryr", "device_id": DEVICE}),
    "a pool of Kuryr's": World({"device_owner": "compute:kuryr"}),
    "a stopped container": World({"device_id": DEVICE}, "application-container"),
    "a Docker endpoint": World({"device_id": "3f" * 32}),
    "an address of Kuryr's": World({"name": "kuryr-unbound-port"}),
    "a port lent to Kuryr": World({"tags": ["kuryr.port.existing"]}),
    "another region's server": World(NOVAS, "another-nova"),
    "an OVN load balancer": World({"name": f"ovn-lb-vip-additional-1-{DEVICE}"}),
    "a virtual IP": World({}, neighbours=[neighbour("198.51.100.19")]),
    "a virtual IP in a range": World({}, neighbours=[neighbour("198.51.100.17/28")]),
    "a virtual IP, spelt otherwise": World(
        NOVAS, neighbours=[neighbour("2001:DB8:0::0A/128")]
    ),
}
FREE = {
    "a bare port": World({}, "database application-container another-nova"),
    "a node that was torn down": World(
        {"binding:vnic_type": "baremetal", **NOVAS}, record=server()
    ),
    "Trove's name, and no Trove": World({"name": f"trove-{DEVICE}"}),
    "an archived server's": World(NOVAS, "application-container"),
    "a deleted server's, in the zone zun": World(
        {"device_id": DEVICE, "device_owner": "compute:zun", "name": "db"},
        "application-container another-nova",
        server(),
    ),
    "a pair of another address": World({}, neighbours=[neighbour("198.51.100.1")]),
    "a pair of an idle port": World({}, neighbours=[neighbour("198.51.100.19", "")]),
    "a server's, beside an appliance": World(
        NOVAS, neighbours=[neighbour("0.0.0.0/0")]
    ),
}


@pytest.mark.parametrize("name", HELD)
def test_no_kind_offers_a_port_that_is_held(name):
    assert HELD[name].consents() == {Consent.NEVER}


@pytest.mark.parametrize("name", FREE)
def test_what_only_looks_held_is_still_offered(name):
    assert max(FREE[name].consents()) is Consent.PORT_ID


def test_a_holder_that_comes_after_the_scan(tmp_path):
    world = World({})
    found = world.look()
    world.neighbours.append(neighbour("198.51.100.19"))
    reclaimer = Reclaimer(world.cloud, found.context, False, tmp_path / "journal", 100)
    reclaimer.run(found.findings, lambda _: None)
    assert list(reclaimer.results.values()) == [Result.CHANGED]
