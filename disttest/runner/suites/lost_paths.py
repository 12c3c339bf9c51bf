"""Listed paths that lead nowhere from a project's roots, though they do from another of its folders."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.patterns import Pattern
from disttest.core.project import Project
from disttest.core.roots import Roots
from disttest.runner.suites.discovery import find_test_files
from disttest.runner.suites.manifest import readable_suites


def reach_of(pattern: Pattern) -> str:
    """The path or glob of the files that a pattern may cover."""
    return pattern.file or pattern.node.partition("*")[0] + "*"


def holds(folder: Path, reach: str) -> bool:
    """Whether that path or glob leads to something from the folder."""
    if "*" not in reach:
        return os.path.exists(folder / reach)
    pattern, start = Pattern.parse(reach), folder / os.path.dirname(reach.partition("*")[0])
    return any(pattern.may_cover_file(file.relative_to(folder).as_posix()) for file in find_test_files(start))


class LostPaths:
    def __init__(self, project: Project, roots: Iterable[Path] = ()) -> None:
        """`roots` are those of the suites at hand, which need not be the project's."""
        self._project, self._roots = project, Roots(project.roots())
        # A project's skiplists apply to the shipped suites too.
        known = (suite.root for suite in readable_suites(project, project.names("suite")))
        folders = {*self._roots.folders, *known, *roots}
        self.exists = cache(lambda reach: any(holds(folder, reach) for folder in folders))
        """Whether a path or glob leads to something from any root."""
        self._starts = cache(self._find_starts)

    def advice(self, text: str) -> str:
        """What to write instead of a pattern whose path starts in a folder that is no root, or else empty."""
        reach = reach_of(Pattern.parse(text))
        if reach.startswith("*") or self.exists(reach) or not (starts := self._starts(reach)):
            return ""
        start, top = starts[0], self._project.root
        while text.startswith("./"):
            text = text[2:]
        if start.is_relative_to(top):
            right = f"{start.relative_to(top).as_posix()}/{text}"
        else:
            right = text.removeprefix(f"{top.relative_to(start).as_posix()}/")
        return (
            f"its path starts in {shown(start)}, which is no suite's root and not the project's folder; "
            f"if that is meant, write {right}, or give a suite that root"
        )

    def _find_starts(self, reach: str) -> list[Path]:
        if "*" not in reach:
            return [folder for folder in self._folders if holds(folder, reach)]
        pattern = Pattern.parse(reach)
        return [folder for folder, files in self._folders.items() if any(map(pattern.may_cover_file, files))]

    @cached_property
    def _folders(self) -> dict[Path, list[str]]:
        """Each folder above one of the project's test files, with their paths from there."""
        folders: dict[Path, list[str]] = {}
        with suppress(InputError):  # Advice is no reason to fail at a folder that cannot be read.
            for file in find_test_files(self._project.root):
                for depth, folder in enumerate(file.parents, 1):
                    folders.setdefault(folder, []).append("/".join(file.parts[-depth:]))
        return folders
