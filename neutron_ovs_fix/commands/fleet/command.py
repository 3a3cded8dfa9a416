"""Each host's agent, version and health, from the state reports that the API shows."""

from __future__ import annotations

import argparse
import collections
import logging
from typing import Any, Mapping, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit import snapshots
from neutron_ovs_fix.commands.audit.read import cloud
from neutron_ovs_fix.commands.output.report import Report
from neutron_ovs_fix.commands.output.status import Failure, Status

LOG = logging.getLogger(__name__)

COLUMNS = (
    *("Host", "Agent", "Version", "Neutron", "Health", "Problems", "Ports"),
    *("Quarantined", "Repairs", "Last Report"),
)
#: The worst first. An agent that is alive, and does not say how it is, is "alive".
_HEALTH = ("dead", "degraded", "ok", "alive")


class Host(NamedTuple):
    name: str
    agent: str
    version: str
    neutron: str
    health: str
    problems: str
    ports: int | None
    quarantined: int | None
    repairs: int | None
    last_report: str


def describe(agent: Mapping[str, Any]) -> Host:
    reported = agent.get("configurations") or {}
    # Our first release reported its repairs, and nothing else.
    ours, repairs = reported.get("ovs_fix", {}), reported.get("repairs")
    problems = ours.get("problems", ())
    health = "degraded" if problems else "ok" if ours else "alive"
    return Host(
        agent["host"],
        "stock" if repairs is None else "fix",
        ours.get("version", ""),
        ours.get("neutron", ""),
        health if agent["alive"] else "dead",
        ",".join(problems),
        reported.get("devices"),
        ours.get("quarantined"),
        None if repairs is None else sum(repairs.values()),
        agent.get("heartbeat_timestamp", ""),
    )


class _Agents(cloud.Cloud):
    def on(self, host: str | None) -> list[Host]:
        only = {"host": host} if host else {}
        agents = self._list("/agents", agent_type="Open vSwitch agent", **only)
        return list(map(describe, agents))


class Fleet(Report):
    """List each host's Open vSwitch agent with its version and health, from the API.

    Changes nothing. Exits 0 if none is dead or degraded, 1 if one is, 2 if it could not
    tell.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        snapshots.add_config_options(
            parser.add_argument_group(
                "this host", "Taken as by the other commands, but no file is read."
            )
        )
        snapshots.add_cloud_options(
            parser.add_argument_group("the cloud", "--host lists only that host."),
            getattr(self.app, "arguments", ()),
        )
        return parser

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], list[Sequence[Any]]]:
        if parsed_args.no_cloud or not cloud.is_wanted(parsed_args.cloud):
            raise Failure(
                "fleet asks the cloud. Give an admin's --os-cloud, or OS_* variables."
            )
        hosts = _Agents(parsed_args.cloud, parsed_args.timeout).on(parsed_args.host)
        if not hosts:
            where = f" on {parsed_args.host}" if parsed_args.host else ""
            raise Failure(
                f"The cloud shows no Open vSwitch agent{where}. Only an admin sees any."
            )
        hosts.sort(key=lambda host: (_HEALTH.index(host.health), host.name))
        kinds = collections.Counter(f"{h.agent} {h.version}".strip() for h in hosts)
        unwell = sum(host.health in ("dead", "degraded") for host in hosts)
        counts = ", ".join(f"{kind}: {n}" for kind, n in sorted(kinds.items()))
        LOG.info("Hosts: %d (%s). Dead or degraded: %d.", len(hosts), counts, unwell)
        self.status = Status.FOUND if unwell else Status.CLEAN
        return COLUMNS, list(hosts)
