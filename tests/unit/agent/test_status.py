"""Which wrong statuses on the server the agent corrects, and which it leaves."""

from types import SimpleNamespace

import pytest
from neutron.agent.resource_cache import RemoteResourceCache
from neutron.objects.ports import Port, PortBinding
from oslo_config import cfg

from neutron_ovs_fix.extras.agent import FullAgent
from neutron_ovs_fix.simulation.host import Host
from tests.unit.agent.steps import id_of, on_call, plug, repairs, time_out


def make_active(host, port_id, /, **fields):
    """In the server, and in the agent's cache of it."""
    binding = {
        "host": cfg.CONF.host,
        "status": "ACTIVE",
        "vif_type": "ovs",
        "vnic_type": "normal",
        "profile": None,
        **fields,
    }
    host.server.status[port_id] = "ACTIVE"
    cache = host.server.remote_resource_cache
    cache.get_resource_by_id.return_value = SimpleNamespace(
        status=fields.get("port_status", "ACTIVE"),
        device_owner=fields.get("device_owner", "compute:nova"),
        bindings=[SimpleNamespace(**binding)],
    )


def listed_at_the_start(host, *port_ids):
    ports = [{"id": port_id, "status": "ACTIVE"} for port_id in port_ids]
    host.server.get_ports_by_vnic_type_and_host = lambda *_: ports


def pushed_later(host, port_id):
    host.settle()
    host.agent.port_update(None, port={"id": port_id})


def reports_for(tell, bridge=None, **fields):
    with Host(FullAgent) as host:
        port_id = host.new_port()
        if bridge:
            plug(host, 5, port_id, bridge=bridge)
        make_active(host, port_id, **fields)
        tell(host, port_id)
        host.settle()
        return [status for _id, status in host.server.reports], repairs(host)


@pytest.mark.parametrize("vif_type", ["ovs", "vhostuser"])
def test_a_port_that_left_before_the_start_is_reported_down(vif_type):
    found = reports_for(listed_at_the_start, vif_type=vif_type)
    assert found == (["DOWN"], {"stale_status": 1})


def test_of_several_listed_ports_only_the_absent_one_is_reported_down():
    with Host(FullAgent) as host:
        absent, trunk_parent = host.new_port(), host.new_port()
        plug(host, 1, trunk_parent, bridge="tbr-1")
        live = plug(host, 5)
        make_active(host, absent)  # The cache gives this answer for every port.
        listed_at_the_start(host, absent, trunk_parent, id_of(live))
        host.settle()
        assert [r for r in host.server.reports if r[1] == "DOWN"] == [(absent, "DOWN")]
        assert repairs(host)["stale_status"] == 1


@pytest.mark.parametrize("timeouts", [0, 2])
def test_an_up_report_that_takes_effect_after_the_port_left_is_undone(host, timeouts):
    row = host.boot(5)
    host.deliver(host.ovsdb.delete(row))
    host.settle()
    make_active(host, id_of(row))
    pushed_later(host, id_of(row))
    on_call(host, "status", time_out, times=timeouts)
    host.settle()
    assert host.problems() == set()


def test_its_push_outlives_an_iteration_that_loses_ovsdb(host, monkeypatch):
    def disconnect():
        monkeypatch.undo()
        host.ovsdb.connected = False
        return set()

    port_id = host.new_port()
    make_active(host, port_id)
    pushed_later(host, port_id)
    # Neutron calls this just before it drops the pushes for ports that it lacks.
    monkeypatch.setattr(host.agent, "check_changed_vlans", disconnect)
    host.iterate(2)
    assert not host.ovsdb.connected
    host.ovsdb.connected = True
    host.settle()
    assert host.server.reports == [(port_id, "DOWN")]


class CachedPort:
    """One port in Neutron's cache, which passes on a push only if it differs."""

    def __init__(self, host):
        self._host, self.id, self._copy = host, host.new_port(), None
        cache = host.server.remote_resource_cache
        cache.get_resource_by_id.side_effect = lambda *_: self._copy

    def push(self, status):
        self._host.server.status[self.id] = status
        binding = PortBinding(
            host=cfg.CONF.host,
            status="ACTIVE",
            vif_type="ovs",
            vnic_type="normal",
            profile={},
        )
        old = self._copy
        self._copy = Port(
            status=status,
            description="",
            device_owner="compute:nova",
            bindings=[binding],
        )
        if RemoteResourceCache._get_changed_fields(None, old, self._copy):
            self._host.agent.port_update(None, port={"id": self.id})
        self._host.settle()


def test_a_late_down_is_undone_although_our_up_was_never_pushed(host):
    port = CachedPort(host)
    port.push("DOWN")
    plug(host, 5, port.id)
    host.settle()
    port.push("DOWN")
    assert host.problems() == set()


@pytest.mark.parametrize("late_reports", [1, 2])
def test_a_late_up_is_undone_although_our_down_was_never_pushed(host, late_reports):
    port = CachedPort(host)
    row = plug(host, 5, port.id)
    port.push("ACTIVE")
    host.deliver(host.ovsdb.delete(row))
    host.settle()
    for _ in range(late_reports):
        port.push("ACTIVE")
    assert host.problems() == set()


def test_a_repeated_push_of_the_right_status_costs_no_report(host):
    port = CachedPort(host)
    plug(host, 5, port.id)
    port.push("ACTIVE")
    host.server.reports.clear()
    port.push("ACTIVE")
    assert host.server.reports == []


@pytest.mark.parametrize("tell", [listed_at_the_start, pushed_later])
@pytest.mark.parametrize(
    "fields",
    [
        {"host": "another"},
        {"status": "INACTIVE"},
        {"port_status": "DOWN"},
        {"vif_type": "hw_veb"},
        {"vnic_type": "direct"},
        {"device_owner": "network:router_gateway"},
        {"device_owner": None},
        {"bridge": "tbr-1"},
        {"bridge": "br-int"},
    ],
    ids=str,
)
def test_no_other_port_is_reported_down(tell, fields):
    statuses, _repairs = reports_for(tell, **fields)
    assert "DOWN" not in statuses


def test_a_port_that_is_plugged_after_its_push_is_not_reported_down(host):
    port_id = host.new_port()
    make_active(host, port_id)
    pushed_later(host, port_id)
    plug(host, 5, port_id)
    host.settle()
    assert (port_id, "DOWN") not in host.server.reports


def test_a_push_for_a_port_that_has_been_deleted_since_is_ignored(host):
    host.server.remote_resource_cache.get_resource_by_id.return_value = None
    pushed_later(host, host.new_port())
    row = host.boot(5)
    host.settle()
    assert host.server.reports == [(id_of(row), "ACTIVE")]
