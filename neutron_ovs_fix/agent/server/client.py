"""What Neutron's agent gets in place of its client for the server."""

from __future__ import annotations

import contextlib
from typing import Any, Container, Iterable, Iterator, Mapping

from neutron_ovs_fix.agent.neutron.protocols import Details, NeutronAgent
from neutron_ovs_fix.agent.server.rpc import Rpc


class LoopClient:
    """Answers the calls that Neutron makes on its loop, without waiting.

    Neutron reports statuses in the middle of wiring and teardown. Here an UP is only
    noted, to be queued once the switch has confirmed the port's flows. A DOWN is
    dropped, because the iteration queues each DOWN itself, exactly once.
    """

    def __init__(self, agent: NeutronAgent, rpc: Rpc) -> None:
        self._client, self._rpc = agent.plugin_rpc, rpc
        self._details: Mapping[str, Details] = {}
        self._ups: dict[str, bool] = {}
        self._agent = agent
        #: The address at which each host's tunnels end.
        self.endpoints: dict[str, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    @contextlib.contextmanager
    def describing(self, details: Mapping[str, Details]) -> Iterator[dict[str, bool]]:
        """Give Neutron the details on which the plan was made, not newer ones.

        Yields a dict that gets each port which Neutron reports up meanwhile, and
        whether it wants l2population's entries for it.
        """
        self._details, self._ups = details, {}
        try:
            yield self._ups
        finally:
            self._details, self._ups = {}, {}

    def get_devices_details_list_and_failed_devices(
        self, context: Any, devices: Iterable[str], *args: Any, **kwargs: Any
    ) -> Any:
        if not self._details.keys() >= set(devices):  # An extension is asking.
            return self._client.get_devices_details_list_and_failed_devices(
                context, devices, *args, **kwargs
            )
        # Neutron 29 would skip a port that has a second binding, even a leftover one.
        found = [{**self._details[i], "migrating_to": None} for i in sorted(devices)]
        return {"devices": found, "failed_devices": []}

    def update_device_list(
        self,
        context: Any,
        devices_up: Iterable[str],
        devices_down: Iterable[str],
        agent_id: str,
        host: str,
        **refresh: bool,
    ) -> dict[str, list[Any]]:
        self._ups.update(dict.fromkeys(devices_up, any(refresh.values())))
        return {"devices_down": [], "failed_devices_up": [], "failed_devices_down": []}

    def tunnel_sync(self, *args: Any) -> Any:
        """If this raises NotYet, Neutron calls it again in its next iteration."""
        with self._rpc.deadline():
            return self._note(self._rpc.ask(self._client.tunnel_sync, *args))

    def list_endpoints(self, kind: str) -> set[str]:
        """This waits for the server."""
        agent = self._agent
        query = agent.context, agent.local_ip, kind, agent.conf.host
        listed = self._note(self._client.tunnel_sync(*query))["tunnels"]
        return {tunnel["ip_address"] for tunnel in listed}

    def forget_endpoints(self, addresses: Container[str]) -> None:
        for host, address in list(self.endpoints.items()):
            if address in addresses:
                self.endpoints.pop(host, None)

    def _note(self, answer: Any) -> Any:
        listed = {tunnel["ip_address"] for tunnel in answer["tunnels"]}
        self.forget_endpoints({*self.endpoints.values()} - listed)
        self.endpoints.update(
            (t.get("host"), t["ip_address"]) for t in answer["tunnels"]
        )
        return answer
