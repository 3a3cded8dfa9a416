"""A snapshot from saved output: files, standard input, or a sosreport's folder."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Iterator, Sequence

from neutron_ovs_fix.audit import dumps, snapshot
from neutron_ovs_fix.audit.snapshot import Bridge, Snapshot
from neutron_ovs_fix.flows.claims import Role, roles
from neutron_ovs_fix.reporting.status import Failure

STDIN = "-"
_USUAL_NAMES = {Role.INTEGRATION: "br-int", Role.TUNNEL: "br-tun"}
# sos names each file after its command.
_SOS_FOLDER = "sos_commands/openvswitch"
_SOS_FLOWS = re.compile(r"ovs-ofctl_(?:.*_)??dump-flows_(.+)")
_SOS_ROWS = re.compile(
    r"ovs-vsctl_(?:.*_)?(show|list_(interface|port|bridge|qos|queue))", re.I
)
_BRIDGE_IN_NAME = re.compile(r"(?<![a-z])br-[a-z0-9-]*[a-z0-9]")


def read(paths: Sequence[str]) -> Snapshot:
    found = dumps.Dumps()
    try:
        files = list(dict.fromkeys(name for path in paths for name in _files(path)))
        sizes = (Path(name).stat().st_size for name in files if name != STDIN)
        if sum(sizes) > dumps.MAX_BYTES:
            raise dumps.too_large()
        for name in files:
            if name == STDIN:
                found.read("(standard input)", sys.stdin.buffer)
            else:
                with open(name, "rb") as stream:
                    found.read(name, stream)
    except OSError as error:
        raise Failure(f"Cannot read {error.filename}: {error.strerror}") from error
    return _assemble(found)


def _files(path: str) -> Iterator[str]:
    folder = Path(path)
    if path == STDIN or not folder.is_dir():
        yield path
        return
    if (folder / _SOS_FOLDER).is_dir():
        folder /= _SOS_FOLDER
    chosen = {}
    for file in sorted(folder.iterdir()):
        flows = _SOS_FLOWS.fullmatch(file.name)
        # It dumps a bridge once for each OpenFlow version, and some of these fail.
        if flows and (flows[1] not in chosen or _is_a_reply(file)):
            chosen[flows[1]] = file
        elif _SOS_ROWS.fullmatch(file.name):
            yield str(file)
    if not chosen:
        raise Failure(
            f"{folder} has no ovs-ofctl_dump-flows_* file, as a sosreport does."
            " Name the files instead."
        )
    yield from map(str, chosen.values())


def _is_a_reply(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"_FLOW reply" in stream.readline(200)


def _assemble(found: dumps.Dumps) -> Snapshot:
    places = snapshot.placements(found.tables)
    for name, shown in found.shown.items():
        places[name] = places.get(name, shown)._replace(bridge=shown.bridge)
    interfaces = snapshot.interfaces(found.tables, places)
    bridges = [_bridge(section) for section in found.sections]
    _require_whole(found, interfaces)

    integration = {b.name for b in bridges if b.role is Role.INTEGRATION}
    if len(integration) > 1:
        raise Failure(
            f"{' and '.join(sorted(integration))} each look like an integration bridge."
            " Audit one host at a time."
        )
    name = next(iter(integration), _USUAL_NAMES[Role.INTEGRATION])
    known = {place.bridge for place in places.values()} - {None}
    if known and name not in known:
        raise Failure(
            f"The switch has no bridge {name}. Put the command that dumped the"
            " integration bridge above its flows."
        )
    damage = [f"Not read: {line}" for line in found.damage]
    if not integration:
        damage.append("No flows of the integration bridge were given.")
    unlisted = found.shown.keys() - {interface.name for interface in interfaces}
    if unlisted:
        damage.append(f"`show` has {min(unlisted)}, but `list Interface` does not.")
    gaps = [f"Skipped as prose: {remark}" for remark in found.remarks]
    qos_rows = snapshot.qos_rows(found.tables)
    if not qos_rows:
        gaps.append("No rows of `ovs-vsctl list QoS` or `list Queue` were given.")
    return Snapshot(name, bridges, interfaces, qos_rows, gaps, damage)


def _require_whole(found: dumps.Dumps, rows: Sequence[snapshot.Interface]) -> None:
    """A port that is merely missing from the list would be reported as gone."""
    names = [row.name for row in rows]
    if not rows:
        problem = "No output of `ovs-vsctl list Interface` was found."
    elif not found.sections:
        problem = "No output of `ovs-ofctl dump-flows` was found."
    elif len(set(names)) < len(names):
        problem = "An interface is listed twice. Give one list, of one host."
    elif all(row.ofport != snapshot.LOCAL_OFPORT for row in rows):
        problem = "The list of interfaces is not whole: no bridge's own is in it."
    else:
        return
    unread = [*found.damage, *found.remarks]
    raise Failure(f"{problem} Not read: {unread[0]}" if unread else problem)


def _bridge(section: dumps.Section) -> Bridge:
    """Tables say what a bridge is for. Its name comes from a command or a file name."""
    by_tables = roles(section.flows)
    if len(by_tables) > 1:
        raise Failure(
            f"{section.source}:{section.line}: the flows of two bridges run together."
            " Put each command above its output, or each bridge in its own file."
        )
    file = Path(section.source).name
    sos, hint = _SOS_FLOWS.fullmatch(file), _BRIDGE_IN_NAME.search(file)
    name = section.bridge or (sos[1] if sos else None)
    if by_tables:
        role = by_tables.pop()
        return Bridge(name or _USUAL_NAMES[role], role, section.flows)
    name = name or (hint[0] if hint else f"{file}:{section.line}")
    by_name = {usual: role for role, usual in _USUAL_NAMES.items()}
    return Bridge(name, by_name.get(name, Role.PHYSICAL), section.flows)
