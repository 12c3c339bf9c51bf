"""What a project's files say about its tests today: skiplists, owners, notes and the skips in the source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from disttest.core.project import Project
from disttest.core.skiplists import SkipIndex
from disttest.track.gap_notes import gap_notes_of
from disttest.track.owners import Owners
from disttest.track.table import Test

Facts = Mapping[str, Any]
"""A machine's facts, or as few of them as are known."""


class EarlyReturn(NamedTuple):
    """A `return` by which a test passes on some machines without running its code."""

    message: str
    """The reason for the skip that such a pass counts as."""
    place: str
    condition: str
    is_certain: bool
    """False where the machine's facts do not decide the condition."""


class SkipLine(NamedTuple):
    """The line of the source that skipped a test."""

    place: str
    issue: str | None
    is_need: bool
    """It only says what the test needs, and singles out no platform."""


class SourceReader(Protocol):
    """Reads the tests' own code. `path` is the test's file in this checkout."""

    def may_return_early(self, path: Path) -> bool: ...

    def early_return(self, path: Path, test: Test, facts: Facts, reference: Facts) -> EarlyReturn | None:
        """The `return` that may turn the test's pass into a skip, when compared with that reference."""

    def skip_line(self, path: Path, test: Test, message: str, facts: Facts) -> SkipLine | None: ...


class Checkout:
    def __init__(
        self,
        project: Project,
        open_source: Callable[[Project, Sequence[Path]], SourceReader],
        *,
        skiplists: Sequence[str] = (),
        gaps: Path | None = None,
        roots: Iterable[Path] = (),
    ) -> None:
        """`skiplists` and `gaps` replace the project's own. Ids may also start from the folders `roots`."""
        self._project, self._open_source = project, open_source
        self.notes = gap_notes_of(project, gaps)
        has_lists = skiplists or project.own_files("skiplist")
        self.skiplists = SkipIndex(project.skiplists(skiplists, ())) if has_lists else None
        self.has_named_lists = bool(skiplists)
        self.owners = Owners(project.root, [*project.suite_roots(), *roots])

    @cached_property
    def source(self) -> SourceReader:
        """Opened on use, since reports are often compared far from their tests."""
        return self._open_source(self._project, self.owners.roots)

    def python_file(self, file: str) -> Path | None:
        return self.owners.find(file) if file.endswith(".py") else None
