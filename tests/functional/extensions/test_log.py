"""The `log` extension, judged by the packets that it logs."""

import re

import oslo_messaging
import pytest
from oslo_config import cfg

from tests.functional.extensions.steps import left_by, lost_in
from tests.sandbox.processes import wait_for


@pytest.fixture
def group(bench):
    """It admits pings from anywhere, and its own members by a conjunction."""
    api = bench.host.api
    group = api.security_group()
    api.add_rule(group, protocol="tcp", remote_group_id=group)
    return group


def make_log(api, group):
    fields = {"resource_type": "security_group", "resource_id": group, "event": "ALL"}
    api.create("log/logs", "log", **fields)


def logs_a_ping(bench, guest):
    agent = bench.host.agent
    since = agent.mark()
    bench.witnesses[0].reaches(guest)
    agent.settle(idle=1)
    return re.search(f"action=ACCEPT .*vm_port={guest.id}", agent.output(since))


def say_that_dhcp_is_ready(cloud, guest):
    """The call of a DHCP agent that has taken a port into its files."""
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), cloud.queue.url())
    target = oslo_messaging.Target("neutron", "q-plugin", version="1.5")
    client = oslo_messaging.get_rpc_client(transport, target)
    client.call({"is_admin": True}, "dhcp_ready_on_ports", port_ids=[guest.id])
    transport.cleanup()


def test_a_log_made_while_a_wired_port_waits_for_dhcp(cloud, bench, group):
    host = bench.host
    guest = host.guest(bench.network, security_groups=[group])
    cloud.database.sql(
        f"""USE neutron; INSERT INTO provisioningblocks (standard_attr_id, entity)
        SELECT standard_attr_id, 'DHCP' FROM ports WHERE id = '{guest.id}'"""
    )
    guest.plug()
    wait_for(lambda: "UP" in cloud.server.reports(guest.id), "the agent's report")
    host.agent.settle()
    make_log(host.api, group)
    host.agent.settle()
    assert guest.status != "ACTIVE"
    say_that_dhcp_is_ready(cloud, guest)
    guest.wait_for_status("ACTIVE")
    wait_for(lambda: logs_a_ping(bench, guest), "a ping to be logged", 20)
    guest.discard()


def test_a_guest_is_logged_throughout_its_life_and_leaves_nothing(bench, group):
    make_log(bench.host.api, group)
    guest = bench.host.boot(bench.network, security_groups=[group])
    assert lost_in(bench, guest, lambda: logs_a_ping(bench, guest)) == []
    assert left_by(bench, guest, f"reg5={guest.ofport:#x} ", guest.mac) == []
