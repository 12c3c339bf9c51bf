"""Who owns a test: its skiplist entry says, else its file's `# Owner(s):` header, else CODEOWNERS."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from disttest.core.errors import InputError
from disttest.core.files import find_file, read_text, shown
from disttest.core.git import repository_top
from disttest.track.codeowners import Rules, read_codeowners

# Where GitHub and GitLab look, in their order.
_CODEOWNERS = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")
_HEADER = re.compile(r"^#\s*Owner\(s\):\s*(\[[^\]]*\]|.*)", re.MULTILINE)
_NOBODY = "module: unknown"
"""What PyTorch writes where a file has no owner."""


class Owner(NamedTuple):
    names: tuple[str, ...]
    source: Literal["entry", "header", "codeowners"]

    def __str__(self) -> str:
        return ", ".join(self.names)


class Owners:
    """Looks owners up in a checkout, and remembers them. Each file is read once at most.

    A file that cannot be read names no owner, and adds to `warnings`.
    """

    def __init__(self, project: Path, roots: Iterable[Path] = ()) -> None:
        """`roots` are the other folders that ids may start from, such as each suite's root."""
        self._project = Path(os.path.abspath(project))
        # PyTorch's ids start below `test/`.
        folders = (*roots, self._project, self._project / "test", self._project / "tests")
        self.roots = list(dict.fromkeys(Path(os.path.abspath(folder)) for folder in folders))
        self._files: dict[str, Owner | None] = {}
        self._rules: dict[Path, tuple[Path, Rules] | None] = {}
        self.warnings: list[str] = []

    def of(self, file: str | Path, entry_owner: str | None = None) -> Owner | None:
        """`file` is a path on this machine, or the file of an id. It need not exist."""
        if entry_owner:
            return Owner((entry_owner,), "entry")
        key = str(file)
        if key not in self._files:
            self._files[key] = self._look_up(key) if key and "\0" not in key else None
        return self._files[key]

    def _look_up(self, file: str) -> Owner | None:
        path = find_file(file, self.roots)
        if path and path.suffix == ".py" and (names := self._header(path)):
            return Owner(names, "header")
        path = Path(os.path.abspath(path or self._project / file))
        if found := self._rules_for(path.parent):
            top, rules = found
            if names := rules(path.relative_to(top).as_posix()):
                return Owner(names, "codeowners")
        return None

    def _header(self, path: Path) -> tuple[str, ...]:
        header = _HEADER.search(self._read(path))
        names = (name.strip(" \t\n#[]\"'") for name in header[1].split(",")) if header else ()
        return tuple(name for name in names if name and name != _NOBODY)

    def _rules_for(self, folder: Path) -> tuple[Path, Rules] | None:
        """The top of the folder's repository, and its rules."""
        if folder not in self._rules:
            ancestors = (folder, *folder.parents)
            top = repository_top(folder) or (self._project if self._project in ancestors else None)
            if top and top not in self._rules:
                path = next(filter(os.path.isfile, (top / name for name in _CODEOWNERS)), None)
                self._rules[top] = (top, self._parse(path)) if path else None
            self._rules[folder] = self._rules[top] if top else None
        return self._rules[folder]

    def _parse(self, path: Path) -> Rules:
        def leave_out(line: int, why: str) -> None:
            self.warnings.append(f"{shown(path)}:{line}: left out this rule: {why}")

        return read_codeowners(self._read(path), path.parent.name, leave_out)

    def _read(self, path: Path) -> str:
        try:
            return read_text(path)
        except InputError as error:
            self.warnings.append(f"{error}; its owners are unknown")
            return ""
