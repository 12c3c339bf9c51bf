"""What a project's files say about its tests today: skiplists, owners, notes and the skips in the source."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from disttest.core.project import Project
from disttest.core.roots import Roots
from disttest.core.skiplists import SkipIndex
from disttest.track.gap_notes import gap_notes_of
from disttest.track.owners import Owners
from disttest.track.table import Scope, Test

Facts = Mapping[str, Any]
"""A machine's facts, or as few of them as are known."""
AT_ONCE = "returns at once, and so tests nothing"
EARLY = "returns early, and so tests less than on the reference"


class EarlyReturn(NamedTuple):
    """A `return` by which a test passes on a machine without running its code. The history stores these."""

    message: str
    """The reason for the skip that such a pass counts as."""
    place: str
    condition: str
    is_certain: bool
    """False where the machine's facts do not decide the condition."""


Returns = Mapping[Test, Sequence[EarlyReturn]]


def counting_return(own: Iterable[EarlyReturn], reference: Iterable[EarlyReturn]) -> EarlyReturn | None:
    """The one that may turn a pass into a skip. One that the reference takes too must come at once."""
    shared = {each.condition for each in reference if each.is_certain}
    found = (e for e in own if e.condition not in shared or (e.is_certain and e.message == AT_ONCE))
    return max(found, key=lambda each: (each.is_certain, each.message == AT_ONCE), default=None)


class SkipLine(NamedTuple):
    """The line of the source that skipped a test."""

    place: str
    issue: str | None
    is_need: bool
    """It only says what the test needs, and singles out no platform."""


class SourceReader(Protocol):
    """Reads the tests' own code. `path` is the test's file in this checkout."""

    def may_return_early(self, path: Path) -> bool: ...

    def early_returns(self, path: Path, test: Test, facts: Facts) -> list[EarlyReturn]:
        """Those that the test takes, or may take, on a machine with these facts."""

    def skip_line(self, path: Path, test: Test, message: str, facts: Facts) -> SkipLine | None: ...


OpenSource = Callable[[Project, Sequence[Path]], SourceReader]


class SourceFiles:
    """The files of a project's tests. Ids may also start from the folders `roots`."""

    def __init__(self, project: Project, open_source: OpenSource, roots: Iterable[Path] = ()) -> None:
        self._project, self._open_source = project, open_source
        self.owners = Owners(project.root, [*project.suite_roots(), *roots])

    @cached_property
    def source(self) -> SourceReader:
        """Opened on use, since reports are often compared far from their tests."""
        return self._open_source(self._project, self.owners.roots)

    def python_file(self, file: str) -> Path | None:
        return self.owners.find(file) if file.endswith(".py") else None

    def from_project(self, file: str) -> str:
        """The file of an id as a path from the project's folder, if it is found."""
        return os.path.relpath(path, self._project.root) if (path := self.python_file(file)) else file

    def early_returns(
        self,
        tests: Mapping[Scope, Iterable[str]],
        facts: Facts,
        own_test: Callable[[Test], Test] = lambda test: test,
    ) -> Iterator[tuple[Test, list[EarlyReturn]]]:
        """The tests that have any on a machine. `own_test` gives the spelling that names a test's file."""
        for scope, names in tests.items():
            path = self.python_file(own_test((scope, next(iter(names))))[0].file) if names else None
            if path and self.source.may_return_early(path):
                for test in ((scope, name) for name in names):
                    if found := self.source.early_returns(path, own_test(test), facts):
                        yield test, found


class Checkout(SourceFiles):
    def __init__(
        self,
        project: Project,
        open_source: OpenSource,
        *,
        skiplists: Sequence[str] = (),
        gaps: Path | None = None,
        roots: Iterable[Path] = (),
    ) -> None:
        """`skiplists` and `gaps` replace the project's own."""
        super().__init__(project, open_source, roots)
        self.notes = gap_notes_of(project, gaps)
        has_lists = skiplists or project.own_files("skiplist")
        self.skiplists = SkipIndex(project.skiplists(skiplists, ())) if has_lists else None
        self.has_named_lists = bool(skiplists)
        self.roots = Roots(project.roots())

    def path_of(self, file: str, starts: Collection[str]) -> Path | None:
        """The file of a reported id, unless several could be it. `starts` are as in `Rerun`."""
        if path := self._project.file_from(starts, file):
            return path
        named = self.roots.paths_named(file) if file.endswith(".py") else ()
        return None if len(named) > 1 else named[0] if named else self.python_file(file)
