"""systemd in the virtual machine, and the manual's recipes for it."""

import re
from pathlib import Path

from tests.debian.service import LOG_FILE, NAME, configure
from tests.sandbox.agent import Agent
from tests.sandbox.processes import SLOWNESS, run, wait_for

UNITS = Path("/etc/systemd/system")
CHECKOUT = Path(__file__).parents[2]


def follow(page, first_words, only=""):
    """Run the manual's block that begins so, or its lines that match `only`."""
    text = (CHECKOUT / "docs" / page).read_text()
    block = re.search(f"```sh\n({re.escape(first_words)}.*?)```", text, re.S)[1]
    lines = [line for line in block.splitlines() if re.search(only, line)]
    return run("sh", "-ec", "\n".join(lines), cwd=CHECKOUT, timeout=300 * SLOWNESS)


def show(unit, name):
    return run("systemctl", "show", "--value", f"--property={name}", unit).strip()


def amend(unit, text):
    (UNITS / f"{unit}.d").mkdir(exist_ok=True)
    (UNITS / f"{unit}.d/sandbox.conf").write_text(text)
    run("systemctl", "daemon-reload")


def let_the_timer_fire(name):
    """Bring its next time forward, and return what its service has printed."""
    service, timer = f"{name}.service", f"{name}.timer"
    assert show(timer, "ActiveState") == "active"
    earlier = show(service, "ExecMainExitTimestampMonotonic")
    amend(timer, "[Timer]\nOnActiveSec=1\nAccuracySec=1\nRandomizedDelaySec=0\n")
    run("systemctl", "restart", timer)
    wait_for(
        lambda: show(service, "ExecMainExitTimestampMonotonic") not in (earlier, "0"),
        f"{service} to have run",
        interval=2,
    )
    run("journalctl", "--sync")
    said = run("journalctl", "--output=cat", "--unit", service)
    assert show(service, "Result") == "success", said
    return said


class Unit(Agent):
    """Debian's unit, changed only to put it into the host's network namespace."""

    def __init__(self, host):
        super().__init__(host.name, host.config, {})
        configure(host)
        self.enter(f"{NAME}.service")
        self.log.chmod(0o666)
        LOG_FILE.unlink(missing_ok=True)
        LOG_FILE.symlink_to(self.log)  # So that it outlives the machine.

    def enter(self, unit):
        amend(unit, f"[Service]\nNetworkNamespacePath=/run/netns/{self.host}\n")

    @property
    def running(self):
        """Cheaper than asking systemd, which would also hide a restart by itself."""
        return Path("/proc", self.pid).exists()

    def start(self, kind=None, script=None):
        self.restart_by(lambda: run("systemctl", "start", NAME), kind)

    def restart_by(self, action, kind):
        self.kind, earlier = kind, show(NAME, "MainPID")
        action()
        self.pid = show(NAME, "MainPID")
        assert self.pid not in ("0", earlier)
        self.started_at = self.mark()
