"""Take over the rows that an earlier run, ours or stock's, has wired."""

from __future__ import annotations

from neutron_ovs_fix.agent.neutron.bridges import IntegrationBridge
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.wiring.parts import Parts


def adopt_rows(parts: Parts) -> None:
    snapshot = parts.replica.read()
    if snapshot is None:
        # Neutron's main() logs this, adds "agent terminated!", and exits 1.
        raise RuntimeError("OVSDB was lost while the agent started:")
    tagging = fence.read_tagging(parts.agent.int_br)
    marked = {
        row: tagging[row.name]
        for row in snapshot.rows.values()
        if row.name in tagging and tagging[row.name].network_id
    }
    running = {row: t for row, t in marked.items() if row.ofport and t.is_open}
    # A row that has lost its port id, and is open, has been put to another use.
    ours = [row for row, t in marked.items() if row.port_id or not t.is_open]
    parts.ledger.adopt(snapshot, {r.uuid for r in ours}, {r.uuid for r in running})
    parts.vlans.adopt(
        {row.port_id: marked[row] for row in ours if row.port_id},
        live=[t for row, t in running.items() if row.port_id],
    )
    parts.lookups.plugged_before.update(parts.ledger.ports)


def close_rows_on_an_empty_switch(bridge: IntegrationBridge) -> None:
    """At a start, guests' rows may have kept their tags but lost their filters.

    That is so after ovs-vswitchd or the host has restarted while no agent ran. Router
    and DHCP ports are internal ports, and never have a filter.
    """
    # An agent that was killed in a replay has left the canary, but table 0 is empty.
    has_canary = bridge.dump_flows(CONSTANTS.CANARY_TABLE)
    first_table = bridge.dump_flows(CONSTANTS.LOCAL_SWITCHING)
    if has_canary and any(flow.priority == 0 for flow in first_table):
        return
    tagging = fence.read_tagging(bridge)
    rows = bridge.get_ports_attributes(
        "Interface", ["name", "type", "external_ids"], if_exists=True
    )
    guests = [
        row["name"]
        for row in rows
        if row["type"] != "internal"
        and "iface-id" in row["external_ids"]
        and row["name"] in tagging
        and tagging[row["name"]].network_id
    ]
    fence.close_rows(bridge, guests)
