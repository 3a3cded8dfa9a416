"""Find and load the installed Neutron's agent.

Importing this module imports nothing from Neutron: see load_entry().
"""

from __future__ import annotations

import importlib
from importlib import metadata
from typing import Any, Callable

SCRIPT = "neutron-openvswitch-agent"
#: The newest major release that the tests run on.
NEWEST_TESTED = 29

PACKAGE = "neutron.plugins.ml2.drivers.openvswitch.agent"
AGENT_MODULE = f"{PACKAGE}.ovs_neutron_agent"


def release() -> str:
    return metadata.version("neutron")


def major_release() -> int:
    return int(release().partition(".")[0])


def load_entry() -> Callable[[], Any]:
    """Import stock's main(). This picks eventlet or threads, so it must come first."""
    for entry in metadata.distribution("neutron").entry_points:
        if (entry.group, entry.name) == ("console_scripts", SCRIPT):
            main: Callable[[], Any] = entry.load()
            # os-ken starts its ofctl service for the module that first imports it.
            importlib.import_module(f"{PACKAGE}.openflow.native.ovs_oskenapp")
            return main
    raise ImportError(f"no console script {SCRIPT}")
