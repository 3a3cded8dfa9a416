"""Find each host's files: those named, and those in folders and archives."""

from __future__ import annotations

import bz2
import collections
import contextlib
import functools
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import (
    IO,
    Any,
    Callable,
    ContextManager,
    Iterable,
    Iterator,
    NamedTuple,
    cast,
)

from neutron_ovs_fix.commands.audit.read.text import dumps
from neutron_ovs_fix.commands.output.status import Failure

STDIN = "-"
#: Of an archive with all its logs. Only the dumps in it are kept in memory.
MAX_UNPACKED = 16 << 30
#: What reading a file or a damaged archive may raise.
READ_ERRORS = (OSError, EOFError, tarfile.TarError, zlib.error, lzma.LZMAError)

#: Of a long output sos keeps only the end, under this name and behind a link.
TAILED = ".tailed"
_UNPACK: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SUFFIX = r"(?:\.(?:tailed|gz|bz2|xz))?"
# sos names each file after its command.
SOS_FLOWS = re.compile(
    rf"ovs-ofctl_(?:-O_\w{{1,12}}_|-t_\d{{1,4}}_){{0,2}}dump-flows_(.+?){_SUFFIX}"
)
_SOS_PORTS = re.compile(
    r"(?:ovs-vsctl_(?:.*_)?(?:show|list_(?:interface|port|bridge|qos|queue))"
    rf"|ovs-ofctl_(?:.*_)?show_.+|ovsdb-client_(?:.*_)?dump){_SUFFIX}",
    re.I,
)
_SOS_COMMANDS, _SOS_STRINGS, _SOS_PLUGIN = "sos_commands", "sos_strings", "openvswitch"
_PACKED = re.compile(r"\.(?:tar(?:\.(?:gz|bz2|xz))?|t[gx]z|tbz2?)$", re.I)
#: To go back in a packed archive is to unpack it again from its start.
_MAX_REWINDS = 8
_MAX_NESTING = 1


class File(NamedTuple):
    #: What messages call it.
    name: str
    size: int
    open: Callable[[], ContextManager[Any]]
    #: When it was last written, in seconds of the epoch. A pipe has no such time.
    written: float | None = None

    @property
    def base(self) -> str:
        return self.name.rpartition("/")[2]


class Group(NamedTuple):
    """The files of one folder. Those of an archive can be read only until the next."""

    name: str
    files: list[File]
    #: They are named after their commands, and were collected together.
    is_a_report: bool = False
    failure: Failure | None = None


def cannot_read(name: str, error: Exception) -> Failure:
    return Failure(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}")


def unpacked(file: File, stream: IO[bytes]) -> ContextManager[Any]:
    unpack = _UNPACK.get(PurePosixPath(file.name).suffix, contextlib.nullcontext)
    return cast("ContextManager[Any]", unpack(stream))


def is_a_single_file(path: str) -> bool:
    return path == STDIN or not (os.path.isdir(path) or _is_packed(path))


def single_file(path: str) -> File:
    if path == STDIN:
        stdin = functools.partial(contextlib.nullcontext, sys.stdin.buffer)
        return File("(standard input)", 0, stdin)
    if os.path.realpath(path).endswith(TAILED):
        path = os.path.realpath(path)
    opener = functools.partial(open, path, "rb")
    if not os.path.isfile(path):
        return File(path, 0, opener)
    return File(path, os.path.getsize(path), opener, os.path.getmtime(path))


def groups(path: str) -> Iterator[Group]:
    """Of a folder, with all that is below it, or of an archive."""
    try:
        if os.path.isdir(path):
            yield from _of_folder(Path(path))
        else:
            with open(path, "rb") as stream:
                yield from _of_archive(path, stream, 0)
    except READ_ERRORS as error:
        yield Group(_host_name(path), [], failure=cannot_read(path, error))


def _is_packed(path: str) -> bool:
    if not os.path.isfile(path):
        return False  # What is read from a pipe here would be lost.
    with contextlib.suppress(*READ_ERRORS), tarfile.open(path, "r|*") as archive:
        return archive.next() is not None
    return bool(_PACKED.search(path))


def _host_name(path: str) -> str:
    return _PACKED.sub("", os.path.basename(os.path.abspath(path)))


