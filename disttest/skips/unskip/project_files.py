"""The Python files of a project as they are at one moment: their digests, and which may import which."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from disttest.runner.suites.discovery import CONFIGURATION_FILES, find_test_files, python_files

# An import, from its keyword to the end of its statement. Text is searched, since a file may not parse.
_IMPORT = re.compile(rb"(?:import(?:\b|_|orskip)|pytest_plugins)(?:\([^)]*\)|\[[^]]*\]|\\\r?\n|.)*")
_BY_COMPUTED_NAME = re.compile(rb"(?:import_module|__import__)\(\s*[^\s'\"]|spec_from_file_location|runpy")
_TOP = (*CONFIGURATION_FILES, "setup.py", ".git")


def project_folders(roots: Collection[Path]) -> list[Path]:
    """For each root the top of its project, which is the root itself where nothing marks another."""
    tops = {
        next((up for up in (root, *root.parents) if any(os.path.exists(up / name) for name in _TOP)), root)
        for root in roots
    }
    return sorted(top for top in tops if tops.isdisjoint(top.parents))


class ProjectFiles:
    """Reads each file once, when it is made. `others` are files that may lie outside the folders."""

    def __init__(self, folders: Collection[Path], others: Iterable[Path]) -> None:
        self.folders = folders
        self.test_files = [path for folder in folders for path in find_test_files(folder)]
        self.digests: dict[Path, str] = {}
        self._naming: dict[bytes, set[Path]] = defaultdict(set)
        """By word, the files in whose imports it stands."""
        self._below: dict[Path, set[Path]] = defaultdict(set)
        self._computing: set[Path] = set()
        self._importers: dict[Path, set[Path]] = {}
        self._real_path = cache(lambda path: Path(os.path.realpath(path)))
        sources = (path for folder in folders for path in python_files(folder))
        settings = (folder / name for folder in folders for name in CONFIGURATION_FILES)
        for path in filter(os.path.isfile, {*sources, *settings, *self.test_files, *others}):
            with suppress(OSError):
                self._note(path, path.read_bytes())

    def _note(self, path: Path, data: bytes) -> None:
        self.digests[path] = hashlib.blake2s(data, digest_size=8).hexdigest()
        for folder in path.parents:
            self._below[folder].add(path)
        for found in _IMPORT.finditer(data):
            statement = data[data.rfind(b"\n", 0, found.start()) + 1 : found.end()]
            for word in re.findall(rb"[\w\x80-\xff]+", statement):
                self._naming[word].add(path)
        if _BY_COMPUTED_NAME.search(data):
            self._computing.add(path)

    def importers(self, module: Path) -> set[Path]:
        """It, and the files that import a module of its name, directly or through others.

        Only the name counts, since what it stands for depends on `sys.path`. A `conftest.py` or
        an `__init__.py` counts as imported by all the files below it.
        """
        if module not in self._importers:
            found = self._importers[module] = {module}
            queue = [module]
            for path in queue:
                name = path.parent.name if path.stem == "__init__" else path.stem
                new = self._naming.get(os.fsencode(name), set()) - found
                if path.stem in ("conftest", "__init__"):
                    new |= self._below[path.parent] - found
                found |= new
                queue += new
        return self._importers[module]

    def imports(self, file: Path, module: Path) -> bool:
        """`module` is a real path."""
        return not self.importers(module).isdisjoint((file, self._real_path(file)))

    def why_it_may_import_anything(self, file: Path) -> str:
        """Empty where its text shows all that it imports."""
        if file not in self.digests:
            return "its imports cannot be read"
        return "it imports by a computed name" if file in self._computing else ""
