"""The ports in `ovs-vsctl show` and in `ovs-ofctl show`."""

from __future__ import annotations

import re
from typing import NamedTuple

from neutron_ovs_fix.commands.audit.model.snapshot import (
    DEAD_VLAN,
    LOCAL_OFPORT,
    Interface,
    Placement,
    is_a_dead_trunk,
    tagged,
)
from neutron_ovs_fix.commands.audit.read.text import cells

#: OpenFlow has room for no more of a port's name.
OPENFLOW_NAME = 15

_NODE = re.compile(rf"(Bridge|Port|Interface|Manager|Controller)\s+({cells.ATOM})")
_SETTING = re.compile(
    r"(tag|trunks|type|options|error|fail_mode|is_connected|datapath_type|bfd_status"
    r"|ovs_version):(?: +(.*))?"
)
_PEER = re.compile(r'peer="?([^\s",}]+)')
_NUMBERED = re.compile(r"(\d{1,9}|LOCAL)\(([^\s()]+)(\): addr:)?")
_REPLY = ("OFPT_FEATURES_REPLY", "OFPST_PORT_DESC reply")
_DETAIL = re.compile(
    r"(?:config|state|speed|current|advertised|supported|peer|capabilities|actions"
    r"|n_tables):|OFPT_GET_CONFIG_REPLY"
)


class Tree:
    """Follows `ovs-vsctl show`."""

    def __init__(self, found: dict[str, Interface]) -> None:
        self._found = found
        #: The Bridge, the Port and the Interface that the next line may be a part of.
        self.bridge: str | None = None
        self._place: Placement | None = None
        self._name: str | None = None

    def read(self, line: str) -> bool:
        """False if the line is no part of it. Raises ValueError for a damaged one."""
        node, setting = _NODE.fullmatch(line), _SETTING.fullmatch(line)
        if setting and self.bridge:
            self._setting(setting[1], setting[2] or "")
            return True
        kind, name = (node[1], cells.unquote(node[2])) if node else ("", "")
        self._name = None
        if kind == "Interface" and self.bridge and self._place:
            row = Interface(name, None, "", None, None, self._place, has_ids=False)
            self._name, self._found[name] = name, row
        else:
            self.bridge = name if kind == "Bridge" else self.bridge
            self._place = tagged(self.bridge, 0) if kind == "Port" else None
        return bool(
            (node and self.bridge) or kind == "Manager" or cells.UUID.fullmatch(line)
        )

    def _setting(self, key: str, value: str) -> None:
        if key == "ovs_version":
            self.bridge = None
        elif key == "tag" and self._place and not self._name:
            (tag,) = cells.read(key, value)
            self._place = tagged(self.bridge, int(tag))
        elif key == "trunks" and self._place and not self._name:
            if not self._place.tag and is_a_dead_trunk(cells.read(key, value)):
                self._place = tagged(self.bridge, DEAD_VLAN)
        elif self._name:
            row, peer = self._found[self._name], _PEER.search(value)
            self._found[self._name] = row._replace(
                type=value.strip('"') if key == "type" else row.type,
                ofport=-1 if key == "error" and value.startswith('"') else row.ofport,
                peer=peer[1] if key == "options" and peer else row.peer,
            )


class Numbered(NamedTuple):
    ofport: int
    link_is_down: bool = False


class Numbering:
    """Follows `ovs-ofctl show`, which names its bridge only as the port LOCAL."""

    def __init__(self, found: dict[str, dict[str, Numbered]]) -> None:
        self._found = found
        self.ports: dict[str, Numbered] | None = None
        self._last, self._more = "", False

    def end(self) -> None:
        """Raises ValueError if the list was cut short."""
        ports, self.ports = self.ports or {}, None
        own = [name for name, port in ports.items() if port.ofport == LOCAL_OFPORT]
        if own:
            self._found[own[0]] = ports
        elif ports:
            raise ValueError("`ovs-ofctl show` ends before its port LOCAL")

    def read(self, line: str) -> bool:
        """False if the line is no part of it. Raises ValueError for a damaged one."""
        port = _NUMBERED.match(line)
        if line.startswith(_REPLY):
            if not self._more:  # A long list comes in several replies.
                self.end()
            self.ports, self._more = self.ports or {}, "[more]" in line
        elif port and port[3]:
            self.ports, self._last = self.ports or {}, port[2]
            number = LOCAL_OFPORT if port[1] == "LOCAL" else int(port[1])
            self.ports[self._last] = Numbered(number)
        elif port and self.ports is not None:
            raise ValueError("this port of `ovs-ofctl show` is cut short")
        elif self.ports is None or not _DETAIL.match(line):
            return False
        elif line.endswith("LINK_DOWN") and self._last in self.ports:
            self.ports[self._last] = Numbered(self.ports[self._last].ofport, True)
        return True
