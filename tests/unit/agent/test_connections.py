"""Whose connections are flushed. That they then go is tested on real OVS."""

from types import SimpleNamespace

import pytest
from os_ken.app.ofctl import exception
from oslo_config import cfg

from neutron_ovs_fix import options
from neutron_ovs_fix.extras.agent import FullAgent
from neutron_ovs_fix.flows import conntrack
from neutron_ovs_fix.simulation.host import Host
from tests.unit.agent.steps import id_of

ADDRESS = "198.18.9.9"
FIXED = [{"subnet_id": "network", "ip_address": ADDRESS}]


@pytest.fixture
def flushed(monkeypatch):
    addresses = []
    monkeypatch.setattr(
        conntrack.Conntrack,
        "flush_address",
        lambda _self, _zone, address: addresses.append(address),
    )
    return addresses


def messages(monkeypatch, host, refuse=None):
    """A growing list of the flush messages sent."""
    kinds = []

    def send(message, *args, **kwargs):
        if type(message).__name__ == "OFPExperimenter":
            kinds.append(message.exp_type)
            if message.exp_type == refuse:
                try:
                    raise exception.OFError(result="bad subtype")
                except exception.OFError:
                    raise RuntimeError("ofctl request error")  # noqa: B904 as Neutron
        return host.table.send(message, *args, **kwargs)

    monkeypatch.setattr(host.agent.int_br, "_send_msg", send)
    return kinds


def unplug(host, row):
    host.deliver(host.ovsdb.delete(row))
    host.settle()
    assert host.problems() == set()


@pytest.mark.parametrize(
    ("network", "pair", "goes"),
    [
        ("network", ADDRESS, False),
        ("network", "198.18.9.1/24", False),
        ("network", "0.0.0.0/0", False),
        ("network", "198.18.8.0/24", True),
        ("network", "::/0", True),
        ("another", ADDRESS, True),
    ],
)
def test_an_address_that_a_neighbour_may_use_stays(host, flushed, network, pair, goes):
    host.boot(4)
    pairs = [{"ip_address": pair, "mac_address": "fa:16:3e:ff:ff:ff"}]
    host.boot(5, network, allowed_address_pairs=pairs)
    unplug(host, host.boot(6, fixed_ips=FIXED))
    assert (ADDRESS in flushed) == goes


def test_an_address_that_has_gone_to_a_neighbour_stays(host, flushed):
    old = host.boot(5, fixed_ips=FIXED)
    host.boot(6, fixed_ips=FIXED)
    unplug(host, old)
    assert flushed == ["fe80::f816:3eff:fe00:1"]


@pytest.mark.parametrize(
    ("binding", "goes"),
    [
        ({}, True),
        ({"host": ""}, True),
        ({"host": "another"}, False),
        ({"profile": {"migrating_to": "another"}}, False),
    ],
)
def test_a_migrating_port_keeps_its_connections(host, flushed, binding, goes):
    host.boot(5)
    row = host.boot(6, fixed_ips=FIXED)
    host.server.remote_resource_cache.get_resource_by_id(id_of(row)).bindings = [
        SimpleNamespace(**{"host": cfg.CONF.host, "profile": None, **binding})
    ]
    unplug(host, row)
    assert (ADDRESS in flushed) == goes


def test_a_replugged_port_keeps_its_connections(host, flushed):
    host.boot(5)
    row = host.boot(6, fixed_ips=FIXED)
    host.deliver(host.ovsdb.update(row, ofport=[7]))
    host.settle()
    assert flushed == []
    unplug(host, row)
    assert ADDRESS in flushed


def test_an_ovs_without_the_flush_by_address_is_asked_once(monkeypatch, host):
    sent = messages(monkeypatch, host, refuse=conntrack.NXT_CT_FLUSH)
    for row in [host.boot(ofport) for ofport in (5, 6, 7)]:
        unplug(host, row)
    assert sent == [conntrack.NXT_CT_FLUSH, conntrack.NXT_CT_FLUSH_ZONE]


def test_an_option_turns_flushing_off(monkeypatch):
    cfg.CONF.register_opts(options.OPTIONS, options.GROUP)
    cfg.CONF.set_override("flush_conntrack", False, "ovs_fix")
    try:
        with Host(FullAgent) as host:
            sent = messages(monkeypatch, host)
            for row in [host.boot(ofport) for ofport in (5, 6)]:
                unplug(host, row)
            assert sent == []
    finally:
        cfg.CONF.clear_override("flush_conntrack", "ovs_fix")
