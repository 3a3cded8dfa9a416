"""Take over the rows that an earlier run, ours or stock's, has wired."""

from __future__ import annotations

import contextlib

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron.bridges import IntegrationBridge
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.agent.ports.snapshot import DEAD_VLAN
from neutron_ovs_fix.agent.server.lookups import AHEAD, LOOK_UP
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.wiring.parts import Parts

#: Neutron asks for ports one by one. The loop's own lookups are quicker for many.
_ASKED_AHEAD = 3


def ask_ahead(agent: NeutronAgent, jobs: Jobs) -> None:
    """Fill the cache for guests that wait to be wired, while Neutron's start goes on.

    The server takes seconds to describe a large group's members. As a job of the same
    kind, the loop's lookups come after this, and make up for any failure.
    """

    def ask() -> None:
        with contextlib.suppress(Exception):
            tags = agent.int_br.get_port_tag_dict()
            closed = [name for name, tag in tags.items() if tag in ([], DEAD_VLAN)]
            rows = agent.int_br.get_ports_attributes(
                "Interface", ["ofport", "external_ids"], closed, if_exists=True
            )
            live = (row for row in rows if row["ofport"] not in ([], -1))
            ids = [id_ for row in live if (id_ := row["external_ids"].get("iface-id"))]
            context, some = agent.context, ids[:_ASKED_AHEAD]
            agent.sg_plugin_rpc.security_group_info_for_devices(context, some)
            for id_ in some:  # For their networks. Last, as it raises for a stale row.
                describe = agent.plugin_rpc.get_device_details
                describe(context, id_, agent.agent_id, agent.conf.host)

    jobs.add(LOOK_UP, ask, key=AHEAD)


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
    if bridge.dump_flows(CONSTANTS.CANARY_TABLE) and bridge.is_forwarding():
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
