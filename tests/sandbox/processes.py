"""Run commands and daemons, and wait for conditions."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import time
from pathlib import Path

#: State of the services: a tmpfs that goes with the sandbox.
STATE = Path("/run/sandbox")
#: Every wait may take this many times as long. It is above 1 in an emulated machine.
SLOWNESS = int(os.environ.get("SANDBOX_SLOWNESS", "1"))
_PAUSE = 0.1 * SLOWNESS


def log_dir():
    """Where logs go. Unlike the state, they outlive the run."""
    path = Path(os.environ.get("SANDBOX_LOGS", "logs")).resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


def run(*command, check=True, timeout=300, **options):
    """Run a command and return its output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, **options
    )
    if check and done.returncode:
        raise RuntimeError(
            f"{shlex.join(words)} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def wait_for(condition, what, timeout=90, interval=_PAUSE):
    """Return the first true value of condition(), or raise TimeoutError."""
    timeout *= SLOWNESS
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}; logs: {log_dir()}")
        time.sleep(interval)


def listening(port, address="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


class Daemon:
    """A process in a group of its own, with its output in NAME.log."""

    def __init__(self, name, *command, env=None):
        self.name = name
        self.command = [str(word) for word in command]
        self.env = {key: str(value) for key, value in (env or {}).items()}
        self.log = log_dir() / f"{name}.log"
        self.log.write_text("")
        self.process = None

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                env={**os.environ, **self.env},
                cwd=STATE,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def wait_for(self, condition, what, timeout=180, interval=_PAUSE):
        """Like wait_for(), but fail at once, with the log, if the daemon dies."""

        def alive_and_condition():
            if not self.running:
                tail = self.log.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{self.name} is not running. {self.log}:\n{tail}")
            return condition()

        return wait_for(alive_and_condition, what, timeout, interval)

    def signal_group(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def stop(self, number=signal.SIGTERM):
        """Signal the daemon, end what it leaves running, return its exit code."""
        if self.process is None:
            return None
        self.process.send_signal(number)
        try:
            return self.process.wait(timeout=90)
        finally:
            self.signal_group(signal.SIGKILL)
            self.process = None

    @contextlib.contextmanager
    def frozen(self):
        """Hold the daemon and its workers still."""
        self.signal_group(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal_group(signal.SIGCONT)
