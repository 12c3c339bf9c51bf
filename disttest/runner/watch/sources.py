"""The files and folders that the rounds have read, and which of them have changed since."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from disttest.runner.protocol import file_notes
from disttest.runner.protocol.file_notes import DATA, FILE, IMPORT, MODULES, WROTE
from disttest.runner.suites.discovery import CONFIGURATION_FILES

_MODULE = (".py", ".so")
_YAML = (".yaml", ".yml")
_BACKUP = ("~", ".swp", ".swx", ".tmp", ".bak", ".orig", "___jb_tmp___", "___jb_old___")
_FOLDERS_SEARCHED = 50
_ROUNDS_OF_CHANGING_DATA = 3
"""Data that changes during this many rounds in a row is taken for output, or the rounds would never end."""


class FileNote(NamedTuple):
    """A process has used a path. `version` is a file's `version_of`, or the `names_in` a listed folder."""

    pid: int
    kind: str
    path: str
    version: Any


class Watched(NamedTuple):
    kind: str
    path: str


class Change(NamedTuple):
    path: str
    """The file, or the entry that a folder has gained or lost."""
    watched: Watched

    @property
    def is_source(self) -> bool:
        """Whether it is code or configuration, which people write and tests seldom do."""
        is_configuration = self.path.endswith(_YAML) and self.watched.kind == FILE
        return self.path.endswith(".py") or is_configuration or Path(self.path).name in CONFIGURATION_FILES


@dataclass
class _Round:
    """What the processes have noted since the round began."""

    notes: dict[int, list[FileNote]] = field(default_factory=dict)
    """The notes of each pid."""
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    contents: dict[str, bytes | None] = field(default_factory=dict)
    """The bytes, at its start, of the sources that the last round changed. A build may rewrite them alike."""


