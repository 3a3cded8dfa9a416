"""Build the objects that the agent delegates to, and connect them to Neutron's."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, NamedTuple

from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_agent_extension_api

from neutron_ovs_fix import background
from neutron_ovs_fix.agent import compat, footprint
from neutron_ovs_fix.agent.cache import Cache, Details
from neutron_ovs_fix.agent.connections import Connections
from neutron_ovs_fix.agent.dvr import DvrClient
from neutron_ovs_fix.agent.extensions import Extensions
from neutron_ovs_fix.agent.failures import Failures
from neutron_ovs_fix.agent.filters import Filters
from neutron_ovs_fix.agent.firewall import Firewall
from neutron_ovs_fix.agent.flows import Flows
from neutron_ovs_fix.agent.l2population import Entries
from neutron_ovs_fix.agent.loop import Loop, Upkeep
from neutron_ovs_fix.agent.questions import Questions
from neutron_ovs_fix.agent.reconciler import Reconciler
from neutron_ovs_fix.agent.remote_groups import RemoteGroups
from neutron_ovs_fix.agent.repairs import Repairs
from neutron_ovs_fix.agent.replay import Replay
from neutron_ovs_fix.agent.routing import Routing
from neutron_ovs_fix.agent.safeguard import Safeguard
from neutron_ovs_fix.agent.server import LoopClient
from neutron_ovs_fix.agent.status import Reporter, StatusWatch
from neutron_ovs_fix.agent.sweep import Sweep
from neutron_ovs_fix.agent.tags import Tags
from neutron_ovs_fix.agent.tunnels import Tunnels
from neutron_ovs_fix.agent.vlans import Vlans
from neutron_ovs_fix.agent.wiring import Adapters, Wiring
from neutron_ovs_fix.core.backoff import Backoff
from neutron_ovs_fix.core.ledger import QUICK_TRIES, Ledger
from neutron_ovs_fix.core.pacer import Pacer
from neutron_ovs_fix.core.reading import Reading
from neutron_ovs_fix.core.trunks import Trunks
from neutron_ovs_fix.switch import conntrack, fence
from neutron_ovs_fix.switch.bridge import SwitchAway
from neutron_ovs_fix.switch.healer import Healer
from neutron_ovs_fix.switch.replica import Replica
from neutron_ovs_fix.switch.watch import Watch
from neutron_ovs_fix.switch.writer import Writer


class Early(NamedTuple):
    """The objects that must be there before Neutron's __init__ has ended."""

    repairs: Repairs
    tunnels: Tunnels
    entries: Entries
    writer: Writer
    #: The pushes that could not be carried out.
    pushes: background.Backlog


def assemble(
    agent: Any, stock: Any, early: Early, clock: Callable[[], float]
) -> tuple[Reconciler, Loop]:
    """`stock` is super() of the agent, which has Neutron's own methods."""
    interval, bridge = agent.conf.AGENT.polling_interval, agent.int_br
    pacer = Pacer(interval)
    replica = Replica(agent.ovs.ovsdb, bridge.br_name, pacer.hurry, pacer.nudge)
    compat.on_switch_connection(bridge, pacer.hurry)
    firewall = Firewall(agent.sg_agent, bridge)
    earlier_run: list[str] = []
    starts_together = True
    with contextlib.suppress(SwitchAway):
        earlier_run = bridge.flows.dump()
        # A remote group's flows can then serve old and new filters at once.
        starts_together = not (
            firewall.uses_flows and compat.numbers_conjunctions_anew()
        )
    flows = _flows(
        agent, firewall, early.writer, [] if starts_together else earlier_run
    )
    ledger = Ledger(interval, starts_together)
    pulls = background.Backlog("renew a QoS policy", interval, clock)
    flushes = background.Backlog("flush connections", interval, clock)
    seated: dict[str, Details] = {}
    questions = Questions(clock, pacer.hurry)
    failures = Failures(bridge)
    extensions = Extensions(
        agent.ext_manager,
        agent.context,
        failures,
        flows,
        bridge.write_held_notes,
        pulls,
    )
    cache = Cache(agent, questions, extensions.prepare)
    reporter = Reporter(agent, cache, interval, clock)
    watch = StatusWatch(agent, cache, reporter, interval, clock)
    connections = Connections(_conntrack(agent, firewall), cache, flushes)
    safeguard = Safeguard(ledger, flows, reporter)
    neutron = Adapters(
        client=LoopClient(agent.plugin_rpc, questions),
        firewall=firewall,
        extensions=extensions,
        dvr=DvrClient(agent.dvr_agent, seated, questions),
        vlans=Vlans(agent, cache, firewall, connections),
        questions=questions,
        failures=failures,
        flows=flows,
    )
    # The objects above have kept the real ones. Neutron's own code gets these.
    agent.plugin_rpc, agent.ext_manager = neutron.client, extensions
    bridge.follow(ledger, replica)

    reading = replica.read()
    if reading is None:
        # Neutron's main() logs this, adds "agent terminated!", and exits 1.
        raise RuntimeError("OVSDB was lost while the agent started:")
    _adopt_rows(reading, fence.read_tagging(bridge), ledger, neutron.vlans)
    for port_id in ledger.ports:
        cache.plugged(port_id, False, clock())
    fence_bridge = ovs_agent_extension_api.OVSCookieBridge(bridge)
    fence_bridge.defers_deletes = True
    drop_flows = fence.DropFlows(fence_bridge)
    wiring = Wiring(
        agent,
        stock.process_network_ports,
        neutron,
        ledger,
        seated,
        drop_flows,
        reporter,
        clock,
    )
    sweep = Sweep(
        agent,
        stock.cleanup_stale_flows,
        ledger,
        neutron.vlans,
        reporter,
        watch,
        flows,
        safeguard,
        early.tunnels,
        earlier_run,
    )
    reconciler = Reconciler(
        agent=agent,
        ledger=ledger,
        cache=cache,
        neutron=neutron,
        wiring=wiring,
        drop_flows=drop_flows,
        reporter=reporter,
        watch=watch,
        sweep=sweep,
        trunks=Trunks(interval),
        clock=clock,
        reading=Reading({}, {}, {}),
        is_hurried=lambda: agent.conf.ovs_fix.wake_on_change and pacer.is_hurried(),
    )
    review = functools.partial(early.entries.review, cache, seated, early.tunnels)
    upkeep = Upkeep(
        tags=Tags(
            bridge, ledger, neutron.vlans.vlan_of, reporter, early.repairs, safeguard
        ),
        safeguard=safeguard,
        tunnels=early.tunnels,
        replay=Replay(agent, early.writer, ledger, seated, extensions, reporter),
        backlogs=(early.pushes, pulls, flushes),
        review_entries=review if agent.l2_pop else None,
        healer=_healer(agent, early, clock),
        metrics=_metrics(agent, early, reconciler),
    )
    return reconciler, Loop(agent, reconciler, replica, pacer, early.repairs, upkeep)


