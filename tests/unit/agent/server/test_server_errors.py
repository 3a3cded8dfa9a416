"""Only the server's answer closes a running guest, or opens one that returns."""

import oslo_messaging
import pytest
from oslo_config import cfg

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.commands.check.simulation.resources import Network
from tests.unit.agent.steps import (
    assert_sound,
    group_of_its_own,
    id_of,
    on_call,
    running,
    set_ofport,
    statuses,
    time_out,
    unplug,
    update,
)


def fail_pulls(host, when):
    """The server answers with an error where `when` holds. Returns what ends that."""
    pull = host.server._on_bulk_pull

    def pull_or_fail(resource_type, filter_kwargs):
        if when(resource_type, filter_kwargs):
            raise oslo_messaging.RemoteError("ProgrammingError", "no such table")
        return pull(resource_type, filter_kwargs)

    host.server._on_bulk_pull = pull_or_fail
    return lambda: vars(host.server).pop("_on_bulk_pull")


def unheard(host, change):
    agent, host.server.agent = host.server.agent, None
    change()
    host.server.agent = agent


@pytest.mark.parametrize("failing", ["Port", "Network", "SecurityGroupRule"])
def test_guests_run_on_through_a_start_with_the_server_half_down(host, failing):
    group = group_of_its_own(host)
    rows = [running(host, ofport, groups=(group,)) for ofport in (5, 6)]
    host.server.reports.clear()
    mend = fail_pulls(host, lambda kind, _query: kind == failing)
    host.start_agent()
    host.settle(90)
    assert not any(map(host.verdict().is_fenced, rows))
    assert host.table.has(table=82, reg5=5)
    assert host.server.reports == []
    mend()
    assert_sound(host)
    assert host.table.cookies() <= host.agent.int_br.reserved_cookies


def test_a_guest_that_waits_for_the_server_keeps_no_others_revoked_rule(host):
    stuck, group = group_of_its_own(host), host.server.create_group()
    rule = host.server.add_rule(group, 22)
    running(host, 5, groups=(stuck,))
    running(host, 6, groups=(group,))
    host.stop_agent()
    host.server.delete_rule(rule)
    fail_pulls(host, lambda _kind, query: stuck in str(query))
    host.start_agent()
    host.settle(6 if releases.numbers_conjunctions_anew() else 70)
    assert not host.table.has(tcp_dst="0x0016")
    assert host.open_rows() == set()


def leave_and_return(host, row, how, meanwhile):
    unplug(host, row) if how == "row" else set_ofport(host, row, -1)
    host.settle()
    new_row = host.new_row(id_of(row), 6)
    meanwhile()
    if how == "row":
        host.deliver(host.ovsdb.insert(new_row))
        return new_row
    set_ofport(host, row, 6)
    return row


@pytest.mark.parametrize("how", ["row", "device"])
@pytest.mark.parametrize("change", ["disabled", "deleted"])
def test_a_port_that_returns_is_not_opened_on_stale_details(host, how, change):
    row = running(host, 5)

    def by_api():
        if change == "deleted":
            host.server.delete_port(id_of(row))
        else:
            update(host, row, admin_state_up=False)

    row = leave_and_return(host, row, how, lambda: unheard(host, by_api))
    for _iteration in range(8):
        host.iterate()
        assert host.open_rows() == set()
    assert statuses(host, row)[-1] == "DOWN"


@pytest.mark.parametrize("trouble", ["silence", "error"])
def test_with_the_server_away_it_is_opened_and_checked_later(host, trouble):
    row = running(host, 5)

    def meanwhile():
        unheard(host, lambda: update(host, row, admin_state_up=False))
        host.server.away, host.server.slow_to_push = trouble == "silence", True

    mend = fail_pulls(host, lambda *_: trouble == "error")
    row = leave_and_return(host, row, "device", meanwhile)
    host.settle(4)
    assert not host.verdict().is_fenced(row)
    host.settle(200)
    host.server.away = False
    mend()
    host.settle(6)
    assert host.verdict().is_fenced(row)


def test_a_push_that_changes_only_a_networks_status_is_taken(host, monkeypatch):
    network = host.server.ports[id_of(running(host, 5))].network
    plain = Network.on_the_wire
    for status in "DOWN", "ACTIVE":

        def with_status(self, status=status):
            resource = plain(self)
            resource.status = status
            return resource

        monkeypatch.setattr(Network, "on_the_wire", with_status)
        host.server._push(network)
    assert_sound(host)


def test_a_network_update_whose_question_fails_is_carried_out_later(host):
    row = running(host, 5)
    host.server.reports.clear()
    on_call(host, "get_network_details", time_out, times=2)
    host.agent.network_update(None, network={"id": host.server.network("network").id})
    host.settle(10)
    assert statuses(host, row)[:1] == ["ACTIVE"]


def test_a_file_that_still_sets_flow_table_starts(bare_host, tmp_path):
    path = tmp_path / "agent.conf"
    path.write_text("[ovs_fix]\nflow_table = false\n")
    cfg.CONF(["--config-file", str(path)])
    bare_host.callback(cfg.CONF.clear)
    bare_host.start_agent(Agent)
    running(bare_host, 5)
    bare_host.table.run_ofctl("del-flows", ["reg5=5"])
    assert_sound(bare_host)


def test_a_network_that_has_no_port_here_is_not_asked_about(host):
    calls = []
    host.server.before_call = calls.append
    host.agent.network_update(None, network={"id": "deleted meanwhile"})
    host.settle()
    assert calls == []