@dataclass
class Sources:
    """Holds, for each path, the version that the latest round saw. Whatever differs from it is a change.

    A version is taken before the path is read, so a save at any moment of a round shows afterwards.
    """

    trees: Collection[Path] = ()
    """The folders in which any new file counts. Elsewhere, as in /tmp, other programs come and go."""
    outputs: set[str] = field(default_factory=set)
    """The paths that disttest writes."""
    _own: dict[Watched, Any] = field(default_factory=dict)
    _libraries: dict[Watched, Any] = field(default_factory=dict)
    """What is installed, and all else that a kept template has read. A change calls for a new import."""
    _searched: set[Watched] = field(default_factory=set)
    """The top-level modules that the kept templates have asked for, found or not, and where they looked."""
    _outdated: list[str] = field(default_factory=list)
    _round: _Round = field(default_factory=_Round)
    _streaks: Counter[Watched] = field(default_factory=Counter)
    """For how many rounds in a row each path has changed during the round, with no write noted."""
    _rewritten: list[str] = field(default_factory=list)

    def add(self, notes: Iterable[FileNote]) -> None:
        for note in notes:
            self._round.notes.setdefault(note.pid, []).append(note)
            watched = Watched(note.kind, note.path)
            if note.kind == WROTE:
                self._round.written.add(note.path)
            elif note.kind == IMPORT or watched in self._libraries or not self._is_watched(watched):
                continue
            elif file_notes.is_installed(note.path) or file_notes.holds_packages(note.path):
                self._libraries[watched] = note.version
            elif note.kind != FILE:  # Keep a folder's first listing, since an import may have used that.
                self._own.setdefault(watched, note.version)
            elif note.path not in self._round.read:
                self._round.read.add(note.path)
                self._own[watched] = note.version

    def add_files(self, paths: Iterable[Path]) -> None:
        """Watch these files, which need not exist."""
        names = map(os.path.abspath, paths)
        self.add(FileNote(0, FILE, name, file_notes.version_of(name)) for name in names)

    def _is_watched(self, watched: Watched) -> bool:
        is_near = watched.kind != DATA or any(Path(watched.path).is_relative_to(tree) for tree in self.trees)
        return is_near and not self._is_output(watched.path)

    def _is_output(self, path: str) -> bool:
        is_ours = "/.disttest/" in f"{path}/" or "/.pytest_cache/" in f"{path}/"
        is_ours |= path.endswith("/v/cache/lastfailed")  # `cache_dir` may put it anywhere.
        return is_ours or _is_within(path, self.outputs)

    def changes(self, *, libraries: bool) -> list[Change]:
        """What has changed so far. With `libraries` this looks at thousands of files more."""
        watched = [*self._own.items(), *(self._libraries.items() if libraries else ())]
        found = (Change(path, each) for each, version in watched for path in _changed(each, version))
        return [change for change in found if not self._is_output(change.path)]

    def outdates_round(self, change: Change) -> bool:
        """Whether to restart the round. Data never causes that, since native code may have written it."""
        is_used = change.watched.kind != FILE or change.path in self._round.read
        return change.is_source and is_used and not self._is_by_tests(change) and self._is_still(change)

    def _is_still(self, change: Change) -> bool:
        """Whether it still counts as changed. The round may have read the file only after we looked."""
        return change.path in _changed(change.watched, self._own[change.watched])

    def _is_by_tests(self, change: Change) -> bool:
        contents = self._round.contents
        is_as_before = change.path in contents and contents[change.path] == _content_of(change.path)
        return is_as_before or _is_within(change.path, self._round.written)

    def end_round(self, kept: Collection[int]) -> list[str]:
        """Returns the files that now count as the tests' output. `kept` are the pids that live on."""
        for note in (note for pid in kept for note in self._round.notes.get(pid, ())):
            watched = Watched(note.kind, note.path)
            if note.kind in (IMPORT, MODULES):
                self._searched.add(watched)
            elif note.kind == FILE and watched in self._own:
                self._libraries[watched] = self._own.pop(watched)
        changes = self.changes(libraries=True)
        self._rewritten = [each.path for each in changes if each.is_source]
        unheard = {each: None for each in changes if not self._is_by_tests(each)}
        data = [each for each in unheard if not each.is_source]
        self._streaks = Counter({each.watched: self._streaks[each.watched] + 1 for each in data})
        restless = {each for each in data if self._streaks[each.watched] >= _ROUNDS_OF_CHANGING_DATA}
        self._accept(each for each in changes if each not in unheard or each in restless)
        return sorted(
            each.path for each in restless if self._streaks[each.watched] == _ROUNDS_OF_CHANGING_DATA
        )

    def begin_round(self) -> list[str]:
        """Accept all files as they are now. Returns the changes that outdate the libraries."""
        self._accept(self.changes(libraries=True))
        self._round = _Round(contents={path: _content_of(path) for path in self._rewritten})
        # Whatever still wants a missing file will ask for it again.
        self._own = {each: version for each, version in self._own.items() if version != file_notes.MISSING}
        outdated, self._outdated = self._outdated, []
        if outdated:
            self._libraries.clear()
            self._searched.clear()
        return outdated

    def concerns_libraries(self, change: Change) -> bool:
        """Whether it outdates the libraries, as does a new module by a name that they asked for."""
        module = Watched(IMPORT, os.path.basename(change.path).partition(".")[0])
        return change.watched in self._libraries or {change.watched, module} <= self._searched

    def _accept(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if self.concerns_libraries(change):
                self._outdated.append(change.path)
            watched = change.watched
            versions = self._libraries if watched in self._libraries else self._own
            if watched.kind == FILE:
                versions[watched] = file_notes.version_of(watched.path)
            else:
                versions[watched] ^= {os.path.basename(change.path)}


def _content_of(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


def _is_within(path: str, places: Collection[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


def _changed(watched: Watched, version: Any) -> Iterator[str]:
    kind, path = watched
    if kind == FILE:
        if file_notes.version_of(path) != version:
            yield path
        return
    for name in sorted(file_notes.names_in(path) ^ version):
        entry = os.path.join(path, name)
        if name in CONFIGURATION_FILES:
            yield entry
        elif name.startswith((".", "#")) or name.endswith(_BACKUP) or name == "__pycache__":
            continue
        elif (
            kind == DATA
            or file_notes.holds_packages(path)
            or name.endswith(_MODULE + _YAML)
            or _has_modules(entry)
        ):
            yield entry


def _has_modules(folder: str) -> bool:
    """Whether a new folder holds code. A removed one need not count, since its files show by themselves."""
    walk = islice(os.walk(folder), _FOLDERS_SEARCHED)
    return any(name.endswith(_MODULE) for _, _, names in walk for name in names)
