"""Read Neutron, and change it only under --apply."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from neutron_ovs_fix.commands.api.service import HttpError, Service, path_of
from neutron_ovs_fix.commands.leaked_ports.records import Json
from neutron_ovs_fix.commands.leaked_ports.restore import fields
from neutron_ovs_fix.commands.leaked_ports.restore.outcome import Outcome, is_refusal


class Editor:
    """Makes the changes for one entry, and notes each in its outcome."""

    def __init__(self, neutron: Service, apply: bool, outcome: Outcome) -> None:
        self._neutron = neutron
        self.apply = apply
        self.outcome = outcome
        #: Why Neutron declined the last change that it declined.
        self.refusal = ""

    def show(self, resource: str, item_id: str) -> Json | None:
        found = self._neutron.find(path_of(f"{resource}s".replace("_", "-"), item_id))
        return None if found is None else found[resource]

    def has(self, path: str) -> bool:
        return self._neutron.find(path) is not None

    def get(self, path: str) -> Json:
        return self._neutron.get(path)

    def listing(self, path: str, **query: Any) -> Iterator[Json]:
        return self._neutron.listing(path, **query)

    def change(
        self, step: str, method: str, path: str, body: Json, **options: Any
    ) -> Json | None:
        """Return Neutron's answer, {} without --apply, or None if it declines."""
        answer: Json = {}
        if self.apply:
            try:
                answer = self._neutron.write(method, path, body, **options)
            except HttpError as error:
                if not is_refusal(error):
                    raise
                self.refusal = f"Neutron answered {error.status}: {error.reason}"
                return None
        self.outcome.steps.append(step)
        return answer

    def set_fields(self, port: Json, wanted: Mapping[str, Any]) -> None:
        """Set each field that differs by itself, so that a refusal costs only one."""
        for name, value in wanted.items():
            if fields.same(name, fields.settable(port).get(name), value):
                continue
            path = path_of("ports", port["id"])
            body = {name: value} if name == "tags" else {"port": {name: value}}
            path += "/tags" if name == "tags" else ""
            if self.change(f"set {name}", "PUT", path, body) is None:
                self.outcome.missing[name] = self.refusal
            elif self.apply:
                port = self.get(path_of("ports", port["id"]))["port"]
                if not fields.same(name, fields.settable(port).get(name), value):
                    self.outcome.steps.pop()
                    self.outcome.missing[name] = "Neutron does not keep the value"
