"""The folders at which the paths in skiplists may start, and the names that a file has from them."""

import glob
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from disttest.core.installed import is_installed
from disttest.core.patterns import Pattern, pieces_of


class Roots:
    """They depend on the project alone, so a file has the same names in every run."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self.folders = sorted(set(folders))
        self.names_of, self.paths_named = cache(self._names_of), cache(self._paths_named)
        self.lead_somewhere = cache(self._lead_somewhere)

    def _names_of(self, path: Path) -> tuple[str, ...]:
        """Its path from each root that holds it, the longest first."""
        # A link to a file is a test file of its own, but a link to a folder is only a way to get there.
        ways = (path, Path(os.path.realpath(path.parent), path.name))
        names = (
            way.relative_to(root).as_posix()
            for way in ways
            for root in self.folders
            # A virtual environment may lie in the project, and is no part of it.
            if way.is_relative_to(root) and is_installed(f"{root}/") == is_installed(str(way))
        )
        return tuple(sorted(dict.fromkeys(names), key=len, reverse=True))

    def _paths_named(self, name: str) -> tuple[Path, ...]:
        """The files and folders that have this name from some root."""
        return tuple(root / name for root in self.folders if name and os.path.exists(root / name))

    def _lead_somewhere(self, pattern: Pattern) -> bool:
        """Whether its path, with any wildcards, fits a file or folder from some root."""
        path = "*".join(map(glob.escape, pieces_of(pattern.node.partition("::")[0])))
        return any(any(glob.iglob(path, root_dir=root)) for root in self.folders)

    def name_to_list(self, path: Path, given: str) -> str:
        """What to call it in a new entry: `given` if that names it and nothing else from any folder."""
        names = self.names_of(path)
        return given if not names or (given in names and len(self.paths_named(given)) < 2) else names[0]
