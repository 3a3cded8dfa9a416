"""The host that scenarios run on, one after another."""

import signal
import time
import traceback

from tests.sandbox import oracle
from tests.sandbox.bench import Bench
from tests.sandbox.probes import STREAM_RULE
from tests.sandbox.server import PROJECT
from tests.sandbox.statuses import Statuses
from tests.scenarios.trial import RPC_TIMEOUT, WatchedTrial


class Residents(Bench):
    """A bench with a third guest that stays: `closed`, whose rules admit nothing."""

    def __init__(self, host, network, group, closed_group):
        self.host, self.network, self.network_kind = host, network, "vxlan"
        self.port_fields = {}
        self.guests = [
            host.guest(network, security_groups=[each]).plug()
            for each in (group, group, closed_group)
        ]
        *self.witnesses, self.closed = self.guests
        for guest in self.guests:
            guest.wait_for_status("ACTIVE")
        #: Flows that earlier scenarios left. It is no loss if a later one sweeps them.
        self.debris = set()
        self.swept()


class Stage:
    """Keeps a host for as long as it is fit, and configured as a scenario needs."""

    def __init__(self, cloud, firewall="openvswitch", source=None, fresh=False):
        self.cloud, self.firewall, self.source = cloud, firewall, source
        self.fresh = fresh
        self._remote_ports = []
        self.statuses = Statuses()
        #: The guests' usual group, which admits pings and streams from anywhere.
        self.group = cloud.api.security_group()
        cloud.api.add_rule(self.group, **STREAM_RULE)
        #: A group that admits nothing.
        self.closed_group = cloud.api.closed_group()
        self._network = cloud.api.network()
        self._host = self._config = self.bench = None

    def run(self, scenario, kind):
        """Run a scenario on "stock" or "fix". An exception becomes Result.error."""
        try:
            self._prepare(scenario.config, kind)
        except (TimeoutError, RuntimeError):
            # One start that hangs must not cost the rest of the list. Say so, and try
            # once more on a new host.
            traceback.print_exc()
            self.close()
            self._prepare(scenario.config, kind)
        started = time.monotonic()
        trial = WatchedTrial(self)
        try:
            with trial.probes:
                trial.begin()
                scenario.steps(trial)
                trial.end(scenario.drifts)
        except Exception:
            trial.result.error = traceback.format_exc(limit=-4)
        trial.result.seconds_taken = round(time.monotonic() - started, 1)
        if self._remote_ports:
            self.forget_remote_ports(at_once=True)
        if scenario.spoils or trial.spoilt or trial.result.error:
            self.close()
        return trial.result

    def remote_ports(self, count):
        """ACTIVE ports on the witnesses' network, of a host where nothing runs.

        l2population tells an agent of them when it next asks for all entries.
        """
        api, elsewhere = self.cloud.api, self.cloud.paper_host(self._host)
        fields = {**self._host.port_fields(self._network), "binding:host_id": elsewhere}
        body = {"ports": [{"tenant_id": PROJECT, **fields}] * count}
        ports = api.call("POST", "ports", body)
        ids = ", ".join(f"'{port['id']}'" for port in ports)
        self.cloud.database.sql(
            f"UPDATE neutron.ports SET status = 'ACTIVE' WHERE id IN ({ids})"
        )
        self._remote_ports += ports
        return ports

    def forget_remote_ports(self, at_once=False):
        """`at_once` only makes them DOWN, which is far quicker than deleting many."""
        if at_once:
            ids = ", ".join(f"'{port['id']}'" for port in self._remote_ports)
            self.cloud.database.sql(
                f"UPDATE neutron.ports SET status = 'DOWN' WHERE id IN ({ids})"
            )
            self._remote_ports.clear()
        while self._remote_ports:
            self.cloud.api.call("DELETE", f"ports/{self._remote_ports.pop()['id']}")

    @property
    def compares_often(self):
        return "heal_interval" not in self._config.get("ovs_fix", {})

    def close(self):
        if self._host:
            self._host.stop()
        self._host = self.bench = None

    def _prepare(self, config, kind):
        if self.bench and config == self._config:
            if kind != self._host.agent.kind:
                self._host.agent.stop(signal.SIGKILL)
                self._host.start(kind)
                self.bench.swept()
            return
        self.close()
        self._host, self._config = self.cloud.host(self._settings(config)), config
        if self.source:
            self._host.agent.env["PYTHONPATH"] = str(self.source)
        self._host.start(kind)
        self.bench = Residents(self._host, self._network, self.group, self.closed_group)
        if kind == "fix" and not self.source:
            # A report that has timed out is sent again. For a network's first port,
            # l2population answers with all entries, which would include a scenario's.
            for guest in self.bench.guests:
                self._host.agent.wait_for_line(rf"Reported ports up \[[^]]*{guest.id}")

    def _settings(self, config):
        settings = {
            "DEFAULT": {
                "rpc_response_timeout": RPC_TIMEOUT,
                # Neutron doubles a call's timeout each time that it runs out, for good.
                # Without a limit, one scenario's outage would slow the next one's.
                "rpc_response_max_timeout": 2 * RPC_TIMEOUT,
            },
            "securitygroup": {"firewall_driver": self.firewall},
            "ovs_fix": dict(oracle.COMPARING),
        }
        for section, options in config.items():
            merged = {**settings.get(section, {}), **options}
            settings[section] = {k: v for k, v in merged.items() if v is not None}
        return settings
