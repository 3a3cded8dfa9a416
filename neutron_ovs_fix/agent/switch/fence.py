"""Close a row that has no filter, and open it when it has one.

Tag 4095 alone is no fence, because all rows with that tag reach each other. A fence
has two parts. As in os-vif, the row becomes a trunk that carries only VLAN 4095, so
the switch neither delivers to it nor floods from it. And a flow drops whatever comes
in at its ofport, because other ports' flows would accept a frame that the guest has
tagged itself.
"""

from __future__ import annotations

from typing import Any, Iterable, Mapping, NamedTuple, Protocol, Sequence

from ovsdbapp.backend.ovs_idl import idlutils

from neutron_ovs_fix.agent.ports.retry import isolate
from neutron_ovs_fix.agent.ports.snapshot import DEAD_VLAN, HELD_VLAN, Row

#: The priority of the flow that Neutron's drop_port() writes.
_DROP_PRIORITY = 2
#: A key of a Port row's other_config that means nothing outside a dot1q-tunnel. But
#: when it is set or removed, the switch forgets the MACs that it has learnt at the row.
_UNLEARN = {"qinq-ethtype": "802.1q"}
#: Keys and values of a Port row's other_config.
OtherConfig = Mapping[str, str]


class RowWriter(Protocol):
    """What a fence needs of Neutron's bridge."""

    ovsdb: Any
    closed_tag: Tag

    def get_ports_attributes(
        self, table: str, columns: Any, ports: Any, *, if_exists: bool
    ) -> Any: ...
    def drop_port(self, in_port: int) -> None: ...
    def uninstall_flows(self, **match: Any) -> None: ...


class Tagging(NamedTuple):
    """What Neutron, in this run or an earlier one, has noted in a Port row."""

    network_id: str
    segmentation_id: str
    vlan: int | None
    #: The row has a tag on which it can pass traffic.
    is_open: bool


class Tag(NamedTuple):
    """The columns of a Port row that say on which VLAN it passes traffic."""

    tag: Any
    vlan_mode: Any
    trunks: Any

    @property
    def is_closed(self) -> bool:
        return self in (CLOSED, UNTAGGED)

    def is_open_on(self, vlan: int | None) -> bool:
        return bool(self.tag == vlan and self.vlan_mode in ([], "access"))


CLOSED = Tag(DEAD_VLAN, "trunk", [DEAD_VLAN])
#: A row without a tag is a trunk too, and stops being one when it is given a tag. That
#: is all that an old stock agent does to open a row.
UNTAGGED = Tag([], [], [DEAD_VLAN])


def read_tags(bridge: RowWriter, names: Sequence[str]) -> dict[str, Tag]:
    """By the name of the row."""
    return {port["name"]: _tag(port) for port in _ports(bridge, names)}


def _tag(port: Mapping[str, Any]) -> Tag:
    """ovsdbapp may give a set of one as its only member."""
    trunks = port["trunks"]
    trunks = trunks if isinstance(trunks, list) else [trunks]
    return Tag(port["tag"], port["vlan_mode"], trunks)


def read_tagging(bridge: RowWriter) -> dict[str, Tagging]:
    """By the name of the row."""
    found = {}
    for port in _ports(bridge, None):
        config, tag = port["other_config"], port["tag"]
        is_open = tag not in ([], DEAD_VLAN)
        vlan = str(tag if is_open else config.get("tag", config.get(HELD_VLAN)))
        found[port["name"]] = Tagging(
            network_id=config.get("net_uuid", ""),
            segmentation_id=str(config.get("segmentation_id")),
            vlan=int(vlan) if vlan.isdecimal() else None,
            is_open=is_open,
        )
    return found


def close_rows(bridge: RowWriter, names: Sequence[str]) -> None:
    """Put up the part of the fence that is in OVSDB.

    The switch delivers to a learnt MAC whatever the row's VLANs are. A change of VLAN
    makes it forget the row's MACs, but until it has gone through all its other ports it
    learns on the old VLAN. So a row that was open is made to forget once more.
    """
    closed = bridge.closed_tag._asdict().items()

    def commands(port: Mapping[str, Any]) -> Iterable[Any]:
        name, vlan = port["name"], port["other_config"].get("tag")
        if _tag(port) != bridge.closed_tag:
            yield bridge.ovsdb.db_set("Port", name, *closed)
        if port["tag"] not in ([], DEAD_VLAN):
            yield bridge.ovsdb.db_set("Port", name, ("other_config", _UNLEARN))
        if vlan is not None:
            yield bridge.ovsdb.db_set("Port", name, ("other_config", {HELD_VLAN: vlan}))
            yield bridge.ovsdb.db_remove("Port", name, "other_config", "tag")

    _change(bridge, names, commands)
    remove_other_config(bridge, names, [*_UNLEARN])


