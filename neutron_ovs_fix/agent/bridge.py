"""br-int, with port lookups that agree with the ledger."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterable

from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native import br_int

from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.ledger import Ledger, Reading


class IntegrationBridge(br_int.OVSIntegrationBridge):
    """Neutron and its firewall find a port through the two lookups below.

    Stock's can return a row at ofport -1, or either of two rows with one id. Ours
    return the row in the ledger, and nothing once that stay has ended. So no flow is
    written for a bad ofport, or for a number whose old holder is not yet released.
    """

    #: The tables that Neutron sweeps of an earlier run's flows. Stock omits this one.
    of_tables = (
        *br_int.OVSIntegrationBridge.of_tables,
        compat.ovs_constants().ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE,
    )

    swept = False

    # Extensions clone the bridge before follow() is called, and keep stock's lookups.
    _following: tuple[Ledger, Callable[[], Reading | None]] | None = None

    @classmethod
    def replacing(cls, stock: Any) -> Callable[..., IntegrationBridge]:
        """Our factory in place of the one that Neutron's main() hands the agent."""
        if getattr(stock, "func", None) is not br_int.OVSIntegrationBridge:
            # Neutron's main() logs a ValueError and exits 1.
            raise ValueError("neutron-ovs-fix needs [ovs] of_interface = native:")
        return functools.partial(cls, *stock.args, **stock.keywords)

    def follow(self, ledger: Ledger, read: Callable[[], Reading | None]) -> None:
        self._following = ledger, read

    def unset_cookie(self, cookie: int) -> None:
        """The firewall leaves live flows under it, which the sweep must spare."""
        if self.swept:
            super().unset_cookie(cookie)

    def get_vifs_by_ids(self, port_ids: Iterable[str]) -> dict[str, Any]:
        found = self._locate(port_ids)
        if found is None:
            found = super().get_vifs_by_ids(port_ids)
            return {port_id: self._usable(vif) for port_id, vif in found.items()}
        return found

    def get_vif_port_by_id(self, port_id: str) -> Any:
        found = self._locate([port_id])
        if found is None:
            return self._usable(super().get_vif_port_by_id(port_id))
        return found[port_id]

    def _locate(self, port_ids: Iterable[str]) -> dict[str, Any] | None:
        if not self._following:
            return None
        ledger, read = self._following
        reading = read()
        if reading is None:
            return None
        plugs = {port_id: ledger.locate(port_id, reading) for port_id in port_ids}
        return {
            port_id: plug
            and ovs_lib.VifPort(plug.name, plug.ofport, port_id, plug.mac, self)
            for port_id, plug in plugs.items()
        }

    def _usable(self, vif: Any) -> Any:
        bad = (ovs_lib.INVALID_OFPORT, ovs_lib.UNASSIGNED_OFPORT)
        return None if self._following and vif and vif.ofport in bad else vif
