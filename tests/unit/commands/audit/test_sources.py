"""Sosreports as they are delivered, and many hosts in one run."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import weakref

import pytest

from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.audit.read import saved, sources
from neutron_ovs_fix.commands.audit.read.text import dumps
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.audit.hosts import (
    BR_INT,
    HEALTHY,
    INTERFACES,
    LEAKING,
    read,
    summary,
)

EXPECTED = summary(read(LEAKING))


def report(folder, host=LEAKING):
    shutil.copytree(host, folder / "sos_commands" / "openvswitch")
    (folder / "var/log").mkdir(parents=True)
    (folder / "var/log/wtmp").write_bytes(bytes(100))
    return folder


def pack(folder, compression="gz"):
    path = folder.with_name(f"{folder.name}.tar{compression and '.'}{compression}")
    with tarfile.open(path, f"w:{compression}") as archive:
        archive.add(folder, folder.name)
    shutil.rmtree(folder)
    return path


def results(*paths):
    return {
        name: str(found) if isinstance(found, Failure) else summary(found)
        for name, found in saved.hosts(list(map(str, paths)))
    }


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_a_packed_report_is_read_in_place(tmp_path, compression):
    archive = pack(report(tmp_path / "sosreport-a"), compression)
    assert results(archive) == {"sosreport-a": EXPECTED}
    assert list(tmp_path.iterdir()) == [archive]


def test_reports_below_a_folder_or_in_one_archive(tmp_path):
    case = tmp_path / "case"
    report(case / "unpacked" / "a")
    pack(report(case / "b", HEALTHY[0]))
    assert results(case) == results(pack(case)) == {"a": EXPECTED, "b": []}


def test_the_hosts_that_a_remote_shell_has_interleaved(tmp_path):
    def lines(host):
        text = "".join((host / name).read_text() for name in (BR_INT, INTERFACES))
        return enumerate(f"{host.name}: {line}\n" for line in text.splitlines())

    hosts = LEAKING, HEALTHY[0]
    mixed = sorted(line for host in hosts for line in lines(host))
    (tmp_path / "out").write_text("".join(line for _number, line in mixed))
    assert results(tmp_path / "out") == {
        host.name: summary(read(host / BR_INT, host / INTERFACES)) for host in hosts
    }


def test_the_limit_is_on_the_unpacked_bytes(tmp_path, monkeypatch):
    archive = pack(report(tmp_path / "a"), "xz")
    monkeypatch.setattr(dumps, "MAX_BYTES", 2 * archive.stat().st_size)
    assert "larger than" in results(archive)["a"]
    monkeypatch.setattr(sources, "MAX_UNPACKED", 2 * archive.stat().st_size)
    assert "unpacks to more" in results(archive)["a"]


def test_an_archive_that_is_cut_short_is_named(tmp_path):
    archive = pack(report(tmp_path / "a"))
    archive.write_bytes(archive.read_bytes()[:-2000])
    found = results(archive, LEAKING)
    assert found["a"].startswith(f"Cannot read {archive}")
    assert found["leaking"] == EXPECTED


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    flows = report(tmp_path / "a") / "sos_commands/openvswitch" / BR_INT
    flows.unlink()
    flows.symlink_to(LEAKING / BR_INT)
    assert "integration bridge" in read(pack(tmp_path / "a")).damage[0]


@pytest.mark.parametrize(
    ("module", "suffix"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")]
)
def test_a_packed_file_is_read_wherever_it_is(tmp_path, module, suffix):
    folder = shutil.copytree(LEAKING, tmp_path / "a")
    packed = folder / f"{BR_INT}.{suffix}"
    packed.write_bytes(module.compress((folder / BR_INT).read_bytes()))
    (folder / BR_INT).unlink()
    rows = LEAKING / INTERFACES
    assert summary(read(packed, rows)) == summary(read(LEAKING / BR_INT, rows))
    assert results(folder) == results(pack(folder)) == {"a": EXPECTED}


@pytest.mark.parametrize("deliver", [lambda folder: folder, pack])
@pytest.mark.parametrize("name", [BR_INT, INTERFACES])
@pytest.mark.parametrize("is_linked", [True, False])
def test_an_output_of_which_sos_has_kept_the_end(tmp_path, deliver, name, is_linked):
    """Early releases of sos leave no link, and so no mark."""
    folder = report(tmp_path / "a", HEALTHY[0])
    file = folder / "sos_commands/openvswitch" / name
    end = "".join(file.read_text().splitlines(keepends=True)[100:])[20:]
    if is_linked:
        file.unlink()
        file.symlink_to(f"../../sos_strings/openvswitch/{name}.tailed")
        file.resolve().parent.mkdir(parents=True)
    file.write_text(end)
    snapshot = read(deliver(folder))
    assert not survey(snapshot)
    words = "truncated" if is_linked or name == BR_INT else "`list Interface` does not"
    assert words in str(snapshot.damage)


def test_a_host_is_forgotten_when_the_next_is_read():
    hosts = saved.hosts([str(LEAKING), *map(str, HEALTHY)])
    first = weakref.ref(next(hosts).snapshot)
    next(hosts)
    assert first() is None
