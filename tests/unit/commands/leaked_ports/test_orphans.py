"""States that the real services do not hold on demand."""

from datetime import datetime, timedelta, timezone
from unittest import mock

import pytest

from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.leaked_ports.access import Catalog, Cloud
from neutron_ovs_fix.commands.leaked_ports.classifier import Consent, Kind, Verdict
from neutron_ovs_fix.commands.leaked_ports.neutron import Attachments, Neutron
from neutron_ovs_fix.commands.leaked_ports.nova import Nova
from neutron_ovs_fix.commands.leaked_ports.orphans.search import search
from neutron_ovs_fix.commands.leaked_ports.reclaim import Reclaimer
from neutron_ovs_fix.commands.leaked_ports.records import Migration, PortRecord
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.leaked_ports.recorded import port_json, server

ON_HOST = {"OS-EXT-SRV-ATTR:host": "hypervisor"}
LONG_AGO = datetime(2020, 1, 1, tzinfo=timezone.utc)


@pytest.fixture
def cloud():
    """A live server's port, in a deleted project, with an inactive binding."""
    catalog = mock.Mock(Catalog)
    catalog.octavia.return_value = None
    keystone = catalog.keystone.return_value = mock.Mock(Service)
    keystone.listing.return_value = []
    keystone.lacks.return_value = True
    cloud = Cloud(mock.Mock(Nova), mock.Mock(Neutron), True, None, catalog)
    port = port_json("attached port")
    cloud.neutron.extensions = {"binding-extended", "revision-if-match"}
    cloud.neutron.outlines.return_value = [port]
    cloud.neutron.ports.return_value = [PortRecord.parse(port)]
    cloud.neutron.attachments.return_value = Attachments()
    cloud.neutron.address_pairs.return_value = []
    cloud.neutron.bindings.return_value = [
        {"host": "hypervisor", "status": "ACTIVE"},
        {"host": "other", "status": "INACTIVE"},
    ]
    cloud.nova.find.return_value = server("active server", **ON_HOST)
    cloud.nova.migrations.return_value = [Migration("error", LONG_AGO)]
    cloud.nova.has_down_cell.return_value = False
    return cloud


def look(cloud, *kinds, min_age=timedelta()):
    return search(cloud, kinds or (Kind.INACTIVE_BINDING,), min_age, lambda _: None)


def consents(cloud, *kinds):
    return [finding.consent for finding in look(cloud, *kinds).findings]


def test_a_port_is_reported_once_as_its_first_kind(cloud):
    (finding,) = look(cloud, Kind.INACTIVE_BINDING, Kind.PROJECT).findings
    assert (finding.kind, finding.consent) == (Kind.INACTIVE_BINDING, Consent.PORT_ID)
    assert [binding["host"] for binding in finding.bindings] == ["other"]


@pytest.mark.parametrize("status", ["queued", "running", "finished", "a new one"])
def test_a_migration_that_is_under_way_explains_a_binding(status, cloud):
    changed = datetime.now(timezone.utc) - timedelta(hours=23)
    cloud.nova.migrations.return_value.append(Migration(status, changed))
    assert consents(cloud) == []


def test_so_does_a_resize_that_waits_for_its_owner(cloud):
    waiting = server("active server", **ON_HOST, status="VERIFY_RESIZE")
    cloud.nova.find.return_value = waiting
    cloud.nova.migrations.return_value = [Migration("finished", LONG_AGO)]
    assert consents(cloud) == []


@pytest.mark.parametrize(
    ("statuses", "consent"),
    [
        (["accepted"], Consent.PORT_ID),
        (["completed", "running"], Consent.NEVER),
        (["a new one"], Consent.NEVER),
        (["running", "completed"], Consent.PORT_ID),
    ],
)
def test_a_migration_that_broke_off_long_ago_hides_nothing(statuses, consent, cloud):
    cloud.nova.migrations.return_value = [
        Migration(status, LONG_AGO + timedelta(days))
        for days, status in enumerate(statuses)
    ]
    assert consents(cloud) == [consent]


@pytest.mark.parametrize(
    "change",
    [
        {"status": "ERROR"},
        {"status": "UNKNOWN"},
        {"status": "MIGRATING"},
        {"OS-EXT-STS:task_state": "migrating"},
        {"OS-EXT-STS:power_state": 0},
    ],
)
def test_a_binding_stays_where_the_guest_may_be(change, cloud):
    cloud.nova.find.return_value = server("active server", **ON_HOST, **change)
    assert consents(cloud) == [Consent.NEVER]


def test_a_migration_that_has_just_ended_is_recent(cloud):
    now = datetime.now(timezone.utc)
    age = now - PortRecord.parse(port_json()).updated - timedelta(minutes=1)
    assert look(cloud, min_age=age).findings[0].verdict is Verdict.REVIEW
    cloud.nova.migrations.return_value.append(Migration("completed", now))
    assert look(cloud, min_age=age).findings[0].verdict is Verdict.RECENT


@pytest.mark.parametrize("owner", [None, server("active server")])
def test_a_binding_stays_unless_nova_shows_where_the_server_is(owner, cloud):
    cloud.nova.find.return_value = owner
    assert consents(cloud) == [Consent.NEVER]


def test_the_only_binding_stays(cloud):
    del cloud.neutron.bindings.return_value[0]
    assert consents(cloud) == [Consent.NEVER]


@pytest.mark.parametrize("kind", [Kind.INACTIVE_BINDING, Kind.PROJECT])
@pytest.mark.parametrize("owner", [None, server("server in a down cell")])
def test_a_down_cell_is_no_proof(kind, owner, cloud):
    cloud.nova.find.return_value = owner
    cloud.nova.has_down_cell.return_value = True
    assert consents(cloud, kind) == [Consent.NEVER]
    assert list(look(cloud, kind).untold) == [kind]


def test_a_project_that_keystones_listing_leaves_out(cloud):
    cloud.nova.find.return_value = server("deleted server")
    assert consents(cloud, Kind.PROJECT) == [Consent.PORT_ID]
    cloud.catalog.keystone().lacks.return_value = False
    assert consents(cloud, Kind.PROJECT) == []


def test_a_refusal_by_keystone_spoils_only_its_kind(cloud):
    cloud.catalog.keystone().listing.side_effect = Failure("HTTP 403")
    found = look(cloud, Kind.INACTIVE_BINDING, Kind.PROJECT)
    assert (len(found.findings), found.untold) == (1, {Kind.PROJECT: "HTTP 403"})


def test_detach_is_refused_for_a_binding(cloud, tmp_path):
    found = look(cloud)
    reclaimer = Reclaimer(cloud, found.context, True, tmp_path / "journal", 100)
    with pytest.raises(Failure, match="keeps the port"):
        reclaimer.run(found.findings, lambda _: None)
    cloud.neutron.detach.assert_not_called()
