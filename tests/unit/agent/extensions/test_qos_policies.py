"""Policies that are kept, or pulled off the loop, beside the real QoS extension."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import oslo_messaging
import pytest
from neutron.agent.l2.extensions import qos
from neutron.api.rpc.callbacks import events

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.extensions import base
from neutron_ovs_fix.agent.extensions.manager import Extensions

OLD, NEW = (SimpleNamespace(id="gold", rules=[limit]) for limit in (1000, 10))
OTHER = SimpleNamespace(id="silver", rules=[500])
SILENCE = oslo_messaging.MessagingTimeout("no reply")


class Host:
    """Our extensions around Neutron's, with a driver that notes what is in force."""

    def __init__(self):
        self.in_force, self.jobs = {}, []
        self.pull = mock.Mock(return_value=OLD)
        self.qos = qos.QosAgentExtension()
        self.qos.policy_map = qos.PortPolicyMap()
        self.qos.resource_rpc = SimpleNamespace(pull=self.pull)
        self.qos.qos_driver = SimpleNamespace(
            create=self._write,
            update=self._write,
            delete=lambda port, *_: self.in_force.pop(port["port_id"], None),
        )
        manager = mock.MagicMock(
            names=lambda: ["qos"],
            handle_port=self.qos.handle_port,
            delete_port=self.qos.delete_port,
        )
        manager["qos"].obj = self.qos
        plain = SimpleNamespace(
            catching=lambda *_: contextlib.nullcontext(),
            on_behalf_of=contextlib.nullcontext,
        )
        self.now = 0
        self.runner = jobs.Jobs(2, lambda: self.now)
        agent = SimpleNamespace(ext_manager=manager, context=None, int_br=mock.Mock())
        host = base.Host(agent, self.runner, lambda function, *args: function(*args))
        self.ours = Extensions(host, plain, plain)

    def _write(self, port, policy):
        self.in_force[port["port_id"]] = policy

    def prepare(self, port_id, policy_id="gold"):
        details = {"port_id": port_id, "qos_policy_id": policy_id}
        self.ours.prepare(details)
        return details

    def wire(self, port_id, policy_id="gold"):
        self.ours.handle_port(None, self.prepare(port_id, policy_id))

    def park(self, port_id):
        self.ours.delete_port(None, {"port_id": port_id})

    def push(self, policy):
        self.qos._handle_notification(None, "QosPolicy", [policy], events.UPDATED)

    def answer_after(self, action, answer):
        """The next pull takes so long that `action` happens meanwhile."""

        def slowly(*_args):
            self.pull.side_effect = None
            action()
            return answer

        self.pull.side_effect = slowly

    def work(self):
        self.now += 2
        self.runner.poll()
        while self.jobs:
            self.jobs.pop()()


@pytest.fixture
def host(monkeypatch):
    made = Host()
    monkeypatch.setattr(jobs, "start", lambda job, _wait: made.jobs.append(job))
    return made


def test_a_push_that_overtakes_the_pulls_answer_counts(host):
    host.answer_after(lambda: host.push(NEW), OLD)
    host.wire("a")
    assert host.in_force == {"a": NEW}


def test_a_parked_port_returns_with_what_was_pushed_and_needs_no_server(host):
    host.wire("a")
    host.park("a")
    host.push(NEW)
    host.pull.side_effect = SILENCE
    host.wire("a")
    assert host.in_force == {"a": NEW}


def test_a_stop_and_start_makes_up_for_a_lost_push(host):
    host.wire("a")
    host.park("a")
    host.pull.return_value = NEW
    host.wire("a")
    host.work()
    assert host.in_force == {"a": NEW}


def test_a_policy_that_was_pulled_for_a_stopped_guest_is_renewed_at_its_start(host):
    host.prepare("a")
    host.pull.return_value = NEW
    host.wire("a")
    host.work()
    assert host.in_force == {"a": NEW}


def test_a_renewal_that_got_no_answer_is_made_when_a_port_is_next_wired(host):
    host.wire("a")
    host.park("a")
    host.pull.side_effect = [SILENCE, NEW]
    host.wire("a")
    host.work()
    assert host.in_force == {"a": OLD}
    host.wire("b", None)
    host.work()
    assert host.in_force == {"a": NEW}


def test_a_slow_pull_reaches_a_port_that_was_wired_meanwhile(host):
    host.answer_after(lambda: host.wire("a"), NEW)
    host.wire("b")
    host.push(NEW)
    assert host.in_force == {"a": NEW, "b": NEW}


def test_a_push_counts_that_comes_while_the_last_wired_port_loses_the_policy(host):
    host.wire("a")
    host.prepare("b")
    handle_port = host.ours._manager.handle_port
    host.ours._manager.handle_port = lambda *args: host.push(NEW) or handle_port(*args)
    host.wire("a", None)
    host.ours._manager.handle_port = handle_port
    host.wire("b")
    assert host.in_force == {"b": NEW}


def test_a_late_answer_does_not_cancel_the_repair_of_lost_flows(host):
    host.pull.return_value = OTHER
    host.answer_after(lambda: host.wire("a", "silver"), OLD)
    host.prepare("a")
    host.in_force.clear()
    host.ours.flows_lost(["a"])
    host.wire("a", "silver")
    assert host.in_force == {"a": OTHER}
    assert set(host.qos.policy_map.known_policies) == {"silver"}


def test_a_policy_goes_with_its_last_port(host):
    host.wire("a")
    host.park("a")
    host.ours.forget("a")
    assert host.qos.policy_map.known_policies == {}


def test_a_policy_whose_renewal_raises_is_renewed_later(host):
    host.wire("a")
    host.park("a")
    host.pull.side_effect = [KeyError("an unexpected error"), NEW]
    host.wire("a")
    host.work()
    host.work()
    assert host.in_force == {"a": NEW}


def test_a_push_that_the_switch_does_not_take_is_applied_later(host):
    host.wire("a")
    host.pull.return_value = NEW
    failing = mock.patch.object(host.qos.qos_driver, "update", side_effect=RuntimeError)
    with failing, pytest.raises(RuntimeError):
        host.push(NEW)
    host.work()
    assert host.in_force == {"a": NEW}


def test_a_policy_that_raises_in_a_ports_wiring_is_applied_at_the_next_try(host):
    failing = mock.patch.object(host.qos.qos_driver, "create", side_effect=RuntimeError)
    with failing, pytest.raises(RuntimeError):
        host.wire("a")
    host.wire("a")
    assert host.in_force == {"a": OLD}
