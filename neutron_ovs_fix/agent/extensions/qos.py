"""The QoS extension."""

from __future__ import annotations

from typing import Any, Callable, ContextManager, Iterator, Sequence

from neutron.agent.common import ovs_lib

from neutron_ovs_fix.agent.extensions.base import Extension, Host
from neutron_ovs_fix.agent.extensions.qos_leftovers import Leftovers
from neutron_ovs_fix.agent.extensions.qos_policies import Policies
from neutron_ovs_fix.agent.flows.table import Table
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent


def _policy_id(details: Details) -> Any:
    """A port's own policy, or else its network's, whose key was renamed in 16."""
    keys = ("qos_policy_id", "qos_network_policy_id", "network_qos_policy_id")
    return next(filter(None, map(details.get, keys)), None)


class _Bridge:
    def install_dscp_marking_rule(self, port: Any, dscp_mark: int) -> None:
        """For a port that is not being wired, QoS reads an ofport that may have gone.

        os-ken never answers a message that it cannot encode, so the loop would hang.
        """
        if not port or port == ovs_lib.INVALID_OFPORT:
            raise RuntimeError("The port lost its ofport while its QoS was set up")
        neutron: Any = super()
        neutron.install_dscp_marking_rule(port, dscp_mark)

    def _set_egress_bw_limit_for_port(
        self, port_name: str, max_kbps: int, max_burst_kbps: int, **_options: Any
    ) -> None:
        """Neutron would ignore that it has failed to take a limit off."""
        neutron: Any = super()
        try:
            neutron._set_egress_bw_limit_for_port(port_name, max_kbps, max_burst_kbps)
        except Exception:
            if max_kbps or neutron.port_exists(port_name):
                raise


class Qos(Extension):
    needs_echo = False
    bridge_overrides = _Bridge

    def __init__(self, neutron: Any, host: Host) -> None:
        super().__init__(neutron, host)
        self.is_foreign = False
        self._policies = Policies(neutron, host)

    @staticmethod
    def find_leftovers(
        agent: NeutronAgent, jobs: Jobs, dump: Sequence[str]
    ) -> Callable[[], None]:
        return Leftovers(agent, jobs, dump).delete

    def prepare(self, details: Details) -> None:
        self._policies.want(details["port_id"], _policy_id(details))

    def reads_row(self, details: Details) -> bool:
        return bool(_policy_id(details))

    def before_wiring(self, details: Details, is_lost: bool) -> None:
        policy_id = _policy_id(details)
        # QoS would take a policy off too, but drop it although a parked port needs it.
        if is_lost or (not policy_id and self._policies.is_applied(details)):
            with self._policies.keeping(details):
                self._neutron.delete_port(self._host.agent.context, details)
        self._policies.renew(policy_id)

    def releasing(self, details: Details) -> ContextManager[object]:
        return self._policies.keeping(details)

    def released(self, details: Details, ofport: int) -> None:
        """QoS writes these flows for a minimum bandwidth, and never deletes them."""
        for bridge in self._host.agent.phys_brs.values() if _policy_id(details) else ():
            bridge.uninstall_flows(
                table_id=0, cookie=ovs_lib.COOKIE_ANY, pkt_mark=ofport, reg4=0
            )

    def forget(self, port_id: str) -> None:
        self._policies.forget(port_id)

    def compare(self) -> Iterator[str | None]:
        return self._policies.compare()

    def before_replay(self, table: Table) -> set[str]:
        """Meters went with the flows, and the switch rejects a flow without its own."""
        metered = [claim.flow.key for claim in table if "meter:" in claim.flow.actions]
        table.forget(metered)
        return self._policies.ports() if metered else set()

    def after_restart(self) -> None:
        """Before 29, QoS does not write its one common flow again."""
        bridge = self._host.agent.int_br
        restore = getattr(bridge, "set_queue_for_ingress_bandwidth_limit", None)
        if restore and not hasattr(self._neutron, "handle_switch_restart"):
            restore()
