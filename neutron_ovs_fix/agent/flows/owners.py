"""On whose behalf Neutron's code writes flows."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Kind(str, enum.Enum):
    """With an owner's name, each reads well in a log."""

    BRIDGE = "bridge"
    NETWORK = "network"
    REMOTE_GROUPS = "the remote groups of local VLAN"
    #: What the agent itself writes while it wires a port.
    PORT = "port"
    FILTER = "the filter of port"
    #: What leads a port without port security around the firewall.
    BYPASS = "the unfiltered port"
    ROUTING = "the distributed routing of port"
    #: As with stock, nothing waits for an extension's flows.
    PORT_EXTENSION = "an extension for port"
    EXTENSION = "an extension on bridge"


#: A port is opened only when these have their flows, and its network and groups too.
OF_A_PORT = Kind.PORT, Kind.FILTER, Kind.BYPASS, Kind.ROUTING
OF_AN_EXTENSION = Kind.PORT_EXTENSION, Kind.EXTENSION
_WHOLE = {Kind.REMOTE_GROUPS, Kind.FILTER, Kind.BYPASS, Kind.ROUTING}


class Owner(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind.value} {self.name}"

    @property
    def is_whole(self) -> bool:
        """Its flows can be released all at once.

        Any other owner's go only when Neutron deletes them, because other ports may
        have come to depend on them.
        """
        return self.kind in _WHOLE

    @property
    def port_id(self) -> str | None:
        return self.name if self.kind in (*OF_A_PORT, Kind.PORT_EXTENSION) else None
