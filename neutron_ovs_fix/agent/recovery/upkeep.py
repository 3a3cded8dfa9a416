"""What an iteration attends to beside the ports: before their work, and after it."""

from __future__ import annotations

import dataclasses

from neutron_ovs_fix.agent.ports.snapshot import Snapshot
from neutron_ovs_fix.agent.recovery.healer import Healer
from neutron_ovs_fix.agent.recovery.restart import Restart
from neutron_ovs_fix.agent.recovery.safeguard import Safeguard
from neutron_ovs_fix.agent.recovery.sweep import Stage, Sweep
from neutron_ovs_fix.agent.recovery.tags import Tags
from neutron_ovs_fix.agent.wiring.l2population import Entries
from neutron_ovs_fix.agent.wiring.parts import Parts


@dataclasses.dataclass
class Upkeep:
    parts: Parts
    restart: Restart
    sweep: Sweep
    safeguard: Safeguard
    tags: Tags
    entries: Entries
    healer: Healer | None

    @property
    def has_bridges(self) -> bool:
        return self.restart.has_switch and not self.restart.is_due

    def find_damage(self, snapshot: Snapshot, now: float) -> None:
        self.parts.writer.commit()  # What has failed before gets another try first.
        self.safeguard.check(now)
        self.tags.check(self.parts.replica.take_retagged(), snapshot, now)

    def keep_up(self, now: float) -> None:
        parts = self.parts
        self.restart.replay.finish()
        if not parts.replica.read():
            return
        if not parts.flows.has_deletes():
            parts.vlans.drain()
        parts.tunnels.delete_again()
        if self.healer:
            self.healer.run_if_due()
        if parts.agent.l2_pop and self.sweep.stage is Stage.DONE:
            self.entries.review(parts.cache, parts.details, parts.tunnels, now)
