"""Apply the table of patches, and check that the installed Neutron fits it.

The script checks what can be imported before Neutron starts, and `check` reports the
same answer. The agent checks the live objects before it touches any port. This module
imports nothing from Neutron until it is asked to.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import operator
from typing import Any, Iterator

from neutron_ovs_fix.agent.neutron.patch_table import TABLE, Holder
from neutron_ovs_fix.agent.neutron.protocols import NeutronAgent
from neutron_ovs_fix.agent.neutron.stock import SCRIPT

_ABSENT = object()


def apply(label: str, holder: Any, ours: object) -> contextlib.ExitStack:
    """Make the replacements that name `ours`. Closing the result undoes them.

    A `holder` of None is imported.
    """
    undo = contextlib.ExitStack()
    holder = _imported(TABLE[label]) if holder is None else holder
    for name, (by, _why) in TABLE[label].replaced.items():
        name = name.rstrip("?")
        for class_name, _, attribute in (each.partition(".") for each in by.split()):
            if class_name == type(ours).__name__ and hasattr(holder, name):
                old = getattr(holder, name)
                new = getattr(ours, attribute) if attribute else ours
                new = _around(old, new) if inspect.ismethod(new) else new
                setattr(holder, name, new)
                undo.callback(setattr, holder, name, old)
    return undo


def _around(neutrons: Any, ours: Any) -> Any:
    @functools.wraps(neutrons)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return ours(neutrons, *args, **kwargs)

    return replacement


def mismatches() -> list[str]:
    """In words, each importable thing that this Neutron lacks or has changed."""
    found: list[str] = []
    for row in TABLE.values():
        if row.path.partition(".")[0] not in ("agent", "callbacks", "extension"):
            found += _mismatches(row.path.rpartition(":")[2], _imported(row), row)
    main = inspect.unwrap(getattr(_imported(TABLE["module"]), "main", mismatches))
    if "OVSNeutronAgent" not in main.__code__.co_names:
        found.append("main() does not build the agent from OVSNeutronAgent")
    return found


def require(agent: NeutronAgent) -> None:
    """Raise the error that Neutron's main() logs before it exits 1."""
    missing = [
        problem
        for label, holder in live_holders(agent).items()
        for row in [TABLE[label]]
        for problem in _mismatches(row.path.replace("extension", label), holder, row)
    ]
    if missing:
        raise ValueError(
            f"neutron-ovs-fix cannot run on this Neutron: {'; '.join(missing)}. "
            f"No port was changed. Go back to {SCRIPT}."
        )


def live_holders(agent: NeutronAgent) -> dict[str, Any]:
    """Those that this agent has, with its firewall and its extensions."""
    driver, manager = agent.sg_agent.firewall, agent.ext_manager
    has_flows = any(cls.__name__ == "OVSFirewallDriver" for cls in type(driver).__mro__)
    absent = {"firewall": not has_flows, "conjunctions": not has_flows}
    absent["conntrack"] = not (has_flows and hasattr(driver, "ipconntrack"))
    absent.update({name: not hasattr(driver, name) for name in ("ipset", "iptables")})
    callbacks = _imported(TABLE["callbacks"])._get_callback_manager()
    found = {"agent": agent, "subscriptions": callbacks}
    for label, row in TABLE.items():
        if row.path.startswith("agent.") and not absent.get(label):
            found[label] = _find(agent, row.path.partition(".")[2])
        elif row.path == "extension" and label in manager.names():
            found[label] = manager[label].obj
    return found


def _mismatches(title: str, holder: Any, row: Holder) -> Iterator[str]:
    parameters = {**row.overridden, **row.called}
    for name in [*{**row.replaced, **parameters}, *row.used.split()]:
        plain, expected = name.rstrip("?"), parameters.get(name)
        found = _find(holder, plain)
        if found is _ABSENT and name == plain:
            yield f"{title}.{name} is missing"
        elif found is not _ABSENT and expected is not None:
            taken = [p for p in inspect.signature(found).parameters if p != "self"]
            if not _fits(taken, expected):
                yield f"{title}.{plain} takes ({' '.join(taken)}), not ({expected})"


def _imported(row: Holder) -> Any:
    module, _, name = row.path.partition(":")
    try:
        found = importlib.import_module(module)
    except ImportError:
        return _ABSENT
    return _find(found, name) if name else found


def _find(holder: Any, path: str) -> Any:
    try:
        return operator.attrgetter(path)(holder)
    except AttributeError:
        return _ABSENT


def _fits(parameters: list[str], pattern: str) -> bool:
    head, wildcard, tail = pattern.partition("...")
    first, last = head.split(), tail.split()
    if not wildcard:
        return parameters == first
    rest = parameters[len(first) :]
    return parameters[: len(first)] == first and rest[len(rest) - len(last) :] == last
