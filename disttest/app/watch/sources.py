"""The files and folders that the rounds have read, and which of them have changed since."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from disttest.config.pytest_ini import CONFIGURATION_FILES
from disttest.runner.rounds import Note
from disttest.worker.compat import reading
from disttest.worker.compat.reading import DATA, FILE, IMPORT, MODULES, WROTE

_MODULE = (".py", ".so")
_SOURCE = (*_MODULE, ".yaml", ".yml")
_BACKUP = ("~", ".swp", ".swx", ".tmp", ".bak", ".orig", "___jb_tmp___", "___jb_old___")
_FOLDERS_SEARCHED = 50
# A user may well save during a few rounds in a row, but mostly saves code.
_ROUNDS_OF_CHANGING_DATA = 3
_ROUNDS_OF_CHANGING_SOURCE = 10


class Watched(NamedTuple):
    kind: str
    path: str


class Change(NamedTuple):
    path: str
    """The file, or the entry that a folder has gained or lost."""
    watched: Watched


def is_source(path: str) -> bool:
    """People write these, and tests seldom do."""
    return path.endswith(_SOURCE) or os.path.basename(path) in CONFIGURATION_FILES


@dataclass
class Sources:
    """Holds, for each path, the version that the latest round saw. Whatever differs from it is a change.

    A version is taken before the path is read, so a save at any moment of a round shows afterwards.
    """

    trees: Collection[Path] = ()
    """Only in these does any new file count. Elsewhere, as in /tmp, other programs come and go."""
    outputs: set[str] = field(default_factory=set)
    """What disttest writes."""
    _own: dict[Watched, Any] = field(default_factory=dict)
    _libraries: dict[Watched, Any] = field(default_factory=dict)
    """What is installed, and all else that a kept template has read. A change calls for a new import."""
    _looked_for: set[str] = field(default_factory=set)
    """The top-level modules that the kept templates have asked for, found or not."""
    _notes: dict[int, list[Note]] = field(default_factory=dict)
    """Of this round, by process."""
    _written: set[str] = field(default_factory=set)
    _outdated: list[str] = field(default_factory=list)
    _streaks: Counter[Watched] = field(default_factory=Counter)
    """For how many rounds in a row each has changed during the round."""

    def add(self, notes: Iterable[Note]) -> None:
        for note in notes:
            self._notes.setdefault(note.pid, []).append(note)
            if note.kind == WROTE:
                self._written.add(note.path)
            elif note.kind != IMPORT and self._is_watched(note):
                is_library = reading.is_installed(note.path) or reading.holds_packages(note.path)
                watched = Watched(note.kind, note.path)
                if watched not in self._libraries:
                    (self._libraries if is_library else self._own).setdefault(watched, note.version)

    def add_files(self, paths: Iterable[Path]) -> None:
        """They need not exist."""
        names = map(os.path.abspath, paths)
        self.add(Note(0, FILE, name, reading.version_of(name)) for name in names)

    def _is_watched(self, note: Note) -> bool:
        is_near = note.kind != DATA or any(Path(note.path).is_relative_to(tree) for tree in self.trees)
        return is_near and not self._is_output(note.path)

    def _is_output(self, path: str) -> bool:
        return "/.disttest/" in f"{path}/" or _is_within(path, self.outputs)

    def read_by(self, pid: int) -> list[str]:
        """In this round."""
        return [note.path for note in self._notes.get(pid, ()) if note.kind == FILE and note.version]

    def changes(self, *, libraries: bool) -> list[Change]:
        """With `libraries` it looks at thousands of files more."""
        watched = [*self._own.items(), *(self._libraries.items() if libraries else ())]
        return [Change(path, each) for each, version in watched for path in _changed(each, version)]

    def edits(self, changes: Iterable[Change]) -> list[Change]:
        """Those that are not the doing of the tests or of disttest. Add the latest notes first."""
        return [
            each
            for each in changes
            if not (self._is_output(each.path) or _is_within(each.path, self._written))
            and self._streaks[each.watched] < _patience(each.path)
        ]

    def end_round(self, kept: Collection[int]) -> list[str]:
        """Returns the paths that it has just begun to take for the tests' own output."""
        for note in (note for pid in kept for note in self._notes.get(pid, ())):
            watched = Watched(note.kind, note.path)
            if note.kind == IMPORT:
                self._looked_for.add(note.path)
            elif note.kind == FILE and watched in self._own:
                self._libraries[watched] = self._own.pop(watched)
        changes = self.changes(libraries=True)
        restless = self.edits(changes)
        self._streaks = Counter({each.watched: self._streaks[each.watched] + 1 for each in changes})
        edits = set(self.edits(changes))
        # A folder may have gained both an edit and an output, and then keeps the difference.
        self._accept([each for each in changes if each not in edits])
        self._streaks = Counter(
            {
                each.watched: self._streaks[each.watched]
                for each in changes
                if not (self._is_output(each.path) or _is_within(each.path, self._written))
            }
        )
        self._notes.clear()
        self._written.clear()
        return [each.path for each in restless if each not in edits]

    def begin_round(self) -> list[str]:
        """Take all as it now is. Returns the changes for which the libraries must be imported again."""
        self._accept(self.changes(libraries=True))
        # Whatever still wants a missing file will ask for it again.
        self._own = {each: version for each, version in self._own.items() if version is not None}
        outdated, self._outdated = self._outdated, []
        if outdated:
            self._libraries.clear()
            self._looked_for.clear()
        return outdated

    def concerns_libraries(self, change: Change) -> bool:
        """A new module may also hide one of theirs, or be one that they missed."""
        module = os.path.basename(change.path).partition(".")[0]
        return change.watched in self._libraries or (
            change.watched.kind == MODULES
            and module in self._looked_for
            and Watched(FILE, change.watched.path) in self._libraries  # It is on their `sys.path`.
        )

    def _accept(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if self.concerns_libraries(change):
                self._outdated.append(change.path)
            watched = change.watched
            versions = self._libraries if watched in self._libraries else self._own
            if watched.kind == FILE:
                versions[watched] = reading.version_of(watched.path)
            else:
                versions[watched] ^= {os.path.basename(change.path)}


def _patience(path: str) -> int:
    return _ROUNDS_OF_CHANGING_SOURCE if is_source(path) else _ROUNDS_OF_CHANGING_DATA


def _is_within(path: str, places: Collection[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


def _changed(watched: Watched, version: Any) -> Iterator[str]:
    kind, path = watched
    if kind == FILE:
        if reading.version_of(path) != version:
            yield path
        return
    for name in sorted(reading.names_in(path) ^ version):
        entry = os.path.join(path, name)
        if name in CONFIGURATION_FILES:
            yield entry
        elif name.startswith((".", "#")) or name.endswith(_BACKUP) or name == "__pycache__":
            continue
        elif kind == DATA or reading.holds_packages(path) or is_source(name) or _has_modules(entry):
            yield entry


def _has_modules(folder: str) -> bool:
    """One that has gone has taken along the files that were read in it, which show by themselves."""
    walk = islice(os.walk(folder), _FOLDERS_SEARCHED)
    return any(name.endswith(_MODULE) for _, _, names in walk for name in names)
