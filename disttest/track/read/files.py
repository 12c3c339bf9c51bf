"""Find the reports in a file, a folder tree, a zip or a `.gz`, and read each within the limits."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO

from disttest.core.errors import InputError
from disttest.core.gc_pause import gc_paused
from disttest.core.result import Result, Run, reported_results
from disttest.report.journal import JOURNAL_NAME, read_journal
from disttest.report.runs import is_others_report
from disttest.track.read.dialects import read_folder
from disttest.track.read.junit import Document, JunitReader, OtherXml
from disttest.track.table import table_of

# These limits stop a decompression bomb.
SIZE_LIMIT = 8 * 2**30
EXPANSION_LIMIT = 200
"""An archive may unpack to this many times its size, or to `EXPANSION_FLOOR` if that is more."""
EXPANSION_FLOOR = 256 * 2**20
NESTING_LIMIT = 4

_CHUNK = 2**20
_SUFFIXES = (".xml", ".xml.gz", ".zip")


def read_run(path: Path) -> Run:
    """A journal's run. A test that passed, but was still due another attempt, counts as not run."""
    journal = read_journal(path)
    run = journal.run()

    def settled(result: Result) -> Result:
        if result.id not in journal.provisional or result.fails_run:
            return result
        return replace(result, outcome="not_run", reason="the run ended before this test's last attempt")

    return replace(run, results=tuple(map(settled, reported_results(run))))


