"""Replay recorded ovsdb-client output, with every timing that it allows."""

from __future__ import annotations

import enum
import itertools
import json
import random
from typing import Any, Iterator, NamedTuple

from neutron_ovs_fix.commands.check.simulation.host import Host
from neutron_ovs_fix.commands.check.simulation.rows import HEADINGS, Row, monitor_line

#: Up to this many lines, every combination of timings is tried.
EXHAUSTIVE = 4
#: Beyond that, every timing of every line among like neighbours, and this many mixes.
MIXES = 30

Line = Any  # the "data" of one line: [row, action, name, ofport, external_ids] lists


class Timing(enum.Enum):
    """When a line's change happens, after that of the line before."""

    SAME = "before the same iteration"
    NEXT = "before the next iteration"
    DURING = "while the next iteration waits for the server"
    LATE = "before the same iteration, with its line one iteration late"
    REST = "when the agent has dealt with the server's echo of its reports"


#: The timings in which changes race with each other. They are mixed in every way.
RACES = (Timing.SAME, Timing.NEXT, Timing.DURING, Timing.LATE)


class Failure(NamedTuple):
    schedule: tuple[Timing, ...]
    problems: set[str]


def parse(text: str) -> list[Line]:
    """Read `ovsdb-client monitor --format=json` output, bare or in an agent's log."""
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        start = line.find('{"data":')
        if start < 0:
            continue
        try:
            table = json.JSONDecoder().raw_decode(line, start)[0]
            columns = [table["headings"].index(name) for name in HEADINGS]
        except (ValueError, KeyError) as error:
            raise ValueError(
                f"line {number} is cut short, or lacks one of {HEADINGS}: {error}"
            ) from error
        lines.append([[cells[i] for i in columns] for cells in table["data"]])
    if not lines:
        raise ValueError("no output of 'ovsdb-client monitor --format=json' found")
    return lines


def schedules(length: int) -> list[tuple[Timing, ...]]:
    """The first line has nothing before it, so its timing is fixed."""
    gaps = length - 1
    found = set(itertools.product(RACES, repeat=gaps) if length <= EXHAUSTIVE else ())
    for usual in (Timing.SAME, Timing.NEXT):
        for gap, timing in itertools.product(range(gaps), RACES):
            found.add((usual,) * gap + (timing,) + (usual,) * (gaps - gap - 1))
    found.add((Timing.REST,) * gaps)
    mix = random.Random(0)
    found.update(tuple(mix.choices(RACES, k=gaps)) for _ in range(MIXES))
    return sorted(
        ((Timing.SAME, *rest) for rest in found), key=lambda s: [t.name for t in s]
    )


def failures(agent_class: Any, lines: list[Line]) -> Iterator[Failure]:
    for schedule in schedules(len(lines)):
        problems = replay(agent_class, lines, schedule)
        if problems:
            yield Failure(schedule, problems)


def replay(agent_class: Any, lines: list[Line], schedule: Any) -> set[str]:
    """What is wrong with the host once the agent has seen it all."""
    with Host(agent_class) as host:
        _plug_earlier_rows(host, lines)
        late: list[str] = []

        def iterate() -> None:
            host.iterate()
            host.deliver(*late)
            late.clear()

        for line, timing in zip(lines, schedule):
            pending = [line]

            def happen(call: str = "details", pending: list[Line] = pending) -> None:
                if pending and call == "details":
                    _apply(host, pending[0])
                    text = monitor_line(*pending.pop())
                    # The pipe keeps its order: nothing overtakes a late line.
                    late.append(text) if late else host.deliver(text)

            if timing is Timing.LATE:
                _apply(host, line)
                late.append(monitor_line(*pending.pop()))
            elif timing is Timing.REST:
                iterate()
                host.settle(6)
            elif timing is not Timing.SAME:
                if timing is Timing.DURING:
                    host.server.before_call = happen
                iterate()
            happen()
        iterate()
        host.settle()
        # The recording may end before a delete that no agent need anticipate.
        for row in host.ovsdb.plugged():
            if not row.has_device:
                host.deliver(host.ovsdb.delete(row))
        host.settle()
        return host.problems()


def _plug_earlier_rows(host: Host, lines: list[Line]) -> None:
    """Wire the ports whose rows are older than the recording."""
    seen = set()
    spare = itertools.count(60000)
    for action, row, before in itertools.chain.from_iterable(map(_changes, lines)):
        if row.uuid not in seen and action in ("new", "delete"):
            vars(row).update(before)
            if action == "delete" and row.ofport in ([], [-1]):
                row.ofport = [next(spare)]
            _make_port(host, row)
            host.deliver(host.ovsdb.insert(row))
        seen.add(row.uuid)
    host.iterate(2)


def _changes(line: Line) -> Iterator[tuple[str, Row, dict[str, Any]]]:
    """Each change as its action, the row after it, and the columns' earlier values."""
    uuid, before = "", {}
    for row_id, action, name, ofport, external_ids in line:
        columns: dict[str, Any] = {}
        if ofport is not None:
            columns["ofport"] = [ofport] if isinstance(ofport, int) else ofport[1]
        if external_ids is not None:
            columns["external_ids"] = dict(external_ids[1])
        if action == "old":
            uuid, before = row_id, columns
        elif action == "new":
            yield action, Row(uuid, name, **columns), before
        else:
            yield action, Row(row_id, name, **columns), {}


def _apply(host: Host, line: Line) -> None:
    changes = list(_changes(line))
    rows = host.ovsdb.rows
    if any(action == "initial" for action, _row, _before in changes):
        # A restarted monitor lists all rows: the others went while it was dead.
        listed = {row.uuid for _action, row, _before in changes}
        for row in host.ovsdb.plugged():
            if row.uuid not in listed:
                host.ovsdb.delete(row)
    for action, row, _before in changes:
        _make_port(host, row)
        if action == "delete":
            host.ovsdb.delete(rows[row.uuid])
        elif row.uuid in rows:
            host.ovsdb.update(
                rows[row.uuid], ofport=row.ofport, external_ids=row.external_ids
            )
        else:
            host.ovsdb.insert(row)


def _make_port(host: Host, row: Row) -> None:
    """Each on a network of its own, so that a leaked local VLAN shows."""
    port_id, mac = map(row.external_ids.get, ("iface-id", "attached-mac"))
    if port_id and mac and port_id not in host.server.ports:
        host.server.create_port(port_id, mac, network=f"network of {port_id}")
