"""A captured host beside an API that lists its ports. The real one is in functional."""

import pytest

from neutron_ovs_fix.commands.audit.faults.survey import Surveyor
from neutron_ovs_fix.commands.audit.model.snapshot import Placement
from neutron_ovs_fix.commands.audit.read.cloud import Cloud
from tests.unit.commands.audit.hosts import HEALTHY, change_row, filtered_guest, read

UNKNOWN_ID = "0b0b0b0b-0000-4000-8000-000000000000"
SPELLINGS = [
    *("02:00:00:00:00:AA", "02-00-00-00-00-AA", "2:0:0:0:0:aa", "0200.0000.00aa"),
    *("200:0:aa", "020000-0000aa", "0200000000AA", "200000000aa"),
]


class Api(Cloud):
    def __init__(self, snapshot, pair="02:00:00:00:00:aa"):
        self.listed = [
            self.port(row.port_id, row.mac, "here", pair, row.is_open)
            for row in snapshot.interfaces
            if row.port_id
        ]

    @staticmethod
    def port(port_id, mac, host, pair=None, enabled=True):
        return {
            "id": port_id,
            "mac_address": mac,
            "fixed_ips": [],
            "status": "ACTIVE",
            "device_owner": "compute:nova",
            "device_id": "server",
            "admin_state_up": enabled,
            "port_security_enabled": False,
            "binding:host_id": host,
            "binding:vif_type": "ovs",
            "allowed_address_pairs": [
                {"mac_address": pair, "ip_address": "198.18.200.1"}
            ]
            if pair
            else [],
        }

    def _list(self, path, fields=(), **query):
        if path == "/agents":
            return iter([{"host": query["host"], "alive": True}])
        return (p for p in self.listed if all(p[k] in v for k, v in query.items()))


@pytest.fixture(params=HEALTHY, ids=lambda path: path.name)
def host(request):
    return read(request.param)


@pytest.mark.parametrize("pair", SPELLINGS)
def test_an_address_pair_in_any_spelling_is_no_leftover(host, pair):
    found = Surveyor(Api(host, pair), None).survey(host, "here")
    assert found.answer
    assert not found


def test_a_pair_that_the_cloud_no_longer_has_is_one(host):
    found = Surveyor(Api(host, None), None).survey(host, "here")
    assert {stale.claim.mac for stale in found.leftovers.flows} == {"02:00:00:00:00:aa"}


def test_a_row_may_spell_its_mac_as_the_api_does(host, tmp_path, request):
    for file in request.node.callspec.params["host"].iterdir():
        text = file.read_text()
        for mac in filter(None, (row.mac for row in host.interfaces)):
            text = text.replace(f'"{mac}"', f'"{mac.upper().replace(":", "-")}"')
        (tmp_path / file.name).write_text(text)
    assert read(tmp_path).interfaces == host.interfaces


@pytest.mark.parametrize("bridge", ["br-phys", None])
@pytest.mark.parametrize("ofport", [77, -1])
def test_a_guest_of_libvirt_s_alone_is_of_no_deleted_port(bridge, ofport):
    host = read(HEALTHY[0])
    api, place = Api(host), Placement(bridge, frozenset(), tag=0)
    fields = {"port_id": UNKNOWN_ID, "mac": "52:54:00:00:00:01", "ofport": ofport}
    host.interfaces.append(
        filtered_guest(host)._replace(name="vnet0", place=place, **fields)
    )
    found = Surveyor(api, None).survey(host, "here")
    assert found.answer
    assert found.problems == []


@pytest.mark.parametrize("name", ["o-hm0", "tap0b0b0b0b-00"])
def test_a_row_that_the_agent_has_wired_is(name):
    host = read(HEALTHY[0])
    api, guest = Api(host), filtered_guest(host)
    api.listed = [port for port in api.listed if port["id"] != guest.port_id]
    change_row(host, guest, name=name, port_id=UNKNOWN_ID)
    (problem,) = Surveyor(api, None).survey(host, "here").problems
    assert (problem.kind, problem.subject) == ("deleted_port", name)


@pytest.mark.parametrize("others", [0, 3])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_another_host_s_name_is_refused(host, others, is_stopped):
    api = Api(host)
    api.listed += [
        Api.port(f"{n}", "02:00:00:00:00:01", "there") for n in range(others)
    ]
    for row in [row for row in host.interfaces if row.port_id and is_stopped]:
        change_row(host, row, ofport=-1)
    found = Surveyor(api, "there").survey(host, "here")
    assert "does not seem to be there" in host.damage[0]
    assert found.problems == []


def test_an_evacuated_host_is_believed_by_its_own_name(host):
    api = Api(host)
    for port in api.listed:
        port["binding:host_id"] = "there"
    found = Surveyor(api, None).survey(host, "here")
    assert {problem.kind for problem in found.problems} == {"unbound_port"}


def test_another_region_s_host_of_the_same_name_confirms_no_deletion(host):
    api = Api(host)
    api.listed = [Api.port(UNKNOWN_ID, "02:00:00:00:00:01", "here")]
    for row in [row for row in host.interfaces if row.port_id]:
        change_row(host, row, ofport=-1)
    found = Surveyor(api, None).survey(host, "here")
    assert (found.answer, found.problems) == (None, [])
