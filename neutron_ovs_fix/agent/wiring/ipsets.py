"""Keep a failed call of ipset from admitting a departed member for ever."""

from __future__ import annotations

from typing import Any

from neutron_ovs_fix.agent.jobs import Jobs
from neutron_ovs_fix.agent.neutron import patches

_DESTROY = "delete a spare ipset"


class Ipsets:
    def __init__(self, driver: Any, jobs: Jobs) -> None:
        self._driver, self._jobs = driver, jobs
        #: The sets that may differ from Neutron's memory of them.
        self._unsure: set[str] = set()
        patches.apply("iptables", driver, self)
        patches.apply("ipset", driver.ipset, self)

    def update(self, neutron: Any, group: str, members: Any) -> None:
        """The retry must find the same departures, to cut their connections."""
        sets, ports = self._driver.ipset, self._driver.devices_with_updated_sg_members
        names = {sets.get_name(group, kind): kind for kind in members}
        before = {n: [*sets.ipset_sets[n]] for n in names.keys() & sets.ipset_sets}
        waiting = ports.get(group, [])
        try:
            neutron(group, members)
            for name in self._unsure.intersection(names):
                sets._refresh_set(name, sets.ipset_sets[name], names[name])
        except Exception:
            self._unsure.update(names)
            sets.ipset_sets.update(before)
            ports[group] = waiting
            raise
        self._unsure.difference_update(names)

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
