"""Run the command as a user does: a process, with clouds.yaml."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import neutron_ovs_fix
from tests.sandbox.compute import settings
from tests.sandbox.compute.proxy import Proxy

SCAN = ("leaked-ports", "--min-age", "0")


def naming(port_ids):
    return [word for port_id in port_ids for word in ("--port", port_id)]


@dataclasses.dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.out, self.err
        return {row["ID"]: row for row in json.loads(self.out)}

    def column(self, name):
        return {port_id: row[name] for port_id, row in self.rows.items()}


class Command:
    """The command, with a proxy before Nova and one before Neutron."""

    def __init__(self, home):
        self.home = home
        self.python = sys.executable
        self.journal = home / ".local/state/neutron-ovs-fix/leaked-ports.jsonl"
        self.nova = Proxy(settings.PORTS["nova"])
        self.neutron = Proxy(settings.PORTS["neutron"])

    def close(self):
        self.nova.close()
        self.neutron.close()

    def start(self, user, *arguments, name=SCAN, auth=None, env=(), **streams):
        """Without a user, there is no clouds.yaml."""
        cloud = []
        if user:
            entry = {
                "auth": auth or user.auth,
                "compute_endpoint_override": self.nova.url + "/v2.1",
                "network_endpoint_override": self.neutron.url,
            }
            # A cached answer must never stand in for a fresh one.
            cache = {
                "class": "dogpile.cache.memory",
                "expiration_time": 600,
                "expiration": {"network.port": 600, "network.floatingips": 600},
            }
            file = self.home / f"{len(list(self.home.iterdir()))}.yaml"
            file.write_text(json.dumps({"clouds": {"test": entry}, "cache": cache}))
            env = {"OS_CLIENT_CONFIG_FILE": str(file), **dict(env)}
            cloud = ["--os-cloud", "test"]
        return subprocess.Popen(
            [
                *(self.python, "-m", "neutron_ovs_fix.cmd.cli", *cloud),
                *(*name, "-f", "json", *arguments),
            ],
            cwd=self.home,
            env={
                "HOME": str(self.home),
                "PATH": os.environ["PATH"],
                "PYTHONPATH": str(Path(neutron_ovs_fix.__file__).parents[1]),
                **dict(env),
            },
            text=True,
            stdin=subprocess.DEVNULL,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )

    @staticmethod
    def finish(process):
        out, err = process.communicate(timeout=300)
        assert "Traceback" not in (err or ""), err
        return Run(process.returncode, out, err)

    def __call__(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def restore(self, user, *arguments):
        """After this, writes has only what this run wrote."""
        self.neutron.seen.clear()
        return self(user, *arguments, name=["restore-ports"])

    @property
    def writes(self):
        return [seen for seen in self.neutron.seen if seen.command != "GET"]

    def journaled(self):
        return [json.loads(line) for line in self.journal.read_text().splitlines()]