def _flows(
    agent: Any, firewall: Firewall, writer: Writer, earlier_run: list[str]
) -> Flows:
    driver, filters = agent.sg_agent.firewall, None
    if firewall.uses_flows:
        filters = Filters(driver, writer, RemoteGroups(driver, writer, earlier_run))
    return Flows(writer, agent.int_br.flows, filters, Routing(agent.dvr_agent, writer))


def _healer(agent: Any, early: Early, clock: Callable[[], float]) -> Healer | None:
    interval, every = (
        agent.conf.AGENT.polling_interval,
        agent.conf.ovs_fix.heal_interval,
    )
    if not every:
        return None
    return Healer(
        writer=early.writer,
        interval=every,
        watch=lambda bridge: Watch(bridge, compat.spawn_as_root, interval),
        backoff=Backoff(min(every, QUICK_TRIES * interval)),
        cookies_of=functools.partial(_reserved_cookies, agent),
        canary_table=compat.CONSTANTS.CANARY_TABLE,
        record=early.repairs.record_flows,
        clock=clock,
        afterwards=footprint.return_free_memory,
    )


def _metrics(agent: Any, early: Early, reconciler: Reconciler) -> Any:
    if not agent.conf.ovs_fix.metrics_file:
        return None
    # Only now is prometheus_client needed, which Neutron does not bring.
    from neutron_ovs_fix.agent.metrics import Metrics

    return Metrics(
        agent.conf.ovs_fix.metrics_file,
        reconciler.ledger,
        reconciler.reporter,
        early.repairs.counts,
        reconciler.clock(),
    )


def _reserved_cookies(agent: Any, name: str) -> set[int]:
    bridges = filter(None, (agent.int_br, agent.tun_br, *agent.phys_brs.values()))
    return {c for br in bridges if br.br_name == name for c in br.reserved_cookies}


def _conntrack(agent: Any, firewall: Firewall) -> conntrack.Conntrack | None:
    """The iptables firewalls flush for themselves."""
    if not (firewall.uses_flows and agent.conf.ovs_fix.flush_conntrack):
        return None
    if agent.conf.OVS.datapath_type == "system":
        return conntrack.KernelConntrack(compat.run_conntrack)
    return conntrack.UserspaceConntrack(agent.int_br.send_extension)


def _adopt_rows(
    reading: Reading, tagging: dict[str, fence.Tagging], ledger: Ledger, vlans: Vlans
) -> None:
    """Take over the rows that an earlier run, ours or stock's, has wired."""
    marked = {
        row: tagging[row.name]
        for row in reading.rows.values()
        if row.name in tagging and tagging[row.name].network_id
    }
    running = {row: t for row, t in marked.items() if row.ofport and t.is_open}
    # A row that has lost its port id, and is open, has been put to another use.
    ours = [row for row, t in marked.items() if row.port_id or not t.is_open]
    ledger.adopt(reading, {row.uuid for row in ours}, {row.uuid for row in running})
    vlans.adopt(
        {row.port_id: marked[row] for row in ours if row.port_id},
        live=[t for row, t in running.items() if row.port_id],
    )


def close_rows_on_an_empty_switch(bridge: Any) -> None:
    """At a start, guests' rows may have kept their tags but lost their filters.

    That is so after ovs-vswitchd or the host has restarted while no agent ran. Router
    and DHCP ports are internal ports, and never have a filter.
    """
    # An agent that was killed in a replay has left the canary, but table 0 is empty.
    has_canary = bridge.dump_flows(compat.CONSTANTS.CANARY_TABLE)
    first_table = bridge.dump_flows(compat.CONSTANTS.LOCAL_SWITCHING)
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
