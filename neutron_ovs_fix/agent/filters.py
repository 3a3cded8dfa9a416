"""Give the flows of the openvswitch firewall their owners.

Each port owns its filter. The flows that list a remote group's addresses serve all of
a network's ports, so their owner is the local VLAN, and they are made again from what
those ports now need. Neutron's own account of them only ever grows.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import re
from typing import Any, Callable, Iterable, Iterator, NamedTuple

from neutron_ovs_fix.agent import compat, owners
from neutron_ovs_fix.flows import commands
from neutron_ovs_fix.flows.table import Owner
from neutron_ovs_fix.switch.writer import Writer

_ADDRESS_CLAUSE = re.compile(r"conjunction\(\d+,1/2\)")


class _Need(NamedTuple):
    """A rule of a port admits a remote group, by the conjunction with this id."""

    vlan: int
    direction: str
    ethertype: str
    remote: str
    conjunction: int


class _Undeferred:
    """The driver's queue would hide on whose behalf each flow was asked for."""

    def __init__(self, bridge: Any, apply_flows: Callable[[], None]) -> None:
        self.br, self.apply_flows = bridge, apply_flows
        self.delete_flows = bridge.delete_flows

    def add_flow(self, flow_group_id: Any = None, **flow: Any) -> None:
        self.br.add_flow(**flow)


class RemoteGroups:
    def __init__(self, driver: Any, writer: Writer, earlier_run: Iterable[str]) -> None:
        """`earlier_run` has the lines of the switch's dump at the start."""
        self._driver, self._writer = driver, writer
        self._bridge = driver.int_br.br.flows
        self._manager: Any = None
        self._needs: dict[str, frozenset[_Need]] = {}
        self._users: collections.Counter[_Need] = collections.Counter()
        self._collected: set[_Need] = set()
        #: For each local VLAN, what its flows were last made from.
        self._written: dict[int, Any] = {}
        self._may_be_outdated = False
        #: The conjunctions by which an earlier run's filters admit an address, by key.
        self._earlier = {
            entry.key: ",".join(_ADDRESS_CLAUSE.findall(entry.actions))
            for line in earlier_run
            if _ADDRESS_CLAUSE.search(line)
            for entry in [commands.read_entry(line)]
        }
        self._follow_manager()
        self._clean_up, driver._cleanup_stale_sg = driver._cleanup_stale_sg, self._spare
        writer.before_commit = self.write

    def _follow_manager(self) -> None:
        """Neutron makes a new one, with new ids, when it recovers from a restart."""
        manager = self._driver.conj_ip_manager
        if manager is self._manager:
            return
        if self._manager:
            self._start_afresh()
        self._manager, add = manager, manager.add
        self._needs.clear()
        self._users.clear()
        self._write_vlan = compat.remote_group_writer(manager)

        def add_need(
            vlan: int, group: str, remote: str, way: str, ethertype: str, *args: Any
        ) -> Any:
            conjunction = add(vlan, group, remote, way, ethertype, *args)
            self._collected.add(_Need(vlan, way, ethertype, remote, conjunction))
            return conjunction

        manager.add = add_need
        manager.update_flows_for_vlan = lambda *_args, **_kwargs: self.outdate()

    def outdate(self) -> None:
        self._may_be_outdated = True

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

    def _spare(self) -> None:
        """Neutron would forget an empty group, and give its conjunctions to another."""
        in_use = {need.remote for need in +self._users} & self._driver.sg_to_delete
        self._driver.sg_to_delete -= in_use
        try:
            self._clean_up()
        finally:
            self._driver.sg_to_delete |= in_use

    def forget_earlier_run(self) -> None:
        if self._earlier:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._earlier, self._written = {}, dict.fromkeys(self._written)
        self.outdate()

    def write(self) -> None:
        """Make the flows of each VLAN whose needs, or whose groups, have changed."""
        if not self._may_be_outdated:
            return
        self._follow_manager()
        self._users = +self._users
        by_vlan: dict[int, set[_Need]] = {vlan: set() for vlan in self._written}
        for need in self._users:
            by_vlan.setdefault(need.vlan, set()).add(need)
        members = {r: self._members(r) for r in {need.remote for need in self._users}}
        for vlan, needs in by_vlan.items():
            basis = needs, {need.remote: members[need.remote] for need in needs}
            if self._written.get(vlan) != basis:
                self._rewrite(vlan, needs)
                self._written[vlan] = basis
            if not needs and not self._earlier:
                del self._written[vlan]
        self._may_be_outdated = False

    def _members(self, remote: str) -> Any:
        members = getattr(self._driver.sg_port_map.get_sg(remote), "members", {})
        return {kind: frozenset(map(str, found)) for kind, found in members.items()}

    def _rewrite(self, vlan: int, needs: set[_Need]) -> None:
        conjunctions: dict[Any, Any] = {}
        for need in needs:
            by_remote = conjunctions.setdefault(
                (need.direction, need.ethertype), collections.defaultdict(set)
            )
            by_remote[need.remote].add(need.conjunction)
        self._manager.conj_ids[vlan] = conjunctions
        # With no state to compare with, Neutron writes every flow.
        self._manager.flow_state.pop(vlan, None)
        owner = owners.remote_groups(vlan)
        before = self._shared_with_the_earlier_run(owner)
        with self._writer.rewriting(owner, mute_deletes=True):
            self._write_vlan(vlan)
            # A guest that still runs on an earlier run's filter needs its ids too, even
            # in a flow that no new filter needs any more.
            written = self._shared_with_the_earlier_run(owner)
            for key, entry in {**before, **written}.items():
                actions = f"{entry.actions}," * (key in written) + self._earlier[key]
                self._writer.add(self._bridge, entry._replace(actions=actions))

    def _shared_with_the_earlier_run(self, owner: Owner) -> dict[str, commands.Entry]:
        with self._bridge.lock:
            entries = self._bridge.table.entries_of(owner) if self._earlier else []
        return {entry.key: entry for entry in entries if entry.key in self._earlier}


