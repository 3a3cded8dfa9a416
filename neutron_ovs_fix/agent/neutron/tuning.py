"""CPU, memory and disk that Neutron and its libraries spend for nothing."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import logging
import re
from types import SimpleNamespace
from typing import Any

from oslo_log import log

from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from neutron_ovs_fix.agent.switch.bridge import SwitchAway

#: Seconds. A message wakes a worker at once, but an exit waits this long for them. So
#: it must stay below process.CLOSING.
WORKER_POLL = 5
#: Characters. A dump of a full host's flows has millions.
LONGEST_DEBUG_LINE = 1000


@dataclasses.dataclass
class IdleWorkers:
    """oslo.messaging keeps 64 threads, and each asks once a second if it should exit.

    That is two thirds of an idle agent's CPU, where Neutron runs without eventlet.
    """

    poll: float


def set_worker_poll(seconds: float = WORKER_POLL) -> None:
    patches.apply("workers", None, IdleWorkers(seconds))


def shorten_privsep_log() -> None:
    """With `debug`, privsep logs all that each ovs-ofctl has printed."""
    log.getLogger("oslo_privsep.daemon").logger.addFilter(_shorten)


def _shorten(record: logging.LogRecord) -> bool:
    if record.levelno == logging.DEBUG:
        text = record.getMessage()
        if len(text) > LONGEST_DEBUG_LINE:
            record.msg = f"{text[:LONGEST_DEBUG_LINE]}... ({len(text)} characters)"
            record.args = ()
    return True


def return_free_memory() -> None:
    """A start or a comparison reads every flow, and glibc keeps what that took."""
    with contextlib.suppress(AttributeError):  # Another C library.
        ctypes.CDLL(None).malloc_trim(0)


_CONJUNCTION_ID = re.compile(r"(?:conj_id=|conjunction\()(\d+)")


class Start:
    """What is replaced for only as long as Neutron's __init__ runs."""

    #: Up to Neutron 24, __init__ looks this global up for its own call to super().
    agent_class = StockAgent
    #: The lines of br-int's dump, if the firewall has needed one.
    earlier_run: list[str] | None = None

    def last_conjunction(self, neutron: Any, ids: Any, bridge: Any) -> Any:
        """Find the earlier run's last id with ovs-ofctl, and show Neutron only that.

        It would have os-ken decode every flow, which on a full host takes longer than
        all the rest of the start. Its own way of reading text never finds an id.
        """
        with contextlib.suppress(SwitchAway):
            self.earlier_run = lines = bridge.flows.dump()
            dump = "".join(line for line in lines if "conj" in line)
            last = max(map(int, _CONJUNCTION_ID.findall(dump)), default=0)
            flow = SimpleNamespace(match={"conj_id": last})
            bridge = SimpleNamespace(dump_flows=lambda _table: [flow])
        return neutron(ids, bridge)
