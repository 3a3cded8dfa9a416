"""br-int, on which Neutron and its firewall find only the ledger's rows."""

from __future__ import annotations

import functools
from typing import Any, Iterable

from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native import br_int

from neutron_ovs_fix.agent import compat
from neutron_ovs_fix.agent.ledger import Ledger
from neutron_ovs_fix.agent.replica import Replica


class IntegrationBridge(br_int.OVSIntegrationBridge):
    #: The tables to sweep. Stock omits this one.
    of_tables = (
        *br_int.OVSIntegrationBridge.of_tables,
        compat.CONSTANTS.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE,
    )
    swept = False
    #: Extensions clone the bridge before this is set, and keep stock's lookup.
    following: tuple[Ledger, Replica] | None = None

    @classmethod
    def replacing(cls, stock: Any) -> Any:
        if getattr(stock, "func", None) is not br_int.OVSIntegrationBridge:
            # Neutron's main() logs a ValueError and exits 1.
            raise ValueError("neutron-ovs-fix needs [ovs] of_interface = native:")
        return functools.partial(cls, *stock.args, **stock.keywords)

    def unset_cookie(self, cookie: int) -> None:
        """Spare from the sweep what a firewall update wrote under its own cookie."""
        if self.swept:
            super().unset_cookie(cookie)

    def get_vif_port_by_id(self, port_id: str) -> Any:
        if not self.following:
            return super().get_vif_port_by_id(port_id)
        return self.get_vifs_by_ids([port_id])[port_id]

    def get_vifs_by_ids(self, port_ids: Iterable[str]) -> Any:
        """Stock's may return a row at ofport -1, or either of two with one id."""
        if not self.following:
            return super().get_vifs_by_ids(port_ids)
        ledger, replica = self.following
        reading = replica.read() or replica.last
        plugs = {id_: ledger.locate(id_, reading) for id_ in port_ids}
        return {
            id_: plug and ovs_lib.VifPort(plug.name, plug.ofport, id_, plug.mac, self)
            for id_, plug in plugs.items()
        }
