"""What the real services will not do on demand. The rest is in the functional tests."""

from datetime import datetime, timedelta, timezone
from unittest import mock

import pytest

from neutron_ovs_fix.commands.api.service import HttpError
from neutron_ovs_fix.commands.leaked_ports.access import Catalog, Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import Context, Suspect, classify
from neutron_ovs_fix.commands.leaked_ports.neutron import Neutron
from neutron_ovs_fix.commands.leaked_ports.nova import Nova
from neutron_ovs_fix.commands.leaked_ports.reclaim import Reclaimer, Result
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.leaked_ports.recorded import port, port_json, server
from tests.unit.commands.leaked_ports.test_api import answer

CONTEXT = Context(datetime(2026, 2, 1, tzinfo=timezone.utc), timedelta(), True, False)


@pytest.fixture
def cloud():
    catalog = mock.Mock(Catalog)
    catalog.has.return_value = catalog.shares_neutron.return_value = False
    cloud = Cloud(mock.Mock(Nova), mock.Mock(Neutron), True, None, catalog)
    cloud.nova.show.return_value = None
    cloud.neutron.extensions = {"revision-if-match"}
    cloud.neutron.attachments_of.return_value = ()
    cloud.neutron.address_pairs.return_value = []
    cloud.neutron.show.side_effect = lambda port_id: port_json(id=port_id)
    return cloud


@pytest.fixture
def reclaim(cloud, tmp_path):
    def reclaim(owner, count=1, cap=100):
        suspects = [Suspect(port(id=str(n)), owner, (), True) for n in range(count)]
        reclaimer = Reclaimer(cloud, CONTEXT, False, tmp_path / "journal", cap)
        reclaimer.run([classify(s, CONTEXT) for s in suspects], lambda _: None)
        return list(reclaimer.results.values())

    return reclaim


def refusal(status):
    return HttpError("DELETE", answer(status, ""))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (server(), server("active server")),
        (server(), server("server in a down cell")),
        (None, server("active server")),
        (server("active server"), server("active server", addresses={})),
        (server("active server"), None),
    ],
)
def test_the_server_is_checked_again(before, after, cloud, reclaim):
    cloud.nova.show.return_value = after
    assert reclaim(before) == [Result.CHANGED]
    cloud.neutron.delete.assert_not_called()


def test_nothing_goes_where_if_match_is_ignored(cloud, reclaim):
    cloud.neutron.extensions = set()
    with pytest.raises(Failure, match="revision-if-match"):
        reclaim(server())
    cloud.neutron.delete.assert_not_called()


def test_a_refusal_neither_stops_the_run_nor_uses_the_cap(cloud, reclaim):
    cloud.neutron.delete.side_effect = [refusal(403), refusal(409), None]
    results = reclaim(server(), count=4, cap=1)
    assert results == [Result.FAILED, Result.FAILED, Result.DELETED, Result.CAPPED]


def test_a_delete_of_unknown_fate_stops_the_run(cloud, reclaim):
    cloud.neutron.delete.side_effect = refusal(504)
    assert reclaim(server(), count=2) == [Result.FAILED, Result.SKIPPED]


@pytest.mark.parametrize("error", [TypeError("null"), KeyboardInterrupt()])
def test_no_error_loses_the_results_so_far(error, cloud, reclaim):
    cloud.neutron.attachments_of.side_effect = [(), error]
    results = reclaim(server(), count=3)
    assert results == [Result.DELETED, Result.FAILED, Result.SKIPPED]


def test_retries_end(cloud, reclaim):
    cloud.neutron.delete.side_effect = refusal(429)
    with mock.patch("time.sleep"):
        assert reclaim(server()) == [Result.FAILED]
    assert cloud.neutron.delete.call_count == 7
