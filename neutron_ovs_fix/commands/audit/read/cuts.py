"""Signs that a saved dump has lost its start or its end without saying so."""

from __future__ import annotations

from typing import Sequence

from neutron_ovs_fix.commands.audit.model.parser import DumpedFlow
from neutron_ovs_fix.commands.audit.model.wiring import is_a_default, next_table

_CANARY, _RULES = 23, 72
#: The firewall's last tables, after those of its rules.
_VERDICTS = range(91, 95)
#: Where each of Neutron's pipelines ends, in a default flow.
_ENDS = (22, 60, 94)


def sign_of_a_cut(flows: Sequence[DumpedFlow], has_header: bool) -> str | None:
    """A dump goes through the tables in order, so a cut leaves out whole ranges."""
    defaults = {flow.table: flow for flow in flows if is_a_default(flow)}
    if not defaults:
        return None  # Nobody takes such flows for a whole dump.
    if 0 not in defaults:
        return (
            None if has_header else "it seems to be truncated, as its start is missing"
        )
    if defaults[0].action_text == "NORMAL":
        # A bridge that has lost its flows has this one, and what was written since.
        is_plain = not any(flow.cookie for flow in flows) and _CANARY not in defaults
        if is_plain and any(map(next_table, flows)):
            return f"{len(flows)} flows without cookies or counters may be an excerpt"
        return None
    tables = {flow.table for flow in flows}
    last = max(tables)
    end = _VERDICTS.stop if _RULES in tables else _VERDICTS.start
    for table in filter(None, map(next_table, flows)):
        if last < table < end or (table == last in _ENDS and table not in defaults):
            return f"it seems to be truncated, as it ends in table {last}"
    return None
