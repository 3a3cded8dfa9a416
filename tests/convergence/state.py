"""A host's flows, rows and statuses as lines, in which two agents should agree.

Cookies, conjunctions' ids and conntrack zones are left out. A local VLAN and an ofport
are replaced by the name of what has it.
"""

import collections
import ipaddress
import itertools
import re

from tests.convergence import flowtext

_DEAD = 4095
_QOS = ("ingress_policing_rate", "ingress_policing_burst")


def fingerprint(host):
    """Equal for two moments at which every packet takes the same way."""
    flows = [
        (name, frozenset([(key, flow.actions) for key, flow in table.flows.items()]))
        for name, table in host.tables.items()
    ]
    rows = [
        (row.name, row.ofport, row.port, row.options, [vars(row).get(c) for c in _QOS])
        for row in host.ovsdb.rows.values()
    ]
    chains = [frozenset(chains.items()) for chains in host.netfilter.tables.values()]
    return hash((*flows, repr(rows), *chains, frozenset(host.netfilter.sets.items())))


def statuses(host, ports):
    return {
        f"status of {name}: {port.status}"
        for name, port in ports.items()
        if port.id in host.server.ports
    }


class State:
    def __init__(self, host, ports):
        self._host, self._rows = host, list(host.ovsdb.rows.values())
        names = {port.id: name for name, port in ports.items()}
        self._names = {row: names.get(row.port_id, row.name) for row in self._rows}
        self._ofports = {(r.bridge, *r.ofport): self._names[r] for r in self._rows}
        networks = {
            port.network.id: name.split()[0]
            for name, port in ports.items()
            if "router" in name
        }
        self._vlans = {
            row.port["tag"]: networks[ports[names[row.port_id]].network.id]
            for row in self._rows
            if row.port_id and row.port.get("tag", _DEAD) != _DEAD
        }

    def lines(self):
        netfilter = self._host.netfilter
        return frozenset(
            {
                *map(self._row, self._rows),
                *(line for name in self._host.tables for line in self._flows(name)),
                *(
                    re.sub(r"--zone \d+", "--zone N", line)
                    for line in netfilter.lines()
                ),
                *(f"ipset {name} {sorted(m)}" for name, m in netfilter.sets.items()),
            }
        )

    def _row(self, row):
        columns = {"type": row.type, **row.options, **row.port}
        notes = dict(columns.pop("other_config", {}))
        if columns.get("tag") != _DEAD:
            # A closed row keeps notes for its return, which no packet depends on.
            columns.update((column, vars(row).get(column)) for column in _QOS)
            notes.pop("ovs_fix_vlan", None)
            columns.update((f"other_config:{key}", v) for key, v in notes.items())
        for column in columns.keys() & {"tag", "other_config:tag"}:
            columns[column] = self._vlans.get(int(columns[column]), columns[column])
        words = " ".join(f"{key}={v}" for key, v in sorted(columns.items()) if v)
        return f"row {self._names[row]} on {row.bridge}: {words}"

    def _flows(self, bridge):
        clauses = collections.defaultdict(lambda: collections.defaultdict(list))
        for key, flow in self._host.tables[bridge].flows.items():
            table, priority, match, actions = flowtext.read(key, flow.actions)
            place = f"flow {bridge} table={table},priority={priority}"
            words = ",".join(self._field(bridge, *condition) for condition in match)
            done = [self._action(bridge, *action) for action in actions]
            if all(word.startswith("output") for word in done[2:]):
                done[2:] = sorted(done[2:])  # The tunnels of a flood are in no order.
            yield f"{place},{words} actions={','.join(done) or 'drop'}"
            for _verb, number, clause, _count in (
                action for action in actions if action[0] == "conjunction"
            ):
                clauses[place, number][clause].append(words)
        for (place, _number), parts in clauses.items():
            for first, second in itertools.product(parts[1], parts[2]):
                yield f"{place} joins {first} with {second}"

    def _field(self, bridge, name, value, mask=-1):
        if name in ("in_port", "reg5", "output"):
            value = self._ofports.get((bridge, value), value)
        elif name in ("reg6", "ct_zone", "vlan_tci", "vlan_vid"):
            value = self._vlans.get(value & 0xFFF, value & 0xFFF or value)
        elif name in ("conj_id", "reg7"):
            value = "N"
        elif name.endswith(("_spa", "_tpa", "nw_src", "nw_dst", "v6_src", "v6_dst")):
            value = ipaddress.ip_address(value)
        elif name.startswith("dl_"):
            value = f"{value:x}"
        return f"{name}={value}" + f"/{mask:x}" * (mask not in (-1, 0x1FFF))

    def _action(self, bridge, verb, *arguments):
        if verb == "output":
            return self._field(bridge, verb, *arguments)
        if verb == "load":
            return f"load({self._field(bridge, arguments[1][0], arguments[0])})"
        shown = {"conjunction": arguments[1:], "ct": arguments[2:]}.get(verb, arguments)
        return f"{verb}({','.join(map(str, shown))})"
