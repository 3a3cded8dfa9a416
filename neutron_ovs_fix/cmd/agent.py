"""neutron-openvswitch-agent-fix: Neutron's own main(), building our subclass."""

from __future__ import annotations

import os
import sys
from importlib import metadata
from typing import Any

from neutron_ovs_fix import stock
from neutron_ovs_fix.agent import seams

NAME = "neutron-openvswitch-agent-fix"


def main() -> Any:
    try:
        release = stock.release()
    except metadata.PackageNotFoundError:
        return f"{NAME}: Neutron is not installed for {sys.executable}"
    # iptables chains, default config files and queues are named after argv[0], some
    # of them on import.
    script = sys.argv[0]
    sys.argv[0] = os.path.join(os.path.dirname(script), stock.SCRIPT)
    try:
        stock_main = stock.load_entry()
        missing = seams.missing_seams()
    except ImportError as error:
        missing = [f"its agent cannot be imported ({error})"]
    if missing:
        return (
            f"{NAME} cannot run on Neutron {release}: {'; '.join(missing)}. "
            f"Nothing was changed. Go back to {stock.SCRIPT}."
        )
    _take_stock_name(script)

    # These must be imported after Neutron has chosen between eventlet and threads.
    from neutron_ovs_fix.agent.agent import Agent
    from neutron_ovs_fix.cmd import ending

    ending.ensure_exit()
    with stock.agent_class(Agent):
        return stock_main()


def _take_stock_name(script: str) -> None:
    from oslo_log import handlers

    # The log file and the syslog tag are named after the script's file, not argv[0].
    handlers._get_binary_name = lambda: stock.SCRIPT
    # Neutron builds its process title, if it sets one, from the present title.
    title = sys.modules.get("setproctitle")
    if title:
        title.setproctitle(title.getproctitle().replace(script, sys.argv[0], 1))
