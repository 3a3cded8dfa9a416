"""Our own work and memory, counted rather than timed."""

import pickle
import sys
from pathlib import Path

from neutron_ovs_fix import agent, extras
from neutron_ovs_fix.extras.agent import FullAgent
from neutron_ovs_fix.simulation.host import Host
from tests.unit.agent.steps import plug

OURS = tuple(str(Path(package.__file__).parent) for package in (agent, extras))


def lines_for_a_plug_and_an_unplug(ports):
    """How many lines of our agent run, on a host with this many other ports."""
    count = 0

    def trace(frame, event, _argument):
        nonlocal count
        count += event == "line"
        return trace if frame.f_code.co_filename.startswith(OURS) else None

    with Host(FullAgent) as host:
        for ofport in range(ports):
            plug(host, 100 + ofport)
        host.settle()
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            host.deliver(host.ovsdb.delete(host.boot(5)))
            host.iterate()
        finally:
            sys.settrace(previous)
        assert host.leftovers() == set()
    return count


def test_work_per_event_grows_no_faster_than_the_port_count():
    few, some, many = map(lines_for_a_plug_and_an_unplug, (5, 20, 35))
    assert 0 < many - some <= some - few


def test_nothing_is_remembered_of_a_port_that_has_left(host):
    def size():
        ours = host.agent
        return len(
            pickle.dumps(
                (
                    ours._ledger.entries,
                    ours._replica._epochs,
                    ours._pacer._by_port,
                    ours._repairs._suspects,
                    ours._firewall._addresses,
                )
            )
        )

    before = size()
    row = host.boot(5)
    assert size() > before
    host.deliver(host.ovsdb.update(row, ofport=[-1]), host.ovsdb.delete(row))
    host.settle(30)
    assert size() == before
