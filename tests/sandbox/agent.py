"""An agent's console script as a process, followed through its log."""

import contextlib
import ctypes
import os
import re
import signal
from pathlib import Path

from tests.sandbox.processes import Daemon, run
from tests.sandbox.server import BIN

SCRIPTS = {
    "stock": BIN / "neutron-openvswitch-agent",
    "fix": BIN / "neutron-openvswitch-agent-fix",
}
STARTED = re.compile(r"iteration:\d+ started")
COMPLETED = re.compile(r"iteration:\d+ completed\. Processed ports statistics: (.*})")
BUSY = re.compile(r"Error while processing|OVS is (dead|restarted)|ports processed")


class Agent(Daemon):
    def __init__(self, host, config, env):
        super().__init__(f"{host}-agent", env=env)
        self.host = host
        self.arguments = ["--config-file", str(config)]
        self._programs = config.parent / "bin"
        self._programs.mkdir(exist_ok=True)
        self.kind = None
        self.started_at = 0

    def start(self, kind=None, script=None):
        """Start "stock" or "fix" (by default the last one), or another script."""
        self.kind = kind or self.kind
        script = script or SCRIPTS[self.kind]
        self.env["PATH"] = f"{self._programs}:{script.parent}:{os.environ['PATH']}"
        self.command = ["ip", "netns", "exec", self.host, str(script), *self.arguments]
        self.started_at = self.mark()
        return super().start()

    @contextlib.contextmanager
    def replacing(self, program, script):
        """Meanwhile the agent, and nobody else, runs this script for the program."""
        path = self._programs / program
        path.write_text(script)
        path.chmod(0o755)
        yield
        path.unlink()

    def signal_main_thread(self, number):
        """Without eventlet, Neutron never handles a signal that another thread takes.

        One that is starting ovs-ofctl can take a signal sent to the whole process.
        """
        pid = self.process.pid
        if ctypes.CDLL(None, use_errno=True).tgkill(pid, pid, number):
            raise OSError(ctypes.get_errno(), f"cannot signal {self.name}")

    def mark(self):
        """A place in the log, for output() and wait_for_line()."""
        return self.log.stat().st_size

    def output(self, since=None):
        with self.log.open("rb") as log:
            log.seek(self.started_at if since is None else since)
            return log.read().decode(errors="replace")

    def wait_for_line(self, pattern, since=None, **options):
        return self.wait_for(
            lambda: re.search(pattern, self.output(since)),
            f"{self.name} to log {pattern!r}",
            **options,
        )

    def wait_until_work_brings_the_sweep(self):
        """Stock sweeps after an iteration with work, but not the one that finds ports.

        On 29 that need not be its first, and so a change that comes sooner joins it.
        """
        if self.kind == "stock":
            self.wait_for_line("ports processed")

    def settle(self, timeout=180, idle=2):
        """Wait for `idle` whole iterations in a row that find nothing to do."""
        since = self.mark()

        def at_rest():
            iterations = STARTED.split(self.output(since))[1:]
            done = [text for text in iterations if COMPLETED.search(text)]
            # Stock goes on for ever about a wired port that is at ofport -1.
            if self.kind == "stock" and len(done) > 5:
                return True
            return len(done) >= idle and not any(map(BUSY.search, done[-idle:]))

        self.wait_for(at_rest, f"{self.name} to come to rest", timeout)

    @contextlib.contextmanager
    def paused(self, first=lambda: None):
        """Hold the agent between two iterations. Its ovsdb-client keeps running.

        `first` runs in the same gap, before the agent is held. It may be run again.
        """
        for _attempt in range(100):
            self.wait_for_line(COMPLETED, self.mark(), interval=0.01)
            since = self.mark()
            first()
            self.process.send_signal(signal.SIGSTOP)
            stat = Path(f"/proc/{self.process.pid}/stat")
            self.wait_for(lambda stat=stat: ") T " in stat.read_text(), "SIGSTOP")
            last_iteration = STARTED.split(self.output())[-1]
            if COMPLETED.search(last_iteration) and not STARTED.search(
                self.output(since)
            ):
                break
            self.process.send_signal(signal.SIGCONT)
        else:
            raise TimeoutError(f"never caught {self.name} between two iterations")
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def monitor(self):
        """The process id of the agent's ovsdb-client, if it runs."""
        found = run(
            *("pgrep", "-P", self.process.pid, "-r", "R,S,D", "ovsdb-client"),
            check=False,
        )
        return int(found.split()[0]) if found else None

    def kill_monitor(self):
        os.kill(self.wait_for(self.monitor, "ovsdb-client to run"), signal.SIGKILL)

    def repairs(self, port_id, since=None):
        """The reasons of the repairs that the log names for a port."""
        return re.findall(
            rf"INFO .* Repaired port {port_id}: (\w+)", self.output(since)
        )
