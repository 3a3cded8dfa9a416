"""This host's switch, through Open vSwitch's own programs."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import tempfile
from typing import IO, Any, ContextManager, Iterator, Mapping, Sequence

from oslo_config import cfg

from neutron_ovs_fix.commands.audit.model import snapshot
from neutron_ovs_fix.commands.audit.model.claims import Role
from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow
from neutron_ovs_fix.commands.audit.model.snapshot import Bridge, Snapshot, Tables
from neutron_ovs_fix.commands.audit.read.text import cells, dumps
from neutron_ovs_fix.commands.audit.read.text.stream import read_into
from neutron_ovs_fix.commands.output.status import Failure

#: oslo.config finds the agent's default files by this name.
_AGENT = "neutron-openvswitch-agent"
#: The agent's options that matter here, with Neutron's defaults.
_OPTIONS = {
    "DEFAULT": [cfg.StrOpt("host")],
    "securitygroup": [
        cfg.StrOpt("firewall_driver"),
        cfg.BoolOpt("enable_security_group", default=True),
    ],
    "ovs": [
        cfg.StrOpt("integration_bridge", default="br-int"),
        cfg.StrOpt("tunnel_bridge", default="br-tun"),
        cfg.StrOpt("ovsdb_connection", default="tcp:127.0.0.1:6640"),
        cfg.StrOpt("ssl_key_file"),
        cfg.StrOpt("ssl_cert_file"),
        cfg.StrOpt("ssl_ca_cert_file"),
    ],
    "agent": [
        cfg.StrOpt("root_helper", default="sudo"),
        cfg.IntOpt("polling_interval", default=2, min=0),
    ],
}
#: Neutron names its end of the link to a physical bridge like this.
_PHYSICAL_PEER = "phy-"
_VERSIONS = ("-O", "OpenFlow10,OpenFlow13")


class Switch:
    def __init__(self, config_arguments: Sequence[str], timeout: int) -> None:
        conf = cfg.ConfigOpts()
        for group, options in _OPTIONS.items():
            conf.register_opts(options, None if group == "DEFAULT" else group)
        try:
            conf(list(config_arguments), project="neutron", prog=_AGENT)
            self._ovs = dict(conf.ovs)
            self.polling_interval: int = conf.agent.polling_interval
            #: The name under which the agent reports.
            self.host: str = conf.host or socket.gethostname()
            self._has_firewall = _has_firewall(conf.securitygroup)
            helper = shlex.split(conf.agent.root_helper)
        except (cfg.Error, OSError, ValueError) as error:
            raise Failure(f"Cannot read the agent's configuration: {error}") from error
        self._as_root = helper if os.geteuid() else []
        self._timeout = timeout

    def take_snapshot(self) -> Snapshot:
        layout = self.interfaces()
        integration = self._ovs["integration_bridge"]
        roles = {
            i.place.bridge: Role.PHYSICAL
            for i in layout
            if i.name.startswith(_PHYSICAL_PEER) and i.place.bridge
        }
        existing = {interface.place.bridge for interface in layout}
        if integration not in existing:
            raise Failure(
                f"Open vSwitch has no bridge {integration}."
                " Is this the agent's host, and its --config-file?"
            )
        if self._ovs["tunnel_bridge"] in existing:
            roles[self._ovs["tunnel_bridge"]] = Role.TUNNEL
        roles[integration] = Role.INTEGRATION

        found = dumps.Dumps()
        bridges = [
            Bridge(name, role, self._flows(name, found)) for name, role in roles.items()
        ]
        # Rows after flows, so that no flow is newer than the row of its port.
        tables = self._tables()
        interfaces = snapshot.interfaces(tables, snapshot.placements(tables))
        snapshot.refuse_ovn(bridges, interfaces)
        unread = found.damage + found.remarks
        return Snapshot(
            integration,
            bridges,
            interfaces,
            snapshot.qos_rows(tables),
            damage=[f"Not read: {line}" for line in unread],
            has_all_flows=not unread,
            is_live=True,
            has_firewall=self._has_firewall,
        )

    def interfaces(self) -> list[snapshot.Interface]:
        tables = self._tables()
        return snapshot.interfaces(tables, snapshot.placements(tables))

    def flow_lines(self, bridge: str) -> list[str]:
        """As ovs-ofctl prints them, with each flow's cookie and age."""
        with self._ofctl("dump-flows", bridge) as output:
            lines = output.read().decode(errors="replace").splitlines()
        return [line.strip() for line in lines if "actions=" in line]

    def delete_flows(self, bridge: str, matches: Sequence[str]) -> None:
        """Delete each flow that has exactly one of these matches."""
        with self._ofctl("--strict", "del-flows", bridge, "-", text="\n".join(matches)):
            pass

    def ask(self, *arguments: str) -> str:
        """What ovs-vswitchd answers to ovs-appctl, which rootwrap does not allow."""
        try:
            with self._run("ovs-appctl", arguments, self._as_root) as output:
                return output.read().decode(errors="replace")
        except Failure as failure:
            advice = " Run this as root." if os.geteuid() else ""
            raise Failure(f"{failure}{advice}") from failure

    def transact(self, operations: Sequence[Any]) -> list[Any]:
        """The results of one OVSDB transaction. One that has failed has an `error`."""
        connection = self._ovs["ovsdb_connection"]
        arguments = ["transact", connection, json.dumps(["Open_vSwitch", *operations])]
        if connection.startswith("ssl:"):
            arguments[:0] = [
                f"--private-key={self._ovs['ssl_key_file']}",
                f"--certificate={self._ovs['ssl_cert_file']}",
                f"--ca-cert={self._ovs['ssl_ca_cert_file']}",
            ]
        helper = [] if connection.startswith("tcp:") else self._as_root
        with self._run("ovsdb-client", arguments, helper) as output:
            reply = output.read()
        try:
            return list(json.loads(reply))
        except (ValueError, TypeError) as error:
            raise Failure(f"OVSDB at {connection} answered {reply[:200]!r}") from error

    def select(self, columns: Mapping[str, Sequence[str]]) -> Tables:
        """These columns of each table, or with none all, in OVSDB's own notation."""
        selects = []
        for table, names in columns.items():
            only = {"columns": names} if names else {}
            selects.append({"op": "select", "table": table, "where": [], **only})
        results = self.transact(selects)
        try:
            return {table: results[n]["rows"] for n, table in enumerate(columns)}
        except (LookupError, TypeError) as error:
            raise Failure(f"OVSDB answered {str(results)[:200]}") from error

    def _tables(self) -> Tables:
        columns = {**snapshot.COLUMNS, "Open_vSwitch": ("external_ids",)}
        return {
            table: [
                {column: cells.from_json(cell) for column, cell in row.items()}
                for row in rows
            ]
            for table, rows in self.select(columns).items()
        }

    def _flows(self, bridge: str, found: dumps.Dumps) -> list[DumpedFlow]:
        found.sections.clear()
        with self._ofctl("dump-flows", bridge) as output:
            read_into(found, f"ovs-ofctl dump-flows {bridge}", output)
        return [flow for section in found.sections for flow in section.flows]

    def _ofctl(self, *arguments: str, text: str = "") -> ContextManager[IO[bytes]]:
        return self._run("ovs-ofctl", [*_VERSIONS, *arguments], self._as_root, text)

    @contextlib.contextmanager
    def _run(
        self,
        program: str,
        arguments: Sequence[str],
        helper: Sequence[str],
        text: str = "",
    ) -> Iterator[IO[bytes]]:
        # The program keeps its own time: behind sudo, we could not end it.
        command = [*helper, program, f"--timeout={self._timeout}", *arguments]
        name = " ".join([*helper, program])
        with tempfile.TemporaryFile() as output:
            try:
                done = subprocess.run(
                    command,
                    input=text.encode(),
                    stdout=output,
                    stderr=subprocess.PIPE,
                    check=False,
                )
            except OSError as error:
                raise Failure(f"Cannot run {command[0]}: {error.strerror}") from error
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip()
                cause = said.rpartition("\n")[2] or f"exit status {done.returncode}"
                if done.returncode == -signal.SIGALRM or "Alarm clock" in said:
                    cause = f"no answer in {self._timeout} s"
                raise Failure(f"{name} failed: {cause}")
            if output.tell() > dumps.MAX_BYTES:
                raise dumps.too_large()
            output.seek(0)
            yield output


def _has_firewall(options: Any) -> bool | None:
    """None if the files that were given do not name the driver."""
    driver = options.firewall_driver
    if not driver:
        return None
    is_ours = driver == "openvswitch" or driver.endswith(".OVSFirewallDriver")
    return bool(is_ours and options.enable_security_group)
