"""Run Neutron's own teardown for a batch of ports, and note the outcome."""

from __future__ import annotations

import functools
from typing import Mapping, Sequence

from oslo_log import log as logging

from neutron_ovs_fix.agent.ports.retry import isolate
from neutron_ovs_fix.agent.ports.snapshot import Row
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: Until the switch has gone through its datapath's flows, it can learn a MAC again from
#: their counters. These seconds suffice for two rounds, which it keeps under 2 each.
_REVALIDATION = 5


def close_rows(parts: Parts, rows: Sequence[Row]) -> None:
    for row in rows:
        parts.drop_flows.add(row)
    fence.close_rows(parts.agent.int_br, [row.name for row in rows])
    parts.ledger.note_fenced(rows)
    at = parts.jobs.clock() + _REVALIDATION
    parts.ledger.unlearn_at.update((row, at) for row in rows if row.ofport)


def unlearn(parts: Parts, now: float) -> None:
    """Clear the MACs at the rows that were fenced a while ago, and still are."""
    ledger = parts.ledger
    due = [row for row, at in ledger.unlearn_at.items() if at <= now]
    closed = [row.name for row in due if ledger.fenced.get(row.uuid) == row]
    fence.unlearn(parts.agent.int_br, closed)
    for row in due:
        del ledger.unlearn_at[row]


def release(parts: Parts, rows: Mapping[str, Row]) -> None:
    """Remove all that names these ports' ofports. Their VLANs stay in use."""
    if rows:
        with parts.writer.batch():
            _release(parts, rows)
        extensions = parts.extensions.loaded.values()
        keys = [key for extension in extensions for key in extension.keys_in_row]
        names = [row.name for row in rows.values()]
        fence.remove_other_config(parts.agent.int_br, names, keys)


def _release(parts: Parts, rows: Mapping[str, Row]) -> None:
    ports = parts.ledger.ports
    for port_id in rows:
        parts.vlans.park(port_id)
    errors = isolate(
        sorted(rows),
        functools.partial(_tear_down, parts),
        parts.failures.raise_if_shared,
    )
    # A teardown that is tried again must not take what a new wiring has written.
    parts.flows.release(
        [i for i in rows if i in ports and ports[i].installed == rows[i]]
    )
    for port_id, row in rows.items():
        # Neutron does this only for a number that nobody has taken since.
        parts.agent.int_br.uninstall_flows(in_port=row.ofport)
        # This is a message, so it takes the filter away even if ovs-ofctl fails.
        parts.agent.int_br.uninstall_flows(reg5=row.ofport)
        parts.agent._clean_network_ports(port_id)
        if error := errors.get(port_id):
            LOG.error(
                "Teardown of port %s failed, and will be retried",
                port_id,
                exc_info=error,
            )
            parts.vlans.unlist(port_id)
        details = parts.details.pop(port_id, {})
        for extension in parts.extensions.loaded.values():
            extension.released(details, row.ofport)
        parts.ledger.release(port_id, row, port_id in errors, parts.jobs.clock())


def _tear_down(parts: Parts, port_ids: Sequence[str]) -> None:
    parts.firewall.is_tearing_down = parts.dvr.is_tearing_down = True
    try:
        with parts.rpc.deadline():
            parts.agent.treat_devices_removed(set(port_ids))
    finally:
        parts.firewall.is_tearing_down = parts.dvr.is_tearing_down = False


def forget(parts: Parts, port_ids: Sequence[str]) -> None:
    """These have been gone for an interval, so their networks may go too."""
    with parts.writer.batch():
        parts.firewall.remove(port_ids)
        for port_id in port_ids:
            parts.vlans.let_go(port_id)
            parts.extensions.forget(port_id)
            if parts.cache.is_guest_elsewhere(port_id):
                parts.reporter.withdraw(port_id)
            parts.lookups.forget(port_id)
            parts.reporter.queue.forget(port_id)
            del parts.ledger.ports[port_id]
        parts.firewall.remove(parts.vlans.review(parts.ledger))
