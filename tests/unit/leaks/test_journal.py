import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from neutron_ovs_fix.leaks import journal
from neutron_ovs_fix.reporting.status import Failure
from tests.unit.leaks.recorded import port_json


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
