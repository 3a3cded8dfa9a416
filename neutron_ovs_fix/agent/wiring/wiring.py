"""Run Neutron's own wiring for a batch of ports, and note the outcome."""

from __future__ import annotations

import contextlib
from typing import Iterable, Iterator, Mapping, Sequence

from oslo_log import log as logging
from oslo_utils import netutils

from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.jobs import NotYet
from neutron_ovs_fix.agent.neutron import releases
from neutron_ovs_fix.agent.neutron.protocols import Details
from neutron_ovs_fix.agent.ports.planner import Batch
from neutron_ovs_fix.agent.ports.port import Need
from neutron_ovs_fix.agent.ports.retry import isolate
from neutron_ovs_fix.agent.wiring.parts import Parts

LOG = logging.getLogger(__name__)

#: To start ovs-ofctl takes about as long as to send this many messages one by one.
_WORTH_A_BUNDLE = 3


class FlowsRejected(Exception):
    """The switch lacks flows that the port depends on. The cause has been logged."""


def wire(parts: Parts, batch: Batch, details: Mapping[str, Details]) -> None:
    to_wire = {port_id: details[port_id] for port_id in batch.wire}

    def attempt(some: Sequence[str]) -> None:
        _wire(parts, {i: to_wire[i] for i in some if i in to_wire}, some)

    def check(error: Exception) -> None:
        parts.failures.raise_if_shared(error)
        if batch.is_whole:
            raise error

    parts.failures.clear()
    with contextlib.nullcontext() if batch.is_whole else parts.rpc.deadline():
        errors = isolate([*batch.wire, *batch.refilter], attempt, check)
    failures = {**parts.failures.of_extensions, **parts.failures.caught, **errors}
    for port_id, error in failures.items():
        if isinstance(error, NotYet):
            parts.ledger.wait(port_id, need=True)
            continue
        LOG.error(
            "Wiring of port %s failed, and will be retried", port_id, exc_info=error
        )
        if isinstance(error, FlowsRejected):
            _give_up_for_now(parts, port_id)
        else:
            parts.ledger.fail(port_id, parts.jobs.clock())


def _give_up_for_now(parts: Parts, port_id: str) -> None:
    flows, port = parts.flows, parts.ledger.ports[port_id]
    parts.ledger.fail(port_id, parts.jobs.clock(), not flows.is_a_bridge_away)
    if not port.is_running:
        parts.reporter.down(port_id)
        # A remote group that does not fit must not hold up the network's others.
        if port.installed and port.installed.uuid in parts.ledger.fenced:
            with parts.writer.batch():
                flows.release([port_id])


def _wire(parts: Parts, details: dict[str, Details], port_ids: Sequence[str]) -> None:
    ledger = parts.ledger
    with parts.writer.batch():
        refresh = {id_ for id_ in details if _prepare(parts, id_, details[id_])}
        ups = _run_neutron(parts, details, port_ids)
        _confirm(parts, details.values())
    ledger.refiltered(port_ids)
    whole = details.keys() - parts.failures.caught.keys()
    rows = {i: row for i in whole & ups.keys() if (row := ledger.ports[i].installed)}
    # Take down the part of the fence that is a flow.
    is_bulk = len(rows) >= _WORTH_A_BUNDLE
    with parts.writer.batch() if is_bulk else contextlib.nullcontext():
        for row in rows.values():
            parts.drop_flows.remove(row.ofport)
    for port_id in rows:
        parts.vlans.bound(details[port_id])
        # Nova would take a report for the word of a migration's target.
        target = parts.details[port_id].get("migrating_to")
        stays = target in (None, parts.agent.conf.host)
        if stays or releases.reports_a_migrating_port():
            parts.reporter.up(port_id, ups[port_id] or port_id in refresh)
        ledger.finish(port_id)
    for port_id in whole - rows.keys():  # Neutron has skipped it: its row has changed.
        ledger.fail(port_id, parts.jobs.clock())
    parts.reporter.send()


