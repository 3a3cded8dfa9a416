"""Neutron's real L3 and DHCP agents, and the routers that they serve."""

import os
import re

from tests.sandbox.processes import Daemon, run, wait_for
from tests.sandbox.server import BIN, write_config

SERVER = {
    "DEFAULT": {
        "service_plugins": "qos,trunk,router",
        "dhcp_agent_notification": True,
    },
    "ml2_type_vxlan": {"vni_ranges": "1000:1009"},  # For the routers' own network.
}
HOST = {"agent": {"enable_distributed_routing": True, "l2_population": True}}
#: A router's namespace has the same name on every host.
_OWN_NAMESPACES = 'mount -t tmpfs tmpfs /run/netns && exec "$@"'


class ServiceAgent(Daemon):
    """`kind` is "l3" or "dhcp"."""

    def __init__(self, host, kind):
        self.host, self.binary = host, f"neutron-{kind}-agent"
        own = {
            "interface_driver": "openvswitch",
            "agent_mode": "dvr_snat",  # It serves every kind of router.
            "enable_metadata_proxy": False,
            "ha_vrrp_advert_int": 1,
        }
        config = write_config(host.home / f"{kind}.conf", {"DEFAULT": own})
        super().__init__(
            f"{host.name}-{kind}-agent",
            *("ip", "netns", "exec", host.name, "sh", "-c", _OWN_NAMESPACES, "-"),
            *(BIN / self.binary, "--config-file", host.config, "--config-file", config),
            env={**host.switch.env, "PATH": f"{BIN}:{os.environ['PATH']}"},
        )
        self.id = None

    def wait_until_ready(self):
        query = f"agents?host={self.host.name}&binary={self.binary}"
        (row,) = self.wait_for(lambda: self.host.api.get(query), "a report", interval=1)
        self.id = row["id"]
        return self

    def _netns(self, *words):
        inside = ("nsenter", "--mount", "--target", self.process.pid)
        return run(*inside, "ip", "netns", *words)

    def run_in(self, namespace, *command):
        return self._netns("exec", namespace, *command)

    def has(self, namespace):
        return namespace in self._netns("list")


class Router:
    def __init__(self, api, agents, outside, networks, **mode):
        self._api, self._agents = api, {agent.id: agent for agent in agents}
        self.is_ha = mode.get("ha", False)
        gateway = {"network_id": outside}
        self.id = api.create(
            "routers", "router", external_gateway_info=gateway, **mode
        )["id"]
        #: Where its leader translates addresses.
        self._namespace = f"{'snat' if 'distributed' in mode else 'qrouter'}-{self.id}"
        self._subnets = [api.get(f"networks/{n}")["subnets"][0] for n in networks]
        for subnet in self._subnets:
            self._change("add_router_interface", subnet)

    def _change(self, action, subnet):
        self._api.call("PUT", f"routers/{self.id}/{action}", {"subnet_id": subnet})

    def mac_on(self, network):
        query = f"ports?device_id={self.id}&network_id={network}"
        return next(
            port["mac_address"]
            for port in self._api.get(query)
            if "snat" not in port["device_owner"]
        )

    def leader(self):
        """The one agent that does its central work, or None while that is unsettled."""
        rows = self._api.get(f"routers/{self.id}/l3-agents")
        ids = [r["id"] for r in rows if not self.is_ha or r["ha_state"] == "active"]
        is_settled = len(ids) == 1 and all(r["ha_state"] != "unknown" for r in rows)
        return self._agents[ids[0]] if is_settled else None

    def fail_over(self):
        """keepalived moves a highly available router. An operator moves the others."""
        old = wait_for(self.leader, "the router to have a leader", interval=0.5)
        (new,) = set(self._agents.values()) - {old}
        if self.is_ha:
            namespace = self._namespace
            link = re.search(r"ha-[\w-]+", old.run_in(namespace, "ip", "link"))[0]
            old.run_in(namespace, "ip", "link", "set", link, "down")
        else:
            self._api.call("DELETE", f"agents/{old.id}/l3-routers/{self.id}")
            self._api.call(
                "POST", f"agents/{new.id}/l3-routers", {"router_id": self.id}
            )
            wait_for(
                lambda: new.has(self._namespace) and not old.has(self._namespace),
                "the agents to move the router's namespace",
            )
        wait_for(lambda: self.leader() is new, "the router to move", interval=0.5)

    def delete(self):
        for subnet in self._subnets:
            self._change("remove_router_interface", subnet)
        self._api.call("DELETE", f"routers/{self.id}")
