"""A snapshot of this host, taken with the two programs that rootwrap allows."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
from typing import IO, Any, Iterator, Sequence

from oslo_config import cfg

from neutron_ovs_fix import stock
from neutron_ovs_fix.audit import dumps, snapshot
from neutron_ovs_fix.audit.snapshot import Bridge, Snapshot, Tables
from neutron_ovs_fix.flows.claims import Role
from neutron_ovs_fix.flows.parser import Flow
from neutron_ovs_fix.reporting.status import Failure

#: The agent's options that matter here, with Neutron's defaults.
_OPTIONS = {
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


class Switch:
    def __init__(self, config_arguments: Sequence[str], timeout: int) -> None:
        conf = cfg.ConfigOpts()
        for group, options in _OPTIONS.items():
            conf.register_opts(options, group)
        try:
            conf(list(config_arguments), project="neutron", prog=stock.SCRIPT)
            self._ovs = dict(conf.ovs)
            self.polling_interval: int = conf.agent.polling_interval
            helper = shlex.split(conf.agent.root_helper)
        except (cfg.Error, OSError, ValueError) as error:
            raise Failure(f"Cannot read the agent's configuration: {error}") from error
        self._as_root = helper if os.geteuid() else []
        self._timeout = timeout

    def look(self) -> Snapshot:
        layout = self._interfaces(self._tables())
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
        return Snapshot(
            integration,
            bridges,
            self._interfaces(tables),
            snapshot.qos_rows(tables),
            damage=[f"Not read: {line}" for line in found.damage + found.remarks],
        )

    @staticmethod
    def _interfaces(tables: Tables) -> list[snapshot.Interface]:
        return snapshot.interfaces(tables, snapshot.placements(tables))

    def _flows(self, bridge: str, found: dumps.Dumps) -> list[Flow]:
        found.sections.clear()
        arguments = ["-O", "OpenFlow10,OpenFlow13", "dump-flows", bridge]
        with self._run("ovs-ofctl", arguments, self._as_root) as output:
            found.read(f"ovs-ofctl dump-flows {bridge}", output)
        return [flow for section in found.sections for flow in section.flows]

    def _tables(self) -> Tables:
        """All in one transaction, which holds nothing but selects."""
        selects = [
            {"op": "select", "table": table, "where": [], "columns": columns}
            for table, columns in snapshot.COLUMNS.items()
        ]
        connection = self._ovs["ovsdb_connection"]
        arguments = ["transact", connection, json.dumps(["Open_vSwitch", *selects])]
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
            results = json.loads(reply)
            return {
                table: [
                    {column: _value(cell) for column, cell in row.items()}
                    for row in results[index]["rows"]
                ]
                for index, table in enumerate(snapshot.COLUMNS)
            }
        except (ValueError, LookupError, TypeError) as error:
            raise Failure(f"OVSDB at {connection} answered {reply[:200]!r}") from error

    @contextlib.contextmanager
    def _run(
        self, program: str, arguments: Sequence[str], helper: Sequence[str]
    ) -> Iterator[IO[bytes]]:
        # The program keeps its own time: behind sudo, we could not end it.
        command = [*helper, program, f"--timeout={self._timeout}", *arguments]
        name = " ".join([*helper, program])
        with tempfile.TemporaryFile() as output:
            try:
                done = subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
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


def _value(cell: Any) -> Any:
    """From RFC 7047's notation to that of a Row."""
    kind, content = cell if isinstance(cell, list) else ("atom", cell)
    if kind == "map":
        return {_atom(key): _atom(value) for key, value in content}
    return [_atom(atom) for atom in (content if kind == "set" else [cell])]


def _atom(atom: Any) -> str:
    return str(atom[1] if isinstance(atom, list) else atom)