class Filters:
    def __init__(self, driver: Any, writer: Writer, groups: RemoteGroups) -> None:
        self._driver, self._writer, self.groups = driver, writer, groups
        self._has_new_filters = False
        driver.int_br = _Undeferred(driver.int_br.br, self._apply_flows)
        wrappers: dict[str, Callable[..., None]] = {
            "_set_port_filters": self._write,
            "delete_all_port_flows": self._delete,
            "_initialize_egress_no_port_security": self._write_bypass,
            "_remove_egress_no_port_security": self._delete_bypass,
        }
        for name, wrapper in wrappers.items():
            setattr(driver, name, functools.partial(wrapper, getattr(driver, name)))
        driver._update_flows_for_port = self._replace

    def release(self, port_id: str) -> None:
        """Take whatever Neutron's teardown has left, or has not come to."""
        self._writer.release(owners.filter_of(port_id))
        self._writer.release(owners.bypass_of(port_id))
        self.groups.set_needs(port_id)

    def _apply_flows(self) -> None:
        """Next, the driver clears the connections that the old filters had refused."""
        if self._has_new_filters:
            self._has_new_filters = False
            self._writer.commit()

    def _write(self, neutron: Callable[[Any], None], port: Any) -> None:
        with self._writer.rewriting(owners.filter_of(port.id), mute_deletes=True):
            with self.groups.collecting(port.id):
                neutron(port)
            self._writer.release(owners.bypass_of(port.id))
            self._has_new_filters = True

    def _replace(self, port: Any, old_port: Any) -> None:
        """Neutron writes the filter twice, to leave no gap. A bundle leaves none."""
        self._driver._set_port_filters(port)

    def _delete(self, neutron: Callable[[Any], None], port: Any) -> None:
        """Neutron deletes by MAC too, and so would take an address pair's flows from
        another port that has the same pair."""
        with self._writer.rewriting(owners.filter_of(port.id), mute_deletes=True):
            neutron(port)
            self.groups.set_needs(port.id)

    def _write_bypass(
        self, neutron: Callable[..., None], port_id: str, *args: Any, **kwargs: Any
    ) -> None:
        with self._writer.rewriting(owners.bypass_of(port_id), mute_deletes=True):
            neutron(port_id, *args, **kwargs)

    _delete_bypass = _write_bypass
