"""Run Neutron's own wiring and teardown for a batch of ports, and note the outcome."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence

from neutron.agent.common import ovs_lib
from oslo_log import log as logging
from oslo_utils import netutils

from neutron_ovs_fix.agent import compat, owners
from neutron_ovs_fix.agent.cache import Details
from neutron_ovs_fix.agent.dvr import DvrClient
from neutron_ovs_fix.agent.extensions import Extensions
from neutron_ovs_fix.agent.failures import Failures
from neutron_ovs_fix.agent.firewall import Firewall
from neutron_ovs_fix.agent.flows import Flows
from neutron_ovs_fix.agent.questions import NotYet, Questions
from neutron_ovs_fix.agent.server import LoopClient
from neutron_ovs_fix.agent.status import Reporter
from neutron_ovs_fix.agent.vlans import Vlans
from neutron_ovs_fix.core.batches import isolate
from neutron_ovs_fix.core.ledger import Ledger, Need, Refilter
from neutron_ovs_fix.core.planner import Batch
from neutron_ovs_fix.core.reading import Row
from neutron_ovs_fix.switch import fence

LOG = logging.getLogger(__name__)

#: To start ovs-ofctl takes about as long as to send this many messages one by one.
_WORTH_A_BUNDLE = 3


class FlowsRejected(Exception):
    """The switch lacks flows that the port depends on. The cause has been logged."""


class Adapters(NamedTuple):
    client: LoopClient
    firewall: Firewall
    extensions: Extensions
    dvr: DvrClient
    vlans: Vlans
    questions: Questions
    failures: Failures
    flows: Flows


class Wiring:
    def __init__(
        self,
        agent: Any,
        process_network_ports: Callable[[Any, bool], Any],
        adapters: Adapters,
        ledger: Ledger,
        seated: dict[str, Details],
        drop_flows: fence.DropFlows,
        reporter: Reporter,
        clock: Callable[[], float],
    ) -> None:
        """`seated` is kept filled with the details of each port that has a seat."""
        self._agent, self._bridge = agent, agent.int_br
        self._process_network_ports = process_network_ports
        self._neutron, self._ledger, self._seated = adapters, ledger, seated
        self._drop_flows, self._reporter, self._clock = drop_flows, reporter, clock
        self._failures = adapters.failures

    # Teardown

    def release(self, seats: Mapping[str, Row]) -> None:
        """Remove all that names these ports' ofports. Their VLANs stay in use."""
        if seats:
            with self._neutron.flows.batch():
                self._release(seats)
            names = [seat.name for seat in seats.values()]
            fence.remove_notes(
                self._bridge, names, self._neutron.extensions.notes_in_rows
            )

    def _release(self, seats: Mapping[str, Row]) -> None:
        for port_id in seats:
            self._neutron.vlans.park(port_id)
        errors = isolate(sorted(seats), self._tear_down, self._failures.raise_if_shared)
        # A teardown that is tried again must not take what a new seat has been given.
        ports = self._ledger.ports
        self._neutron.flows.release(
            [
                id_
                for id_, seat in seats.items()
                if id_ in ports and ports[id_].seat == seat
            ]
        )
        for port_id, seat in seats.items():
            # Neutron does this only for a number that nobody has taken since.
            self._bridge.uninstall_flows(in_port=seat.ofport)
            # This is a message, so it takes the filter away even if ovs-ofctl fails.
            self._bridge.uninstall_flows(reg5=seat.ofport)
            self._agent._clean_network_ports(port_id)
            if port_id in errors:
                _log_failure("Teardown", port_id, errors[port_id])
                self._neutron.vlans.unlist(port_id)
            if compat.qos_policy_id(self._seated.pop(port_id, {})):
                self._delete_queue_flows(seat.ofport)
            self._ledger.unseat(port_id, seat, port_id in errors, self._clock())

    def _delete_queue_flows(self, ofport: int) -> None:
        """QoS writes these for a minimum bandwidth, and never deletes them."""
        for bridge in self._agent.phys_brs.values():
            bridge.uninstall_flows(
                table_id=0, cookie=ovs_lib.COOKIE_ANY, pkt_mark=ofport, reg4=0
            )

    def _tear_down(self, port_ids: Sequence[str]) -> None:
        neutron = self._neutron
        impatient = neutron.questions.impatient()
        with neutron.firewall.keeping_chains(), neutron.dvr.tearing_down(), impatient:
            self._agent.treat_devices_removed(set(port_ids))

    # Wiring

    def can_update(self, details: Details) -> bool:
        """Can Neutron bring a wired port up to these details while it is open?

        Its firewall keeps a port's first local VLAN and segmentation id. And when port
        security is turned on or off, it deletes the port's flows before it writes the
        new ones, so that the port's packets pass other guests' filters meanwhile.
        """
        before = self._seated[details["port_id"]]
        keys = "port_security_enabled", "segmentation_id"
        is_same = all(before[key] == details[key] for key in keys)
        if self._neutron.firewall.uses_flows and not is_same:
            return False
        return not self._neutron.vlans.has_changed(details)

    def wire(self, batch: Batch, details: Mapping[str, Details]) -> None:
        ports = self._ledger.ports
        to_wire = {port_id: details[port_id] for port_id in batch.wire}

        def attempt(some: Sequence[str]) -> None:
            self._wire({i: to_wire[i] for i in some if i in to_wire}, some)

        def check(error: Exception) -> None:
            self._failures.raise_if_shared(error)
            if batch.is_whole:
                raise error

        self._failures.clear()
        impatient = self._neutron.questions.impatient
        with contextlib.nullcontext() if batch.is_whole else impatient():
            errors = isolate([*batch.wire, *batch.refilter], attempt, check)
        failures = {**self._failures.of_extensions, **self._failures.caught, **errors}
        for port_id, error in failures.items():
            port = ports[port_id]
            if isinstance(error, NotYet):
                port.waiting = True
                if port.refilter is Refilter.DUE:
                    port.refilter = Refilter.WAITING
                continue
            _log_failure("Wiring", port_id, error)
            port.refilter = Refilter.NO  # The next try refreshes its filter.
            if isinstance(error, FlowsRejected):
                self._give_up_for_now(port_id)
            else:
                self._ledger.fail(port_id, self._clock())

    def _give_up_for_now(self, port_id: str) -> None:
        flows, port = self._neutron.flows, self._ledger.ports[port_id]
        self._ledger.fail(port_id, self._clock(), not flows.is_a_bridge_away)
        if not port.wired and not port.inherited:
            self._reporter.down(port_id)
            # A remote group that does not fit must not hold up the network's others.
            if port.seat and port.seat.uuid in self._ledger.fenced:
                with flows.batch():
                    flows.release([port_id])

    def _wire(self, details: dict[str, Details], port_ids: Sequence[str]) -> None:
        with self._neutron.flows.batch():
            refresh = {id_ for id_ in details if self._prepare(id_, details[id_])}
            ups = self._run_neutron(details, port_ids)
            self._confirm(details.values())
        self._note_outcome(details, port_ids, ups, refresh)

    def _confirm(self, ports: Iterable[Details]) -> None:
        """A port that runs on confirmed flows keeps them while the writer tries on."""
        flows = self._neutron.flows
        flows.commit()
        new = [
            details
            for details in ports
            for port in [self._ledger.ports[details["port_id"]]]
            if not port.wired or port.need is Need.REWIRE
        ]
        for port_id in flows.incomplete(new):
            error = FlowsRejected("the switch lacks some of its flows")
            self._failures.caught.setdefault(port_id, error)
        # An earlier run's guest is not held back, and so closed, for an extension.
        for port_id, failure in self._failures.of_extensions.items():
            if not self._ledger.ports[port_id].inherited:
                self._failures.caught.setdefault(port_id, failure)

    def _run_neutron(
        self, details: dict[str, Details], port_ids: Sequence[str]
    ) -> dict[str, bool]:
        """Returns the ports that it reports up, as LoopClient.describing() does."""
        neutron, ports = self._neutron, self._ledger.ports
        has_filter = neutron.firewall.filtered(details)
        updated = {id_ for id_ in details if ports[id_].wired or id_ in has_filter}
        port_info = {
            "current": set(details),
            "added": details.keys() - updated,
            "updated": updated,
        }
        self._ledger.want_refilter(neutron.firewall.take_changed())
        with neutron.firewall.refiltering(set(port_ids) - details.keys()) as refiltered:
            try:
                describing = neutron.client.describing(self._seated)
                with describing as ups, self._bridge.holding_notes():
                    self._process_network_ports(port_info, False)
            except Exception:
                self._ledger.want_refilter(refiltered.copy())
                raise
        return ups

    def _note_outcome(
        self,
        details: dict[str, Details],
        port_ids: Sequence[str],
        ups: dict[str, bool],
        refresh: set[str],
    ) -> None:
        neutron, ports = self._neutron, self._ledger.ports
        for port_id in port_ids:
            ports[port_id].refilter = Refilter.NO
        whole = details.keys() - self._failures.caught.keys()
        self._let_in([ports[port_id].seat for port_id in whole & ups.keys()])
        for port_id in whole:
            port = ports[port_id]
            if port_id in ups and port.seat:
                neutron.vlans.bound(details[port_id])
                if not self._is_leaving(port_id):
                    self._reporter.up(port_id, ups[port_id] or port_id in refresh)
                self._ledger.finish(port_id)
            else:
                # Neutron has skipped the port, because its row has just changed.
                self._ledger.fail(port_id, self._clock())
        self._reporter.send()

    def _is_leaving(self, port_id: str) -> bool:
        """Nova would take a report for the word of the migration's target."""
        target = self._seated[port_id].get("migrating_to") or self._agent.conf.host
        return target != self._agent.conf.host and not compat.reports_a_migrating_port()

    def _let_in(self, seats: Sequence[Row | None]) -> None:
        """Take down the part of the fence that is a flow."""
        is_bulk = len(seats) >= _WORTH_A_BUNDLE
        with self._neutron.flows.batch() if is_bulk else contextlib.nullcontext():
            for seat in filter(None, seats):
                self._drop_flows.remove(seat.ofport)

    def _prepare(self, port_id: str, details: Details) -> bool:
        """Give the port its seat. True if l2population must resend its network."""
        port = self._ledger.ports[port_id]
        if port.seat and port.row and port.seat.uuid != port.row.uuid:
            with self._failures.catching(port_id):
                vif = self._bridge.get_vif_port_by_id(port_id)
                self._neutron.extensions.reset(details, vif)
        if port.need > Need.UPDATE or not port.wired:
            # Only a mere update of a migrating port goes unreported.
            details = {**details, "migrating_to": None}
        # The switch refuses a whole bundle, other ports' flows too, for one bad MAC.
        mac = port.row.mac if port.row else ""
        self._ledger.seat(
            port_id, mac if netutils.is_valid_mac(mac) else details["mac_address"]
        )
        self._seated[port_id] = details
        flows, network = self._neutron.flows, owners.network(details["network_id"])
        with flows.on_behalf_of(network):
            is_new = self._neutron.vlans.prepare(details, flows.is_waiting(network))
        return is_new or port.need is Need.REWIRE

    def open_rows(self, bound: Sequence[Details]) -> list[Details]:
        """Neutron has written these ports' filters, so their rows may have their tags.

        Returns the ports whose rows are still there, and whose wiring has not failed.
        """
        self._confirm(bound)
        vifs = self._bridge.get_vifs_by_ids([details["port_id"] for details in bound])
        skipped = filter(self._neutron.firewall.has_skipped, vifs)
        not_whole = {*skipped, *self._failures.caught}
        present = [
            details
            for details in bound
            if vifs[details["port_id"]] and details["port_id"] not in not_whole
        ]
        vlans = {}
        for details in present:
            seat = self._ledger.ports[details["port_id"]].seat
            assert seat
            # From here on the fence is not whole, and a failure must put it up again.
            self._ledger.fenced.pop(seat.uuid, None)
            vlans[seat.name] = self._neutron.vlans.mapping_for(details).vlan
        self._bridge.open_rows(vlans)
        return present


def _log_failure(what: str, port_id: str, error: Exception) -> None:
    trace = type(error), error, error.__traceback__
    LOG.error(
        "%s of port %s failed, and will be retried", what, port_id, exc_info=trace
    )
