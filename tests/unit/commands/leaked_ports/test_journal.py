import json
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from neutron_ovs_fix.commands.leaked_ports import journal
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.leaked_ports.recorded import port_json

#: Each was written by that commit's own command, against real Nova and Neutron.
#: Never edit them.
FIRST_RELEASES = Path(__file__).with_name("journal-c6f5a08.jsonl")
BOTH_VERSIONS = Path(__file__).with_name("journal-38f9dc7.jsonl")


def append(path, **changes):
    journal.append(path, "delete", "leaked", "Because.", port_json(**changes))


def test_the_stored_format(tmp_path):
    path = tmp_path / "new" / "journal"
    append(path, name="two\nlines\u2028")
    (line,) = path.read_text().splitlines()
    entry = json.loads(line)
    assert entry.pop("time").endswith("Z")
    assert entry == {
        "version": 1,
        "action": "delete",
        "verdict": "leaked",
        "evidence": "Because.",
        "port": port_json(name="two\nlines\u2028"),
    }
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("length", [3, 100])
def test_a_torn_line_does_not_spoil_the_next(length, tmp_path):
    path = tmp_path / "journal"
    append(path)
    path.write_text(path.read_text()[:length])
    append(path, id="a")
    append(path, id="b")
    _, *lines = path.read_text().splitlines()
    assert [json.loads(line)["port"]["id"] for line in lines] == ["a", "b"]


def test_writers_at_once(tmp_path):
    path = tmp_path / "journal"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: append(path, id=n, name="x" * 50000), range(20)))
    ids = [json.loads(line)["port"]["id"] for line in path.read_text().splitlines()]
    assert sorted(ids) == list(range(20))


@pytest.mark.parametrize("content", ["clouds:\n", "\nclouds:\n"])
def test_another_file_is_left_alone(content, tmp_path):
    path = tmp_path / "clouds.yaml"
    path.write_text(content)
    with pytest.raises(Failure, match="not a journal"):
        append(path)
    assert path.read_text() == content


def read(path):
    return journal.read(path, lambda entry: True)


def test_the_first_releases_journal_is_read_whole_and_appended_to(tmp_path):
    path = tmp_path / "journal"
    path.write_bytes(FIRST_RELEASES.read_bytes())
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    append(path)
    assert path.read_bytes().startswith(FIRST_RELEASES.read_bytes())
    *old, new = read(path).entries
    assert [entry.action for entry in old] == ["delete", "delete", "detach"]
    assert [entry.fields for entry in old] == [line["port"] for line in lines]
    assert new.fields == port_json()


def test_a_journal_of_both_versions_is_read_whole():
    lines = [json.loads(line) for line in BOTH_VERSIONS.read_text().splitlines()]
    assert [line["version"] for line in lines] == [1, 1, 1, 2]
    entries = read(BOTH_VERSIONS).entries
    assert [entry.fields for entry in entries] == [line["port"] for line in lines]
    assert entries[0].floating_ips == lines[0]["floating_ips"]
    assert entries[1].port_forwardings == lines[1]["port_forwardings"]
    assert entries[3].bindings == lines[3]["bindings"]


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        lambda data: data.rstrip(),
        lambda data: data + bytes(100),
        lambda data: b"\n".join(
            json.dumps(json.loads(line), sort_keys=True).encode()
            for line in data.splitlines()
        ),
    ],
)
def test_a_journal_that_was_saved_again(resave, tmp_path):
    path = tmp_path / "journal"
    path.write_bytes(resave(FIRST_RELEASES.read_bytes()))
    assert read(path) == read(FIRST_RELEASES)
    append(path, id="new")
    *old, new = read(path).entries
    assert (old, new.port.id) == (read(FIRST_RELEASES).entries, "new")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda line: line.replace('"version": 1', '"version": 9'), "has version 9"),
        (lambda line: line.replace('"delete"', '"shred"'), "unknown action 'shred'"),
        (lambda line: line.replace('"mac_address"', '"mac"'), "key 'mac_address'"),
        (lambda line: line.replace('"time": "', '"time": "x'), "isoformat"),
        (lambda line: line.replace('"fa:16', '"xx:16'), "EUI"),
        (lambda line: line.replace('"198.51', '"198.510'), "198.510"),
        (lambda line: f"[{line}]", "the shape"),
        (lambda line: "[" * 10**6, "the shape"),
        (lambda line: line[:-1] + ",}", "goes wrong at column"),
        (lambda line: line + ",", "goes wrong at column"),
        (lambda line: "Scanned 3 ports", "one JSON object on each line"),
    ],
)
def test_a_bad_line_is_named_and_costs_no_other(spoil, reason, tmp_path):
    path = tmp_path / "journal"
    append(path)
    good = path.read_text().strip()
    path.write_text("\n".join([good[:50], spoil(good), good]))
    reading = read(path)
    assert (len(reading.entries), reading.torn) == (1, [1])
    assert list(reading.unreadable) == [2]
    assert reason in reading.unreadable[2]

    path.write_text(spoil(good))
    with pytest.raises(Failure, match=f"Line 1: .*{reason}"):
        read(path)


def test_a_line_can_break_off_anywhere(tmp_path):
    path = tmp_path / "journal"
    line = FIRST_RELEASES.read_text().splitlines()[0]
    path.write_text("\n".join(line[:length] for length in range(1, len(line))))
    assert read(path) == journal.Reading(torn=list(range(1, len(line))))


def test_a_line_without_an_end(tmp_path):
    path = tmp_path / "disk.img"
    with path.open("wb") as file:
        file.truncate(2**28)
    for use in (read, append):
        with pytest.raises(Failure, match="line of more than 64 MiB"):
            use(path)
    assert path.stat().st_size == 2**28


def test_another_file_is_not_read_to_its_end(tmp_path):
    path = tmp_path / "syslog"
    path.write_bytes(b"a line of a log\n" * 10**4 + b"\xff")
    with pytest.raises(Failure, match="No line"):
        read(path)


def test_a_file_that_is_not_utf_8(tmp_path):
    path = tmp_path / "journal"
    path.write_text(FIRST_RELEASES.read_text(), encoding="utf-16")
    with pytest.raises(Failure, match="not UTF-8"):
        read(path)


def test_only_a_bindings_line_is_closed_to_readers_of_version_1(tmp_path):
    path = tmp_path / "journal"
    bindings = [{"host": "a"}]
    journal.append(path, "delete-binding", "review", "", port_json(), bindings=bindings)
    append(path)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [line["version"] for line in lines] == [2, 1]
    assert [entry.bindings for entry in read(path).entries] == [bindings, []]
