"""Let a connection that a filter has cut run again, once that filter admits more.

The openvswitch firewall marks such a connection, and drops its packets for as long as
the mark is there. From 17 on it deletes a port's marked connections whenever it writes
the port's filter. That takes two runs of conntrack for each address of each port, and
there seldom is any. So we list them first, and pass on only the ports that have one.
"""

from __future__ import annotations

import functools
import re
from typing import Any, Iterable

import netaddr
from neutron.agent.linux.openvswitch_firewall.constants import CT_MARK_INVALID
from oslo_log import log as logging

from neutron_ovs_fix.agent.flows.owners import Kind, Owner
from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import patches, releases
from neutron_ovs_fix.agent.switch.writer import Writer

LOG = logging.getLogger(__name__)

_ADDRESS = re.compile(r"\b(?:src|dst)=(\S+)")


class RefusedConnections:
    def __init__(self, driver: Any, writer: Writer, jobs: Jobs) -> None:
        self._writer, self._jobs = writer, jobs
        #: The driver's ports whose new flows are yet to reach the switch.
        self._noted: set[Any] = set()
        #: By ethertype, those whose connections are yet to be looked at.
        self._due: dict[str, set[Any]] = {}
        if hasattr(driver, "ipconntrack"):
            self._due = {"IPv4": set(), "IPv6": set()}
            self._delete = driver.ipconntrack.delete_conntrack_state_by_remote_ips
            patches.apply("conntrack", driver.ipconntrack, self)
        writer.after_commit = self._start

    def note(self, _neutron: Any, devices: Any, *_args: Any, **_mark: Any) -> None:
        self.clear(device["of_port"] for device in devices)

    def clear(self, ports: Iterable[Any]) -> None:
        """This waits for the new flows, since the old ones may mark yet more."""
        self._noted.update(ports)

    def _start(self) -> None:
        if not self._noted:
            return
        waiting, ports = self._writer.waiting_owners(), self._noted
        self._noted = {
            port
            for port in (ports if waiting else ())
            if Owner(Kind.FILTER, port.id) in waiting
            or Owner(Kind.REMOTE_GROUPS, str(port.vlan_tag)) in waiting
        }
        found = set()
        for port in ports - self._noted if self._due else ():
            for address in _addresses(port):
                found.add(ethertype := "IPv6" if ":" in address else "IPv4")
                self._due[ethertype].add(port)
        for ethertype in sorted(found):
            job = functools.partial(self._look, ethertype)
            self._jobs.add("clear refused connections", job, ethertype)

    def _look(self, ethertype: str) -> None:
        due = self._due[ethertype]
        ports = [due.pop() for _ in range(len(due))]
        command = ["conntrack", "-L", "-f", ethertype.lower(), "-m", CT_MARK_INVALID]
        try:
            listing = releases.run_conntrack(command) if ports else ""
        except Exception as error:
            LOG.debug("Cannot list the refused connections: %r", error)
        else:
            marked = netaddr.IPSet(_ADDRESS.findall(listing))
            ports = [
                p for p in ports if marked and marked & netaddr.IPSet(_addresses(p))
            ]
        if devices := [{**port.neutron_port_dict, "of_port": port} for port in ports]:
            self._delete(devices, ethertype, set(), mark=CT_MARK_INVALID)


def _addresses(port: Any) -> Iterable[str]:
    pairs = port.neutron_port_dict.get("allowed_address_pairs", ())
    return [*port.fixed_ips, *(str(pair["ip_address"]) for pair in pairs)]
