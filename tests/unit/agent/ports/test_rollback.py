"""A guest's migration away from here is rolled back.

Each change of the binding's profile sets DOWN. A binding is deleted without a push.
"""

from packaging.version import Version

from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.simulation.resources import Binding
from tests.unit.agent.steps import (
    ELSEWHERE,
    HERE,
    group_of_its_own,
    id_of,
    on_call,
    running,
    time_out,
    update,
)

TARGET = Binding(ELSEWHERE, "INACTIVE")
MIGRATING = [Binding(HERE, profile={"migrating_to": ELSEWHERE}), TARGET]
ROLLED_BACK = [Binding(HERE), TARGET]
#: Before 29 Neutron's own wiring reports the port up, even during a migration.
WHILE_MIGRATING = "DOWN" if Version(stock.release()).major >= 29 else "ACTIVE"


def status(host, row):
    return host.server.ports[id_of(row)].status


def test_the_source_is_active_again_only_when_a_migration_is_over(host):
    row = running(host, 5)
    update(host, row, bindings=MIGRATING, status="DOWN")
    host.settle()
    assert status(host, row) == WHILE_MIGRATING
    update(host, row, bindings=ROLLED_BACK, status="DOWN")
    host.settle()
    assert status(host, row) == "ACTIVE"


def test_it_is_active_again_although_it_was_waiting_for_the_server(host):
    row = running(host, 5)
    update(host, row, bindings=MIGRATING, status="DOWN")
    host.settle()
    group = group_of_its_own(host)
    on_call(host, "bulk_pull", time_out, times=10**6)
    update(host, row, groups=(group,))
    host.settle(4)
    update(host, row, bindings=ROLLED_BACK, status="DOWN")
    host.settle()
    host.server.before_call = lambda name: None
    host.settle(300)
    assert status(host, row) == "ACTIVE"


def test_an_unsent_report_does_not_speak_for_the_next_migrations_target(host):
    row = running(host, 5)
    host.server.refusing.add(id_of(row))
    update(host, row, bindings=ROLLED_BACK, status="DOWN")
    host.settle()
    update(host, row, bindings=MIGRATING)
    host.settle(4)
    host.server.refusing.clear()
    host.settle(100)
    assert status(host, row) == WHILE_MIGRATING
