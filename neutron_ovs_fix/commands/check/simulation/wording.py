"""How the simulated switch prints a flow that it was given in an OpenFlow message.

The agent has a translator too, with which it writes such flows through ovs-ofctl. This
one shares no code with it, so a mistake there gives the switch a different flow.
"""

from __future__ import annotations

from typing import Any

from os_ken.ofproto import ofproto_v1_3 as protocol
from os_ken.ofproto import ofproto_v1_3_parser as parser

#: The fields that ovs-ofctl calls by another name than os-ken does.
OFCTL_NAMES = {
    **{f"eth_{part}": f"dl_{part}" for part in ("src", "dst", "type")},
    **{f"ipv4_{end}": f"nw_{end}" for end in ("src", "dst")},
    **{f"icmpv4_{part}": f"icmp_{part}" for part in ("type", "code")},
    **{f"ipv6_nd_{part}": f"nd_{part}" for part in ("target", "sll", "tll")},
    "ip_proto": "nw_proto",
    "tunnel_id": "tun_id",
}
_RESERVED_PORTS = {
    getattr(protocol, f"OFPP_{name}"): name for name in ("IN_PORT", "NORMAL", "LOCAL")
}
#: What a resubmit has in place of a port when it leaves the packet's own.
_SAME_PORT = 0xFFF8


def match(fields: Any) -> str:
    return ",".join(_field(name, value) for name, value in fields.items())


def _field(name: str, value: Any) -> str:
    if name == "vlan_vid":
        tci, mask = value if isinstance(value, tuple) else (value, 0x1FFF)
        if mask == 0x1FFF and tci >= protocol.OFPVID_PRESENT:
            return f"dl_vlan={tci - protocol.OFPVID_PRESENT}"
        return f"vlan_tci={tci:#06x}/{mask:#06x}"
    if name == "in_port" and isinstance(value, int):
        value = _RESERVED_PORTS.get(value, value)
    return f"{OFCTL_NAMES.get(name, name)}={_value(value)}"


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return "/".join(map(_value, value))
    return str(value) if isinstance(value, int) else ":".join(str(value).split("-"))


def instructions(given: Any) -> str:
    words = []
    for each in given:
        if isinstance(each, parser.OFPInstructionGotoTable):
            words.append(f"goto_table:{each.table_id}")
        elif isinstance(each, parser.OFPInstructionMeter):
            words.append(f"meter:{each.meter_id}")
        else:
            words.extend(map(_action, each.actions))
    return ",".join(words) or "drop"


def _action(action: Any) -> str:
    if isinstance(action, parser.OFPActionOutput):
        if action.port == protocol.OFPP_CONTROLLER:
            return f"CONTROLLER:{action.max_len}"
        return _RESERVED_PORTS.get(action.port) or f"output:{action.port}"
    if isinstance(action, parser.OFPActionSetField):
        name = OFCTL_NAMES.get(action.key, action.key)
        return f"set_field:{_value(action.value)}->{name}"
    if isinstance(action, parser.OFPActionPushVlan):
        return f"push_vlan:{action.ethertype:#06x}"
    if isinstance(action, parser.OFPActionPopVlan):
        return "pop_vlan"
    if isinstance(action, parser.NXActionRegMove):
        source = _part((action.src_field, action.src_ofs), action.n_bits)
        target = _part((action.dst_field, action.dst_ofs), action.n_bits)
        return f"move:{source}->{target}"
    if isinstance(action, (parser.NXActionResubmit, parser.NXActionResubmitTable)):
        port = action.in_port if action.in_port != _SAME_PORT else ""
        return f"resubmit({port},{vars(action).get('table_id', '')})"
    if isinstance(action, parser.NXActionLearn):
        settings = (
            "table={table_id},priority={priority},idle_timeout={idle_timeout},"
            "hard_timeout={hard_timeout},cookie={cookie:#x}"
        ).format_map(vars(action))
        return f"learn({','.join([settings, *map(_learnt, action.specs)])})"
    raise NotImplementedError(f"The simulated switch does not know {action}.")


def _learnt(spec: Any) -> str:
    source = _part(spec.src, spec.n_bits)
    if isinstance(spec, parser.NXFlowSpecOutput):
        return f"output:{source}"
    target = _part(spec.dst, spec.n_bits)
    if isinstance(spec, parser.NXFlowSpecLoad):
        return f"load:{source}->{target}"
    return f"{target}={source}"


def _part(place: Any, bits: int) -> str:
    """Some bits of a field, or a constant in their place."""
    if isinstance(place, int):
        return hex(place)
    field, first = place
    name = {**OFCTL_NAMES, "in_port": "in_port_oxm"}.get(field, field)
    return f"{name}[{first}..{first + bits - 1}]"
