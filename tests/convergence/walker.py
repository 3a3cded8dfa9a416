"""Follow a packet through the simulated bridges. This shares no code with the agent.

A packet is a dict of fields. It is the first of its connection, and no bridge has
learnt an address, so NORMAL floods it.
"""

import collections

from tests.convergence import flowtext
from tests.convergence.flowtext import CT_FLAGS, PRESENT

_METADATA = ("reg", "ct_", "tun_id")
_NEW = CT_FLAGS["new"] | CT_FLAGS["trk"]
#: Open vSwitch drops a packet after so many nested resubmits.
_DEEPEST = 64


class Walker:
    """The switch at one moment. Make a new one after any change."""

    def __init__(self, tables, rows):
        self._flows = collections.defaultdict(list)
        for bridge, table in tables.items():
            for key, flow in table.flows.items():
                read = flowtext.read(key, flow.actions)
                self._flows[bridge, read.table].append(read)
        for flows in self._flows.values():
            flows.sort(key=lambda flow: (-flow.priority, flow.match))
        self._named = {row.name: row for row in rows if row.has_device}
        self._ports = collections.defaultdict(dict)
        for row in self._named.values():
            self._ports[row.bridge][row.ofport[0]] = row
        self._left = []

    def send(self, row, packet):
        """Each row by which the packet leaves the switch, with its form there."""
        self._left = []
        self._enter(row, packet, 0)
        return self._left

    def _enter(self, row, packet, depth):
        self._table(row.bridge, 0, {**packet, "in_port": row.ofport[0]}, depth)

    def _table(self, bridge, table, packet, depth, in_port=None):
        seen = packet if in_port is None else {**packet, "in_port": in_port}
        flow = depth < _DEEPEST and _look_up(self._flows[bridge, table], seen)
        for verb, *arguments in flow.actions if flow else ():
            if verb == "goto_table":
                self._table(bridge, arguments[0], packet, depth)
            elif verb == "resubmit":
                port, other = arguments
                other = table if other is None else other
                self._table(bridge, other, packet, depth + 1, port)
            elif verb == "ct":
                other, zone, _text = arguments
                if other is not None:
                    state = {"ct_state": _NEW, "ct_zone": _get(packet, zone)}
                    self._table(bridge, other, {**packet, **state}, depth + 1)
                _edit(packet, "ct_clear")
            elif verb == "normal":
                self._flood(bridge, packet, depth)
            elif verb == "in_port":
                self._output(self._ports[bridge].get(packet["in_port"]), packet, depth)
            elif verb == "output":
                if arguments[0] != packet["in_port"]:
                    self._output(self._ports[bridge].get(arguments[0]), packet, depth)
            else:
                _edit(packet, verb, *arguments)

    def _output(self, row, packet, depth):
        if row is None:
            return
        if row.type != "patch":
            self._left.append((row, dict(packet)))
            return
        peer = self._named.get(row.options.get("peer"))
        if peer and peer.options.get("peer") == row.name:
            bare = {k: v for k, v in packet.items() if not k.startswith(_METADATA)}
            self._enter(peer, bare, depth + 1)

    def _flood(self, bridge, packet, depth):
        source = self._ports[bridge][packet["in_port"]]
        vlan = packet.get("vlan_tci", 0) & 0xFFF
        if _is_access(source):
            if vlan:
                return
            vlan = source.port["tag"]
        elif not _carries(source, vlan):
            return
        for row in self._ports[bridge].values():
            if row is not source and _carries(row, vlan):
                tci = vlan | PRESENT if vlan and not _is_access(row) else 0
                self._output(row, {**packet, "vlan_tci": tci}, depth)


def _is_access(row):
    return "tag" in row.port and row.port.get("vlan_mode", "access") == "access"


def _carries(row, vlan):
    if _is_access(row):
        return row.port["tag"] == vlan
    trunks = row.port.get("trunks", vlan)
    return vlan in (trunks if isinstance(trunks, list) else [trunks])


def _look_up(flows, packet, conjunctions=True):
    """The flows are in order of priority."""
    clauses = collections.defaultdict(set)
    for flow in flows:
        for name, value, mask in flow.match:
            if packet.get(name, 0) & mask != value:
                break
        else:
            if not flow.actions or flow.actions[0][0] != "conjunction":
                return flow
            for _verb, number, clause, count in flow.actions if conjunctions else ():
                met = clauses[flow.priority, number]
                met.add(clause)
                if len(met) == count:
                    found = _look_up(flows, {**packet, "conj_id": number}, False)
                    if found:
                        return found
    return None


def _get(packet, part):
    name, first, mask = part
    return packet.get(name, 0) >> first & mask


def _edit(packet, verb, *arguments):
    if verb in ("load", "move"):
        source, (name, first, mask) = arguments
        value = source if verb == "load" else _get(packet, source)
        if name != "vlan_vid":
            packet[name] = packet.get(name, 0) & ~(mask << first) | value << first
        elif packet.get("vlan_tci"):
            packet["vlan_tci"] = value | PRESENT
        else:
            raise ValueError(
                "A flow sets the VLAN of a packet that has no such header."
            )
    elif verb == "push_vlan":
        if packet.get("vlan_tci") or arguments[0] != 0x8100:
            packet["dl_type"] = arguments[0]  # No guest or router reads such a frame.
        packet["vlan_tci"] = PRESENT
    elif verb == "pop_vlan":
        packet["vlan_tci"] = 0
    elif verb == "ct_clear":
        packet.update(ct_state=0, ct_zone=0)
