"""The rows of the OVSDB model, with the attributes that python-ovs gives its rows."""

from __future__ import annotations

import copy
import dataclasses
import json
from types import SimpleNamespace
from typing import Any, ClassVar

HEADINGS = ["row", "action", "name", "ofport", "external_ids"]
_MAPS = ("other_config", "external_ids", "options")


def empty(column: str) -> Any:
    """What ovsdbapp returns for a column that is not set."""
    if column in _MAPS:
        return {}
    return "" if column == "type" else []


def as_in_replica(column: str, value: Any) -> Any:
    """python-ovs keeps an optional value in a list, which ovsdbapp unwraps."""
    optional = column in ("tag", "vlan_mode", "trunks", "ofport")
    return [value] if optional and not isinstance(value, list) else value


@dataclasses.dataclass(eq=False)
class Row:
    """An Interface row, with the columns of the Port row that has the same name."""

    _table: ClassVar[Any] = SimpleNamespace(name="Interface")

    uuid: str
    name: str
    #: As python-ovs has it: [], [-1] or [number].
    ofport: list[int]
    external_ids: dict[str, str]
    bridge: str = "br-int"
    type: str = ""
    other_config: dict[str, str] = dataclasses.field(default_factory=dict)
    options: dict[str, str] = dataclasses.field(default_factory=dict)
    ingress_policing_rate: int = 0
    ingress_policing_burst: int = 0
    #: The columns of the Port row that are set, as ovsdbapp returns them.
    port: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def port_id(self) -> str | None:
        """Neutron takes a row for a port's only if it has both of these keys."""
        ids = self.external_ids
        return ids.get("iface-id") if "attached-mac" in ids else None

    @property
    def has_device(self) -> bool:
        return self.ofport not in ([], [-1])

    def column(self, name: str, table: str = "Port") -> Any:
        """A copy of the value, as ovsdbapp returns it."""
        if table == "Port" and name != "name":
            return copy.copy(self.port.get(name, empty(name)))
        if name == "ofport":
            return self.ofport[0] if self.ofport else []
        return copy.copy(getattr(self, name, empty(name)))

    def cells(self) -> list[Any]:
        return [
            self.name,
            self.ofport[0] if self.ofport else ["set", []],
            ["map", sorted(self.external_ids.items())],
        ]


def _column(is_optional: bool) -> Any:
    return SimpleNamespace(type=SimpleNamespace(is_optional=lambda: is_optional))


class PortRow:
    """The Port row of an interface, as the replica shows it."""

    _table = SimpleNamespace(
        name="Port",
        columns={
            "tag": _column(is_optional=True),
            "vlan_mode": _column(is_optional=True),
            "trunks": _column(is_optional=False),
        },
    )

    def __init__(self, interface: Row) -> None:
        self.uuid = f"port of {interface.uuid}"
        self.name = interface.name
        self.interfaces = [interface]

    def __getattr__(self, column: str) -> Any:
        if column not in ("tag", "vlan_mode", "trunks", "other_config", "external_ids"):
            raise AttributeError(column)
        return as_in_replica(column, self.interfaces[0].column(column))


@dataclasses.dataclass(eq=False)
class BridgeRow:
    _table: ClassVar[Any] = SimpleNamespace(name="Bridge")

    name: str
    datapath_id: str
    datapath_type: str = "system"
    external_ids: dict[str, str] = dataclasses.field(default_factory=dict)
    ports: list[PortRow] = dataclasses.field(default_factory=list)

    @property
    def uuid(self) -> str:
        return f"bridge {self.name}"

    def column(self, name: str, _table: str) -> Any:
        return copy.copy(getattr(self, name, empty(name)))


def monitor_line(*data: list[Any]) -> str:
    """A line of `ovsdb-client monitor --format=json`."""
    return json.dumps({"data": data, "headings": HEADINGS})
