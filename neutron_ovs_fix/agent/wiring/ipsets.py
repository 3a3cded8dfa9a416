"""Keep a failed call of ipset from admitting a departed member for ever."""

from __future__ import annotations

from typing import Any

from neutron_ovs_fix.agent.jobs import Jobs

_DESTROY = "delete a spare ipset"


class Ipsets:
    def __init__(self, manager: Any, jobs: Jobs) -> None:
        self._manager, self._jobs = manager, jobs
        #: The sets of which Neutron's memory may be wrong.
        self._unsure: set[str] = set()

    def set_members(self, neutron: Any, group: str, ethertype: str, ips: Any) -> Any:
        manager, name = self._manager, self._manager.get_name(group, ethertype)
        was_unsure = name in self._unsure
        self._unsure.add(name)
        changes = neutron(group, ethertype, ips)
        if was_unsure:
            manager._refresh_set(name, manager.ipset_sets[name], ethertype)
        self._unsure.remove(name)
        return changes

    def run(self, neutron: Any, cmd: list[str], lines: Any = None, **kw: Any) -> None:
        """Neutron ignores a failed delete, and reuses a spare set that is not empty."""
        if cmd[1] == "restore":
            spare = lines[0].split()[1]
            self._jobs.discard(_DESTROY, spare)
            self._destroy = cmd, [lines[0], f"destroy {spare}"]
            lines = [lines[0], f"flush {spare}", *lines[1:]]
        if cmd[1] == "destroy" and cmd[2].endswith("-n"):
            destroy = self._destroy  # It succeeds even if the set has gone.
            self._jobs.run(_DESTROY, lambda: neutron(*destroy), cmd[2])
        elif cmd[1] == "del":
            neutron([*cmd, "-exist"])
        else:
            neutron(cmd, lines, **kw)
