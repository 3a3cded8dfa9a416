"""Random histories of a host, held to the four guarantees."""

import contextlib
import os

import hypothesis
import pytest
from hypothesis import stateful
from hypothesis import strategies as st

from neutron_ovs_fix.agent.agent import StockAgent
from neutron_ovs_fix.extras.agent import FullAgent
from neutron_ovs_fix.simulation.host import Host
from tests.unit.agent.steps import id_of, on_call, time_out

SEED = int(os.environ.get("STATE_MACHINE_SEED", "1992109"))
EXAMPLES = int(os.environ.get("STATE_MACHINE_EXAMPLES", "150"))

# Few ports and fewer spare numbers, so that histories collide.
ports = st.integers(0, 3)
ofports = st.integers(1, 5)
fates = st.sampled_from(["delivered", "delivered", "lost", "late"])
calls = st.sampled_from(["details", "security_groups", "status"])
moments = st.none() | calls


class History(stateful.RuleBasedStateMachine):
    agent_class = FullAgent

    def __init__(self):
        super().__init__()
        self.host = host = Host(self.agent_class)
        self.ids = [
            host.new_port("red"),
            host.new_port("red"),
            host.new_port("blue"),
            host.new_port("blue", device_owner="network:dhcp"),
        ]
        self.late = []
        #: Wired ports whose rows nothing has touched since.
        self.undisturbed = set()

    def change(self, port, fate, moment, make):
        """Change a port's row now, or at a `moment` within the next iteration."""
        host, port_id = self.host, self.ids[port]

        def happen():
            rows = [row for row in host.ovsdb.rows.values() if id_of(row) == port_id]
            line = make(port_id, rows[0] if rows else None)
            if line:
                self.undisturbed.discard(port_id)
                if fate == "delivered":
                    host.deliver(line)
                elif fate == "late":
                    self.late.append(line)

        if moment:
            on_call(host, moment, happen)
            host.agent.updated_ports.update(self.ids)
            self.iterate()
            on_call(host, None, None)
        else:
            happen()

    def free(self, ofport):
        return all(row.ofport != [ofport] for row in self.host.ovsdb.rows.values())

    @stateful.rule(port=ports, ofport=ofports, fate=fates, moment=moments)
    def plug_return_or_move(self, port, ofport, fate, moment):
        """Any free number will do, so ports reuse each other's."""

        def make(port_id, row):
            if self.free(ofport) and row:
                return self.host.ovsdb.update(row, ofport=[ofport])
            if self.free(ofport):
                return self.host.ovsdb.insert(self.host.new_row(port_id, ofport))

        self.change(port, fate, moment, make)

    @stateful.rule(port=ports, fate=fates, moment=moments)
    def lose_device(self, port, fate, moment):
        update = self.host.ovsdb.update
        self.change(port, fate, moment, lambda _, row: row and update(row, ofport=[-1]))

    @stateful.rule(port=ports, fate=fates, moment=moments)
    def delete(self, port, fate, moment):
        delete = self.host.ovsdb.delete
        self.change(port, fate, moment, lambda _, row: row and delete(row))

    @stateful.rule()
    def deliver_late_events(self):
        self.host.deliver(*self.late)
        self.late.clear()

    @stateful.rule()
    def resync(self):
        self.host.agent.fullsync = True

    @stateful.rule(call=calls, times=st.integers(1, 6))
    def exceptions(self, call, times):
        on_call(self.host, call, time_out, times)
        for _ in range(times):
            self.iterate()
        on_call(self.host, None, None)

    @stateful.rule(resync=st.booleans())
    def iterate_without_ovsdb(self, resync):
        """4. No reading, no action."""
        host = self.host
        host.agent.fullsync |= resync
        before = dict(host.table.flows), list(host.server.reports)
        host.ovsdb.connected = False
        host.iterate()
        host.ovsdb.connected = True
        assert (host.table.flows, host.server.reports) == before

    @stateful.rule()
    def iterate(self):
        """2. A teardown never touches a live port."""
        host = self.host
        reported = len(host.server.reports)
        host.iterate()
        down = {id_ for id_, to in host.server.reports[reported:] if to == "DOWN"}
        assert not self.undisturbed & (down | host.dark())

    @stateful.rule()
    def rest(self):
        """1. What has left is torn down. 3. What is there is wired."""
        self.host.settle(6)
        assert self.host.problems() == set()
        self.undisturbed = set(self.host.live())

    def teardown(self):
        with contextlib.closing(self.host):
            self.deliver_late_events()
            self.rest()


class StockHistory(History):
    agent_class = StockAgent

    @stateful.rule(resync=st.booleans())
    def iterate_without_ovsdb(self, resync):
        """Stock does not look at the connection, and should fail for better reasons."""


def explore(machine, **settings):
    stateful.run_state_machine_as_test(
        hypothesis.seed(SEED)(machine),
        settings=hypothesis.settings(
            max_examples=EXAMPLES,
            stateful_step_count=40,
            deadline=None,
            database=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            **settings,
        ),
    )


def test_our_agent_keeps_the_guarantees():
    explore(History)


def test_stock_does_not():
    with pytest.raises(AssertionError):
        explore(StockHistory, phases=[hypothesis.Phase.generate])
