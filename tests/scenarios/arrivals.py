"""Live migrations to this host, with l2population, from a host that exists on paper.

The guest runs at its source until its binding here is activated. A DOWN from here
before that would make l2population withdraw the running guest's entries.
"""

from tests.scenarios.registry import scenario
from tests.scenarios.steps import heard

L2POPULATION = {"agent": {"l2_population": True, "arp_responder": True}}


def _prepare_the_target(trial):
    """Nova's first steps: an inactive binding here, and then a row with no device."""
    source = trial.cloud.paper_host(trial.host)
    guest = trial.guest(**{"binding:host_id": source})
    # Stand in for the source's agent, whose report would have made the port ACTIVE.
    trial.cloud.database.sql(
        f"USE neutron; UPDATE ports SET status = 'ACTIVE' WHERE id = '{guest.id}';"
        "DELETE block FROM provisioningblocks AS block JOIN ports"
        f" USING (standard_attr_id) WHERE ports.id = '{guest.id}'"
    )
    trial.api.create(f"ports/{guest.id}/bindings", "binding", host=trial.host.name)
    trial.update(guest, **{"binding:profile": {"migrating_to": trial.host.name}})
    guest.add_row()
    trial.expect(
        lambda: "UP" in trial.cloud.server.reports(guest.id),
        "Nova waits in vain for the target's report, and never makes the tap",
    )
    trial.rest()
    guest.regain_device()
    trial.rest()
    return guest


def _expect_no_down(trial, guest):
    if "DOWN" in trial.cloud.server.reports(guest.id):
        trial.result.wrong_statuses.append(f"{guest} was reported DOWN by its target")


@scenario(config=L2POPULATION)
def inbound_migration(trial):
    """a guest migrates here: its row comes first, then its device, then its binding"""
    guest = _prepare_the_target(trial)
    _expect_no_down(trial, guest)
    trial.api.call("PUT", f"ports/{guest.id}/bindings/{trial.host.name}/activate")
    trial.watch(guest)
    trial.update(guest, **{"binding:profile": {}})
    source = guest.port["binding:host_id"]
    trial.api.call("DELETE", f"ports/{guest.id}/bindings/{source}")
    trial.expect_live(guest)


@scenario(config=L2POPULATION)
def inbound_migration_is_aborted(trial):
    """a migration to this host fails, and its device, row and binding are removed"""
    guest = _prepare_the_target(trial)
    guest.lose_device()
    trial.rest()
    guest.delete_row()
    trial.rest()
    _expect_no_down(trial, guest)
    trial.api.call("DELETE", f"ports/{guest.id}/bindings/{trial.host.name}")
    with heard(trial, guest.id):
        trial.api.call("DELETE", f"ports/{guest.id}")
