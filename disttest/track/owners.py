"""Who owns a test: its skiplist entry says, else its file's `# Owner(s):` header, else CODEOWNERS."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from codeowners import CodeOwners

from disttest.core.errors import InputError
from disttest.core.files import find_file, read_text, shown
from disttest.core.git import repository_top

# Where GitHub and GitLab look, in their order.
_CODEOWNERS = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")
_HEADER = re.compile(r"^#\s*Owner\(s\):\s*(\[[^\]]*\]|.*)", re.MULTILINE)
_NOBODY = "module: unknown"
"""What PyTorch writes where a file has no owner."""

Rules = Callable[[str], tuple[str, ...]]
"""Gives the owners of a path that starts at the top of the repository."""
LeaveOut = Callable[[int, str], None]
"""Is called with the number of a wrong line, and the cause. The other lines still count."""

_COMMENT = re.compile(r"\s#.*")
_HEADING = re.compile(r"\^?\[(?P<name>[^]]*)\](\[[\d\s]*\])?(?P<owners>\s.*)?")
_RULE = re.compile(r"(?P<excludes>!?)(?P<pattern>(\\.|\S)*)(?P<owners>.*)")
_OWNER = re.compile(r"[\w.+-]*@+[\w./-]*[\w-]")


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
        self._of_file, self._rules_at = cache(self._look_up), cache(self._read_rules)
        self.find = cache(partial(find_file, roots=self.roots))
        """The file of an id, in this checkout."""
        self._top_of = cache(repository_top)
        self.warnings: list[str] = []

    def of(self, file: str | Path, entry_owner: str | None = None) -> Owner | None:
        """`file` is a path on this machine, or the file of an id. It need not exist."""
        return Owner((entry_owner,), "entry") if entry_owner else self._of_file(str(file))

    def _look_up(self, file: str) -> Owner | None:
        if not file or "\0" in file:
            return None
        path = self.find(file)
        header = _HEADER.search(self._read(path)) if path and path.suffix == ".py" else None
        given = (name.strip(" \t\n#[]\"'") for name in header[1].split(",")) if header else ()
        if names := tuple(name for name in given if name and name != _NOBODY):
            return Owner(names, "header")
        path = Path(os.path.abspath(path or self._project / file))
        top = self._top_of(path.parent) or (self._project if self._project in path.parents else None)
        names = self._rules_at(top)(path.relative_to(top).as_posix()) if top else ()
        return Owner(names, "codeowners") if names else None

    def _read_rules(self, top: Path) -> Rules:
        """A file is GitLab's if it is in `.gitlab`, or has sections or exclusions, which GitHub lacks."""
        if not (path := next(filter(os.path.isfile, (top / name for name in _CODEOWNERS)), None)):
            return lambda path: ()

        def leave_out(line: int, why: str) -> None:
            self.warnings.append(f"{shown(path)}:{line}: left out this rule: {why}")

        lines = [line.strip() for line in self._read(path).splitlines()]
        has_sections = any(line[:1] == "!" or _HEADING.fullmatch(line) for line in lines)
        return (_as_gitlab if has_sections or path.parent.name == ".gitlab" else _as_github)(lines, leave_out)

    def _read(self, path: Path) -> str:
        try:
            return read_text(path)
        except InputError as error:
            self.warnings.append(f"{error}; its owners are unknown")
            return ""


def _as_github(lines: Sequence[str], leave_out: LeaveOut) -> Rules:
    kept = []
    for number, line in enumerate(lines, 1):
        rule = _COMMENT.sub("", line)
        try:
            CodeOwners(rule)
        except (ValueError, re.error) as error:
            leave_out(number, str(error))
        else:
            kept.append(rule)
    rules = CodeOwners("\n".join(kept))
    return lambda path: tuple(name for _, name in rules.of(path))


class _Rule(NamedTuple):
    parts: Sequence[str]
    owners: Sequence[str]
    excludes: bool


def _as_gitlab(lines: Sequence[str], leave_out: LeaveOut) -> Rules:
    """Each section adds the owners of its last matching rule, unless any of its rules excludes the path."""
    sections: dict[str, list[_Rule]] = {}
    section, defaults = "", ""
    for number, line in enumerate(lines, 1):
        if heading := _HEADING.fullmatch(line):
            section, defaults = heading["name"].lower(), heading["owners"] or ""
        elif line.startswith(("[", "^[")):
            leave_out(number, "a section's heading has the form [name], or [name][2] @owner")
        elif line and not line.startswith("#") and (rule := _RULE.match(line)):
            names = _OWNER.findall(rule["owners"] or defaults)
            sections.setdefault(section, []).append(_Rule(_parts(rule["pattern"]), names, bool(rule[1])))

    def owners(path: str) -> tuple[str, ...]:
        names: list[str] = []
        for rules in sections.values():
            matching = [rule for rule in rules if _matches(rule.parts, path.split("/"))]
            if matching and not any(rule.excludes for rule in matching):
                names += matching[-1].owners
        return tuple(dict.fromkeys(names))

    return owners


def _parts(pattern: str) -> list[str]:
    """A pattern without a leading slash matches in any folder. Only one with a final slash is a folder."""
    pattern = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), pattern.replace("[^", "[!"))
    pattern += "**/*" if pattern.endswith("/") else ""
    return (pattern[1:] if pattern.startswith("/") else f"**/{pattern}").split("/")


def _matches(parts: Sequence[str], names: Sequence[str]) -> bool:
    if not (parts and names):
        return not (parts or names)
    if parts[0] == "**" and parts[1:]:
        return any(_matches(parts[1:], names[skipped:]) for skipped in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _matches(parts[1:], names[1:])
