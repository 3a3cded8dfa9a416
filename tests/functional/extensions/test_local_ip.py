"""The `local_ip` extension, judged by pings to the local IP."""

from types import SimpleNamespace

import pytest

from tests.functional.extensions.steps import left_by, lost_in
from tests.sandbox.processes import wait_for


@pytest.fixture
def guest(bench):
    guest, api = bench.host.boot(bench.network), bench.host.api
    local_ip = api.create("local_ips", "local_ip", network_id=bench.network)
    path = f"local_ips/{local_ip['id']}/port_associations"
    api.create(path, "port_association", fixed_port_id=guest.id)
    guest.local_ip = local_ip["local_ip_address"]
    yield guest
    guest.discard()


def answers(bench, guest):
    client = bench.witnesses[0]
    client.ip("neighbour flush dev eth0")
    return client.reaches(SimpleNamespace(address=guest.local_ip))


def test_a_local_ip_leaves_with_its_guest(bench, guest):
    wait_for(lambda: answers(bench, guest), "the local IP to answer", 30)
    left = left_by(bench, guest, guest.local_ip)
    assert bool(left) == (bench.host.agent.kind == "stock"), left


def test_a_local_ip_lasts_as_long_as_its_guest(bench, guest):
    lost = lost_in(bench, guest, lambda: answers(bench, guest))
    if bench.host.agent.kind == "stock":
        # The extension writes an association's flows once in each run of the agent, and
        # not at all if its port happens to be the network's first to be wired.
        assert set(lost) - {"restart_of_the_agent"} == {"restart_of_the_switch"}
    else:
        assert lost == []
