"""os-ken's flow messages, in the words of ovs-ofctl.

Only what Neutron's own code sends is known. Anything else raises ValueError.
"""

from __future__ import annotations

from typing import Any, Callable

import netaddr

from neutron_ovs_fix.openflow.flow import Flow, Selector, make_flow

_MODIFY_STRICT, _DELETE_STRICT = 2, 4
_ALL_TABLES, _APPLY_ACTIONS = 0xFF, 4
_VLAN_PRESENT, _VLAN_MASK = 0x1000, 0x1FFF
_CONTROLLER, _OF10_IN_PORT = 0xFFFFFFFD, 0xFFF8
_PORTS = {0xFFFFFFF8: "IN_PORT", 0xFFFFFFFA: "NORMAL", 0xFFFFFFFE: "LOCAL"}
#: The fields that ovs-ofctl calls by another name than os-ken does.
_NAMES = {
    "eth_src": "dl_src",
    "eth_dst": "dl_dst",
    "eth_type": "dl_type",
    "icmpv4_type": "icmp_type",
    "icmpv4_code": "icmp_code",
    "ip_proto": "nw_proto",
    "ipv4_src": "nw_src",
    "ipv4_dst": "nw_dst",
    "ipv6_nd_target": "nd_target",
    "ipv6_nd_sll": "nd_sll",
    "ipv6_nd_tll": "nd_tll",
    "tunnel_id": "tun_id",
}
#: The types of address, by the start of a field's name and its width.
_FORMS: dict[tuple[str, int], Callable[[int], object]] = {
    ("eth_", 48): netaddr.EUI,
    ("ipv4", 32): netaddr.IPAddress,
    ("ipv6", 128): lambda number: netaddr.IPAddress(number, 6),
}


def mac_text(mac: Any) -> str:
    """A MAC in any spelling, as ovs-ofctl reads and prints it."""
    return str(netaddr.EUI(str(mac), dialect=netaddr.mac_unix_expanded))


def read_flow(message: Any) -> Flow:
    if message.flags:
        raise ValueError("a flow has flags")
    return make_flow(
        message.table_id,
        message.priority,
        match_words(message.match),
        actions_text(message.instructions),
        message.cookie,
        bool(message.idle_timeout or message.hard_timeout),
    )


def read_place(message: Any) -> Flow:
    """Where a flow goes, even one whose actions are not known."""
    words = match_words(message.match)
    return make_flow(message.table_id, message.priority, words, "?", message.cookie)


def read_selector(message: Any) -> Selector:
    is_strict = message.command in (_MODIFY_STRICT, _DELETE_STRICT)
    return Selector(
        None if message.table_id == _ALL_TABLES else message.table_id,
        message.priority if is_strict else None,
        ",".join(match_words(message.match)),
        message.cookie,
        message.cookie_mask,
    )


def match_words(match: Any) -> list[str]:
    return [_match_word(name, value) for name, value in match.items()]


def _match_word(name: str, value: Any) -> str:
    if name == "vlan_vid":
        vlan, mask = value if isinstance(value, tuple) else (value, _VLAN_MASK)
        if vlan & _VLAN_PRESENT and mask == _VLAN_MASK:
            return f"dl_vlan={vlan & ~_VLAN_PRESENT}"
        return f"vlan_tci=0x{vlan:04x}/0x{mask:04x}"
    if name == "in_port" and isinstance(value, int):
        value = _PORTS.get(value, value)
    parts = value if isinstance(value, tuple) else (value,)
    return f"{_NAMES.get(name, name)}={'/'.join(map(_value, parts))}"


def _value(value: Any) -> str:
    """netaddr prints a MAC with hyphens."""
    return str(value) if isinstance(value, int) else str(value).replace("-", ":")


def actions_text(instructions: Any) -> str:
    return ",".join(filter(None, map(_text, instructions))) or "drop"


def _text(part: Any) -> str:
    kind = type(part).__name__
    if kind not in _PARTS:
        raise ValueError(f"{kind} is not known")
    return _PARTS[kind](part)


def _applied(instruction: Any) -> str:
    if instruction.type != _APPLY_ACTIONS:
        raise ValueError("an action set is not known")
    return ",".join(map(_text, instruction.actions))


def _output(action: Any) -> str:
    if action.port == _CONTROLLER:
        return f"CONTROLLER:{action.max_len}"
    return _PORTS.get(action.port, f"output:{action.port}")


def _bits(name: str, start: int, count: int) -> str:
    # In ovs-ofctl, in_port is OpenFlow 1.0's field of 16 bits.
    name = "in_port_oxm" if name == "in_port" else _NAMES.get(name, name)
    return f"{name}[{start}..{start + count - 1}]"


def _move(action: Any) -> str:
    source = _bits(action.src_field, action.src_ofs, action.n_bits)
    return f"move:{source}->{_bits(action.dst_field, action.dst_ofs, action.n_bits)}"


def _resubmit(action: Any) -> str:
    port = "" if action.in_port == _OF10_IN_PORT else action.in_port
    return f"resubmit({port},{getattr(action, 'table_id', '')})"


def _learn(action: Any) -> str:
    if action.flags or action.fin_idle_timeout or action.fin_hard_timeout:
        raise ValueError("a learn action has flags")
    return (
        f"learn(table={action.table_id},priority={action.priority},"
        f"idle_timeout={action.idle_timeout},hard_timeout={action.hard_timeout},"
        f"cookie={action.cookie:#x},{','.join(map(_text, action.specs))})"
    )


def _source(spec: Any) -> str:
    if isinstance(spec.src, int):
        return f"{spec.src:#x}"
    return _bits(spec.src[0], spec.src[1], spec.n_bits)


def _target(spec: Any) -> str:
    return _bits(spec.dst[0], spec.dst[1], spec.n_bits)


def _learnt_match(spec: Any) -> str:
    """ovs-ofctl reads the value of a whole field only in that field's own form."""
    name, value = spec.dst[0], _source(spec)
    if isinstance(spec.src, int) and (form := _FORMS.get((name[:4], spec.n_bits))):
        value = _value(form(spec.src))
    return f"{_target(spec)}={value}"


_PARTS: dict[str, Callable[[Any], str]] = {
    "OFPInstructionActions": _applied,
    "OFPInstructionGotoTable": lambda part: f"goto_table:{part.table_id}",
    "OFPInstructionMeter": lambda part: f"meter:{part.meter_id}",
    "OFPActionOutput": _output,
    "OFPActionPopVlan": lambda part: "pop_vlan",
    "OFPActionPushVlan": lambda part: f"push_vlan:{part.ethertype:#x}",
    "OFPActionSetField": lambda part: (
        f"set_field:{_value(part.value)}->{_NAMES.get(part.key, part.key)}"
    ),
    "NXActionRegMove": _move,
    "NXActionResubmit": _resubmit,
    "NXActionResubmitTable": _resubmit,
    "NXActionLearn": _learn,
    "NXFlowSpecMatch": _learnt_match,
    "NXFlowSpecLoad": lambda spec: f"load:{_source(spec)}->{_target(spec)}",
    "NXFlowSpecOutput": lambda spec: f"output:{_source(spec)}",
}
