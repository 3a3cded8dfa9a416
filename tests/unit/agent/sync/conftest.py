from types import SimpleNamespace
from unittest import mock

import pytest

from neutron_ovs_fix.agent.sync import agreement
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import ELSEWHERE, admitted, id_of, running

#: Seconds within which a lost push is made up for, if nothing shows the loss.
UNNOTICED = 90


def remote_port(host, network="far", **fields):
    """On a provider network, unless it is given one that exists."""
    host.server.network(network, "vlan")
    fields = {"bindings": [Binding(ELSEWHERE)], "status": "ACTIVE", **fields}
    return host.server.ports[host.new_port(network, **fields)]


def senders(host):
    """The addresses that the guest at ofport 5 admits as members."""
    return {address.partition("/")[0] for address in admitted(host, 5)}


def meanwhile(action):
    """It happens between the questions of the next comparisons and their repairs."""
    return mock.patch.object(agreement.time, "sleep", lambda _seconds: action())


def compare(host):
    with host.server.off_the_loop():
        return host.agent._loop.agreement.compare()


@pytest.fixture
def guest(host):
    """It runs at ofport 5, and admits a group with two members on another host."""
    server = host.server
    group, clients = server.create_group(), server.create_group()
    server.add_rule(group, 80, remote=clients)
    members = [remote_port(host, groups=(clients,)) for _ in range(2)]
    rule, outsider = server.add_rule(group, 22), remote_port(host)
    row = running(host, 5, groups=(group,))
    host.settle(UNNOTICED)
    return SimpleNamespace(
        row=row,
        id=id_of(row),
        group=group,
        clients=clients,
        rule=rule,
        members=members,
        outsider=outsider,
    )
