"""The objects that wiring, recovery and the steps of an iteration work with."""

from __future__ import annotations

from typing import NamedTuple

from neutron_ovs_fix.agent.extensions.manager import Extensions
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron.failures import Failures
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent, Stock
from neutron_ovs_fix.agent.ports.ledger import Ledger
from neutron_ovs_fix.agent.ports.pacer import Pacer
from neutron_ovs_fix.agent.ports.trunks import Trunks
from neutron_ovs_fix.agent.server.cache import Cache
from neutron_ovs_fix.agent.server.client import LoopClient
from neutron_ovs_fix.agent.server.dvr import DvrClient
from neutron_ovs_fix.agent.server.lookups import Lookups
from neutron_ovs_fix.agent.server.rpc import Rpc
from neutron_ovs_fix.agent.server.status import Reporter, StatusWatch
from neutron_ovs_fix.agent.switch.fence import DropFlows
from neutron_ovs_fix.agent.switch.replica import Replica
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.agent.wiring.dependencies import Dependencies
from neutron_ovs_fix.agent.wiring.firewall import Firewall
from neutron_ovs_fix.agent.wiring.tunnels import Tunnels
from neutron_ovs_fix.agent.wiring.vlans import Vlans


class Parts(NamedTuple):
    agent: NeutronAgent
    stock: Stock
    jobs: Jobs
    pacer: Pacer
    ledger: Ledger
    trunks: Trunks
    #: Those with which each installed binding was wired, by port id.
    details: dict[str, Details]
    # The switch
    replica: Replica
    writer: Writer
    flows: Dependencies
    drop_flows: DropFlows
    # The server
    rpc: Rpc
    cache: Cache
    lookups: Lookups
    client: LoopClient
    dvr: DvrClient
    reporter: Reporter
    watch: StatusWatch
    # Neutron's code
    extensions: Extensions
    failures: Failures
    firewall: Firewall
    tunnels: Tunnels
    vlans: Vlans
