"""The flows that list the addresses of the openvswitch firewall's remote groups.

They serve all of a network's ports, so their owner is the local VLAN, and they are made
again from what those ports now need. Neutron's own account of them only ever grows.
"""

from __future__ import annotations

import collections
import contextlib
import re
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence

from oslo_log import log as logging

from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.flows.table import Change, Claim
from neutron_ovs_fix.agent.neutron import patches, releases
from neutron_ovs_fix.agent.ports.retry import isolate
from neutron_ovs_fix.agent.switch.writer import Writer
from neutron_ovs_fix.openflow.flow import Flow, read_flow

LOG = logging.getLogger(__name__)

_ADDRESS_CLAUSE = re.compile(r"conjunction\(\d+,1/2\)")
_CONJUNCTION = re.compile(r"conjunction\((\d+),")


def conjunctions(claim: Claim | None) -> set[int]:
    """The ids of those that a flow takes part in."""
    return set(map(int, _CONJUNCTION.findall(claim.flow.actions))) if claim else set()


class _Need(NamedTuple):
    """A rule of a port admits a remote group, by the conjunction with this id."""

    vlan: int
    direction: str
    ethertype: str
    remote: str
    conjunction: int


class RemoteGroups:
    def __init__(self, driver: Any, writer: Writer, earlier_run: Iterable[str]) -> None:
        """`earlier_run` has the lines of the switch's dump at the start."""
        self._driver, self._writer = driver, writer
        self._bridge = writer.integration
        self._manager: Any = None
        self._needs: dict[str, frozenset[_Need]] = {}
        self._users: collections.Counter[_Need] = collections.Counter()
        self._collected: set[_Need] = set()
        #: For each local VLAN, what its flows were last made from.
        self._written: dict[int, Any] = {}
        self.may_be_outdated = False
        #: The needs for which Neutron has raised an error, and made no flows.
        self._unmet: set[_Need] = set()
        #: The conjunctions by which an earlier run's filters admit an address, by key.
        self._earlier = {
            flow.key: ",".join(_ADDRESS_CLAUSE.findall(flow.actions))
            for line in earlier_run
            if _ADDRESS_CLAUSE.search(line)
            for flow in [read_flow(line)]
        }
        self._follow_manager()
        patches.apply("firewall", driver, self)
        writer.before_commit = self.write

    def _follow_manager(self) -> None:
        """Neutron makes a new one, with new ids, when it recovers from a restart."""
        manager = self._driver.conj_ip_manager
        if manager is self._manager:
            return
        if self._manager:
            self._start_afresh()
        self._manager = manager
        self._needs.clear()
        self._users.clear()
        self._write_vlan = releases.remote_group_writer(manager)
        patches.apply("conjunctions", manager, self)

    def note_need(self, neutron: Any, *args: Any) -> Any:
        conjunction = neutron(*args)
        vlan, _group, remote, way, ethertype = args[:5]
        self._collected.add(_Need(vlan, way, ethertype, remote, conjunction))
        return conjunction

    def outdate(self, *_args: Any, **_kwargs: Any) -> None:
        self.may_be_outdated = True

    @contextlib.contextmanager
    def collecting(self, port_id: str) -> Iterator[None]:
        """The port's filter is written here. If that raises, it keeps the old one."""
        self._follow_manager()
        self._collected = set()
        yield
        self.set_needs(port_id, self._collected)

    def set_needs(self, port_id: str, needs: Iterable[_Need] = ()) -> None:
        self._users.subtract(self._needs.pop(port_id, ()))
        if needs:
            self._needs[port_id] = frozenset(needs)
            self._users.update(self._needs[port_id])
        self.outdate()

    def spare(self, neutron: Callable[[], None]) -> None:
        """Neutron would forget an empty group, and give its conjunctions to another.

        Older releases also forget one that lacks either members or local ports.
        """
        driver, find = self._driver, self._driver.sg_port_map.get_sg
        driver.sg_to_delete -= {
            id_
            for id_ in driver.sg_to_delete
            if (group := find(id_)) and (group.ports or group.members)
        }
        in_use = {need.remote for need in +self._users} & driver.sg_to_delete
        driver.sg_to_delete -= in_use
        try:
            neutron()
        finally:
            driver.sg_to_delete |= in_use

    def forget_earlier_run(self) -> None:
        if self._earlier:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._earlier, self._written = {}, dict.fromkeys(self._written)
        self.outdate()

    def write(self) -> None:
        """Make the flows of each VLAN whose needs, or whose groups, have changed."""
        if not self.may_be_outdated:
            return
        self._follow_manager()
        self._users = +self._users
        by_vlan: dict[int, set[_Need]] = {vlan: set() for vlan in self._written}
        for need in self._users:
            by_vlan.setdefault(need.vlan, set()).add(need)
        members = {r: self._members(r) for r in {need.remote for need in self._users}}
        self.may_be_outdated, self._unmet = False, set()
        for vlan, needs in by_vlan.items():
            basis = needs, {need.remote: members[need.remote] for need in needs}
            if self._written.get(vlan) != basis:
                self._written[vlan] = basis if self._write_all(vlan, needs) else None
            if not needs and not self._earlier:
                del self._written[vlan]

    def _write_all(self, vlan: int, needs: set[_Need]) -> bool:
        """False if that raises. The VLAN then has the groups for which it does not."""

        def write(remotes: Sequence[str]) -> None:
            self._rewrite(vlan, {need for need in needs if need.remote in remotes})

        remotes = sorted({need.remote for need in needs})
        with contextlib.suppress(Exception):
            write(remotes)
            return True
        errors = isolate(remotes, write)
        for remote, error in errors.items():
            LOG.error("Cannot make the flows of remote group %s: %r", remote, error)
        try:
            write([remote for remote in remotes if remote not in errors])
            self._unmet |= {need for need in needs if need.remote in errors}
        except Exception:
            owner = Owner(Kind.REMOTE_GROUPS, str(vlan))
            LOG.exception("Cannot make the flows of %s", owner)
            self._writer.release(owner)
            self._unmet |= needs
        self.may_be_outdated |= bool(self._unmet)
        return not self._unmet

    def incomplete(self, pending: Iterable[Change]) -> set[str]:
        """The ports that lack the flow for an address of one of their remote groups."""
        return self._ports_with(
            conjunctions(change.desired) - conjunctions(change.installed)
            for change in pending
        )

    def exposed(self, pending: Iterable[Change]) -> set[str]:
        """The ports that admit an address which has left, or may have."""
        return self._ports_with(
            conjunctions(change.installed) - conjunctions(change.desired)
            for change in pending
        )

    def _ports_with(self, conjunction_ids: Iterable[set[int]]) -> set[str]:
        """Those whose needs are unmet, or are for one of these conjunctions."""
        ids = set().union(*conjunction_ids)
        if not ids and not self._unmet:
            return set()
        return {
            port_id
            for port_id, needs in self._needs.items()
            if any(need.conjunction in ids or need in self._unmet for need in needs)
        }

    def _members(self, remote: str) -> Any:
        members = getattr(self._driver.sg_port_map.get_sg(remote), "members", {})
        return {kind: frozenset(map(str, found)) for kind, found in members.items()}

    def _rewrite(self, vlan: int, needs: set[_Need]) -> None:
        by_kind: dict[Any, Any] = {}
        for need in needs:
            by_remote = by_kind.setdefault(
                (need.direction, need.ethertype), collections.defaultdict(set)
            )
            by_remote[need.remote].add(need.conjunction)
        self._manager.conj_ids[vlan] = by_kind
        # With no state to compare with, Neutron writes every flow.
        self._manager.flow_state.pop(vlan, None)
        owner = Owner(Kind.REMOTE_GROUPS, str(vlan))
        before = self._shared_with_the_earlier_run(owner)
        with self._writer.rewriting(owner, mute_deletes=True):
            self._write_vlan(vlan)
            # A guest that still runs on an earlier run's filter needs its ids too, even
            # in a flow that no new filter needs any more.
            written = self._shared_with_the_earlier_run(owner)
            for key, flow in {**before, **written}.items():
                actions = f"{flow.actions}," * (key in written) + self._earlier[key]
                self._writer.add(self._bridge, flow._replace(actions=actions))

    def _shared_with_the_earlier_run(self, owner: Owner) -> dict[str, Flow]:
        with self._bridge.lock:
            flows = self._bridge.table.flows_of(owner) if self._earlier else []
        return {flow.key: flow for flow in flows if flow.key in self._earlier}
