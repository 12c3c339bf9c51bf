"""Where suites, skiplists and machines are found: in the project, else among those that ship."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from disttest.core.config.defaults import Defaults, load_defaults
from disttest.core.config.machines import load_machine
from disttest.core.config.yamlfile import matrix_keys_in, yaml_files
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.git import Repository, find_repository, is_hash
from disttest.core.machine import Machine
from disttest.core.result import Origin
from disttest.core.skiplists.entries import Skiplist
from disttest.core.skiplists.load import load_skiplist
from disttest.core.spelling import suggest
from disttest.core.suite import Suite
from disttest.runner.suites.manifest import load_suite
from disttest.track.gap_notes import GapNotes, gap_notes_file, load_gap_notes
from disttest.track.owners import Owners
from disttest.track.trunk import Trunk

FOLDERS = {"suite": "suites", "skiplist": "skiplists", "machine": "configs/machines"}

_PACKAGE = Path(__file__).resolve().parent.parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def find_project(start: Path | None = None) -> "Project":
    """The nearest folder upward that has a `suites/`, else `start` itself."""
    folder = (start or Path.cwd()).resolve()
    if start and any((folder / name).is_dir() for name in FOLDERS.values()):
        return Project(folder)
    return Project(next((up for up in (folder, *folder.parents) if os.path.isdir(up / "suites")), folder))


@dataclass(frozen=True)
class Project:
    root: Path

    @property
    def defaults_file(self) -> Path | None:
        return next((path for path in yaml_files(self.root / "configs") if path.stem == "disttest"), None)

    @cached_property
    def defaults(self) -> Defaults:
        return load_defaults(self.defaults_file, self.root) if self.defaults_file else Defaults()

    def repository(self, suites: Sequence[Suite] = ()) -> Repository | None:
        """The one that holds the tests; for shipped suites, the project."""
        return find_repository((*(suite.root for suite in suites if not suite.shipped), self.root))

    def commit(self, name: str) -> str:
        """A tag, a branch or `HEAD` gives way to its hash, if git knows it."""
        repository = None if is_hash(name) else self.repository()
        return (repository and repository.commit_named(name)) or name

    def trunk(self, runs: Collection[Origin], suites: Sequence[Suite] = ()) -> Trunk:
        return Trunk(self.defaults.trunk, self.repository(suites), runs)

    def own_files(self, kind: str) -> list[Path]:
        return yaml_files(self.root / FOLDERS[kind])

    def names(self, kind: str) -> list[str]:
        return sorted({path.stem for path in (*self.own_files(kind), *yaml_files(SHIPPED / FOLDERS[kind]))})

    def suite_names(self) -> list[str]:
        return self.names("suite")

    def suite(self, name_or_file: str | Path) -> Suite:
        path = self.locate("suite", name_or_file)
        return load_suite(path, shipped=self._is_shipped("suite", path))

    def suites(self) -> list[Suite]:
        """The project's own suites, else the shipped ones."""
        return [self.suite(path) for path in self.own_files("suite") or yaml_files(SHIPPED / "suites")]

    def skiplists(self, names: Sequence[str | Path], suites: Sequence[Suite]) -> list[Skiplist]:
        """The named lists; without names the project's own, and for shipped suites the shipped ones."""
        paths = [self.locate("skiplist", name) for name in names] if names else self.own_files("skiplist")
        if not names and any(suite.shipped for suite in suites):
            own = {path.stem for path in paths}
            paths += [path for path in yaml_files(SHIPPED / "skiplists") if path.stem not in own]
        keys = matrix_keys_in(self.root / "suites").union(*(suite.matrix for suite in suites))
        lists = []
        for path in dict.fromkeys(paths):
            shipped = self._is_shipped("skiplist", path)
            skiplist = load_skiplist(path, keys)
            lists.append(replace(skiplist, shipped=shipped, shipped_suites_only=shipped and not names))
        return lists

    def gap_notes(self, file: Path | None = None) -> GapNotes:
        """Those in `file`, else the project's own."""
        file = file or gap_notes_file(self.root)
        return load_gap_notes(file, matrix_keys_in(self.root / "suites") if file else ())

    def owners(self) -> Owners:
        roots = []
        for path in self.own_files("suite"):
            # Reports are often read on a machine that lacks what a suite needs.
            with suppress(InputError):
                roots.append(self.suite(path).root)
        return Owners(self.root, roots)

    def machine(self, name_or_file: str | Path, installed: Machine | None = None) -> Machine:
        path = self.locate("machine", name_or_file)
        if installed is None:
            from disttest.runner.hardware import detect

            installed = detect.installed()
        return load_machine(path, installed)

    def locate(self, kind: str, name_or_file: str | Path) -> Path:
        text = str(name_or_file)
        as_file = Path(os.path.abspath(text))
        if (os.sep in text or as_file.suffix.lower() in (".yaml", ".yml")) and os.path.exists(as_file):
            return as_file
        for folder in (self.root, SHIPPED):
            found = [path for path in yaml_files(folder / FOLDERS[kind]) if text in (path.stem, path.name)]
            if len(found) > 1:
                raise InputError(f"{kind} {text!r} is both {shown(found[0])} and {shown(found[1])}; keep one")
            if found:
                return found[0]
        if os.path.isfile(as_file):
            return as_file
        if os.sep in text:
            raise InputError(f"{text}: no such {kind} file")
        raise InputError(f"no {kind} named {text!r}{suggest(text, self.names(kind))}")

    def _is_shipped(self, kind: str, path: Path) -> bool:
        # In disttest's own checkout the shipped files are the project's.
        return self.root != SHIPPED and path.parent == SHIPPED / FOLDERS[kind]
