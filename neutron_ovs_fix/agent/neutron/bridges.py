"""The bridge classes that Neutron's agent is given."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

import tenacity
from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native import (
    br_int,
    br_phys,
    br_tun,
)
from os_ken.app.ofctl import api as ofctl_api
from os_ken.app.ofctl.exception import InvalidDatapath

from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.recording import Recording
from neutron_ovs_fix.agent.ports.ledger import Ledger
from neutron_ovs_fix.agent.ports.snapshot import Row
from neutron_ovs_fix.agent.switch import fence
from neutron_ovs_fix.agent.switch.bridge import SwitchAway
from neutron_ovs_fix.agent.switch.replica import Replica
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.openflow.flow import read_flow

#: Milliseconds. Open vSwitch takes no less.
_SHORTEST_BACKOFF = 1000
_OTHER_CONFIG = "Port", "other_config"
_OF_THE_NETWORK = "net_uuid", "network_type", "physical_network", "segmentation_id"
_AFTER_A_HANG_UP = tenacity.Retrying(
    retry=tenacity.retry_if_exception(
        lambda error: isinstance(error.__context__, InvalidDatapath)
    ),
    wait=tenacity.wait_fixed(0.1),
    stop=tenacity.stop_after_attempt(50),
    reraise=True,
)


class _Bridge(Recording):
    """Where Neutron would only log that a write has failed, it raises."""

    @staticmethod
    def _send_msg_retry(app: Any, msg: Any, reply_cls: Any, reply_multi: bool) -> Any:
        """Fail at once if the switch has gone, so that the loop notices its restart.

        Neutron would send the same message again, but a message belongs to one
        connection. os-ken would never answer, so that the loop would hang.
        """
        return ofctl_api.send_msg(app, msg, reply_cls, reply_multi)

    def setup_controllers(self, conf: Any) -> None:
        """The switch hangs up if this changes its protocols. os-ken notices later."""
        self._neutron().setup_controllers(conf)
        # The switch would wait up to 8 s before it tries to reach the next run.
        self._neutron().set_controller_field("max_backoff", _SHORTEST_BACKOFF)
        _AFTER_A_HANG_UP(self.dump_flows, releases.CONSTANTS.CANARY_TABLE)

    def set_db_attribute(
        self, table_name: str, record: Any, column: str, *args: Any, **kwargs: Any
    ) -> None:
        if (table_name, column) == ("Interface", "options"):  # A patch port's peer.
            kwargs["check_error"] = True
        self._neutron().set_db_attribute(table_name, record, column, *args, **kwargs)

    def drop_port(self, in_port: int) -> None:
        """Neutron joins two patch ports as soon as it has shut them."""
        self._neutron().drop_port(in_port)
        key = read_flow(f"priority=2,in_port={in_port}").key
        if not self._writer.in_batch and self.flows.table.is_pending(key):
            raise RuntimeError(f"{self.br_name} has not shut port {in_port}")

    def shut(self, port_name: str) -> None:
        """Write the flow that drops what a patch port sends, if it has a number."""
        read = self._neutron().db_get_val
        ofport = read("Interface", port_name, "ofport", log_errors=False)
        if ofport and ofport != ovs_lib.INVALID_OFPORT:
            self.drop_port(ofport)


class PhysicalBridge(_Bridge, br_phys.OVSPhysicalBridge):
    def is_intact(self) -> bool:
        """Does it still have its patch port, and flows of this run?"""
        with contextlib.suppress(SwitchAway):
            return bool(
                self.port_exists(releases.patch_ports(self.br_name)[1])
                and self.flows.dump(f"table=0,cookie={self.default_cookie:#x}/-1")
            )
        return False

    def setup_default_table(self) -> None:
        """Neutron lets all pass here, and shuts the patch port only afterwards.

        Until then, frames would leave the host with their local VLAN for a tag.
        """
        if not self.dump_flows(0):
            self.shut(releases.patch_ports(self.br_name)[1])
        super().setup_default_table()


class TunnelBridge(_Bridge, br_tun.OVSTunnelBridge):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        #: The remote addresses of the tunnels that could not be made.
        self.unmade_tunnels: set[str] = set()
        #: The names of those that could not be deleted.
        self.undeleted_tunnels: set[str] = set()
        #: The ports that another program than the agent had a flow for at the start.
        self.foreign_ofports: set[int] = set()

    def setup_default_table(self, *args: Any, **kwargs: Any) -> None:
        """This replaces the flow that shows which cookie the earlier run had."""
        flows = self.dump_flows(0)
        earlier = {flow.cookie for flow in flows if flow.priority == 0}
        self.foreign_ofports = {
            flow.match.get("in_port") for flow in flows if flow.cookie not in earlier
        }
        super().setup_default_table(*args, **kwargs)

    def delete_port(self, port_name: str) -> None:
        self.undeleted_tunnels.add(port_name)
        super().delete_port(port_name)
        if not self.port_exists(port_name):
            self.undeleted_tunnels.discard(port_name)

    def add_tunnel_port(
        self, port_name: str, remote_ip: str, *args: Any, **kwargs: Any
    ) -> Any:
        """Neutron only logs a failure, and never tries again."""
        self.undeleted_tunnels.discard(port_name)
        self.unmade_tunnels.add(remote_ip)
        ofport = super().add_tunnel_port(port_name, remote_ip, *args, **kwargs)
        if not ofport or ofport == ovs_lib.INVALID_OFPORT:
            return ovs_lib.INVALID_OFPORT  # Neutron would write flows for None.
        self.unmade_tunnels.discard(remote_ip)
        return ofport


class IntegrationBridge(_Bridge, br_int.OVSIntegrationBridge):
    #: The tables to sweep. Stock omits the last.
    of_tables = (
        *br_int.OVSIntegrationBridge.of_tables,
        releases.CONSTANTS.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE,
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._writer.integration = self.flows
        self.closed_tag = fence.CLOSED if releases.opens_a_trunk() else fence.UNTAGGED
        self.needs_sweep = True
        self.before_first_flow: Callable[[], None] | None = None
        self._spare_cookies: list[int] = []
        #: Set on the agent's own bridge alone.
        self._following: tuple[Ledger, Replica] | None = None
        #: Holds the ledger once there is one. Clones share this list.
        self._ledgers: list[Ledger] = []
        self._held_other_config: dict[str, dict[str, str]] | None = None

    def follow(self, ledger: Ledger, replica: Replica) -> None:
        """Extensions clone the bridge before this, and keep most of stock's lookups."""
        self._following = ledger, replica
        self._ledgers.append(ledger)

    def is_forwarding(self) -> bool:
        """Has table 0, where every packet begins, got its default flow?"""
        first_table = self.dump_flows(releases.CONSTANTS.LOCAL_SWITCHING)
        return any(flow.priority == 0 for flow in first_table)

    # Lookups. Stock's may find a row at ofport -1, or either of two with one id.

    def get_vif_port_by_id(self, port_id: str) -> Any:
        """The firewall asks this, and would remove the filter of a port not found."""
        port = self._following and self._following[0].ports.get(port_id)
        if port and port.installed:
            return self._vif(port.installed)
        return super().get_vif_port_by_id(port_id)

    def get_vifs_by_ids(self, port_ids: Iterable[str]) -> Any:
        """Wiring asks this, and skips a port that has left its ofport meanwhile."""
        if not self._following:
            return super().get_vifs_by_ids(port_ids)
        ledger, replica = self._following
        snapshot = replica.read() or replica.last
        by_name = {row.name: row for row in snapshot.rows.values()}
        found = dict.fromkeys(port_ids)
        for port_id in found.keys() & ledger.ports.keys():
            installed = ledger.ports[port_id].installed
            row = installed and by_name.get(installed.name)
            is_its_own = row and row.port_id == port_id
            if installed and row and is_its_own and row.same_place(installed):
                found[port_id] = self._vif(installed)
        return found

    def get_port_ofport(self, port_name: str) -> Any:
        """An extension asks this, and must get the number that is being wired.

        The port may have moved meanwhile. If it moved on before the loop saw that, no
        teardown would know of the flows for that number.
        """
        for ledger in self._ledgers:
            for port in list(ledger.ports.values()):  # A push has a thread of its own.
                if (installed := port.installed) and installed.name == port_name:
                    return installed.ofport
        return super().get_port_ofport(port_name)

    def _vif(self, row: Row) -> Any:
        return ovs_lib.VifPort(row.name, row.ofport, row.port_id, row.mac, self)

    def get_vif_port_to_ofport_map(self) -> Any:
        """Neutron deletes the flows of every ofport that drops out of this map.

        Its own map lists all of OVSDB's rows anew. It also has just one entry for each
        port id, so that a second row with that id would cost the first its filter.
        """
        if not self._following:
            return super().get_vif_port_to_ofport_map()
        ofports = {}
        for row in self._following[1].last.rows.values():
            key = row.uuid if row.port_id in ofports else row.port_id or row.uuid
            ofports[key] = row.ofport or ovs_lib.INVALID_OFPORT
        return ofports

    def get_ports_attributes(
        self, table: str, columns: Any = None, ports: Any = None, **options: Any
    ) -> Any:
        """So that the work for one port does not grow with the number of the others."""
        is_plain = table == "Port" and columns and ports and options.get("if_exists")
        if self._following and is_plain:
            return self._following[1].read_ports(ports, columns)
        return super().get_ports_attributes(table, columns, ports, **options)

    # Neutron notes each port's network in its row, with a transaction for each. That
    # makes ovs-vswitchd go through all of its ports each time. So they are held,
    # and go in with the transaction that opens the rows.

    @contextlib.contextmanager
    def holding_other_config(self) -> Iterator[None]:
        self._held_other_config = {}
        try:
            yield
        finally:
            held, self._held_other_config = self._held_other_config, None
            fence.open_rows(self, {}, held)

    def open_rows(self, vlans: Mapping[str, int]) -> None:
        """Whatever is held goes in too, even if no row is named."""
        fence.open_rows(self, vlans, self._held_other_config or {})
        if self._held_other_config:
            self._held_other_config = {}

    def db_get_val(
        self, table: str, record: Any, column: str, *args: Any, **kw: Any
    ) -> Any:
        """The firewall finds a port's local VLAN and segment in these keys."""
        value = super().db_get_val(table, record, column, *args, **kw)
        held = self._held_other_config if (table, column) == _OTHER_CONFIG else None
        if held and value is not None:
            return {**value, **held.get(record, {})}
        return value

    def set_db_attribute(
        self, table_name: str, record: Any, column: str, value: Any, *a: Any, **kw: Any
    ) -> None:
        held = self._held_other_config
        if (table_name, column) == _OTHER_CONFIG and held is not None:
            self._hold(held.setdefault(record, {}), record, value)
        else:
            super().set_db_attribute(table_name, record, column, value, *a, **kw)

    def _hold(self, held: dict[str, str], name: str, given: fence.OtherConfig) -> None:
        """Neutron passes all that it has read in the row, with its own changes."""
        if held:
            # Older releases read the row once more, to add the local VLAN.
            held.update((key, given[key]) for key in given.keys() & {"tag"})
            return
        # An extension may remove a key of its own meanwhile, which must not come back.
        table, column = _OTHER_CONFIG
        for row in self.get_ports_attributes(table, [column], [name], if_exists=True):
            held.update(given.items() - row[column].items())
        # The firewall needs these even if the row is replaced by a blank one.
        held.update((k, given[k]) for k in given.keys() & {*_OF_THE_NETWORK, "tag"})

    # Flows

    def setup_default_table(self, *args: Any, **kwargs: Any) -> None:
        """These flows let every tagged row pass traffic, filtered or not."""
        if self.before_first_flow:
            self.before_first_flow()
        super().setup_default_table(*args, **kwargs)

    def request_cookie(self) -> Any:
        spare = self._spare_cookies
        return spare.pop() if spare else super().request_cookie()

    def unset_cookie(self, cookie: int) -> None:
        """Hand the cookie out again, since the table remembers each that it has seen.

        The log extension takes new ones whenever a port is wired.
        """
        self._spare_cookies.append(cookie)

    def cleanup_flows(self) -> None:
        """This bridge is swept before the others, and reading it again is slow."""
        if self.needs_sweep:
            super().cleanup_flows()
            self.needs_sweep = False

    def send_extension(self, vendor: int, kind: int, body: bytes) -> None:
        datapath, _protocol, parser = self._get_dp()
        self._send_msg(parser.OFPExperimenter(datapath, vendor, kind, body))


def replace_classes(
    stock_classes: dict[str, Any], writer: Writer, overrides: Sequence[type] = ()
) -> dict[str, Any]:
    """Ours in place of Neutron's, with the arguments that Neutron has bound to each."""
    ours: dict[str, type] = {
        "br_int": IntegrationBridge,
        "br_phys": PhysicalBridge,
        "br_tun": TunnelBridge,
    }
    replaced = {}
    for role, cls in ours.items():
        stock = stock_classes[role]
        if getattr(stock, "func", None) is not cls.__bases__[-1]:
            # Neutron's main() logs this, adds "agent terminated!", and exits 1.
            raise ValueError("neutron-ovs-fix needs [ovs] of_interface = native:")
        cls = type(cls.__name__, (*overrides, cls), {})
        replaced[role] = functools.partial(
            cls, *stock.args, writer=writer, **stock.keywords
        )
    return replaced
