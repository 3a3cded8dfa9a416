"""Lead a deleted port's floating IPs and port forwardings to the new port."""

from __future__ import annotations

from neutron_ovs_fix.commands.api.service import path_of
from neutron_ovs_fix.commands.leaked_ports.neutron import (
    FLOATING_IP,
    PORT_FORWARDING,
    forwardings_path,
)
from neutron_ovs_fix.commands.leaked_ports.records import Json
from neutron_ovs_fix.commands.leaked_ports.restore.editor import Editor

_GONE = "it has been released, or is hidden from these credentials"


def restore(editor: Editor, obstacle: str = "") -> None:
    """With an obstacle, change nothing, and give it as the reason for each gap."""
    entry, missing = editor.outcome.entry, editor.outcome.missing
    for name, recorded, words in (
        ("floating IP", entry.floating_ips, FLOATING_IP),
        ("port forwarding", entry.port_forwardings, PORT_FORWARDING),
    ):
        # The first release noted in the evidence that there was one, and no more.
        if not recorded and f"has {words}" in entry.evidence:
            missing[name] = "the journal does not say which it was"
    for floating_ip in entry.floating_ips or ():
        name = f"floating IP {floating_ip['floating_ip_address']}"
        reason = _associate(editor, name, floating_ip, obstacle)
        if reason:
            missing[name] = reason
    for rule in entry.port_forwardings or ():
        outside = rule.get("external_port") or rule["external_port_range"]
        address = f"{rule['floating_ip_address']}:{outside}/{rule['protocol']}"
        reason = _forward(editor, f"port forwarding {address}", rule, obstacle)
        if reason:
            missing[f"port forwarding {address}"] = reason


def _associate(editor: Editor, name: str, old: Json, obstacle: str) -> str:
    """Return why it cannot be done, or nothing."""
    port_id = editor.outcome.port_id
    now = editor.show("floatingip", old["id"])
    if now is None:
        return _GONE
    if now["port_id"]:
        elsewhere = now["port_id"] != port_id
        return f"it now leads to port {now['port_id']}" if elsewhere else ""
    if obstacle:
        return obstacle
    done = editor.change(
        f"associate {name}",
        "PUT",
        path_of("floatingips", old["id"]),
        {
            "floatingip": {
                "port_id": port_id,
                "fixed_ip_address": old["fixed_ip_address"],
            }
        },
        headers={"If-Match": f"revision_number={now['revision_number']}"},
    )
    return editor.refusal if done is None else ""


def _forward(editor: Editor, name: str, old: Json, obstacle: str) -> str:
    """Return why it cannot be done, or nothing."""
    if editor.show("floatingip", old["floatingip_id"]) is None:
        return _GONE
    rule = {"internal_port_id": editor.outcome.port_id}
    for key in ("protocol", "internal_ip_address", "description"):
        if old.get(key):
            rule[key] = old[key]
    for key in ("internal_port", "external_port"):
        # Neutron shows a single port as a range too, but takes only one of the two.
        form = key if old.get(key) else f"{key}_range"
        rule[form] = old[form]
    outside = [key for key in rule if key.startswith(("external_port", "protocol"))]
    path = forwardings_path(old["floatingip_id"])
    for now in editor.listing(path):
        if all(now.get(key) == rule[key] for key in outside):
            elsewhere = now["internal_port_id"] != rule["internal_port_id"]
            return (
                f"it now leads to port {now['internal_port_id']}" if elsewhere else ""
            )
    if obstacle:
        return obstacle
    done = editor.change(f"add {name}", "POST", path, {"port_forwarding": rule})
    return editor.refusal if done is None else ""
