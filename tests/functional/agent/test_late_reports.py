"""Status reports that the server carries out after newer ones."""

import oslo_messaging
from oslo_config import cfg

from tests.sandbox.bench import CLEAN, Trial


def deliver_late(host, **devices):
    """As the server does with an agent's report that has timed out in its queue."""
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, host.cloud.queue.url())
    target = oslo_messaging.Target(exchange="neutron", topic="q-plugin", version="1.5")
    try:
        return oslo_messaging.RPCClient(transport, target).call(
            {"is_admin": True},
            "update_device_list",
            agent_id=f"ovs-agent-{host.name}",
            host=host.name,
            **devices,
        )
    finally:
        transport.cleanup()


def test_reports_that_the_server_carries_out_late(bench):
    trial = Trial(bench)
    gone, stays = trial.boot(), trial.boot()
    gone.detach()
    gone.wait_for_status("DOWN")
    trial.agent.settle()
    with trial.agent.paused():
        since = trial.agent.mark()
        deliver_late(trial.host, devices_up=[gone.id], devices_down=[stays.id])
        assert (gone.status, stays.status) == ("ACTIVE", "DOWN")
    trial.agent.wait_for_line(f"[Rr]esource Port.* {gone.id}", since)  # The push.
    gone.wait_for_status("DOWN")
    stays.wait_for_status("ACTIVE")
    stays.detach()
    outcome = trial.outcome()
    assert outcome == CLEAN, str(outcome)


def test_late_reports_whose_push_equals_the_cached_port(bench):
    """A slow server pushes only the outcome of two changes, which is no change."""
    trial = Trial(bench)

    def change_unheard(guest, status):
        trial.host.cloud.database.sql(
            f"UPDATE neutron.ports SET status = '{status}' WHERE id = '{guest.id}'"
        )

    # On VXLAN, wiring happens to alter the cached port, so that any push differs.
    network = trial.api.network("vlan")
    gone, stays = trial.guests = [trial.host.boot(network), trial.host.guest(network)]
    trial.agent.settle()
    change_unheard(gone, "DOWN")
    change_unheard(stays, "ACTIVE")
    stays.plug()
    gone.detach()
    trial.agent.settle()
    with trial.agent.paused():
        deliver_late(trial.host, devices_up=[gone.id], devices_down=[stays.id])
        assert (gone.status, stays.status) == ("ACTIVE", "DOWN")
    stays.wait_for_status("ACTIVE")
    gone.wait_for_status("DOWN")
    stays.detach()
    outcome = trial.outcome()
    assert outcome == CLEAN, str(outcome)
