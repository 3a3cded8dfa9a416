"""Provoke every fault, in stock's agent and in ours.

Importing Neutron's agent patches the interpreter, and the simulation patches Neutron.
So this runs in a process of its own, and hands its results over as JSON.
"""

from __future__ import annotations

import importlib
import json
import logging
from typing import TYPE_CHECKING, Any

from neutron_ovs_fix.agent.neutron import patches, stock
from neutron_ovs_fix.commands.check import faults

if TYPE_CHECKING:
    from neutron_ovs_fix.commands.check.faults import Fault

AGENTS = {
    "stock": (stock.AGENT_MODULE, "OVSNeutronAgent"),
    "fix": ("neutron_ovs_fix.agent.agent", "Agent"),
}


def main(path: str) -> None:
    # The faults make the agents log errors, which here are no news.
    logging.disable()
    stock.load_entry()
    missing = patches.mismatches()
    results = {
        kind: _probe_all(kind) for kind in AGENTS if kind != "fix" or not missing
    }
    # Outside the agent's environment, this is the copy that pip has brought along.
    judged = importlib.import_module("neutron").__path__[0]
    with open(path, "w") as file:
        json.dump({"path": judged, "mismatches": missing, "agents": results}, file)


def _probe_all(kind: str) -> dict[str, dict[str, Any]]:
    control = _probe(kind, faults.control)
    if control.get("problems"):
        problems = ", ".join(control["problems"])
        control = {"error": f"after a plain unplug in the simulation: {problems}"}
    return {
        fault.__name__: control if "error" in control else _probe(kind, fault)
        for fault in faults.FAULTS
    }


def _probe(kind: str, fault: Fault) -> dict[str, Any]:
    """Either the "problems" that remain, or the "error" that hid them."""
    module, name = AGENTS[kind]
    try:
        from neutron_ovs_fix.commands.check.simulation.host import Host

        with Host(getattr(importlib.import_module(module), name)) as host:
            host.boot(1, network="a bystander's")
            host.settle()
            fault(host)
            host.settle(30)
            return {"problems": sorted(host.problems())}
    except (Exception, SystemExit) as error:
        return {"error": f"{type(error).__name__}: {error}"}
