"""The hosts in saved output, one at a time, so that only one is in memory."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.model import parser
from neutron_ovs_fix.commands.audit.model.snapshot import Snapshot
from neutron_ovs_fix.commands.audit.read import sources
from neutron_ovs_fix.commands.audit.read.assembly import assemble, is_whole
from neutron_ovs_fix.commands.audit.read.sources import STDIN, File, Group
from neutron_ovs_fix.commands.audit.read.text import dumps
from neutron_ovs_fix.commands.audit.read.text.lines import NotText
from neutron_ovs_fix.commands.audit.read.text.stream import read_into
from neutron_ovs_fix.commands.output.status import Failure

__all__ = ["STDIN", "Host", "hosts", "read"]


class Host(NamedTuple):
    name: str
    #: Or why there is none.
    snapshot: Snapshot | Failure


def read(paths: Sequence[str]) -> Snapshot:
    """The snapshot of the one host that the paths are of."""
    first, *others = itertools.islice(hosts(paths), 2)
    if others:
        raise Failure(f"{first.name} and {others[0].name} are two hosts.")
    if isinstance(first.snapshot, Failure):
        raise first.snapshot
    return first.snapshot


def hosts(paths: Sequence[str]) -> Iterator[Host]:
    """Never none. A folder or an archive is a host or more, and the files are one."""
    paths = list(dict.fromkeys(paths))
    named = [sources.single_file(p) for p in paths if sources.is_a_single_file(p)]
    places = [path for path in paths if not sources.is_a_single_file(path)]
    # Beside a single folder, files add what that lacks.
    extra = named if len(places) == 1 else []
    if named and not extra:
        yield from _hosts_in(Group(named[0].name, named), are_named=True)
    for place in places:
        count = 0
        for group in sources.groups(place):
            if extra and not group.failure:
                group, extra = group._replace(files=group.files + extra), []
            for host in _hosts_in(group, are_named=False):
                count += 1
                yield host
                del host
        if not count:
            message = f"{place} has no dump, nor files named as a sosreport does."
            yield Host(place, Failure(message))


def _hosts_in(group: Group, are_named: bool) -> Iterator[Host]:
    """In a folder, files that are no dumps are passed over."""
    parser.forget()
    if group.failure:
        yield Host(group.name, group.failure)
        return
    together = dumps.Dumps()
    #: A file that is a whole host. It stands alone if there is another like it.
    held: tuple[str, dumps.Dumps] | None = None
    several = False
    try:
        for file, found in _read_files(group, are_named):
            if group.is_a_report or not is_whole(found):
                together.add(found)
                continue
            if held:
                several = True
                yield _host(*held)
            held = file.base, found
        if held and several:
            yield _host(*held)
        elif held:
            together.add(held[1])
    except Failure as failure:
        yield Host(group.name, failure)
        return
    parts = _by_remote_shell(together)
    for name, part in parts.items():
        yield _host(name, part)
    if not together.is_empty or (are_named and not parts and not several):
        yield _host(group.name, together, group.is_a_report)


def _read_files(group: Group, are_named: bool) -> Iterator[tuple[File, dumps.Dumps]]:
    if any(file.size > dumps.MAX_BYTES for file in group.files):
        raise dumps.too_large()
    dumped = set()
    for file in group.files:
        flows = sources.SOS_FLOWS.fullmatch(file.base) if group.is_a_report else None
        # sos dumps a bridge once for each OpenFlow version, and some of these fail.
        if flows and flows[1] in dumped:
            continue
        found = dumps.Dumps()
        try:
            with file.open() as stream, sources.unpacked(file, stream) as text:
                read_into(found, file.name, text)
        except sources.READ_ERRORS as error:
            raise sources.cannot_read(file.name, error) from error
        except NotText:
            if are_named or group.is_a_report:
                raise
            continue
        if file.name.endswith(sources.TAILED) and not found.is_empty:
            found.damage.insert(0, f"{file.name} is truncated: sos kept only its end")
            found.lacks_flows |= bool(found.sections)
            found.lacks_ports |= not found.sections
        for part in (found, *found.hosts.values()):
            if part.sections and file.written:
                part.written.add(file.written)
        if flows and found.sections:
            dumped.add(flows[1])
        if are_named or not found.is_empty or found.hosts:
            yield file, found


def _by_remote_shell(found: dumps.Dumps) -> dict[str, dumps.Dumps]:
    """Take out the hosts that a remote shell has named, if they stand alone."""
    parts, found.hosts = found.hosts, {}
    if found.is_empty or sum(map(is_whole, parts.values())) > 1:
        return parts
    for part in parts.values():
        found.add(part)
    return {}


def _host(name: str, found: dumps.Dumps, is_a_report: bool = False) -> Host:
    try:
        return Host(name, assemble(found, is_a_report))
    except Failure as failure:
        # Its traceback would keep the host's flows in memory.
        return Host(name, failure.with_traceback(None))