def _confirm(parts: Parts, ports: Iterable[Details]) -> None:
    """A port that runs on confirmed flows keeps them while the writer tries on."""
    parts.writer.commit()
    new = [
        details
        for details in ports
        for port in [parts.ledger.ports[details["port_id"]]]
        if not port.wired or port.need is Need.REWIRE
    ]
    for port_id in parts.flows.incomplete(new):
        error = FlowsRejected("the switch lacks some of its flows")
        parts.failures.caught.setdefault(port_id, error)
    # An earlier run's guest is not held back, and so closed, for an extension.
    for port_id, failure in parts.failures.of_extensions.items():
        if not parts.ledger.ports[port_id].inherited:
            parts.failures.caught.setdefault(port_id, failure)


def _run_neutron(
    parts: Parts, details: dict[str, Details], port_ids: Sequence[str]
) -> dict[str, bool]:
    """Returns the ports that it reports up, as LoopClient.describing() does."""
    ports = parts.ledger.ports
    has_filter = parts.firewall.filtered(details)
    updated = {id_ for id_ in details if ports[id_].wired or id_ in has_filter}
    added = details.keys() - updated
    port_info = {"current": set(details), "added": added, "updated": updated}
    parts.ledger.want_refilter(parts.firewall.take_changed())
    with parts.firewall.refiltering(set(port_ids) - details.keys()) as refiltered:
        try:
            if not details:  # With no port to wire, Neutron would read all the rows.
                parts.agent.sg_agent.setup_port_filters(set(), set())
                return {}
            describing = parts.client.describing(parts.details)
            with describing as ups, parts.agent.int_br.holding_other_config():
                parts.stock.process_network_ports(port_info, False)
        except Exception:
            parts.ledger.want_refilter(refiltered.copy())
            raise
    return ups


def _prepare(parts: Parts, port_id: str, details: Details) -> bool:
    """Install the port's binding. True if l2population must resend its network."""
    port = parts.ledger.ports[port_id]
    if port.installed and port.row and port.installed.uuid != port.row.uuid:
        # What extensions wrote into the old row is gone. As with stock, the row in
        # the details tells them that the port stays.
        with parts.failures.catching(port_id):
            vif = parts.agent.int_br.get_vif_port_by_id(port_id)
            parts.extensions.delete_port(
                parts.agent.context, {**details, "vif_port": vif}
            )
    if port.need > Need.UPDATE or not port.wired:
        # Only a mere update of a migrating port goes unreported.
        details = {**details, "migrating_to": None}
    # The switch refuses a whole bundle, other ports' flows too, for one bad MAC.
    mac = port.row.mac if port.row else ""
    mac = mac if netutils.is_valid_mac(mac) else details["mac_address"]
    parts.ledger.begin(port_id, mac)
    parts.details[port_id] = details
    flows, network = parts.flows, Owner(Kind.NETWORK, details["network_id"])
    with parts.writer.on_behalf_of(network):
        is_new = parts.vlans.prepare(details, flows.is_waiting(network))
    return is_new or port.need is Need.REWIRE


@contextlib.contextmanager
def on_behalf_of(parts: Parts, port_id: str) -> Iterator[None]:
    """Neutron goes on with its batch if this step for one port raises."""
    owner = Owner(Kind.PORT, port_id)
    with parts.failures.catching(port_id), parts.writer.on_behalf_of(owner):
        yield


def open_rows(parts: Parts, bound: Sequence[Details]) -> list[Details]:
    """Neutron has written these ports' filters, so their rows may have their tags.

    Returns the ports whose rows are still there, and whose wiring has not failed.
    """
    _confirm(parts, bound)
    by_id = {details["port_id"]: details for details in bound}
    vifs, present, vlans = parts.agent.int_br.get_vifs_by_ids(by_id), [], {}
    is_skipped = parts.firewall.has_skipped
    for port_id, details in by_id.items():
        row = parts.ledger.ports[port_id].installed
        has_failed = port_id in parts.failures.caught
        if row and vifs[port_id] and not (has_failed or is_skipped(port_id)):
            # From here on the fence is not whole, and a failure must put it up again.
            parts.ledger.fenced.pop(row.uuid, None)
            vlans[row.name] = parts.vlans.mapping_for(details).vlan
            present.append(details)
    parts.agent.int_br.open_rows(vlans)
    return present
