"""The known faults. Each provokes itself on a simulated host, and judges nothing.

The first line of a docstring is what the user reads.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    from neutron_ovs_fix.commands.check.simulation.host import Host

    Fault = Callable[[Host], None]

FAULTS: list[Fault] = []


def _fault(function: Fault) -> Fault:
    FAULTS.append(function)
    return function


def _during(host: Host, call: str, action: Callable[[], object]) -> None:
    """Run one iteration, with `action` inside its first such call to the server."""
    pending = [action]

    def before_call(name: str) -> None:
        if name == call and pending:
            pending.pop()()

    host.server.before_call = before_call
    host.iterate()
    # An agent that has no need of that call meets the same change afterwards.
    before_call(call)


def control(host: Host) -> None:
    """A plain unplug. An agent that fails this does not fit the simulation."""
    host.deliver(host.ovsdb.delete(host.boot(5)))


@_fault
def detach(host: Host) -> None:
    """ofport -1, then the delete: libvirt's detach"""
    quick, slow = host.boot(5), host.boot(6)
    host.deliver(*(host.ovsdb.update(row, ofport=[-1]) for row in (quick, slow)))
    host.deliver(host.ovsdb.delete(quick))
    host.settle()
    host.deliver(host.ovsdb.delete(slow))


@_fault
def detach_race(host: Host) -> None:
    """ofport -1, and the delete comes mid-iteration (bug 1992109)"""
    row = host.boot(5)
    host.deliver(host.ovsdb.update(row, ofport=[-1]))
    _during(host, "details", lambda: host.deliver(host.ovsdb.delete(row)))


@_fault
def update_race(host: Host) -> None:
    """an API update, and the delete comes mid-iteration"""
    row = host.boot(5)
    host.agent.port_update(None, port={"id": row.external_ids["iface-id"]})
    _during(host, "details", lambda: host.deliver(host.ovsdb.delete(row)))


@_fault
def ofport_reused(host: Host) -> None:
    """ofport -1, a new port takes the number, then the delete"""
    row = host.boot(5)
    host.deliver(host.ovsdb.update(row, ofport=[-1]))
    host.settle()
    host.boot(5)
    host.deliver(host.ovsdb.delete(row))


@_fault
def ofport_move(host: Host) -> None:
    """a port moves to another ofport"""
    host.deliver(host.ovsdb.update(host.boot(5), ofport=[6]))


@_fault
def delete_without_ofport(host: Host) -> None:
    """the delete of a row that has no ofport"""
    row = host.boot(5)
    host.deliver(host.ovsdb.update(row, ofport=[]), host.ovsdb.delete(row))


@_fault
def lost_delete(host: Host) -> None:
    """a port leaves while ovsdb-client is dead"""
    host.ovsdb.delete(host.boot(5))
    host.deliver(host.ovsdb.initial())


@_fault
def server_timeout(host: Host) -> None:
    """the server times out during a teardown"""
    import oslo_messaging

    pending = [oslo_messaging.MessagingTimeout("no reply")]

    def before_call(name: str) -> None:
        if name == "status" and pending:
            raise pending.pop()

    host.deliver(host.ovsdb.delete(host.boot(5)))
    host.server.before_call = before_call


@_fault
def ovs_restart(host: Host) -> None:
    """a port leaves while Open vSwitch restarts"""
    host.ovsdb.delete(host.boot(5))
    host.restart_ovs()


@_fault
def bad_ofport(host: Host) -> None:
    """a DHCP or router port loses its device while it is updated"""
    row = host.boot(5, device_owner="network:dhcp")
    host.agent.port_update(None, port={"id": row.external_ids["iface-id"]})
    _during(host, "security_groups", lambda: host.ovsdb.update(row, ofport=[-1]))
    host.settle()
    host.deliver(host.ovsdb.delete(row))


@_fault
def stop(host: Host) -> None:
    """ofport -1, and the row stays: a stop or suspend, if libvirt makes the tap"""
    host.deliver(host.ovsdb.update(host.boot(5), ofport=[-1]))


@_fault
def migration(host: Host) -> None:
    """a guest migrates here, and has its tap in advance, as when os-vif makes it"""
    from neutron_ovs_fix.commands.check.simulation.resources import (
        Binding,  # It imports Neutron.
    )

    source = "the source"
    under_way = [
        Binding(source, profile={"migrating_to": host.NAME}),
        Binding(host.NAME, "INACTIVE"),
    ]
    row = host.boot(5, bindings=under_way)
    host.settle()
    # Nova then deletes the source's binding, of which no agent is told.
    arrived = [Binding(source, "INACTIVE"), Binding(host.NAME)]
    port_id = row.external_ids["iface-id"]
    host.server.update_port(port_id, bindings=arrived, status="DOWN")
