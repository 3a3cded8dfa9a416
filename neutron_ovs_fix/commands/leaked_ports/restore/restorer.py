"""Undo the last change to each port, and go on past those that are refused."""

from __future__ import annotations

import dataclasses
from typing import Sequence

from neutron_ovs_fix.commands.api.service import Service
from neutron_ovs_fix.commands.leaked_ports import errors, journal
from neutron_ovs_fix.commands.leaked_ports.restore import reattach
from neutron_ovs_fix.commands.leaked_ports.restore.editor import Editor
from neutron_ovs_fix.commands.leaked_ports.restore.outcome import (
    Outcome,
    Refusal,
    Result,
)
from neutron_ovs_fix.commands.leaked_ports.restore.undelete import Undelete
from neutron_ovs_fix.commands.output.progress import Progress


@dataclasses.dataclass
class Restorer:
    neutron: Service
    apply: bool
    errors: list[str] = dataclasses.field(default_factory=list)
    _claims: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)

    def run(
        self, entries: Sequence[journal.Entry], progress: Progress
    ) -> list[Outcome]:
        """The newest goes first: of two ports that had one address, it had it last."""
        histories: dict[str, list[journal.Entry]] = {}
        for entry in sorted(entries, key=lambda entry: entry.time)[::-1]:
            histories.setdefault(entry.port.id, []).append(entry)
        outcomes = [Outcome(history[0]) for history in histories.values()]
        for number, outcome in enumerate(outcomes, 1):
            port_id = outcome.entry.port.id
            try:
                progress(f"Port {number:,} of {len(outcomes):,}")
                self._undo(outcome, histories[port_id])
                outcome.conclude(self.apply)
            except Refusal as refusal:
                outcome.result = Result.REFUSED
                outcome.remarks.append(str(refusal))
            except errors.ANY as error:
                outcome.result = Result.FAILED
                self.errors.append(errors.describe(error, f"port {port_id}"))
                outcome.remarks.append(self.errors[-1])
                break
        return outcomes

    def _undo(self, outcome: Outcome, history: Sequence[journal.Entry]) -> None:
        """A line records an attempt, so whether the port exists tells which to undo."""
        editor = Editor(self.neutron, self.apply, outcome)
        port = editor.show("port", outcome.entry.port.id)
        if port is None:
            deletes = [entry for entry in history if entry.action == journal.DELETE]
            if not deletes:
                raise Refusal(
                    "The port has been deleted since, or is hidden from these"
                    " credentials."
                )
            outcome.entry = deletes[0]
            Undelete(editor, self._claims).run()
            return
        outcome.port_id = port["id"]
        others = [entry for entry in history if entry.action != journal.DELETE]
        if not others:
            outcome.remarks.append("The port was not deleted after all.")
            return
        outcome.entry = others[0]
        if outcome.entry.action == journal.DETACH:
            reattach.undo_detach(editor, port)
        else:
            reattach.undo_binding_deletion(editor, port)
