"""Which entries are undone, and in what order. Neutron is only read here."""

import argparse
import json

import pytest

from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.leaked_ports.restore import command, fields
from neutron_ovs_fix.commands.leaked_ports.restore.restorer import Restorer
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.leaked_ports.recorded import port_json
from tests.unit.commands.leaked_ports.test_api import answer

PORT = port_json(security_groups=[])


@pytest.fixture
def choose(tmp_path):
    """Journal each (hour, action, port ID), and read what the options choose."""

    def choose(lines, *options):
        path = tmp_path / "journal"
        with path.open("w") as file:
            for hour, action, port_id in lines:
                entry = {"version": 1, "time": f"2026-01-01T{hour}:00:00Z"}
                entry.update(action=action, evidence="", port={**PORT, "id": port_id})
                print(json.dumps(entry), file=file)
        parser = argparse.ArgumentParser()
        command._add_options(parser)
        options = ["--journal", str(path), *(options or ["--since", "2026-01-01"])]
        return command._read(parser.parse_args(options)).entries

    return choose


def plan(entries, *existing):
    """Restore without --apply, where the network has no ports but the detached ones."""
    answers = {
        f"/networks/{PORT['network_id']}": {"network": {}},
        "/subnets": {"subnets": [{"id": PORT["fixed_ips"][0]["subnet_id"]}]},
        "/ports": {"ports": []},
    }
    for port_id in existing:
        answers[f"/ports/{port_id}"] = {
            "port": {**PORT, "id": port_id, "device_id": ""}
        }

    def request(path, method, **_):
        assert method == "GET"
        return answer(200, answers[path]) if path in answers else answer(404, {})

    restorer = Restorer(Service("Neutron", request, 1000), apply=False)
    outcomes = restorer.run(entries, lambda _: None)
    return [(o.entry.port.id, o.entry.action, o.result.value) for o in outcomes]


LINES = [(10, "delete", "a"), (11, "delete", "b"), (12, "delete", "c")]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ("--since 2026-01-01T11:00:00Z", "bc"),
        ("--until 2026-01-01T11:00", "ab"),
        ("--since 2026-01-01T12:30+02:00 --until 2026-01-01T11:59:59", "b"),
        ("--since 2026-01-02", ""),
        ("--port c --port a", "ac"),
    ],
)
def test_choosing(options, chosen, choose):
    entries = choose(LINES, *options.split())
    assert "".join(entry.port.id for entry in entries) == chosen


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--port a --port b --since 2026-01-01T11:00", "in that time for port a\\."),
        ("--since 2026-01-02 --until 2026-01-01", "later than --until"),
    ],
)
def test_one_bad_choice_refuses_all(options, message, choose):
    with pytest.raises(Failure, match=message):
        choose(LINES, *options.split())


def test_an_address_goes_to_the_port_that_had_it_last(choose):
    assert plan(choose([(10, "delete", "a"), (10, "delete", "b")])) == [
        ("b", "delete", "restorable"),
        ("a", "delete", "refused"),
    ]


def test_a_line_is_only_an_attempt(choose):
    entries = choose([(10, "detach", "a"), (11, "delete", "a"), (11, "delete", "a")])
    assert plan(entries) == [("a", "delete", "restorable")]
    assert plan(entries, "a") == [("a", "detach", "restorable")]
    assert plan(entries[1:], "a") == [("a", "delete", "present")]


def test_no_attempt_to_create_a_port_leaves_out_its_security_groups():
    attempts = list(fields.creations(fields.settable({**PORT, "of_the_future": 1})))
    assert [body["security_groups"] for body in attempts] == [[]] * len(attempts)
    assert ["of_the_future" in body for body in attempts[:2]] == [True, False]


@pytest.mark.parametrize(
    ("name", "one", "other", "same"),
    [
        ("mac_address", "02-BF-0A-00-00-64", "02:bf:0a:00:00:64", True),
        ("mac_address", "02-BF-0A-00-00-64", "02:bf:0a:00:00:65", False),
        (
            "allowed_address_pairs",
            [{"ip_address": "2001:DB8:0::1", "mac_address": "02bf.0a00.0064"}],
            [{"ip_address": "2001:db8::1/128", "mac_address": "02:bf:0a:00:00:64"}],
            True,
        ),
        ("fixed_ips", [{"ip_address": "::1"}], [{"ip_address": "0.0.0.1"}], False),
        ("tags", ["a", "b"], ["b", "a"], True),
        ("name", "DB", "db", False),
    ],
)
def test_fields_are_compared_by_value(name, one, other, same):
    assert fields.same(name, one, other) is same


def test_a_restored_port_gives_up_the_mac_of_a_hypervisors_card():
    card = {"binding:profile": {"device_mac_address": "b4:96:91:34:f4:36"}}
    port = port_json("attached port", mac_address="b4:96:91:34:f4:36", **card)
    wanted = fields.without_server(port)
    assert wanted["mac_address"] == "fa:16:3e:4e:07:c5"
    assert wanted["binding:profile"] == {}
