"""Give a port that still exists what was taken from it."""

from __future__ import annotations

from neutron_ovs_fix.commands.api.service import path_of
from neutron_ovs_fix.commands.leaked_ports import unbinding
from neutron_ovs_fix.commands.leaked_ports.neutron import unchanged
from neutron_ovs_fix.commands.leaked_ports.records import Json, PortRecord
from neutron_ovs_fix.commands.leaked_ports.restore import fields
from neutron_ovs_fix.commands.leaked_ports.restore.editor import Editor
from neutron_ovs_fix.commands.leaked_ports.restore.outcome import CHANGED_SINCE, Refusal


def undo_detach(editor: Editor, port: Json) -> None:
    old, now = editor.outcome.entry.port, PortRecord.parse(port)
    if (now.device_id, now.device_owner) != (old.device_id, old.device_owner):
        if now.device_id or now.device_owner:
            raise Refusal(f"It is now in use by {now.device_id or now.device_owner}.")
        device = {"device_id": old.device_id, "device_owner": old.device_owner}
        done = editor.change(
            "set device_id and device_owner",
            "PUT",
            path_of("ports", now.id),
            {"port": device},
            headers=unchanged(now),
        )
        if done is None:
            raise Refusal(editor.refusal)
    before = fields.settable(editor.outcome.entry.fields)
    for name, cleared in unbinding.changes(before).items():
        value = fields.settable(port).get(name)
        if fields.same(name, value, cleared):
            editor.set_fields(port, {name: before[name]})
        elif not fields.same(name, value, before[name]):
            editor.outcome.missing[name] = CHANGED_SINCE
    if now.host and old.host and now.host != old.host:
        editor.outcome.missing["binding:host_id"] = f"it is now bound to {now.host}"
    elif old.host:
        editor.set_fields(port, {"binding:host_id": old.host})


def undo_binding_deletion(editor: Editor, port: Json) -> None:
    entry, path = editor.outcome.entry, path_of("ports", port["id"], "bindings")
    if port["device_id"] != entry.port.device_id:
        raise Refusal(f"It has left the server {entry.port.device_id}.")
    statuses = {b["host"]: b["status"] for b in editor.get(path)["bindings"]}
    if "ACTIVE" not in statuses.values():
        raise Refusal(
            "Neutron shows no active binding for it, and would make a new one active."
        )
    for old in entry.bindings:
        if old["host"] not in statuses:
            name = f"binding on {old['host']}"
            binding = {key: old[key] for key in ("host", "vnic_type", "profile")}
            if editor.change(f"add {name}", "POST", path, {"binding": binding}) is None:
                editor.outcome.missing[name] = editor.refusal
    if editor.outcome.missing and not editor.outcome.steps:
        raise Refusal("No binding could be added.")
