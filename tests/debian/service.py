"""The agent as Debian runs it: its init script, its user, its configuration."""

import contextlib
import signal
import subprocess
from pathlib import Path

from tests.sandbox.agent import Agent
from tests.sandbox.processes import run

NAME = "neutron-openvswitch-agent"
INIT_SCRIPT = f"/etc/init.d/{NAME}"
DEFAULTS = Path(f"/etc/default/{NAME}")
LOG_FILE = Path(f"/var/log/neutron/{NAME}.log")
PID_FILE = Path(f"/run/neutron/{NAME}.pid")
SWAP = f"DAEMON=/usr/bin/{NAME}-fix\n"
#: TimeoutStopSec of Debian's unit.
STOP_SECONDS = 15
#: Written by tools/test-debian. These tests rewrite /etc and remove a package.
DISPOSABLE = Path("/etc/disposable-root")


def choose(kind):
    """The whole swap, and the whole way back."""
    if kind == "fix":
        DEFAULTS.write_text(SWAP)
    else:
        DEFAULTS.unlink(missing_ok=True)


def configure(host):
    if not DISPOSABLE.exists():
        raise RuntimeError("these tests change the system: use tools/test-debian")
    # Debian's neutron.conf is read after this, so its root_helper is in force.
    Path("/etc/neutron/agent.conf.d/sandbox.conf").write_text(
        # At INFO, privsep logs the command with which it gains root.
        host.config.read_text().replace("daemon=ERROR", "daemon=INFO")
    )
    Path("/run/openvswitch").symlink_to(host.home)


class Service(Agent):
    """Starts what the systemd unit would, as the unit's user."""

    def __init__(self, host):
        super().__init__(host.name, host.config, {})
        configure(host)
        run("install", "-d", "-o", "neutron", "/run/neutron", "/run/lock/neutron")

    def start(self, kind=None, script=None):
        self.kind = kind or self.kind
        choose(self.kind)
        LOG_FILE.unlink(missing_ok=True)
        self.command = [
            *("ip", "netns", "exec", self.host, "env", "--chdir=/var/lib/neutron"),
            *("setpriv", "--reuid=neutron", "--regid=neutron", "--init-groups"),
            *("--reset-env", INIT_SCRIPT, "systemd-start"),
        ]
        self.started_at = self.mark()
        return super(Agent, self).start()

    def stop(self, number=signal.SIGTERM):
        """As systemd does it: on a busy machine even stock can outlast the timeout."""
        if self.running:
            self.process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
        return super().stop(signal.SIGKILL)
