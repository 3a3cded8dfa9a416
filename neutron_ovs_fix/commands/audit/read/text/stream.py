"""Read one stream of text, which may hold the output of several hosts."""

from __future__ import annotations

import re
from typing import IO

from neutron_ovs_fix.commands.audit.read.text import dumps, lines
from neutron_ovs_fix.commands.audit.read.text.dumps import Dumps
from neutron_ovs_fix.commands.audit.read.text.reader import Reader
from neutron_ovs_fix.commands.output.status import Failure

#: Of the hosts that a remote shell has named in one file.
MAX_HOSTS = 10_000

#: A line of `ovs-vsctl list` to which nothing has been added.
_PLAIN_CELL = re.compile(r"([a-z_][a-z0-9_]{0,40}) {1,20}: ([ -~]*)\n")


def read_into(found: Dumps, source: str, stream: IO[bytes]) -> None:
    readers: dict[str | None, Reader] = {None: Reader(found, source)}
    current = last = readers[None]
    prompted: dict[str, Dumps] = {}
    #: Kept apart, since a prompt does not make its host's name a prefix of lines.
    at_prompts: dict[str | None, Reader] = {}
    has_headings = False

    def reader_of(host: str, is_a_prompt: bool = False) -> Reader:
        known, parts = (at_prompts, prompted) if is_a_prompt else (readers, found.hosts)
        if host not in known:
            if len(known) > MAX_HOSTS:
                raise Failure(f"{source} names over {MAX_HOSTS:,} hosts.")
            known[host] = Reader(parts.setdefault(host, Dumps()), source)
        return known[host]

    for number, line in enumerate(lines.decode(source, stream), 1):
        found.size += len(line)
        found.length += 1
        if found.size > dumps.MAX_BYTES or found.length > dumps.MAX_LINES:
            raise dumps.too_large()
        if line.startswith(" cookie=0x") and line[:-1].isprintable():
            # Nearly all of a large dump, and nothing has been added to it.
            last = current
            last.begin_flow(number, line.strip())
            continue
        cell = _PLAIN_CELL.match(line)
        if cell:
            last = current
            last.begin_cell(number, cell[1], cell[2].strip())
            continue
        line = lines.clean(line)
        host = lines.heading(line)
        if host:
            current = last = reader_of(host)
            has_headings = True
            continue
        host, line = lines.split_host(line, readers)
        if host:
            last = reader_of(host)
        elif last is not current and last.continues(number, line):
            continue
        else:
            prompt = None if has_headings else lines.prompt(line)
            last = current = reader_of(prompt, True) if prompt else current
        last.read(number, line)
    for reader in (*readers.values(), *at_prompts.values()):
        reader.end()
    _add_prompted(found, prompted)


def _add_prompted(found: Dumps, parts: dict[str, Dumps]) -> None:
    """Output below the prompts of two hosts is of two hosts."""
    with_output = {host for host, part in parts.items() if not part.is_empty}
    for host, part in parts.items():
        part.prompts = {host} & with_output
        is_apart = host in with_output and len(with_output) > 1
        (found.hosts.setdefault(host, Dumps()) if is_apart else found).add(part)
