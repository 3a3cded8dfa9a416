"""What Neutron's agent gets in place of its extension manager."""

from __future__ import annotations

import contextlib
from typing import Any, Iterable

from neutron_ovs_fix.agent.extensions.base import Extension, Host
from neutron_ovs_fix.agent.extensions.local_ip import LocalIp
from neutron_ovs_fix.agent.extensions.metadata_path import MetadataPath
from neutron_ovs_fix.agent.extensions.qos import Qos
from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.neutron.failures import Failures
from neutron_ovs_fix.agent.neutron.protocols import Details
from neutron_ovs_fix.agent.switch.writer import Writer

#: The extensions that need more than the base class, by their names in `extensions`.
KNOWN: dict[str, type[Extension]] = {
    "local_ip": LocalIp,
    "metadata_path": MetadataPath,
    "qos": Qos,
}
BRIDGE_OVERRIDES = [c.bridge_overrides for c in KNOWN.values() if c.bridge_overrides]


class Extensions:
    """Keeps an extension's failure to its port."""

    def __init__(self, host: Host, failures: Failures, writer: Writer) -> None:
        self._manager = manager = host.agent.ext_manager
        self._failures, self._writer, self._bridge = failures, writer, host.agent.int_br
        self.loaded = {
            name: KNOWN.get(name, Extension)(manager[name].obj, host)
            for name in manager.names()
        }
        #: The ports that an extension may take for set up, although they are not.
        self._lost: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    @property
    def foreign(self) -> list[str]:
        return [name for name, extension in self.loaded.items() if extension.is_foreign]

    def prepare(self, details: Details) -> None:
        for extension in self.loaded.values():
            extension.prepare(details)

    def handle_port(self, context: Any, details: Details) -> None:
        port_id, extensions = details["port_id"], self.loaded.values()
        if any(extension.reads_row(details) for extension in extensions):
            self._bridge.open_rows({})  # It writes what is held for the row.
        owner, is_lost = Owner(Kind.PORT_EXTENSION, port_id), port_id in self._lost
        with self._failures.catching(port_id, True), self._writer.on_behalf_of(owner):
            self._lost.add(port_id)
            for extension in extensions:
                extension.before_wiring(details, is_lost)
            self._manager.handle_port(context, details)
            self._lost.remove(port_id)

    def delete_port(self, context: Any, details: Details) -> None:
        with contextlib.ExitStack() as stack:
            for extension in self.loaded.values():
                stack.enter_context(extension.releasing(details))
            self._manager.delete_port(context, details)

    def flows_lost(self, port_ids: Iterable[str]) -> None:
        self._lost.update(port_ids)

    def forget(self, port_id: str) -> None:
        self._lost.discard(port_id)
        for extension in self.loaded.values():
            extension.forget(port_id)
