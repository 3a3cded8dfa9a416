"""Failures that stock comes through by doing nothing, or by trying again."""

import oslo_messaging
import pytest
from neutron.agent.common import ovs_lib
from oslo_concurrency import lockutils

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.extensions.metadata_path import MetadataPath
from neutron_ovs_fix.agent.neutron.bridges import IntegrationBridge
from tests.unit.agent.steps import (
    all_flows,
    assert_sound,
    id_of,
    running,
    set_ofport,
    statuses,
    time_out,
    unplug,
    update,
    update_by_api,
)


def test_a_row_that_is_renumbered_during_a_reconnect_is_wired_again(host, monkeypatch):
    row, notify = running(host, 5), host.ovsdb._notify
    # A reload announces every row as created, and no change of its columns.
    monkeypatch.setattr(host.ovsdb, "_notify", lambda _e, r, *_: notify("create", r))
    set_ofport(host, row, 7)
    assert_sound(host)


def fail_to_bind(host, row, action):
    """As the code for distributed routers can, in the middle of Neutron's wiring."""

    def bind(vif, *_args):
        if vif.vif_id == id_of(row):
            action()

    host.agent.dvr_agent.bind_port_to_dvr = bind


def filter_calls(host):
    """A growing list of the number of ports in each call to the firewall."""
    sizes, setup = [], host.agent.sg_agent.setup_port_filters

    def counted(added, updated):
        sizes.append(len(added | updated))
        setup(added, updated)

    host.agent.sg_agent.setup_port_filters = counted
    return sizes


@pytest.fixture
def inherited(host):
    """Rows that run on the flows of an agent which has just been replaced."""
    rows = [running(host, ofport) for ofport in range(5, 9)]
    host.start_agent(Agent)
    host.server.reports.clear()
    return rows


def test_a_timeout_in_the_first_wiring_closes_and_sweeps_nothing(host, inherited):
    fail_to_bind(host, inherited[0], time_out)
    calls, before = filter_calls(host), all_flows(host)
    host.settle()
    assert (calls, host.server.reports) == ([], [])
    assert before["br-int"].keys() <= all_flows(host)["br-int"].keys()
    assert not any(map(host.verdict().is_fenced, inherited))
    fail_to_bind(host, inherited[0], lambda: None)
    assert_sound(host)


def test_one_error_in_the_first_wiring_splits_no_batch_and_closes_no_port(
    host, inherited
):
    errors = [RuntimeError("once")]

    def raise_once():
        if errors:
            raise errors.pop()

    fail_to_bind(host, inherited[0], raise_once)
    calls, deleted = filter_calls(host), []
    host.extensions.delete_port = lambda _context, port: deleted.append(port)
    assert_sound(host)
    assert (errors, calls[0], deleted) == ([], len(inherited), [])
    assert "DOWN" not in statuses(host, inherited[0])


def test_a_lookup_that_always_times_out_holds_up_no_other(host):
    huge, small = host.server.create_group(), host.server.create_group()
    pull = host.server._on_bulk_pull

    def pull_or_time_out(resource_type, filter_kwargs):
        if huge in str(filter_kwargs):
            raise oslo_messaging.MessagingTimeout("no reply")
        return pull(resource_type, filter_kwargs)

    host.server._on_bulk_pull = pull_or_time_out
    stuck = running(host, 5, groups=(huge,))
    running(host, 6, groups=(small,))
    assert host.dark() == {id_of(stuck)}
    unplug(host, stuck)
    assert_sound(host)


def test_one_failure_of_ovs_ofctl_does_not_close_a_running_guest(host, monkeypatch):
    group = host.server.create_group()
    row = running(host, 5, groups=(group,))
    run_ofctl, failures = ovs_lib.OVSBridge.run_ofctl, [None]

    def fail_once(bridge, command, *args):
        if command == "add-flows" and failures:
            return failures.pop()
        return run_ofctl(bridge, command, *args)

    monkeypatch.setattr(ovs_lib.OVSBridge, "run_ofctl", fail_once)
    host.server.add_rule(group, 22)
    assert_sound(host)
    assert not failures
    assert "DOWN" not in statuses(host, row)


def test_a_disabled_port_gives_up_its_metadata_address(host):
    row = running(host, 5)
    host.agent.ext_manager.loaded["metadata_path"] = MetadataPath(object(), None)
    host.agent.int_br.set_db_attribute(
        "Port", row.name, "other_config", {"provider_ip": "100.100.0.7"}
    )
    update_by_api(host, row)
    host.settle()
    assert "provider_ip" in row.column("other_config")
    update(host, row, admin_state_up=False)
    host.settle()
    assert "provider_ip" not in row.column("other_config")


@pytest.mark.parametrize("ofport", [-1, [], None])
def test_a_dscp_mark_for_a_device_that_has_just_gone_is_not_sent(host, ofport):
    with pytest.raises(RuntimeError, match="lost its ofport"):
        host.agent.int_br.install_dscp_marking_rule(port=ofport, dscp_mark=26)
    assert not host.table.bad_writes


def test_qos_marks_the_ofport_that_a_teardown_will_clear(host, monkeypatch):
    clones, follow = [], IntegrationBridge.follow

    def clone_first(bridge, *arguments):
        clones.append(bridge.clone())  # As an extension does, while the agent is made.
        follow(bridge, *arguments)

    monkeypatch.setattr(IntegrationBridge, "follow", clone_first)
    host.stop_agent()
    host.start_agent()
    row = running(host, 5)
    set_ofport(host, row, 7)
    assert clones[0].get_port_ofport(row.name) == 5
    host.settle()
    assert clones[0].get_port_ofport(row.name) == 7


def test_a_changed_qos_policy_is_not_applied_in_the_middle_of_a_teardown(host):
    row, lock, was_free = running(host, 5), lockutils.internal_lock("qos-port"), []
    delete_port = host.extensions.delete_port

    def try_a_push(*arguments):
        was_free.append(lock.acquire(blocking=False))
        if was_free[-1]:
            lock.release()
        delete_port(*arguments)

    host.extensions.delete_port = try_a_push
    unplug(host, row)
    assert_sound(host)
    assert was_free == [False]
