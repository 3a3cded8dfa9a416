"""The check for trunks. It hands Neutron's driver pushes about single subports.

To wire the whole trunk again, the driver would bind every subport anew. That takes
minutes on a large one, and brings back the subports that are removed meanwhile.
"""

from __future__ import annotations

import functools
from typing import Any

from neutron.api.rpc.callbacks import events
from neutron.api.rpc.callbacks.consumer import registry
from neutron.objects.trunk import SubPort
from neutron.services.trunk.rpc.agent import TrunkStub
from oslo_concurrency import lockutils
from oslo_log import log as logging

from neutron_ovs_fix.agent.server.cache import Cache
from neutron_ovs_fix.agent.sync.survey import Check, Difference, Survey
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: The server binds this many subports in one call, well within an RPC's timeout.
BATCH = 20
_JOB = "update the subports of port {}"


def subports(survey: Survey) -> Check:
    parts, cache, memory = survey.parts, survey.cache, survey.memory.trunks
    for parent in memory.keys() - survey.local:
        memory.pop(parent, None)
    before = _wired(parts)
    idle = [parent for parent in before if not parts.jobs.keys(_JOB.format(parent))]
    found = cache.pull("Trunk", port_id=idle)
    yield None
    after = _wired(parts)
    for trunk in (each for each in found.values() if each.port_id in after):
        parent = trunk.port_id
        listed, old, new = _listed(trunk), before[parent], after[parent]
        settled = (id_ for id_ in {*old, *listed} if old.get(id_) == new.get(id_))
        differ = {id_ for id_ in settled if listed.get(id_) != old.get(id_)}
        differed, unfinished = memory.get(parent, (set(), set()))
        # A driver that is at work may have the push, and has until the next comparison.
        lost = differ if old == new and trunk.status != "BUILD" else differ & differed
        # A migration binds the subports to its target, and an abort leaves them there.
        again = {id_ for id_ in filter(cache.port, old) if not cache.is_bound_here(id_)}
        if trunk.status != "ACTIVE":  # The driver never repeats a call that has failed.
            again |= unfinished
        again.intersection_update(listed)
        memory[parent] = differ, again | lost
        if ids := lost | again if cache.stays_here(parent) else lost:
            job = functools.partial(_update, parts, parent, ids)
            parts.jobs.add(_JOB.format(parent), job)
        elif unfinished and trunk.status != "ACTIVE" and not differ:
            job = functools.partial(_report_active, parts, parent, trunk.status)
            parts.jobs.add(_JOB.format(parent), job)
        if lost - differed:  # Or else the driver had the push, and has failed.
            yield Difference("lost_trunk_update", f"trunk {trunk.id}", parent)


def _listed(trunk: Any) -> dict[str, int]:
    return {port.port_id: port.segmentation_id for port in trunk.sub_ports}


def _wired(parts: Parts) -> dict[str, dict[str, Any]]:
    """By the parent's id, each subport's VLAN, once the driver has wired the trunk.

    A subport has 0 if its patch port lacks the end on the integration bridge.
    """
    found, replica = {}, parts.replica
    if not (snapshot := replica.read()):
        return {}
    ends = {row.name for row in snapshot.rows.values()}
    for name, bridge in snapshot.trunks.items():
        parent = bridge.parent.port_id if bridge.parent else ""
        if f"tpi-{parent[:11]}" in ends and not _is_driver_at(name):
            ids = {f"spt-{id_[:11]}": id_ for id_ in snapshot.elsewhere[name]}
            rows = replica.read_ports(ids, ["name", "tag"])
            found[parent] = {
                ids[row["name"]]: row["tag"] if f"spi{row['name'][3:]}" in ends else 0
                for row in rows
            }
    return found


def _is_driver_at(bridge: str) -> bool:
    """It holds this lock while it wires a whole trunk, or removes it."""
    lock = lockutils.internal_lock(bridge)
    if is_free := lock.acquire(blocking=False):
        lock.release()
    return not is_free


def _update(parts: Parts, parent: str, ids: set[str]) -> None:
    """After an error, the next comparison tries again."""
    ordered = sorted(ids)
    for start in range(0, len(ordered), BATCH):
        try:
            # The comparison's answer is seconds old by now, or minutes.
            for trunk in parts.cache.pull("Trunk", port_id=[parent]).values():
                if (wired := _wired(parts).get(parent)) is None:
                    return
                _push(parts, trunk, ids & wired.keys(), ordered[start : start + BATCH])
        except Exception as error:
            LOG.warning(
                "Could not %s, and will try again: %r", _JOB.format(parent), error
            )


def _push(parts: Parts, trunk: Any, wired: set[str], batch: list[str]) -> None:
    """All removals come first, since an addition may take the VLAN of one."""
    push = functools.partial(registry.push, parts.agent.context, SubPort.obj_name())
    left = wired - _listed(trunk).keys()
    if gone := [SubPort(trunk_id=trunk.id, port_id=id_) for id_ in left]:
        push(gone, events.DELETED)
    # One that cannot be bound would put the trunk in ERROR, which bars new ones.
    if trunk.status != "ERROR":
        batch = [id_ for id_ in batch if _may_bind(parts.cache, id_)]
    if listed := [port for port in trunk.sub_ports if port.port_id in batch]:
        push(listed, events.CREATED)


def _report_active(parts: Parts, parent: str, status: str) -> None:
    """The subports that were being repaired have been removed.

    Either the driver's report of that is lost, or a failed binding has come after it.
    """
    cache = parts.cache
    for trunk in cache.pull("Trunk", port_id=[parent]).values():
        if (
            trunk.status == status
            and _listed(trunk) == _wired(parts).get(parent)
            and all(_may_bind(cache, id_) for id_ in _listed(trunk))
            and cache.stays_here(parent)
        ):
            TrunkStub().update_trunk_status(parts.agent.context, trunk.id, "ACTIVE")


def _may_bind(cache: Cache, port_id: str) -> bool:
    vif_type = getattr(cache.active_binding(port_id), "vif_type", None)
    return vif_type != "binding_failed" or not cache.is_bound_here(port_id)
