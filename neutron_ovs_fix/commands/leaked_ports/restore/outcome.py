"""What became of one entry of the journal."""

from __future__ import annotations

import dataclasses
import enum

from neutron_ovs_fix.commands.api.service import HttpError
from neutron_ovs_fix.commands.leaked_ports.journal import Entry

CHANGED_SINCE = "the port has another value now, which is kept"


class Result(enum.Enum):
    RESTORABLE = "restorable"
    RESTORED = "restored"
    PARTIAL = "partial"
    PRESENT = "present"
    REFUSED = "refused"
    FAILED = "failed"
    SKIPPED = "skipped"


class Refusal(Exception):
    """The entry cannot be undone, and nothing was changed for it."""


def is_refusal(error: HttpError) -> bool:
    """Whether Neutron has declined this one request, and so has changed nothing."""
    return error.status in (400, 403, 404, 409, 412)


@dataclasses.dataclass
class Outcome:
    entry: Entry
    result: Result = Result.SKIPPED
    #: The ID that the port has now, if it exists.
    port_id: str = ""
    #: What was done, or would be, as commands: "set tags".
    steps: list[str] = dataclasses.field(default_factory=list)
    #: What was not restored -> why.
    missing: dict[str, str] = dataclasses.field(default_factory=dict)
    #: Anything else to tell, in sentences.
    remarks: list[str] = dataclasses.field(default_factory=list)

    def conclude(self, applied: bool) -> None:
        if not self.steps:
            self.result = Result.PRESENT
        elif not applied:
            self.result = Result.RESTORABLE
        else:
            self.result = Result.PARTIAL if self.missing else Result.RESTORED

    def detail(self, applied: bool) -> str:
        steps = f"{'Done' if applied else 'To do'}: {', '.join(self.steps)}."
        reasons = (f"{name}: {why.rstrip('.')}." for name, why in self.missing.items())
        return " ".join([*([steps] if self.steps else []), *self.remarks, *reasons])
