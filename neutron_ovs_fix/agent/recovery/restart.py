"""Set the bridges up again when the switch has restarted, or one has been made anew."""

from __future__ import annotations

from typing import Callable

from oslo_log import log as logging

from neutron_ovs_fix.agent.ports import planner
from neutron_ovs_fix.agent.ports.port import Need
from neutron_ovs_fix.agent.recovery.replay import Replay
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.switch.bridge import SwitchAway
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)


class Restart:
    def __init__(self, parts: Parts) -> None:
        self.parts, self.replay = parts, Replay(parts)
        #: ovs-vswitchd answered at the beginning of this iteration.
        self.has_switch = True
        #: It has restarted, and its bridges are yet to be set up again.
        self.is_due = self._filters_lost = False
        self._obstacle: str | None = None

    @property
    def has_bridges(self) -> bool:
        return self.has_switch and not self.is_due

    def recover(self, set_bridges_up: Callable[[], None]) -> None:
        """Each iteration calls this until it succeeds."""
        # Once a replay has written a part of the filters, the switch no longer tells.
        self._filters_lost |= self.parts.firewall.has_lost_its_flows()
        try:
            is_replayed = self.replay.begin(self._obstacle)
        except SwitchAway as error:
            LOG.warning("The switch has gone again: %s", error)
            return
        if not is_replayed:
            self._obstacle = "the last recovery was not finished"
            self._close_unfiltered()
            set_bridges_up()
            for extension in self.parts.extensions.loaded.values():
                extension.after_restart()
        self.is_due, self._filters_lost, self._obstacle = False, False, None

    def _close_unfiltered(self) -> None:
        """This comes before the switch gets the flows that let tagged rows pass."""
        parts, ports, filtered = self.parts, self.parts.ledger.ports, set()
        if self._filters_lost:
            filtered = parts.firewall.filtered(ports)
            filtered.update(id_ for id_, port in ports.items() if port.inherited)
        parts.ledger.flows_lost(filtered)
        parts.vlans.flows_lost()
        parts.extensions.flows_lost(ports)
        parts.trunks.announce_again()
        rows = planner.rows_to_fence(parts.ledger) if self._filters_lost else ()
        fence.close_rows(parts.agent.int_br, [row.name for row in rows])
        # The driver is about to forget its ports, but may have written flows for some
        # since the restart.
        if filtered and parts.firewall.egress_flows():
            parts.firewall.remove(filtered)

    def bridge_recreated(self) -> None:
        self.parts.ledger.want(self.parts.ledger.ports, Need.REWIRE)
        self.parts.vlans.flows_lost()
