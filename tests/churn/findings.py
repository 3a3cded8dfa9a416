"""What a run did and what it found, with the times that the daemons' logs use."""

import dataclasses
import datetime
import time

from tests.sandbox.processes import log_dir


@dataclasses.dataclass
class Result:
    """The first three are counted at the end, and the rest all along."""

    flows_left: int = 0
    flows_lost: int = 0
    qos_rows_left: int = 0
    #: Guests whose allowed traffic did not pass, once for each look that found it so.
    dark: int = 0
    #: Ports that were ACTIVE at a rest and should not have been, or the opposite.
    wrong_statuses: int = 0
    #: Ports that were unplugged at a rest, but named in a flow.
    leaked: int = 0
    forbidden_packets: int = 0
    broken_connections: int = 0
    #: Differences between the agent's table and the switch, without any tampering.
    drift: int = 0


@dataclasses.dataclass(frozen=True)
class Finding:
    #: The field of Result that counts it.
    kind: str
    #: What is wrong. It stays the same from one look to the next.
    subject: str
    detail: str = dataclasses.field(default="", compare=False)
    count: int = dataclasses.field(default=1, compare=False)


def clock(moment):
    """The time of day at one of time.monotonic()'s moments."""
    then = datetime.datetime.fromtimestamp(time.time() - time.monotonic() + moment)
    return then.time().isoformat("milliseconds")


class Journal:
    """Each line also goes to churn-SEED.log at once, so that a run can be followed."""

    def __init__(self, seed):
        self.result = Result()
        self._lines = [f"seed {seed}"]
        self._findings = []
        self._log = log_dir() / f"churn-{seed}.log"
        self._log.write_text("")

    def __str__(self):
        return "\n".join([*self._lines, "", *self._findings])

    def note(self, text):
        self._lines.append(f"{clock(time.monotonic())} {text}")
        with self._log.open("a") as log:
            print(self._lines[-1], file=log)

    def record(self, findings):
        for found in findings:
            count = getattr(self.result, found.kind) + found.count
            setattr(self.result, found.kind, count)
            self.note(f"FOUND {found.kind}: {found.subject} {found.detail}".strip())
            self._findings.append(self._lines[-1])
