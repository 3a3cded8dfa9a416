"""Nova and Neutron are read at once, so their listings may disagree."""

from datetime import timedelta
from unittest import mock

import pytest

from neutron_ovs_fix.commands.leaked_ports.access import Cloud
from neutron_ovs_fix.commands.leaked_ports.neutron import Attachments, Neutron
from neutron_ovs_fix.commands.leaked_ports.nova import Nova
from neutron_ovs_fix.commands.leaked_ports.scan import scan
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.leaked_ports.recorded import port, port_json, server


def cloud_with(name):
    """One port, and a Nova that knows no server."""
    cloud = Cloud(mock.Mock(Nova), mock.Mock(Neutron), True, None)
    cloud.neutron.outlines.return_value = [port_json(name)]
    cloud.neutron.ports.side_effect = lambda ids: [port(name) for _ in ids]
    cloud.neutron.attachments.return_value = Attachments()
    cloud.nova.live_ids.return_value = []
    cloud.nova.records.return_value = []
    cloud.nova.show.return_value = None
    cloud.nova.has_down_cell.return_value = False
    return cloud


def findings(cloud):
    return scan(cloud, timedelta(), lambda _: None).findings


def test_a_server_that_the_listing_missed_is_asked_for():
    cloud = cloud_with("attached port")
    assert len(findings(cloud)) == 1
    cloud.nova.show.return_value = server("active server")
    assert findings(cloud) == []


def test_a_listed_server_is_not_unknown():
    cloud = cloud_with("leaked port")
    assert len(findings(cloud)) == 1
    cloud.nova.live_ids.return_value = [port().device_id]
    assert findings(cloud) == []


def test_a_listing_that_breaks_off_fails_the_scan():
    def live_ids(_):
        yield port("attached port").device_id
        raise Failure("page 2")

    cloud = cloud_with("attached port")
    cloud.nova.live_ids = live_ids
    with pytest.raises(Failure, match="page 2"):
        findings(cloud)