@dataclass
class FileReader:
    """Reads paths as documents, and keeps the files that it opened and warnings about what it passed over."""

    details: bool
    as_retries: bool
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _allowance: int = 0
    """How much more the file on disk that is being read may unpack to."""

    @gc_paused()
    def documents(self, paths: Iterable[Path]) -> list[Document]:
        documents = []
        for path in paths:
            try:
                found = list(self._tree(path) if path.is_dir() else self._file(path, named=True))
            except OSError as error:
                raise InputError(f"cannot read {error.filename or path}: {error.strerror or error}") from None
            if not found:
                raise InputError(f"{path}: found no JUnit report and no disttest run in it")
            documents += found
        return documents

    def _tree(self, root: Path) -> Iterator[Document]:
        def fail(error: OSError) -> None:
            raise error

        visited = set()
        for folder, folders, files in os.walk(root, onerror=fail, followlinks=True):
            real = os.path.realpath(folder)
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = _in_order(name for name in folders if name not in (".git", "__MACOSX"))
            if JOURNAL_NAME in files:
                folders.clear()  # The rest of a run's folder only repeats its journal.
                yield self._journal(Path(folder, JOURNAL_NAME), folder)
                self.warnings += (
                    f"{path} lies in the folder of a run, and was passed over; name it too if it should count"
                    for path in (Path(folder, name) for name in _in_order(filter(_may_be_report, files)))
                    if is_others_report(path)
                )
                continue
            for name in _in_order(filter(_may_be_report, files)):
                yield from self._file(Path(folder, name), named=False)

    def _file(self, path: Path, *, named: bool) -> Iterator[Document]:
        self.files.append(path)
        size = path.stat().st_size
        _check_size(size, str(path))
        self._allowance = max(EXPANSION_FLOOR, EXPANSION_LIMIT * size)
        with path.open("rb") as file:
            if file.peek(16).startswith(b'{"journal"') and path.is_file():
                yield self._journal(path, str(path))
            else:
                yield from self._stream(file, str(path), Path(os.path.abspath(path)).parts, 0, named)

    def _stream(
        self, file: IO[bytes], name: str, place: tuple[str, ...], nesting: int, named: bool
    ) -> Iterator[Document]:
        """Contents decide what a file is, since CI renames artifacts. `place` is its unpacked path."""
        if nesting > NESTING_LIMIT:
            raise InputError(f"{name}: archives are nested deeper than the limit of {NESTING_LIMIT}")
        start = file.peek(512)[:512]  # type: ignore[attr-defined]
        if start.startswith(b"PK"):
            yield from self._zip(file, name, place, nesting)
        elif start.startswith(b"\x1f\x8b"):
            try:
                with gzip.open(file) as inner:
                    yield from self._stream(inner, name, place, nesting + 1, named)  # type: ignore[arg-type]
            except (gzip.BadGzipFile, zlib.error, EOFError) as error:
                raise InputError(f"{name}: damaged gzip file: {error}") from None
        elif start[257:262] == b"ustar":
            raise InputError(f"{name} is a tar archive; unpack it, and give the folder")
        elif named and not start:
            raise InputError(f"{name}: not JUnit XML: the file is empty")
        else:
            reader = JunitReader(name, read_folder(place[:-1]), self.details, self.as_retries)
            try:
                yield from reader.read(self._chunks(file, name, unpacked=nesting > 0), named)
            except OtherXml as error:
                if named:
                    raise
                self.warnings.append(f"{error}; passed over")

    def _chunks(self, file: IO[bytes], name: str, *, unpacked: bool) -> Iterator[bytes]:
        size, chunk = 0, bytearray()
        with suppress(EOFError):
            # Unlike `read`, this loses nothing that came before the cut in a truncated `.gz`.
            while part := file.read1(_CHUNK):  # type: ignore[attr-defined]
                size += len(part)
                _check_size(size, name)
                if unpacked:
                    self._allowance -= len(part)
                    self._check_expansion(0, name)
                chunk += part
                if len(chunk) >= _CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
        yield bytes(chunk)

    def _check_expansion(self, size: int, name: str) -> None:
        if size > self._allowance:
            raise InputError(
                f"{name}: the archive unpacks to more than the limit of {EXPANSION_LIMIT} times its size; "
                "if you trust it, unpack it and give the folder"
            )

    def _zip(self, file: IO[bytes], name: str, place: tuple[str, ...], nesting: int) -> Iterator[Document]:
        import tempfile
        import zipfile

        try:
            with tempfile.TemporaryDirectory() as scratch:
                if nesting or not file.seekable():
                    file = self._copy(file, name, Path(scratch, "archive")).open("rb")
                with file, zipfile.ZipFile(file) as archive:
                    # Members are opened by their entries, since two can have one name.
                    order = {member: at for at, member in enumerate(_wanted(archive.namelist()))}
                    members = [member for member in archive.infolist() if member.filename in order]
                    members.sort(key=lambda member: order[member.filename])
                    self._check_expansion(sum(member.file_size for member in members), name)
                    for member in members:
                        inside = f"{name}!{member.filename}"
                        parts = _member_path(member.filename).parts
                        _check_size(member.file_size, inside)
                        with archive.open(member) as stream:
                            if parts[-1] == JOURNAL_NAME:
                                copy = self._copy(stream, inside, Path(scratch, JOURNAL_NAME))
                                yield self._journal(copy, inside)
                            else:
                                where = (*place[:-1], PurePosixPath(place[-1]).stem, *parts)
                                yield from self._stream(stream, inside, where, nesting + 1, named=False)
        except InputError:
            raise
        # Each method of compression has errors of its own, and Python adds methods.
        except Exception as error:
            raise InputError(f"{name}: cannot read the zip file: {error}") from None

    def _copy(self, stream: IO[bytes], name: str, target: Path) -> Path:
        with target.open("wb") as file:
            file.writelines(self._chunks(stream, name, unpacked=True))
        return target

    def _journal(self, path: Path, name: str) -> Document:
        self.files.append(path)
        try:
            run = read_run(path)
        except InputError as error:
            if name.startswith(str(path.parent)):
                raise
            raise InputError(str(error).replace(str(path), name)) from None
        table = table_of(run.results, details=self.details)
        return Document(name, {"": table}, runs=[replace(run, results=())], timestamp=run.info.started)


def _check_size(size: int, name: str) -> None:
    if size > SIZE_LIMIT:
        raise InputError(f"{name} is larger than the limit of {SIZE_LIMIT >> 30} GiB for one file")


def _may_be_report(name: str) -> bool:
    # macOS adds a `._name` file of metadata beside each file that it archives.
    return name.lower().endswith(_SUFFIXES) and not name.startswith("._")


def _member_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _wanted(names: Iterable[str]) -> list[str]:
    """The members of a zip that would be read if it were unpacked."""
    paths = {name: _member_path(name) for name in names if not name.endswith("/")}
    runs = {path.parent for path in paths.values() if path.name == JOURNAL_NAME}

    def wanted(path: PurePosixPath) -> bool:
        if path.name == JOURNAL_NAME:
            return runs.isdisjoint(path.parent.parents)
        return _may_be_report(path.name) and runs.isdisjoint(path.parents)

    return _in_order(name for name, path in paths.items() if wanted(path))


def _in_order(names: Iterable[str]) -> list[str]:
    """Sorted so that `attempt-10` follows `attempt-9`."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda run: run[0].zfill(20), name), name))
