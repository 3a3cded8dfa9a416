"""A trunk's patch ports on the integration bridge whose other ends have gone.

os-vif deletes a trunk's bridge. Neutron's driver never learns of that if no agent is
running, and in older releases it does nothing for a bridge that has gone.
"""

from __future__ import annotations

from typing import Any, Collection, Iterable

from ovsdbapp.backend.ovs_idl import idlutils
from ovsdbapp.schema.open_vswitch import commands

#: How the name of a parent's and of a subport's patch port begins, at either end.
_FAR_END = {"tpi-": "tpt-", "spi-": "spt-"}
#: ovsdbapp goes through all of the bridge's ports for each, and the agent waits.
_AT_ONCE = 10


def find(names: Iterable[str], elsewhere: Collection[str]) -> frozenset[str]:
    """The driver makes both ends in one transaction, and deletes them in one."""
    return frozenset(
        name
        for name in names
        if name[:4] in _FAR_END and _FAR_END[name[:4]] + name[4:] not in elsewhere
    )


class _DeleteIfLoose(commands.DelPortCommand):
    """A hard reboot brings the bridge back, and the driver then uses this end again.

    Its transactions run in the same thread as this one, so none comes in between.
    """

    def run_idl(self, txn: Any) -> None:
        def named(name: str) -> Any:
            return idlutils.row_by_value(self.api.idl, "Interface", "name", name, None)

        row = named(self.port)
        if row and row.type == "patch" and not named(row.options.get("peer", "")):
            super().run_idl(txn)


def delete(bridge: Any, names: Iterable[str]) -> None:
    """Delete the first few. The next iteration finds the rest."""
    with bridge.ovsdb.transaction(check_error=True, log_errors=False) as txn:
        for name in sorted(names)[:_AT_ONCE]:
            txn.add(_DeleteIfLoose(bridge.ovsdb, name, bridge.br_name, if_exists=True))
