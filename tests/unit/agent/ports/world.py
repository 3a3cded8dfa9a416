"""A ledger, with the few steps that an iteration takes around the planner."""

import itertools

from neutron_ovs_fix.agent.ports import planner
from neutron_ovs_fix.agent.ports.ledger import Ledger
from neutron_ovs_fix.agent.ports.port import Admission
from neutron_ovs_fix.agent.ports.snapshot import Row, Snapshot

INTERVAL = 2


class World:
    def __init__(self):
        self.ledger, self.now = Ledger(INTERVAL), 100.0
        self.rows, self.admissions = {}, {}
        self._stamps = itertools.count(1)

    @property
    def snapshot(self):
        return Snapshot(dict(self.rows), {}, {})

    def add(self, port_id, ofport, **fields):
        stamp = next(self._stamps)
        row = Row(f"row{stamp}", f"tap-{port_id}", port_id, f"mac-{port_id}", ofport)
        row = row._replace(**{"stamp": stamp, **fields})
        self.rows[row.uuid] = row
        return row

    def change(self, row, **fields):
        self.rows[row.uuid] = row._replace(**{"stamp": next(self._stamps), **fields})
        return self.rows[row.uuid]

    def delete(self, row):
        del self.rows[row.uuid]

    def plan(self, one_batch=False):
        """A port is OPEN unless `admissions` says otherwise."""
        self.ledger.observe(self.snapshot, self.now)
        for port_id, port in self.ledger.ports.items():
            if port.is_due(self.now):
                admission = self.admissions.get(port_id, Admission.OPEN)
                known = admission not in (Admission.FOREIGN, Admission.WAITING)
                self.ledger.hear(port_id, admission, known, self.now)
        return planner.plan(self.ledger, self.now, True, one_batch)

    def iterate(self):
        """Plan, and note that all of it has succeeded."""
        plan, ledger = self.plan(), self.ledger
        ledger.note_fenced(plan.fence)
        for port_id, row in plan.release.items():
            ledger.release(port_id, row, failed=False, now=self.now)
        for port_id in wired_by(plan):
            ledger.begin(port_id, ledger.ports[port_id].row.mac)
            ledger.fenced.pop(ledger.ports[port_id].installed.uuid, None)
            ledger.finish(port_id)
        for port_id in plan.forget:
            del ledger.ports[port_id]
        return plan

    def boot(self, port_id, ofport):
        row = self.add(port_id, ofport)
        self.iterate()
        return row


def wired_by(plan):
    return [port_id for batch in plan.batches for port_id in batch.wire]