def _of_folder(folder: Path) -> Iterator[Group]:
    name = _host_name(str(folder))
    if (folder / _SOS_COMMANDS).is_dir():
        paths = sorted((folder / _SOS_COMMANDS / _SOS_PLUGIN).glob("*"))
        yield _report(name, [single_file(str(path)) for path in paths])
        return
    paths = sorted(path for path in folder.iterdir() if path.name[0] != ".")
    files = [
        single_file(str(p)) for p in paths if p.is_file() and not _is_packed(str(p))
    ]
    if files:
        yield _group(name, files)
    for path in paths:
        if path.is_symlink() and path.is_dir():
            # A link to any other folder may lead in a circle.
            if (path / _SOS_COMMANDS).is_dir():
                yield from groups(str(path))
        elif not is_a_single_file(str(path)):
            yield from groups(str(path))


def _group(name: str, files: list[File]) -> Group:
    if any(SOS_FLOWS.fullmatch(file.base) for file in files):
        return _report(name, files)
    return Group(name, files)


def _report(name: str, files: Iterable[File]) -> Group:
    patterns = SOS_FLOWS, _SOS_PORTS
    chosen = [file for file in files if any(p.fullmatch(file.base) for p in patterns)]
    if not any(SOS_FLOWS.fullmatch(file.base) for file in chosen):
        message = f"{name} has no ovs-ofctl_dump-flows_* file, as a sosreport does."
        return Group(name, [], True, Failure(message))
    return Group(name, chosen, True)


class _Archive:
    def __init__(self, name: str, tar: tarfile.TarFile) -> None:
        self._name, self._tar = name, tar
        self._position = self._rewinds = 0
        #: In the archive's order, which is the cheap one to read them in.
        self.files: list[tuple[PurePosixPath, File]] = []
        for member in tar:
            if member.offset_data + member.size > MAX_UNPACKED:
                limit = MAX_UNPACKED >> 30
                raise tarfile.ReadError(f"it unpacks to more than {limit} GiB")
            if member.isfile():
                path = PurePosixPath(member.name)
                opener = functools.partial(self._open, member)
                file = File(f"{name}/{path}", member.size, opener, member.mtime)
                self.files.append((path, file))

    def _open(self, member: tarfile.TarInfo) -> Any:
        self._rewinds += member.offset < self._position
        self._position = member.offset
        if self._rewinds > _MAX_REWINDS:
            raise Failure(f"{self._name} mixes its hosts' files. Unpack it first.")
        return self._tar.extractfile(member)


def _of_archive(name: str, stream: IO[bytes], depth: int) -> Iterator[Group]:
    with tarfile.open(fileobj=stream) as tar:
        files = _Archive(name, tar).files
        reports = {
            PurePosixPath(*path.parts[: path.parts.index(_SOS_COMMANDS)])
            for path, _file in files
            if _SOS_COMMANDS in path.parts
        }
        found: dict[PurePosixPath, list[File]] = collections.defaultdict(list)
        for path, file in files:
            report = next(filter(reports.__contains__, path.parents), None)
            if report is None and not path.name.startswith("."):
                found[path if _PACKED.search(path.name) else path.parent].append(file)
            elif report is not None:
                ours = (
                    report / top / _SOS_PLUGIN for top in (_SOS_COMMANDS, _SOS_STRINGS)
                )
                found[report] += [file] * (path.parent in ours)
        for path, members in found.items():
            host = _host_name(path.name or name)
            if path in reports:
                yield _report(host, members)
            elif not _PACKED.search(path.name):
                yield _group(host, members)
            elif depth < _MAX_NESTING:
                yield from _of_packed_member(members[0], depth + 1)


def _of_packed_member(file: File, depth: int) -> Iterator[Group]:
    """`sos collect` delivers an archive of the hosts' archives."""
    try:
        if file.size > dumps.MAX_BYTES:
            raise tarfile.ReadError("it is too large to read in place: unpack it first")
        with file.open() as stream:
            yield from _of_archive(file.name, io.BytesIO(stream.read()), depth)
    except READ_ERRORS as error:
        yield Group(_host_name(file.name), [], failure=cannot_read(file.name, error))
