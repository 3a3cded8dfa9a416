"""Build the objects that the agent delegates to, and connect them to Neutron's."""

from __future__ import annotations

import contextlib
from typing import Any

from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_agent_extension_api

from neutron_ovs_fix.agent.extensions.base import Host
from neutron_ovs_fix.agent.extensions.manager import Extensions
from neutron_ovs_fix.agent.iteration.loop import Loop
from neutron_ovs_fix.agent.iteration.observe import Observer
from neutron_ovs_fix.agent.iteration.report import Reports
from neutron_ovs_fix.agent.neutron import patches, releases
from neutron_ovs_fix.agent.neutron.failures import Failures
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent, Stock
from neutron_ovs_fix.agent.ports.ledger import Ledger
from neutron_ovs_fix.agent.ports.pacer import Pacer
from neutron_ovs_fix.agent.ports.trunks import Trunks
from neutron_ovs_fix.agent.recovery import adoption, healer, replay, restart, tags
from neutron_ovs_fix.agent.recovery.safeguard import Safeguard
from neutron_ovs_fix.agent.recovery.sweep import Sweep
from neutron_ovs_fix.agent.server import cache, client, dvr, lookups, rpc, status
from neutron_ovs_fix.agent.switch import bridge, fence, replica
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.agent.telemetry.repairs import Repairs
from neutron_ovs_fix.agent.wiring import connections, dependencies, vlans
from neutron_ovs_fix.agent.wiring.firewall import Firewall
from neutron_ovs_fix.agent.wiring.l2population import Entries
from neutron_ovs_fix.agent.wiring.parts import Parts
from neutron_ovs_fix.agent.wiring.tunnels import Tunnels


def assemble(
    agent: NeutronAgent,
    stock: Stock,
    writer: Writer,
    tunnels: Tunnels,
    entries: Entries,
    repairs: Repairs,
) -> Loop:
    """`stock` is super() of the agent. Neutron's __init__ has needed the last four."""
    options = agent.conf.ovs_fix
    earlier_run: list[str] | None = None
    with contextlib.suppress(bridge.SwitchAway):
        earlier_run = writer.integration.dump()
    parts = _parts(agent, stock, writer, tunnels, earlier_run)
    # The parts have kept Neutron's own objects. Neutron's code gets ours.
    patches.apply("agent", agent, parts.client)
    patches.apply("agent", agent, parts.extensions)
    agent.int_br.follow(parts.ledger, parts.replica)
    releases.on_switch_connection(agent.int_br, parts.pacer.wake_now)
    adoption.adopt_rows(parts)

    safeguard = Safeguard(parts)
    sweep = Sweep(parts, safeguard, earlier_run or [])
    metrics = None
    if options.metrics_file:
        # Only now is prometheus_client needed, which Neutron does not bring.
        from neutron_ovs_fix.agent.telemetry.metrics import Metrics

        metrics = Metrics(options.metrics_file, parts, repairs.counts)
    restarts = restart.Restart(parts, replay.Replay(parts))
    retagger = tags.Tags(parts, repairs, safeguard)
    heals = healer.Healer(parts, repairs, safeguard) if options.heal_interval else None
    recovery = restarts, sweep, safeguard, retagger, entries, heals
    return Loop(parts, Observer(parts), Reports(parts, repairs), *recovery, metrics)


def _parts(
    agent: NeutronAgent,
    stock: Stock,
    writer: Writer,
    tunnels: Tunnels,
    earlier_run: list[str] | None,
) -> Parts:
    jobs, br_int = tunnels.jobs, agent.int_br
    pacer = Pacer(jobs.interval, agent.conf.ovs_fix.wake_on_change)
    firewall, failures = Firewall(agent.sg_agent, br_int, jobs), Failures(br_int)
    # A remote group's flows can then serve old and new filters at once.
    mixes_runs = (
        earlier_run is not None
        and firewall.uses_flows
        and releases.numbers_conjunctions_anew()
    )
    calls = rpc.Rpc(jobs, pacer.wake_now)
    known = cache.Cache(agent, calls)
    extensions = Extensions(Host(agent, jobs, known.call), failures, writer)
    reporter = status.Reporter(agent, known, jobs)
    fence_bridge: Any = ovs_agent_extension_api.OVSCookieBridge(br_int)
    fence_bridge.defers_deletes = True
    conntrack = connections.Connections(agent, firewall, known, jobs)
    details: dict[str, Details] = {}
    return Parts(
        agent=agent,
        stock=stock,
        jobs=jobs,
        pacer=pacer,
        ledger=Ledger(jobs.interval, starts_together=not mixes_runs),
        trunks=Trunks(jobs.interval),
        details=details,
        replica=replica.Replica(
            agent.ovs.ovsdb, br_int.br_name, pacer.wake_now, pacer.wake_soon
        ),
        writer=writer,
        flows=dependencies.Dependencies(
            agent, firewall, writer, earlier_run or [] if mixes_runs else []
        ),
        drop_flows=fence.DropFlows(fence_bridge),
        rpc=calls,
        cache=known,
        lookups=lookups.Lookups(agent, known, calls, jobs, extensions.prepare, set()),
        client=client.LoopClient(agent, calls),
        dvr=dvr.DvrClient(agent.dvr_agent, details, calls),
        reporter=reporter,
        watch=status.StatusWatch(agent, known, reporter, jobs),
        extensions=extensions,
        failures=failures,
        firewall=firewall,
        tunnels=tunnels,
        vlans=vlans.Vlans(agent, known, firewall, conntrack),
    )
