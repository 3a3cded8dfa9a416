"""Which of the changes that the agent has acted on would stock have missed?

The agent often acts before Neutron's own event has come through its pipe. So a change
is only a suspect at first. It counts as a repair if Neutron's logic has not noticed it
in good time.
"""

from __future__ import annotations

from neutron_ovs_fix.agent.ports.ledger import Move
from neutron_ovs_fix.agent.ports.snapshot import Snapshot

REASONS = {
    "add_missed": "it was on the bridge, but no event said so",
    "delete_missed": "it left the bridge, but no usable event said so",
    "device_lost": "its ofport went to -1, and no usable delete followed",
    "ofport_reused": "it was released before another port took its ofport",
    "replugged": "it came back on another ofport or row",
    "stale_status": "it was ACTIVE, but had left before the agent started",
    "flows_missing": "something else had deleted or altered flows",
    "flows_stray": "flows bore the agent's cookie, but nothing had asked for them",
    "tag_changed": "something else had changed the tag of its row",
    "lost_port_update": "no push said that it had changed",
    "lost_port_delete": "no push said that it was deleted",
    "lost_remote_port": "it is on another host, and no push said what became of it",
    "lost_rule_update": "no push said that it was added",
    "lost_rule_delete": "no push said that it was revoked",
    "lost_group_update": "no push said whether it is stateful",
    "lost_address_group_update": "no push said that its addresses had changed",
    "lost_network_update": "no push said that its segment or its policy had changed",
    "lost_policy_update": "no push said that its rules had changed",
    "lost_trunk_update": "no push said that its subports had changed",
    "lost_l2population_entry": "its entry was missing or out of date",
    "lost_host_update": "no push said that the hosts had changed",
}
_ARRIVALS = ("add_missed", "replugged")
_DEPARTURES = ("delete_missed", "device_lost")
#: Nova deletes a row, or its port, some seconds after the device has gone.
DEPARTURE_INTERVALS = 5


class Suspects:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        #: Port id to the reason, and the time from which it counts.
        self._suspects: dict[str, tuple[str, float]] = {}
        #: Neutron's event can also be ahead of our snapshot. These are the ports whose
        #: arrival it has seen lately, and when.
        self._announced: dict[str, float] = {}

    def ids(self) -> set[str]:
        return set(self._suspects)

    def suspect(self, moves: list[Move], snapshot: Snapshot, now: float) -> None:
        taken = {move.new.ofport: move.port_id for move in moves if move.new}
        for move in moves:
            old, due = move.old, now + self._interval / 2
            if old is None and not move.is_first:
                # A parked port has returned, and stock follows a device that does.
                self._suspects.pop(move.port_id, None)
                continue
            if old is None:
                reason = "add_missed"
            elif taken.get(old.ofport, move.port_id) != move.port_id:
                reason, due = "ofport_reused", 0.0
            elif move.new:
                reason = "replugged"
            else:
                row = snapshot.rows.get(old.uuid)
                stays = row is not None and not row.ofport
                reason = "device_lost" if stays else "delete_missed"
                due = now + DEPARTURE_INTERVALS * self._interval
            if reason in _ARRIVALS and move.port_id in self._announced:
                del self._announced[move.port_id]
                continue
            self._suspects[move.port_id] = reason, due

    def noticed(self, added: set[str], removed: set[str], now: float) -> None:
        """Clear the suspects that Neutron has seen for itself."""
        self._announced.update(dict.fromkeys(added - self._suspects.keys(), now))
        for port_ids, reasons in ((added, _ARRIVALS), (removed, _DEPARTURES)):
            for port_id in self._suspects.keys() & port_ids:
                if self._suspects[port_id][0] in reasons:
                    del self._suspects[port_id]

    def confirm(self, read_at: float) -> list[tuple[str, str]]:
        """The repairs, as port id and reason, given when events were last read."""
        self._announced = {
            id_: at
            for id_, at in self._announced.items()
            if at + self._interval > read_at
        }
        due = [id_ for id_, (_reason, at) in self._suspects.items() if at <= read_at]
        return [(port_id, self._suspects.pop(port_id)[0]) for port_id in due]