def unlearn(bridge: RowWriter, names: Sequence[str]) -> None:
    """Make the switch forget the MACs that it has learnt at these rows."""
    open_rows(bridge, {}, dict.fromkeys(names, _UNLEARN))  # No VLAN, so none opens.
    remove_other_config(bridge, names, [*_UNLEARN])


def open_rows(
    bridge: RowWriter, vlans: Mapping[str, int], new: Mapping[str, OtherConfig]
) -> None:
    """In one transaction, give rows their local VLANs and `new` other_config."""

    def commands(port: Mapping[str, Any]) -> Iterable[Any]:
        name = port["name"]
        if not new.get(name, {}).items() <= port["other_config"].items():
            yield bridge.ovsdb.db_set("Port", name, ("other_config", new[name]))
        is_restricted = port["vlan_mode"] or port["trunks"]
        if name in vlans and (port["tag"] != vlans[name] or is_restricted):
            yield bridge.ovsdb.db_set("Port", name, ("tag", vlans[name]))
            yield bridge.ovsdb.db_clear("Port", name, "vlan_mode")
            yield bridge.ovsdb.db_clear("Port", name, "trunks")
        # A failure between the two steps of unlearning leaves this key. Its removal
        # comes last, because a later db_set of the column would discard it.
        if name in vlans and _UNLEARN.items() <= port["other_config"].items():
            yield bridge.ovsdb.db_remove("Port", name, "other_config", *_UNLEARN)

    _change(bridge, list({**vlans, **new}), commands)


def remove_other_config(
    bridge: RowWriter, names: Sequence[str], keys: Sequence[str]
) -> None:
    """Remove these keys from each named row's other_config."""

    def commands(port: Mapping[str, Any]) -> Iterable[Any]:
        for key in filter(port["other_config"].__contains__, keys):
            yield bridge.ovsdb.db_remove("Port", port["name"], "other_config", key)

    _change(bridge, names if keys else (), commands)


def _ports(bridge: RowWriter, names: Sequence[str] | None) -> Any:
    columns = ["name", "tag", "vlan_mode", "trunks", "other_config"]
    return bridge.get_ports_attributes("Port", columns, names, if_exists=True)


def _change(bridge: RowWriter, names: Sequence[str], commands_for: Any) -> None:
    """A row that is deleted meanwhile fails the transaction, but not the other rows."""

    def commit(some: Sequence[str]) -> None:
        commands = [c for port in _ports(bridge, some) for c in commands_for(port)]
        if commands:
            with bridge.ovsdb.transaction(check_error=True, log_errors=False) as txn:
                txn.extend(commands)

    def unless_a_row_is_missing(error: Exception) -> None:
        if not isinstance(error, (RuntimeError, idlutils.RowNotFound)):
            raise error

    for name, error in isolate(names, commit, unless_a_row_is_missing).items():
        if _ports(bridge, [name]):
            raise error


class DropFlows:
    """The part of the fence that is a flow."""

    def __init__(self, bridge: RowWriter) -> None:
        """`bridge` has a cookie of its own, so that no teardown removes these flows."""
        self._bridge = bridge
        #: Each dropped ofport, to the uuid of the row that it was dropped for.
        self._dropped: dict[int, str] = {}

    def add(self, row: Row) -> None:
        if row.ofport:
            self._dropped[row.ofport] = row.uuid
            self._bridge.drop_port(in_port=row.ofport)

    def remove(self, ofport: int) -> None:
        if ofport in self._dropped:
            self._bridge.uninstall_flows(
                table_id=0, strict=True, priority=_DROP_PRIORITY, in_port=ofport
            )
            del self._dropped[ofport]

    def remove_vacated(self, rows: Mapping[str, Row]) -> None:
        """The next holder of a number may be an operator's own row."""
        for ofport, uuid in list(self._dropped.items()):
            if uuid not in rows or rows[uuid].ofport != ofport:
                self.remove(ofport)
