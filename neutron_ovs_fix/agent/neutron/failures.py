"""Tell an error that is one port's own from one that every port would meet."""

from __future__ import annotations

import contextlib
from typing import Iterator

from ovsdbapp import exceptions as ovsdb_exceptions

from neutron_ovs_fix.agent.jobs import SILENCE, NotYet
from neutron_ovs_fix.agent.neutron.bridges import IntegrationBridge
from neutron_ovs_fix.agent.neutron.releases import CONSTANTS
from neutron_ovs_fix.agent.switch.bridge import SwitchAway


class Failures:
    def __init__(self, bridge: IntegrationBridge) -> None:
        self._bridge = bridge
        #: The errors that catching() has kept from Neutron, by port id.
        self.caught: dict[str, Exception] = {}
        self.of_extensions: dict[str, Exception] = {}

    def clear(self) -> None:
        self.caught, self.of_extensions = {}, {}

    def raise_if_shared(self, error: Exception) -> None:
        """End the iteration if it is the switch or the server that fails."""
        if isinstance(error, NotYet):
            return
        timed_out = isinstance(error, (ovsdb_exceptions.TimeoutException, *SILENCE))
        if timed_out or isinstance(error, SwitchAway):
            raise error
        if self._bridge.check_canary_table() != CONSTANTS.OVS_NORMAL:
            raise error

    @contextlib.contextmanager
    def catching(self, port_id: str, is_extension: bool = False) -> Iterator[None]:
        """Let Neutron go on with its batch if this step for one port raises."""
        try:
            yield
        except Exception as error:
            self.raise_if_shared(error)
            found = self.of_extensions if is_extension else self.caught
            found.setdefault(port_id, error)
