"""A policy that is pulled off the loop, beside Neutron's own QoS extension."""

from types import SimpleNamespace
from unittest import mock

import oslo_messaging
import pytest
from neutron.agent.l2.extensions import qos
from neutron.api.rpc.callbacks import events

from neutron_ovs_fix.agent.extensions import Extensions

OLD, NEW = (SimpleNamespace(id="gold", rules=[limit]) for limit in (1000, 10))


@pytest.fixture
def extension():
    made = qos.QosAgentExtension()
    made.policy_map, made.resource_rpc = qos.PortPolicyMap(), mock.Mock()
    return made


@pytest.fixture
def prepare(extension):
    manager = mock.MagicMock(names=lambda: ["qos"])
    manager["qos"].obj = extension
    ours = Extensions(manager, None, None, None, None)
    details = {"port_id": "port", "qos_policy_id": "gold"}
    return lambda: ours.prepare(details, lambda function, *args: function(*args))


def push(extension, policy):
    extension._handle_notification(None, "QosPolicy", [policy], events.UPDATED)


def test_a_push_that_overtakes_the_pulls_answer_counts(extension, prepare):
    extension.resource_rpc.pull.side_effect = lambda *_: push(extension, NEW) or OLD
    prepare()
    assert extension.policy_map.get_policy("gold") is NEW


def test_a_push_after_the_pull_counts(extension, prepare):
    extension.resource_rpc.pull.return_value = OLD
    prepare()
    push(extension, NEW)
    assert extension.policy_map.get_policy("gold") is NEW


def test_a_push_from_before_a_second_try_does_not_count(extension, prepare):
    def time_out(*_args):
        push(extension, OLD)
        raise oslo_messaging.MessagingTimeout("no reply")

    extension.resource_rpc.pull.side_effect = time_out
    with pytest.raises(oslo_messaging.MessagingTimeout):
        prepare()
    extension.resource_rpc.pull.side_effect = [NEW]
    prepare()
    assert extension.policy_map.get_policy("gold") is NEW
