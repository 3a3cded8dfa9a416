"""The ports in `ovs-vsctl show` and in `ovs-ofctl show`."""

from __future__ import annotations

import re
from typing import NamedTuple

from neutron_ovs_fix.audit.snapshot import LOCAL_OFPORT, Interface, Placement, tagged
from neutron_ovs_fix.audit.text import cells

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
        self._bridge: str | None = None
        self._place: Placement | None = None
        self._name: str | None = None

    def end(self) -> None:
        self._bridge = self._place = self._name = None

    def read(self, line: str) -> bool:
        """False if the line is no part of it. Raises ValueError for a damaged one."""
        node, setting = _NODE.fullmatch(line), _SETTING.fullmatch(line)
        if node and (node[1] == "Bridge" or self._bridge):
            self._node(node[1], cells.unquote(node[2]))
        elif setting and self._bridge:
            self._setting(setting[1], setting[2] or "")
        else:
            self._place = self._name = None
            return bool(cells.UUID.fullmatch(line) or (node and node[1] == "Manager"))
        return True

    def _node(self, kind: str, name: str) -> None:
        self._name = None
        if kind == "Bridge":
            self._bridge, self._place = name, None
        elif kind == "Port":
            self._place = tagged(self._bridge, 0)
        elif kind == "Interface" and self._place:
            self._name = name
            self._found[name] = Interface(
                name, None, "", None, None, self._place, has_ids=False
            )

    def _setting(self, key: str, value: str) -> None:
        if key == "ovs_version":
            self.end()
        elif key == "tag" and self._place and not self._name:
            (tag,) = cells.read(key, value)
            self._place = tagged(self._bridge, int(tag))
        elif self._name:
            row, peer = self._found[self._name], _PEER.search(value)
            if key == "type":
                self._found[self._name] = row._replace(type=value.strip('"'))
            elif key == "error" and value.startswith('"'):
                self._found[self._name] = row._replace(ofport=-1)
            elif key == "options" and peer:
                self._found[self._name] = row._replace(peer=peer[1])


class Numbered(NamedTuple):
    ofport: int
    link_is_down: bool = False


class Numbering:
    """Follows `ovs-ofctl show`, which names its bridge only as the port LOCAL."""

    def __init__(self, found: dict[str, dict[str, Numbered]]) -> None:
        self._found = found
        self._ports: dict[str, Numbered] | None = None
        self._last, self._more = "", False

    def end(self) -> None:
        """Raises ValueError if the list was cut short."""
        ports, self._ports = self._ports, None
        if ports:
            own = [name for name, port in ports.items() if port.ofport == LOCAL_OFPORT]
            if not own:
                raise ValueError("`ovs-ofctl show` ends before its port LOCAL")
            self._found[own[0]] = ports

    def read(self, line: str) -> bool:
        """False if the line is no part of it. Raises ValueError for a damaged one."""
        if line.startswith(_REPLY):
            # A long list comes in several replies.
            if not self._more:
                self.end()
                self._ports = {}
            self._more = "[more]" in line
            return True
        port = _NUMBERED.match(line)
        if port and port[3]:
            if self._ports is None:
                self._ports = {}
            self._last = port[2]
            number = LOCAL_OFPORT if port[1] == "LOCAL" else int(port[1])
            self._ports[self._last] = Numbered(number)
            return True
        if self._ports is None:
            return False
        if port:
            raise ValueError("this port of `ovs-ofctl show` is cut short")
        if line.endswith("LINK_DOWN") and self._last in self._ports:
            self._ports[self._last] = Numbered(self._ports[self._last].ofport, True)
        return bool(_DETAIL.match(line))
