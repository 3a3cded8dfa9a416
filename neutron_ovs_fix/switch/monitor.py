"""Count the changes to a bridge's flows, whoever makes them.

`ovs-ofctl monitor` prints no priority, and merges changes under a flood. So it is no
record, and only says when a comparison is worth its cost.
"""

from __future__ import annotations

import logging
import time
from typing import Any, Callable

from neutron_ovs_fix import background

LOG = logging.getLogger(__name__)

#: Seconds after which the program ends itself. It runs as root, so nobody else might.
LIFETIME = 900


class Monitor:
    """One run of the program. When it has `ended`, changes may have gone unseen."""

    def __init__(self, bridge: str, spawn: Callable[[list[str]], Any]) -> None:
        """`spawn` starts a command as root, and returns its Popen."""
        self._bridge, self._spawn = bridge, spawn
        self.changes = 0
        #: The switch has taken the request, and reports each change from now on.
        self.is_listening = False
        self.ended = False
        background.start(self._run)

    def _run(self) -> None:
        options = [f"--timeout={LIFETIME}", "--unixctl=none", "--no-names"]
        command = ["ovs-ofctl", *options, "monitor", self._bridge, "watch:!initial"]
        try:
            with self._spawn(command) as process:
                self.is_listening = b"FLOW_MONITOR" in process.stdout.readline()
                self._count(process.stderr)
        except OSError as error:
            LOG.debug("Cannot run %s: %s", command, error)
        finally:
            self.ended = True

    def _count(self, pipe: Any) -> None:
        """eventlet's pipe has no buffer, and would be read a byte at a time."""
        read, rest = getattr(pipe, "read1", pipe.read), b""
        while chunk := read(1 << 16):
            *lines, rest = (rest + chunk).split(b"\n")
            # The switch itself adds and removes the flows that expire.
            self.changes += sum(
                line.startswith(b" event=") and b"_timeout=" not in line
                for line in lines
            )
            time.sleep(0)
