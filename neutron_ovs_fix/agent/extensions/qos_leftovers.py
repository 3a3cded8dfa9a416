"""Delete the meters and the QoS rows that an earlier run has left.

For minimum bandwidths, each run puts its queues into a new QoS row, and Neutron never
deletes the old one. That row then keeps every queue in it from being deleted with its
port. Nor does a start clear the rows for a limit that are named after their port, as
Stein's are.
"""

from __future__ import annotations

import re
from typing import Any, Iterable

from oslo_concurrency import lockutils
from oslo_log import log as logging

from neutron_ovs_fix.agent.extensions import qos_policies
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.openflow.flow import read_flow

LOG = logging.getLogger(__name__)

_KIND = "minimum_bandwidth"
_METER = re.compile(r"\bmeter:(\d+)")
#: A port's name ends with the start of its id.
_PORT_NAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{1,2}$")
#: The keys of external_ids in the rows that are named after their port.
_NAMED = {"QoS": {"id"}, "Queue": {"id", "queue_type"}}
#: The tables for rate limits. Each came with a later release than Stein.
_LIMITS = "PACKET_RATE_LIMIT", "BANDWIDTH_RATE_LIMIT"
_METER_TABLES = {getattr(CONSTANTS, name, None) for name in _LIMITS}


def _meters(lines: Iterable[str]) -> set[int]:
    return {
        int(found[1])
        for line in lines
        if "meter:" in line and (found := _METER.search(line))
        if read_flow(line).table in _METER_TABLES
    }


class Leftovers:
    def __init__(self, agent: NeutronAgent, jobs: Jobs, dump: Iterable[str]) -> None:
        """Make this before any port is wired."""
        self._agent, self._jobs, self._ovsdb = agent, jobs, agent.int_br.ovsdb
        self._meters = _meters(dump)
        self._rows = {row["_uuid"] for row in self._find("QoS", "_type")}
        self._queues = {row["_uuid"] for row in self._find("Queue", "type")}

    def _find(self, table: str, key: str, *columns: str) -> Any:
        condition = "external_ids", "=", {key: _KIND}
        command = self._ovsdb.db_find(table, condition, columns=["_uuid", *columns])
        return command.execute(check_error=True)

    def delete(self) -> None:
        """A wired port has its queue in the new row. Any other gets one when wired."""
        bridge = self._agent.int_br
        for meter in self._meters and self._meters - _meters(bridge.flows.dump()):
            LOG.info("Deleting meter %d, which no flow uses any more", meter)
            bridge.delete_meter(meter)
        self._meters = set()
        self._jobs.run("delete the QoS rows of an earlier run", self._delete_rows, None)

    def _delete_rows(self) -> None:
        # Or a push could put the new row in force, only for us to clear it.
        with lockutils.lock(qos_policies.LOCK, do_log=False):
            if self._rows or self._queues:
                self._delete_shared()
                self._rows, self._queues = set(), set()
            self._delete_named()

    def _delete_shared(self) -> None:
        ovsdb, bridges = self._ovsdb, self._agent.phys_brs.values()
        ours = {name for bridge in bridges for name in bridge.get_port_name_list()}
        ours.update(bridge.br_name for bridge in bridges)
        unused = {row["_uuid"] for row in self._find("Queue", "type")} & self._queues
        commands = []
        for row in self._find("QoS", "_type", "queues"):
            find = ovsdb.db_find("Port", ("qos", "=", row["_uuid"]), columns=["name"])
            users = {port["name"] for port in find.execute(check_error=True)}
            if row["_uuid"] in self._rows and users <= ours:
                LOG.info("Deleting QoS row %s of an earlier run", row["_uuid"])
                commands += [ovsdb.db_clear("Port", name, "qos") for name in users]
                commands.append(ovsdb.db_destroy("QoS", row["_uuid"]))
            else:
                unused -= {queue.uuid for queue in row["queues"].values()}
        commands += [ovsdb.db_destroy("Queue", uuid) for uuid in unused]
        with ovsdb.transaction(check_error=True, log_errors=False) as transaction:
            transaction.extend(commands)

    def _list(self, table: str, *columns: str) -> Any:
        return self._ovsdb.db_list(table, columns=columns).execute(check_error=True)

    def _delete_named(self) -> None:
        """OVSDB refuses to delete a row that is in use, so the queues come last."""
        named = [
            (table, row["_uuid"], ids["id"])
            for table, keys in _NAMED.items()
            for row in self._list(table, "_uuid", "external_ids")
            if (ids := row["external_ids"]).keys() == keys
            and _PORT_NAME.search(ids["id"])
        ]
        ports = {port["name"] for port in self._list("Port", "name")} if named else ()
        for table, uuid, name in named:
            if name in ports:
                continue
            LOG.info("Deleting the %s row of %s, unless it is in use", table, name)
            try:
                command = self._ovsdb.db_destroy(table, uuid)
                command.execute(check_error=True, log_errors=False)
            except RuntimeError as error:
                if "referential integrity violation" not in str(error):
                    raise
